import { useState } from "preact/hooks";
import type { Plan } from "ripieno";

import { useQuery } from "../api/query.js";
import { api, everything, may } from "../api/session.js";
import { link } from "../route.js";
import { millis } from "../text/format.js";
import { t } from "../text/i18n.js";
import { Hint, Loaded, Page, Paged, planTitle, Section, When } from "../ui/parts.js";
import { type Column, Table } from "../ui/table.js";
import { planAddress, unsavedPlans } from "./drafts.js";
import { NAME_LINE, STARTERS } from "./starters.js";
import { TeamDialog } from "./team.js";
import { Triggers } from "./triggers.js";

const COLUMNS: Column<Plan>[] = [
  {
    title: t("Plan"),
    cell: ({ name }) => (
      <a href={link("plans", name)} data-row>
        {name}
      </a>
    ),
  },
  { title: t("Description"), style: "wide faint", cell: ({ description }) => description || null },
  {
    title: t("Version"),
    style: "number",
    cell: ({ version, trialVersion }) => [
      trialVersion > 0 && <em class="warning">{t("Version {version} is on trial", { version: trialVersion })}</em>,
      ` ${version}`,
    ],
  },
  { title: t("Stored"), style: "number faint", cell: ({ createTime }) => <When ms={millis(createTime)} /> },
];

function Starters() {
  const [isBuilding, setBuilding] = useState(false);
  return (
    <Section title={t("Start a new plan")}>
      <div class="plots">
        <button class="card starter" aria-haspopup="dialog" onClick={() => setBuilding(true)} data-row>
          <b>{t("Build a team")}</b>
          <span class="faint">{t("Name your own agents and say what each does, without writing YAML.")}</span>
        </button>
        {Object.entries(STARTERS).map(([starter, { title, about }]) => (
          <a key={starter} class="card starter" href={planAddress("", { starter })} data-row>
            <b>{title}</b>
            <span class="faint">{about}</span>
          </a>
        ))}
      </div>
      {isBuilding && <TeamDialog close={() => setBuilding(false)} />}
    </Section>
  );
}

function Unsaved() {
  const drafts = unsavedPlans();
  return drafts.length === 0 ? null : (
    <Section title={t("Unsaved drafts in this browser")}>
      <Paged items={drafts}>
        {({ address, text }) => (
          <p key={address} class="line">
            <a class="caption" href={address} data-row>
              {planTitle(NAME_LINE.exec(text)?.[1]?.trim() ?? "")}
            </a>
          </p>
        )}
      </Paged>
    </Section>
  );
}

export function PlansPage() {
  const listing = useQuery(
    async (options) => (await everything((page) => api.plans.listPlans(page, options))).flatMap((page) => page.plans),
    [],
    5000,
  );
  return (
    <Page title={t("Plans")}>
      {may("SubmitTask") && <Starters />}
      <Unsaved />
      <Section title={t("Stored plans")}>
        <Loaded query={listing}>
          {(plans) =>
            plans.length === 0 ? (
              <Hint text={t("None yet. Save one from the editor, or with `ripieno plan put plan.yaml`.")} />
            ) : (
              <Table rows={plans} id={({ name }) => name} columns={COLUMNS} />
            )
          }
        </Loaded>
      </Section>
      {may("ListTriggers") && <Triggers />}
    </Page>
  );
}
