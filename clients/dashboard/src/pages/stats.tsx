/** The figures of `ripieno stats`, over the window that the address names. */

import type { AgentStats, GetStatsResponse, Percentiles, PlanStats, TaskCounts } from "ripieno";

import { type Query, useQuery } from "../api/query.js";
import { api } from "../api/session.js";
import { route } from "../route.js";
import { count, dollars, duration, millis, NONE, percent, tenths } from "../text/format.js";
import { t } from "../text/i18n.js";
import { Meter } from "../ui/charts.js";
import { Choices } from "../ui/parts.js";
import type { Column } from "../ui/table.js";

/** Any other choice leaves the window to the server, as the command line does. */
const HOURS = new Map([
  ["1h", 1],
  ["24h", 24],
  ["30d", 720],
]);
/** The server reads its log for each call. */
export const REFRESH_MS = 30_000;

function chosenWindow(): string {
  return route.value.query.get("window") ?? "";
}

export function useStats(planName = ""): Query<GetStatsResponse> {
  const hours = HOURS.get(chosenWindow());
  const window = hours ? { seconds: BigInt(hours * 3600) } : undefined;
  return useQuery((options) => api.stats.getStats({ window, planName }, options), [hours, planName], REFRESH_MS);
}

export function Windows() {
  const windows = { "1h": t("Last hour"), "24h": t("24 hours"), "": t("7 days"), "30d": t("30 days") };
  return <Choices label={t("Period")} name="window" value={chosenWindow()} of={windows} />;
}

export function Caveats({ stats }: { stats?: GetStatsResponse }) {
  return stats?.truncated.length ? <p class="notice">{stats.truncated.join(" · ")}</p> : null;
}

export function total(tasks?: TaskCounts): bigint {
  return tasks ? tasks.open + tasks.succeeded + tasks.failed + tasks.cancelled : 0n;
}

export function kept({ upstreamFigures, retainedFigures }: PlanStats | AgentStats): number | undefined {
  return upstreamFigures ? Number(retainedFigures) / Number(upstreamFigures) : undefined;
}

/** Successes against failures. */
function Rate({ rate }: { rate?: number }) {
  const shares: [string, number][] = [
    ["succeeded", rate ?? 0],
    ["failed", 1 - (rate ?? 1)],
  ];
  return <Meter shares={shares}>{percent(rate)}</Meter>;
}

function figure<Row>(title: string, cell: (row: Row) => string): Column<Row> {
  return { title, style: "number", cell };
}

const LATENCIES = (["p50", "p90", "p99"] as const).map((rank) =>
  figure(rank, ({ latency }: { latency?: Percentiles }) => (latency?.[rank] ? duration(millis(latency[rank])) : NONE)),
);
const JUDGED: Column<PlanStats | AgentStats>[] = [
  figure(t("Review rounds"), (stats) => tenths(stats.reviewRounds)),
  figure(t("Figures kept"), (stats) => percent(kept(stats))),
  figure(t("Rating"), ({ ratings }) => (ratings ? `${tenths(ratings.mean)} (${ratings.count})` : NONE)),
];

export const PLAN_FIGURES: Column<PlanStats>[] = [
  figure(t("Tasks"), (stats) => count(total(stats.tasks))),
  { title: t("Completion"), cell: (stats) => <Rate rate={stats.completionRate} /> },
  ...LATENCIES,
  ...JUDGED,
  figure(t("Tokens a task"), ({ spentPerTask }) => (spentPerTask ? count(spentPerTask.tokens) : NONE)),
  figure(t("Cost a task"), ({ spentPerTask }) => (spentPerTask ? dollars(spentPerTask.nanoUsd) : NONE)),
];

export const AGENT_WORK: Column<AgentStats>[] = [
  figure(t("Attempts"), (stats) => count(stats.succeeded + stats.failed)),
  { title: t("Success"), cell: (stats) => <Rate rate={stats.successRate} /> },
  ...LATENCIES,
  figure(t("Cost"), ({ spent }) => (spent?.calls ? dollars(spent.nanoUsd) : NONE)),
];

export const AGENT_FIGURES: Column<AgentStats>[] = [
  ...AGENT_WORK,
  figure(t("Critical path"), (stats) => percent(stats.criticalShare)),
  ...JUDGED,
];
