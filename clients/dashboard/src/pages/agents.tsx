import type { Agent, AgentStats } from "ripieno";

import { useQuery } from "../api/query.js";
import { api, everything } from "../api/session.js";
import { count, millis, NONE } from "../text/format.js";
import { t } from "../text/i18n.js";
import { Alert, Empty, Hint, Loaded, Page, Section, When } from "../ui/parts.js";
import { type Column, Table } from "../ui/table.js";
import { AGENT_WORK, Caveats, useStats, Windows } from "./stats.js";

interface Row {
  name: string;
  agent?: Agent;
  figures?: AgentStats;
}

function description({ agent }: Row) {
  if (agent?.workers.length === 0 && agent.queued > 0) {
    return <em class="warning">{t("steps wait, and no worker serves it")}</em>;
  }
  return agent ? agent.spec?.description || null : t("Defined in a plan, or no longer connected");
}

const COLUMNS: Column<Row>[] = [
  { title: t("Agent"), cell: ({ name }) => <b>{name}</b> },
  { title: t("Description"), style: "wide faint", cell: description },
  { title: t("Workers"), style: "number", cell: ({ agent }) => agent?.workers.length ?? NONE },
  { title: t("Slots"), style: "number", cell: ({ agent }) => (agent ? count(agent.spec?.slots ?? 0) : NONE) },
  { title: t("Queued"), style: "number", cell: ({ agent }) => (agent ? count(agent.queued) : NONE) },
  ...AGENT_WORK.map((column) => ({ ...column, cell: ({ figures }: Row) => (figures ? column.cell(figures) : NONE) })),
];

interface Worker {
  id: string;
  name: string;
  since: number;
  serves: string[];
}

const WORKER_COLUMNS: Column<Worker>[] = [
  { title: t("Worker"), cell: ({ id, name }) => <code>{name || id}</code> },
  { title: t("Agents and their slots"), style: "wide", cell: ({ serves }) => serves.join(" · ") },
  { title: t("Connected"), style: "number faint", cell: ({ since }) => <When ms={since} /> },
];

function Workers({ agents }: { agents: Agent[] }) {
  const workers = new Map<string, Worker>();
  for (const agent of agents) {
    for (const { workerId: id, name, slots, version, connectTime } of agent.workers) {
      const worker = workers.get(id) ?? { id, name, since: millis(connectTime), serves: [] };
      worker.serves.push(`${agent.spec?.name ?? ""}${version && ` ${version}`} × ${slots}`);
      workers.set(id, worker);
    }
  }
  return workers.size === 0 ? null : (
    <Section title={t("Workers")}>
      <Table rows={[...workers.values()]} id={(worker) => worker.id} columns={WORKER_COLUMNS} />
    </Section>
  );
}

export function AgentsPage() {
  const listing = useQuery((options) => everything((page) => api.agents.listAgents(page, options)), [], 2000);
  const stats = useStats();
  const figures = new Map(stats.data?.agents.map((each) => [each.agent, each]));
  return (
    <Page title={t("Agents")} tools={<Windows />}>
      <Alert text={stats.error?.rawMessage} />
      <Caveats stats={stats.data} />
      <Loaded query={listing}>
        {(pages) => {
          const agents = new Map(pages.flatMap((page) => page.agents).map((agent) => [agent.spec?.name ?? "", agent]));
          const rows = [...new Set([...agents.keys(), ...figures.keys()])].map((name) => ({
            name,
            agent: agents.get(name),
            figures: figures.get(name),
          }));
          return rows.length === 0 ? (
            <Empty title={t("No agent is connected")}>
              <Hint
                text={t(
                  "Start a worker from an SDK, or make any program an agent with `ripieno agent exec NAME -- COMMAND`.",
                )}
              />
            </Empty>
          ) : (
            <>
              <Table rows={rows} id={(row) => row.name} columns={COLUMNS} />
              <Workers agents={[...agents.values()]} />
            </>
          );
        }}
      </Loaded>
    </Page>
  );
}
