/** The figures that three pages draw on, over the window that the address names. */

import type { GetStatsResponse, Percentiles } from "ripieno";

import { type Query, useQuery } from "../api/query.js";
import { api } from "../api/session.js";
import { route } from "../route.js";
import { duration, millis, NONE } from "../text/format.js";
import { Meter } from "../ui/charts.js";
import { Choices } from "../ui/parts.js";

const HOURS = new Map([
  ["1h", 1],
  ["7d", 168],
  ["30d", 720],
]);
/** The server reads its log for each call. */
const REFRESH_MS = 30_000;

function chosenWindow(): string {
  return route.value.query.get("window") ?? "";
}

export function useStats(planName = ""): Query<GetStatsResponse> {
  const hours = HOURS.get(chosenWindow()) ?? 24;
  const window = { seconds: BigInt(hours * 3600) };
  return useQuery((options) => api.stats.getStats({ window, planName }, options), [hours, planName], REFRESH_MS);
}

export function Windows() {
  return <Choices name="window" value={chosenWindow()} of={{ "1h": "Hour", "": "Day", "7d": "Week", "30d": "Month" }} />;
}

export function Caveats({ stats }: { stats?: GetStatsResponse }) {
  return stats?.truncated.length ? <p class="notice">{stats.truncated.join(" · ")}</p> : null;
}

export function Latencies({ of }: { of?: Percentiles }) {
  return (
    <>
      {[of?.p50, of?.p90, of?.p99].map((time) => (
        <td class="number">{time ? duration(millis(time)) : NONE}</td>
      ))}
    </>
  );
}

/** Successes against failures. */
export function Rate({ rate, children }: { rate?: number; children: string }) {
  const shares: [string, number][] = [
    ["succeeded", rate ?? 0],
    ["failed", 1 - (rate ?? 1)],
  ];
  return <Meter shares={shares}>{children}</Meter>;
}
