import type { AgentStats, GetStatsResponse, PlanStats, TaskCounts } from "ripieno";

import { here, route } from "../route.js";
import { count, dollars, duration, millis, NONE, percent } from "../text/format.js";
import { Bars, Columns } from "../ui/charts.js";
import { type Children, Empty, Facts, Loaded, Page, Section, Table } from "../ui/parts.js";
import { PlanFilter } from "./filters.js";
import { Caveats, Latencies, Rate, useStats, Windows } from "./stats.js";

const OUTCOMES = { succeeded: "succeeded", failed: "failed", cancelled: "cancelled", open: "running" } as const;
const COLUMNS = ["Completion", ">Tasks", ">p50", ">p90", ">p99", ">Review rounds", ">Figures kept", ">Rating", ">Tokens a task", ">Cost a task"];
const MOST_BARS = 6;

function total(tasks?: TaskCounts): bigint {
  return tasks ? tasks.open + tasks.succeeded + tasks.failed + tasks.cancelled : 0n;
}

function kept({ upstreamFigures, retainedFigures }: PlanStats | AgentStats): number | undefined {
  return upstreamFigures ? Number(retainedFigures) / Number(upstreamFigures) : undefined;
}

function Plot({ title, about, children }: { title: string; about?: string } & Children) {
  return (
    <div class="card">
      <Section title={title} tools={about && <small>{about}</small>}>
        {children}
      </Section>
    </div>
  );
}

function Row({ stats, children }: { stats: PlanStats } & Children) {
  const { spentPerTask } = stats;
  return (
    <tr>
      <td class="wide">{children}</td>
      <td>
        <Rate rate={stats.completionRate}>{percent(stats.completionRate)}</Rate>
      </td>
      <td class="number">{count(total(stats.tasks))}</td>
      <Latencies of={stats.latency} />
      <td class="number">{stats.reviewRounds?.toFixed(1) ?? NONE}</td>
      <td class="number">{percent(kept(stats))}</td>
      <td class="number">{stats.ratings?.mean.toFixed(1) ?? NONE}</td>
      <td class="number">{spentPerTask ? count(spentPerTask.tokens) : NONE}</td>
      <td class="number">{spentPerTask ? dollars(spentPerTask.nanoUsd) : NONE}</td>
    </tr>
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
  const outcomes = Object.entries(OUTCOMES).map(([name, colour]) => ({
    name,
    colour,
    values: data.intervals.map(({ tasks }) => Number(tasks?.[name as keyof typeof OUTCOMES] ?? 0)),
  }));
  const ratings = all.ratings?.counts.map((given, index): [string, number, string] => [`${index + 1} of 5`, Number(given), count(given)]);
  return (
    <>
      <div class="card headline">
        <Facts
          of={{
            Tasks: count(total(all.tasks)),
            Completion: percent(all.completionRate),
            "Median time": all.latency && duration(millis(all.latency.p50)),
            "Cost a task": all.spentPerTask && dollars(all.spentPerTask.nanoUsd),
            "Review rounds": all.reviewRounds?.toFixed(1),
            "Figures kept": percent(kept(all)),
            Rating: all.ratings?.mean.toFixed(1),
          }}
        />
      </div>
      <Plot title="Tasks by outcome">
        <Columns times={data.intervals.map(({ startTime }) => millis(startTime))} series={outcomes} show={count} />
      </Plot>
      <div class="plots">
        <Plot title="Critical path" about="share of tasks’ time">
          <Bars rows={byAgent((agent) => agent.criticalShare || undefined, percent)} whole={1} />
        </Plot>
        <Plot title="Review rounds" about="by first author">
          <Bars rows={byAgent((agent) => agent.reviewRounds, (rounds) => rounds.toFixed(1))} />
        </Plot>
        <Plot title="Figures kept" about="handed on, in the output">
          <Bars rows={byAgent(kept, percent)} whole={1} />
        </Plot>
        <Plot title="Ratings">
          <Bars rows={ratings?.reverse() ?? []} />
        </Plot>
      </div>
      <Table columns={[isOnePlan ? "Version" : "Plan", ...COLUMNS]}>
        {(isOnePlan ? data.versions : data.plans).map((stats) => (
          <Row key={`${stats.planName} ${stats.planVersion}`} stats={stats}>
            {isOnePlan ? (
              <b>{stats.planVersion ? `Version ${stats.planVersion}` : "Not stored"}</b>
            ) : (
              <a href={here({ plan: stats.planName })} data-row>
                {stats.planName}
              </a>
            )}
          </Row>
        ))}
      </Table>
    </>
  );
}

export function QualityPage() {
  const plan = route.use().query.get("plan") ?? "";
  const stats = useStats(plan);
  const tools = (
    <>
      <Windows />
      <PlanFilter names={stats.data?.plans.map((each) => each.planName) ?? []} />
    </>
  );
  return (
    <Page title="Quality" tools={tools}>
      <Caveats stats={stats.data} />
      <Loaded query={stats}>
        {(data) =>
          data.total && total(data.total.tasks) ? (
            <Figures data={data} all={data.total} isOnePlan={plan !== ""} />
          ) : (
            <Empty title="No tasks in this time">Choose a longer one, or run a plan.</Empty>
          )
        }
      </Loaded>
    </Page>
  );
}
