/** The server's running sums, over the same periods as budgets have. */

import type { Interval } from "ripieno";

import { useQuery } from "../api/query.js";
import { api } from "../api/session.js";
import { route } from "../route.js";
import { amount, EACH_UNIT, millis, type Unit, UNITS } from "../text/format.js";
import { t } from "../text/i18n.js";
import { Columns, type Series } from "../ui/charts.js";
import { Choices, Empty, Loaded, Section } from "../ui/parts.js";
import { REFRESH_MS } from "./stats.js";

const MOST_SERIES = 6;
const [HOUR_MS, DAY_MS] = [3_600_000, 86_400_000];
/** By how much the browser's clock may be behind the server's. */
const SKEW_MS = 600_000;
const PERIODS: Record<string, string> = {
  hour: t("This hour"),
  "": t("Today"),
  month: t("This month"),
  "30d": t("30 days"),
};

function periodStart(period: string, now: number): number {
  const [date, midnight] = [new Date(now), now - (now % DAY_MS)];
  const starts: Partial<Record<string, number>> = {
    hour: now - (now % HOUR_MS),
    month: Date.UTC(date.getUTCFullYear(), date.getUTCMonth()),
    "30d": midnight - 29 * DAY_MS,
  };
  return starts[period] ?? midnight;
}

function sum(values: number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

/** The dearest agents, keys or models, and the rest as one. */
function spenders(intervals: Interval[], unit: Unit, by: string): Series[] {
  const scopes = new Set(intervals.flatMap(({ spentBy }) => Object.keys(spentBy)));
  const named = [...scopes]
    .filter((scope) => scope.startsWith(`${by}:`))
    .map((scope) => ({
      name: scope.slice(by.length + 1),
      values: intervals.map(({ spentBy }) => Number(spentBy[scope]?.[unit] ?? 0)),
    }))
    .sort((a, b) => sum(b.values) - sum(a.values))
    .slice(0, MOST_SERIES)
    .map((series, index) => ({ ...series, colour: `series-${index}` }));
  const rest = intervals.map(
    ({ spent }, index) => Number(spent?.[unit] ?? 0) - sum(named.map(({ values }) => values[index] ?? 0)),
  );
  return sum(rest) > 0 ? [...named, { name: t("other"), colour: "cancelled", values: rest }] : named;
}

export function Spending() {
  const { query } = route.use();
  const [unitName = "", by = "", period = ""] = ["unit", "by", "period"].map((name) => query.get(name) ?? "");
  const unit = EACH_UNIT.find((each) => each === unitName) ?? "nanoUsd";
  const stats = useQuery(
    async (options) => {
      const window = { seconds: BigInt(Math.ceil((Date.now() - periodStart(period, Date.now()) + SKEW_MS) / 1000)) };
      // The sums do not depend on how many tasks are read.
      const { intervals, endTime } = await api.stats.getStats({ window, maxTasks: 1 }, options);
      return intervals.filter(({ startTime }) => millis(startTime) >= periodStart(period, Math.floor(millis(endTime))));
    },
    [period],
    REFRESH_MS,
  );
  const tools = (
    <>
      <Choices label={t("Period")} name="period" value={period} of={PERIODS} />
      <Choices
        label={t("Unit")}
        name="unit"
        value={unitName}
        of={{ "": UNITS.nanoUsd, tokens: UNITS.tokens, calls: UNITS.calls }}
      />
      <Choices
        label={t("Grouping")}
        name="by"
        value={by}
        of={{ "": t("By agent"), model: t("By model"), key: t("By key") }}
      />
    </>
  );
  return (
    <div class="card">
      <Section title={t("Spending")} tools={tools}>
        <Loaded query={stats}>
          {(intervals) => {
            const all = sum(intervals.map(({ spent }) => Number(spent?.[unit] ?? 0)));
            return all > 0 ? (
              <>
                <p class="total">
                  <b>{amount(unit, all)}</b>{" "}
                  <small>{t("{period}, in UTC", { period: PERIODS[period] ?? t("Today") })}</small>
                </p>
                <Columns
                  times={intervals.map(({ startTime }) => millis(startTime))}
                  series={spenders(intervals, unit, by || "agent")}
                  show={(value) => amount(unit, value)}
                  timeZone="UTC"
                />
              </>
            ) : (
              <Empty title={t("Nothing was spent in this time")} />
            );
          }}
        </Loaded>
      </Section>
    </div>
  );
}
