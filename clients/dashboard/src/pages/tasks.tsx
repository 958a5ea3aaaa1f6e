import { type Task, TaskStatus } from "ripieno";

import { useQuery } from "../api/query.js";
import { api } from "../api/session.js";
import { useNews } from "../api/watch.js";
import { link, route } from "../route.js";
import { count, dollars, duration, millis, NONE } from "../text/format.js";
import { Badge, Choices, Empty, Loaded, Page, statusOf, Table, When } from "../ui/parts.js";
import { Pager, PlanFilter } from "./filters.js";

const PAGE_SIZE = 50;
const STATUSES = { "": "All", running: "Running", waiting: "Waiting", succeeded: "Succeeded", failed: "Failed", cancelled: "Cancelled" };
const COLUMNS = ["Plan", "Status", "Task", "Note", "Owner", ">Started", ">Time", ">Tokens", ">Cost"];

function Row({ task }: { task: Task }) {
  const [start, note] = [millis(task.createTime), task.error?.message ?? task.waitingFor.join(" · ")];
  return (
    <tr>
      <td>
        <a href={link("tasks", task.taskId)} data-row>
          {task.planName}
        </a>
        {task.planVersion > 0 && <small> v{task.planVersion}</small>}
      </td>
      <td>
        <Badge status={statusOf(task)} />
      </td>
      <td class="faint">
        <code>{task.taskId.length > 24 ? `…${task.taskId.slice(-12)}` : task.taskId}</code>
      </td>
      <td class="wide faint" title={note}>
        {note}
      </td>
      <td class="faint">{task.owner}</td>
      <td class="number faint">
        <When ms={start} />
      </td>
      <td class="number">{duration((task.endTime ? millis(task.endTime) : Date.now()) - start)}</td>
      <td class="number">{task.spent?.calls ? count(task.spent.tokens) : NONE}</td>
      <td class="number">{task.spent?.calls ? dollars(task.spent.nanoUsd) : NONE}</td>
    </tr>
  );
}

export function TasksPage() {
  const { query } = route.use();
  const [word, planName, page] = [query.get("status") ?? "", query.get("plan") ?? "", query.get("page") ?? ""];
  const status = (TaskStatus as unknown as Record<string, TaskStatus | undefined>)[word.toUpperCase()];
  const listing = useQuery(
    async (options) => {
      // A page may be empty although more follow.
      const list = (pageToken: string) => api.tasks.listTasks({ pageSize: PAGE_SIZE, pageToken, status, planName }, options);
      let found = await list(page);
      while (found.tasks.length === 0 && found.nextPageToken) {
        found = await list(found.nextPageToken);
      }
      return found;
    },
    [status, planName, page],
    2000,
  );
  useNews(["task", "approval"], listing.refresh);

  const tools = (
    <>
      <Choices name="status" value={word} of={STATUSES} />
      <PlanFilter names={listing.data?.tasks.map((task) => task.planName) ?? []} />
    </>
  );
  const nothing =
    word || planName || page ? (
      <Empty title="No task matches">
        <a href={link("tasks")}>See all tasks</a>
      </Empty>
    ) : (
      <Empty title="No tasks yet">
        <p>
          Start one with <code>ripieno run plan.yaml</code>, and it shows here as it runs.
        </p>
        <a class="button primary" href={link("plans")}>
          Or build a team here
        </a>
      </Empty>
    );
  return (
    <Page title="Tasks" tools={tools}>
      <Loaded query={listing}>
        {({ tasks, nextPageToken }) =>
          tasks.length === 0 ? (
            nothing
          ) : (
            <>
              <Table columns={COLUMNS}>
                {tasks.map((task) => (
                  <Row key={task.taskId} task={task} />
                ))}
              </Table>
              <Pager next={nextPageToken} first="Newest" onwards="Older" />
            </>
          )
        }
      </Loaded>
    </Page>
  );
}
