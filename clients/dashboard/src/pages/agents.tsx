import type { Agent, AgentStats } from "ripieno";

import { useQuery } from "../api/query.js";
import { api, everything } from "../api/session.js";
import { count, dollars, millis, NONE, percent } from "../text/format.js";
import { Alert, Empty, Loaded, Page, Section, Table, When } from "../ui/parts.js";
import { Caveats, Latencies, Rate, useStats, Windows } from "./stats.js";

const COLUMNS = ["Agent", "Description", ">Workers", ">Slots", ">Queued", "Success", ">Attempts", ">p50", ">p90", ">p99", ">Cost"];

function Row({ name, agent, figures }: { name: string; agent?: Agent; figures?: AgentStats }) {
  const isMissed = agent !== undefined && agent.workers.length === 0 && agent.queued > 0;
  return (
    <tr>
      <td>
        <b>{name}</b>
      </td>
      <td class="wide faint" title={agent?.spec?.description}>
        {isMissed ? <em class="warning">steps wait, and no worker serves it</em> : agent?.spec?.description}
        {!agent && "Defined in a plan, or no longer connected"}
      </td>
      <td class="number">{agent ? agent.workers.length : NONE}</td>
      <td class="number">{agent ? count(agent.spec?.slots ?? 0) : NONE}</td>
      <td class="number">{agent ? count(agent.queued) : NONE}</td>
      <td>
        <Rate rate={figures?.successRate}>{percent(figures?.successRate)}</Rate>
      </td>
      <td class="number">{figures ? count(figures.succeeded + figures.failed) : NONE}</td>
      <Latencies of={figures?.latency} />
      <td class="number">{figures?.spent?.calls ? dollars(figures.spent.nanoUsd) : NONE}</td>
    </tr>
  );
}

function Workers({ agents }: { agents: Agent[] }) {
  const workers = new Map<string, { name: string; since: number; serves: string[] }>();
  for (const agent of agents) {
    for (const { workerId, name, slots, version, connectTime } of agent.workers) {
      const worker = workers.get(workerId) ?? { name, since: millis(connectTime), serves: [] };
      worker.serves.push(`${agent.spec?.name ?? ""}${version && ` ${version}`} × ${slots}`);
      workers.set(workerId, worker);
    }
  }
  return workers.size === 0 ? null : (
    <Section title="Workers">
      <Table columns={["Worker", "Agents and their slots", ">Connected"]}>
        {[...workers].map(([id, { name, since, serves }]) => (
          <tr key={id}>
            <td>
              <code>{name || id}</code>
            </td>
            <td class="wide" title={serves.join("\n")}>
              {serves.join(" · ")}
            </td>
            <td class="number faint">
              <When ms={since} />
            </td>
          </tr>
        ))}
      </Table>
    </Section>
  );
}

export function AgentsPage() {
  const listing = useQuery((options) => everything((page) => api.agents.listAgents(page, options)), [], 2000);
  const stats = useStats();
  const figures = new Map(stats.data?.agents.map((each) => [each.agent, each]));
  return (
    <Page title="Agents" tools={<Windows />}>
      <Alert text={stats.error?.rawMessage} />
      <Caveats stats={stats.data} />
      <Loaded query={listing}>
        {(pages) => {
          const agents = new Map(pages.flatMap((page) => page.agents).map((agent) => [agent.spec?.name ?? "", agent]));
          const names = [...new Set([...agents.keys(), ...figures.keys()])];
          return names.length === 0 ? (
            <Empty title="No agent is connected">
              <p>
                Start a worker from an SDK, or make any program an agent with <code>ripieno agent exec NAME -- COMMAND</code>.
              </p>
            </Empty>
          ) : (
            <>
              <Table columns={COLUMNS}>
                {names.map((name) => (
                  <Row key={name} name={name} agent={agents.get(name)} figures={figures.get(name)} />
                ))}
              </Table>
              <Workers agents={[...agents.values()]} />
            </>
          );
        }}
      </Loaded>
    </Page>
  );
}
