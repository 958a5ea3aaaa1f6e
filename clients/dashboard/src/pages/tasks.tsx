import { type Task, TaskStatus } from "ripieno";

import { useQuery } from "../api/query.js";
import { api } from "../api/session.js";
import { useNews } from "../api/watch.js";
import { link, route } from "../route.js";
import { count, dollars, duration, millis, NONE } from "../text/format.js";
import { t } from "../text/i18n.js";
import { waitingFor } from "../text/waiting.js";
import { Badge, Choices, Empty, Hint, Loaded, Page, planTitle, statusOf, When } from "../ui/parts.js";
import { type Column, Table } from "../ui/table.js";
import { Filter, Pager } from "./filters.js";

const PAGE_SIZE = 50;
const STATUSES = {
  "": t("All"),
  running: t("Running"),
  waiting: t("Waiting"),
  succeeded: t("Succeeded"),
  failed: t("Failed"),
  cancelled: t("Cancelled"),
};

function note(task: Task): string {
  return task.erased ? "" : (task.error?.message ?? waitingFor(task.waitingFor));
}

function Title({ task }: { task: Task }) {
  return (
    <span class="line">
      <a href={link("tasks", task.taskId)} data-row>
        {planTitle(task.planName)}
      </a>
      {task.planVersion > 0 && <em>{`v${task.planVersion}`}</em>}
      {task.metadata.fork_of && <em>{t("fork")}</em>}
      {task.metadata.replay_of && <em>{t("replay")}</em>}
      {task.erased && <em>{t("erased")}</em>}
    </span>
  );
}

const COLUMNS: Column<Task>[] = [
  { title: t("Plan"), cell: (task) => <Title task={task} /> },
  { title: t("Status"), cell: (task) => <Badge status={statusOf(task)} /> },
  {
    title: t("Task"),
    style: "faint",
    cell: ({ taskId }) => <code>{taskId.length > 24 ? `…${taskId.slice(-12)}` : taskId}</code>,
  },
  { title: t("Note"), style: "wide faint", cell: (task) => note(task) || null },
  { title: t("Owner"), style: "faint", cell: (task) => task.owner },
  { title: t("Started"), style: "number faint", cell: (task) => <When ms={millis(task.createTime)} /> },
  {
    title: t("Time"),
    style: "number",
    cell: ({ createTime, endTime }) => duration((endTime ? millis(endTime) : Date.now()) - millis(createTime)),
  },
  { title: t("Tokens"), style: "number", cell: ({ spent }) => (spent?.calls ? count(spent.tokens) : NONE) },
  { title: t("Cost"), style: "number", cell: ({ spent }) => (spent?.calls ? dollars(spent.nanoUsd) : NONE) },
];

/** The bounds of a day such as "2027-01-31", in the reader's time zone. */
function bounds(day: string) {
  const start = new Date(`${day}T00:00`);
  const end = new Date(start.getFullYear(), start.getMonth(), start.getDate() + 1);
  const time = (date: Date) =>
    Number.isNaN(date.getTime()) ? undefined : { seconds: BigInt(Math.floor(date.getTime() / 1000)) };
  return { startTime: time(start), endTime: time(end) };
}

function Nothing({ isFiltered }: { isFiltered: boolean }) {
  return isFiltered ? (
    <Empty title={t("No task matches")}>
      <a href={link("tasks")}>{t("See all tasks")}</a>
    </Empty>
  ) : (
    <Empty title={t("No tasks yet")}>
      <Hint text={t("Start one with `ripieno run plan.yaml`, and it shows here as it runs.")} />
      <a class="button primary" href={link("plans")}>
        {t("Or build a team here")}
      </a>
    </Empty>
  );
}

export function TasksPage() {
  const { query } = route.use();
  const [word = "", search = "", day = "", page = ""] = ["status", "search", "day", "page"].map(
    (name) => query.get(name) ?? "",
  );
  const status = (TaskStatus as unknown as Record<string, TaskStatus | undefined>)[word.toUpperCase()];
  const planName = query.get("plan") ?? "";
  const listing = useQuery(
    async (options) => {
      // A page may be empty although more follow.
      const list = (pageToken: string) =>
        api.tasks.listTasks({ pageSize: PAGE_SIZE, pageToken, status, planName, search, ...bounds(day) }, options);
      let found = await list(page);
      while (found.tasks.length === 0 && found.nextPageToken) {
        found = await list(found.nextPageToken);
      }
      return found;
    },
    [query.toString()],
    // A search reads every task that it passes over, so it is not repeated for each event.
    search ? 10_000 : 2000,
  );
  useNews(["task", "approval", "question"], () => search || listing.refresh());

  const tools = (
    <>
      <Choices label={t("Status")} name="status" value={word} of={STATUSES} />
      <Filter name="search" label={t("Plan or task id")} type="search" />
      <Filter name="day" label={t("Day")} type="date" />
    </>
  );
  return (
    <Page title={planName ? t("Tasks of {plan}", { plan: planName }) : t("Tasks")} tools={tools}>
      <Loaded query={listing}>
        {({ tasks, nextPageToken }) =>
          tasks.length === 0 ? (
            <Nothing isFiltered={query.size > 0} />
          ) : (
            <>
              <Table rows={tasks} id={(task) => task.taskId} columns={COLUMNS} />
              <Pager next={nextPageToken} />
            </>
          )
        }
      </Loaded>
    </Page>
  );
}
