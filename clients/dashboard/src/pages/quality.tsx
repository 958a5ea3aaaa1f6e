import type { AgentStats, GetStatsResponse, PlanStats } from "ripieno";

import { useLatest } from "../api/query.js";
import { go, here, route } from "../route.js";
import { count, dollars, duration, millis, percent, tenths } from "../text/format.js";
import { t } from "../text/i18n.js";
import { Bars, Columns } from "../ui/charts.js";
import { type Children, Empty, Facts, Loaded, Page, planTitle, Section, STATUS_NAMES } from "../ui/parts.js";
import { type Column, Table } from "../ui/table.js";
import { AGENT_FIGURES, Caveats, kept, PLAN_FIGURES, total, useStats, Windows } from "./stats.js";

const OUTCOMES = { succeeded: "succeeded", failed: "failed", cancelled: "cancelled", open: "running" } as const;
const MOST_BARS = 6;

const BY_PLAN: Column<PlanStats> = {
  title: t("Plan"),
  style: "wide",
  cell: ({ planName }) =>
    planName ? (
      <a href={here({ plan: planName })} data-row>
        {planName}
      </a>
    ) : (
      planTitle("")
    ),
};
const BY_VERSION: Column<PlanStats> = {
  title: t("Version"),
  style: "wide",
  cell: ({ planVersion: version }) => <b>{version ? t("Version {version}", { version }) : t("Not stored")}</b>,
};
const BY_AGENT: Column<AgentStats> = { title: t("Agent"), style: "wide", cell: ({ agent }) => <b>{agent}</b> };

function Plot({ title, about, children }: { title: string; about?: string } & Children) {
  return (
    <div class="card">
      <Section title={title} tools={about && <small>{about}</small>}>
        {children}
      </Section>
    </div>
  );
}

function Figures({ data, all, isOnePlan }: { data: GetStatsResponse; all: PlanStats; isOnePlan: boolean }) {
  const byAgent = (figure: (agent: AgentStats) => number | undefined, show: (value: number) => string) =>
    data.agents
      .flatMap((agent): [string, number, string][] => {
        const value = figure(agent);
        return value === undefined ? [] : [[agent.agent, value, show(value)]];
      })
      .sort((a, b) => b[1] - a[1])
      .slice(0, MOST_BARS);
  const outcomes = Object.entries(OUTCOMES).map(([field, colour]) => ({
    name: STATUS_NAMES[colour],
    colour,
    values: data.intervals.map(({ tasks }) => Number(tasks?.[field as keyof typeof OUTCOMES] ?? 0)),
  }));
  const ratings = all.ratings?.counts.map((given, index): [string, number, string] => [
    t("{score} of 5", { score: index + 1 }),
    Number(given),
    count(given),
  ]);
  return (
    <>
      <div class="card headline">
        <Facts
          of={{
            [t("Tasks")]: count(total(all.tasks)),
            [t("Completion")]: percent(all.completionRate),
            [t("Median time")]: all.latency && duration(millis(all.latency.p50)),
            [t("Cost a task")]: all.spentPerTask && dollars(all.spentPerTask.nanoUsd),
            [t("Review rounds")]: tenths(all.reviewRounds),
            [t("Figures kept")]: percent(kept(all)),
            [t("Rating")]: tenths(all.ratings?.mean),
          }}
        />
      </div>
      <Plot title={t("Tasks by outcome")}>
        <Columns times={data.intervals.map(({ startTime }) => millis(startTime))} series={outcomes} show={count} />
      </Plot>
      <div class="plots">
        <Plot title={t("Critical path")} about={t("share of tasks’ time")}>
          <Bars rows={byAgent((agent) => agent.criticalShare || undefined, percent)} whole={1} />
        </Plot>
        <Plot title={t("Review rounds")} about={t("by first author")}>
          <Bars rows={byAgent((agent) => agent.reviewRounds, tenths)} />
        </Plot>
        <Plot title={t("Figures kept")} about={t("handed on, in the output")}>
          <Bars rows={byAgent(kept, percent)} whole={1} />
        </Plot>
        <Plot title={t("Ratings")}>
          <Bars rows={ratings?.reverse() ?? []} />
        </Plot>
      </div>
      <Table
        rows={isOnePlan ? data.versions : data.plans}
        id={(stats) => `${stats.planName} ${stats.planVersion}`}
        columns={[isOnePlan ? BY_VERSION : BY_PLAN, ...PLAN_FIGURES]}
      />
      {data.agents.length > 0 && (
        <Table rows={data.agents} id={(stats) => stats.agent} columns={[BY_AGENT, ...AGENT_FIGURES]} />
      )}
    </>
  );
}

export function QualityPage() {
  const plan = route.use().query.get("plan") ?? "";
  const stats = useStats(plan);
  const known = useLatest(plan ? undefined : stats.data?.plans.map((each) => each.planName)) ?? [];
  const tools = (
    <>
      <Windows />
      <select aria-label={t("Plan")} value={plan} onInput={(event) => go(here({ plan: event.currentTarget.value }))}>
        {[...new Set(["", ...known, plan])].map((name) => (
          <option key={name} value={name}>
            {name || t("All plans")}
          </option>
        ))}
      </select>
    </>
  );
  return (
    <Page title={t("Quality")} tools={tools}>
      <Caveats stats={stats.data} />
      <Loaded query={stats}>
        {(data) =>
          data.total && total(data.total.tasks) ? (
            <Figures data={data} all={data.total} isOnePlan={plan !== ""} />
          ) : (
            <Empty title={t("No tasks in this time")}>{t("Choose a longer one, or run a plan.")}</Empty>
          )
        }
      </Loaded>
    </Page>
  );
}
