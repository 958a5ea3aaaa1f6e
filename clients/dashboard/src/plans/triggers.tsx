import type { Trigger } from "ripieno";

import { useAction, useQuery } from "../api/query.js";
import { api, everything, may } from "../api/session.js";
import { link } from "../route.js";
import { date, duration, millis, NONE } from "../text/format.js";
import { t } from "../text/i18n.js";
import { Alert, Section, When } from "../ui/parts.js";
import { type Column, Table } from "../ui/table.js";

function cause({ cron, timezone, every, topic }: Trigger) {
  if (cron) {
    return [<code>{cron}</code>, ` ${timezone}`];
  }
  return every ? t("every {duration}", { duration: duration(millis(every)) }) : t("on the topic {topic}", { topic });
}

const COLUMNS: Column<Trigger>[] = [
  { title: t("Plan"), cell: ({ plan }) => <a href={link("plans", plan)}>{plan}</a> },
  { title: t("Starts"), cell: cause },
  {
    title: t("Next run"),
    cell: ({ paused, nextRunTime }) =>
      paused ? <em class="warning">{t("paused")}</em> : nextRunTime ? date(millis(nextRunTime)) : NONE,
  },
  {
    title: t("Last run"),
    cell: ({ lastRunTime, lastTaskId }) =>
      lastRunTime ? (
        <a href={link("tasks", lastTaskId)}>
          <When ms={millis(lastRunTime)} />
        </a>
      ) : (
        NONE
      ),
  },
  {
    title: t("Last skipped"),
    style: "wide faint",
    cell: ({ lastSkipTime, lastSkipReason }) =>
      lastSkipTime && [<When ms={millis(lastSkipTime)} />, ` · ${lastSkipReason}`],
  },
];

export function Triggers() {
  const action = useAction();
  const listing = useQuery(
    async (options) =>
      (await everything((page) => api.triggers.listTriggers(page, options))).flatMap((page) => page.triggers),
    [],
    5000,
  );
  const toggle = ({ plan, paused }: Trigger) => {
    const act = () =>
      action.start((options) =>
        (paused ? api.triggers.resumeTriggers : api.triggers.pauseTriggers)({ plan }, options).then(listing.refresh),
      );
    const name = paused ? t("Resume the triggers of {plan}", { plan }) : t("Pause the triggers of {plan}", { plan });
    return (
      <button class="quiet" aria-label={name} title={name} onClick={(event) => event.detail > 1 || act()}>
        {paused ? t("Resume") : t("Pause")}
      </button>
    );
  };
  const rows = (listing.data ?? []).map((trigger, index) => ({ ...trigger, index }));
  return rows.length === 0 ? null : (
    <Section title={t("Triggers")}>
      <Alert text={action.error} />
      <Table
        rows={rows}
        id={({ index }) => String(index)}
        columns={[...COLUMNS, ...(may("PauseTriggers") ? [{ title: "", style: "number", cell: toggle }] : [])]}
      />
    </Section>
  );
}
