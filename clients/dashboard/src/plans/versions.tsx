/** A plan's versions, their differences, and a trial's two side by side. */

import { useState } from "preact/hooks";
import { type Plan, PlanStatus, type TrialStats } from "ripieno";

import { type CallOptions, useQuery } from "../api/query.js";
import { api, everything, may } from "../api/session.js";
import { Dialog, Field, Opener } from "../forms/dialog.js";
import { PLAN_FIGURES, REFRESH_MS } from "../pages/stats.js";
import { here, link, replace, route } from "../route.js";
import { date, millis, percent } from "../text/format.js";
import { t } from "../text/i18n.js";
import { Loaded, Section, When } from "../ui/parts.js";
import { type Column, Table } from "../ui/table.js";
import { Diff } from "./diff.js";
import { StatusBadge } from "./heading.js";

function Differences({ name, from, to }: { name: string; from: bigint; to: bigint }) {
  const texts = useQuery(
    (options) =>
      Promise.all(
        [from, to].map(async (version) => (await api.plans.getPlan({ name, version }, options)).plan?.text ?? ""),
      ),
    [from, to],
  );
  return <Loaded query={texts}>{([before = "", after = ""]) => <Diff from={before} to={after} />}</Loaded>;
}

function Comparison({ name, plans }: { name: string; plans: Plan[] }) {
  const { query } = route.use();
  const chosen = (side: string, usual?: Plan) =>
    (plans.find(({ version }) => String(version) === query.get(side)) ?? usual)?.version ?? 1n;
  const [from, to] = [chosen("from", plans[1]), chosen("to", plans[0])];
  const picker = (side: string, label: string, value: bigint) => (
    <Field label={label}>
      <select value={String(value)} onInput={(event) => replace(here({ [side]: event.currentTarget.value }))}>
        {plans.map(({ version }) => (
          <option value={String(version)}>{t("Version {version}", { version })}</option>
        ))}
      </select>
    </Field>
  );
  return (
    <div class="card stack">
      <div class="fields pickers">
        {picker("from", t("Compare"), from)}
        {picker("to", t("With"), to)}
      </div>
      <Differences name={name} from={from} to={to} />
    </div>
  );
}

function TrialFigures({ stats: { current, trial, share, startTime } }: { stats: TrialStats }) {
  const side = (stats: typeof current, part: number): Column<(typeof PLAN_FIGURES)[number]> => ({
    title: `${t("Version {version}", { version: stats?.planVersion ?? 0 })} · ${percent(part)}`,
    cell: (figure) => stats && figure.cell(stats),
  });
  return (
    <>
      <p class="faint">{t("The tasks since the trial began, on {date}.", { date: date(millis(startTime)) })}</p>
      <div class="paired">
        <Table
          rows={PLAN_FIGURES}
          id={(figure) => figure.title}
          columns={[
            { title: "", style: "faint", cell: (figure) => figure.title },
            side(current, 1 - share),
            side(trial, share),
          ]}
        />
      </div>
    </>
  );
}

function Trial({ plan: { name, version }, changed }: { plan: Plan; changed: () => void }) {
  const stats = useQuery(
    async (options) => (await api.stats.getStats({ planName: name }, options)).trials,
    [version],
    REFRESH_MS,
  );
  const ending = (label: string, text: string, call: typeof api.plans.promotePlan | typeof api.plans.rollBackPlan) => (
    <Opener label={label}>
      {(close) => (
        <Dialog
          title={t("End the trial")}
          confirm={{
            label,
            subject: `end ${name}`,
            act: (_, options) => call({ name, version }, options).then(changed),
          }}
          close={close}
        >
          <p>{text}</p>
        </Dialog>
      )}
    </Opener>
  );
  const tools = (
    <span class="buttons">
      {may("RollBackPlan") &&
        ending(t("Roll back"), t("Version {version} takes no more tasks.", { version }), api.plans.rollBackPlan)}
      {may("PromotePlan") &&
        ending(t("Promote"), t("Version {version} takes all new tasks.", { version }), api.plans.promotePlan)}
    </span>
  );
  return (
    <Section title={t("Trial")} tools={tools}>
      <Loaded query={stats}>{([trial]) => trial && <TrialFigures stats={trial} />}</Loaded>
    </Section>
  );
}

interface Restoring {
  name: string;
  version: bigint;
  /** The version whose differences the person is shown. */
  current: bigint;
}

function RestoreDialog({ name, version, current, close }: Restoring & { close: () => void }) {
  const act = async (_: unknown, options: CallOptions) => {
    const { plan } = await api.plans.getPlan({ name, version }, options);
    await api.plans.putPlan({ plan: plan?.text, expectedVersion: current }, options);
  };
  return (
    <Dialog
      title={t("Restore version {version}", { version })}
      confirm={{ label: t("Restore"), subject: `restore ${name}`, act }}
      close={close}
      isWide
    >
      <p>{t("Its text is saved as a new version, with these changes to the current one:")}</p>
      <Differences name={name} from={current} to={version} />
    </Dialog>
  );
}

export function Versions({ name }: { name: string }) {
  const [restoring, setRestoring] = useState<Restoring>();
  const listing = useQuery(
    async (options) =>
      (await everything((page) => api.plans.listPlanVersions({ name, ...page }, options))).flatMap(
        (page) => page.plans,
      ),
    [name],
    5000,
  );
  const trial = listing.data?.find(({ status }) => status === PlanStatus.TRIAL);
  const current = listing.data?.find(({ status }) => status === PlanStatus.CURRENT)?.version ?? 0n;
  const restore = ({ version }: Plan) =>
    version !== current && !trial && may("PutPlan") ? (
      <button
        class="quiet"
        aria-label={t("Restore version {version}", { version })}
        onClick={() => setRestoring({ name, version, current })}
      >
        {t("Restore")}
      </button>
    ) : null;
  const columns: Column<Plan>[] = [
    {
      title: t("Version"),
      cell: ({ version }) => (
        <a href={link("plans", name, { version: String(version) })}>{t("Version {version}", { version })}</a>
      ),
    },
    { title: t("Status"), cell: (plan) => <StatusBadge plan={plan} /> },
    { title: t("Description"), style: "wide faint", cell: ({ description }) => description || null },
    { title: t("Stored"), style: "number faint", cell: ({ createTime }) => <When ms={millis(createTime)} /> },
    { title: "", style: "number", cell: restore },
  ];
  const close = () => {
    setRestoring(undefined);
    listing.refresh();
  };
  return (
    <Loaded query={listing}>
      {(plans) => (
        <>
          {trial && <Trial plan={trial} changed={listing.refresh} />}
          {plans.length > 1 && <Comparison name={name} plans={plans} />}
          <Table rows={plans} id={({ version }) => String(version)} columns={columns} />
          {restoring && <RestoreDialog {...restoring} close={close} />}
        </>
      )}
    </Loaded>
  );
}
