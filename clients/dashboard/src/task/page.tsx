import { useEffect, useMemo, useState } from "preact/hooks";
import { type ConnectError, type Task, TaskStatus } from "ripieno";

import { useQuery } from "../api/query.js";
import { api, everything } from "../api/session.js";
import { watch, type Watcher } from "../api/watch.js";
import { PlanGraph } from "../graph/graph.js";
import type { Shape } from "../graph/layout.js";
import { link, route } from "../route.js";
import { count, dollars, duration, millis } from "../text/format.js";
import { unquote } from "../text/json.js";
import { Alert, Badge, Choices, Facts, Loaded, statusOf, useTitle, When } from "../ui/parts.js";
import { wholeText } from "../ui/payload.js";
import { TaskActions } from "./actions.js";
import { History, place } from "./history.js";
import { Inspector } from "./inspector.js";
import { Messages } from "./messages.js";
import { Timeline } from "./timeline.js";

const VIEWS = { "": "Graph", timeline: "Timeline", messages: "Messages", plan: "Plan" };
/** The page is drawn at most this often, however fast events come. */
const DRAW_MS = 100;
/** Who is connected is no event of the task's, and neither is the passing of time. */
const REFRESH_MS = 1000;

/** Steps come from the server's listing. Events bring their records, and say when to ask what has changed. */
function useHistory(taskId: string, changed: () => void): { history: History; error?: ConnectError } {
  const [history, setHistory] = useState(() => new History());
  const [, draw] = useState({});
  const listing = useQuery(
    async (options) => {
      const request = { taskId, changedAfter: history.sequence, criticalPath: true };
      history.update(await everything((page) => api.tasks.listSteps({ ...request, ...page }, options)));
    },
    [history],
  );
  useEffect(() => {
    const stop = new AbortController();
    let isDue = false;
    const drawSoon = () => {
      if (!isDue) {
        isDue = true;
        setTimeout(() => {
          isDue = false;
          draw({});
        }, DRAW_MS);
      }
    };
    const watcher: Watcher = {
      take: (events) => {
        events.forEach((event) => history.take(event));
        if (events.some((event) => event.sequence > history.sequence)) {
          listing.refresh();
        }
        if (events.some((event) => /^(task|approval)\./.test(event.type))) {
          changed();
        }
        if (events.length > 0) {
          drawSoon();
        }
      },
      reset: () => {
        stop.abort();
        setHistory(new History());
      },
    };
    void watch({ taskId }, watcher, stop.signal);
    return () => stop.abort();
  }, [history]);
  return { history, error: listing.error };
}

async function loadPlan({ taskId, plan }: Task) {
  const text = plan && (plan.json || plan.preview) ? unquote(await wholeText(taskId, plan)) : "";
  return { text, outline: (await api.plans.checkPlan({ plan: text, outline: true })).outline };
}

/** For a task whose plan is erased, or no longer passes the check. */
function seen(history: History): Shape[] {
  const blank = { keys: [], needs: [], agents: [], plan: "", steps: [] };
  return history.root.children.map(({ name, agent }) => ({ ...blank, name, kind: agent ? "agent" : "step" }));
}

function Heading({ task, history, changed }: { task: Task; history: History; changed: () => void }) {
  const start = millis(task.createTime);
  const { nanoUsd, tokens, calls } = history.root.spent;
  useTitle(task.planName);
  return (
    <header class="heading">
      <div>
        <h1>
          {task.planName} <Badge status={statusOf(task)} />
        </h1>
        <p class="faint">
          <code>{task.taskId}</code>
          {task.planVersion > 0 && (
            <>
              {" · "}
              <a href={link("plans", task.planName)}>version {task.planVersion}</a>
            </>
          )}
          {` · ${task.owner} · `}
          <When ms={start} />
        </p>
      </div>
      <Facts
        of={{
          Time: duration((task.endTime ? millis(task.endTime) : Date.now()) - start),
          Steps: count(history.steps.size - 1),
          "Model calls": count(calls),
          Tokens: count(tokens),
          Cost: dollars(nanoUsd),
        }}
      />
      <TaskActions task={task} history={history} changed={changed} />
    </header>
  );
}

function Body({ task, changed }: { task: Task; changed: () => void }) {
  const { query } = route.use();
  const [view, selected] = [query.get("view") ?? "", query.get("step") ?? ""];
  const { history, error } = useHistory(task.taskId, changed);
  const plan = useQuery(() => loadPlan(task), []);
  const outline = plan.data?.outline;
  const shapes = useMemo(() => outline?.steps ?? seen(history), [outline ?? history.root.children.length]);
  const now = history.root.end ?? Date.now();

  let content;
  if (view !== "plan" && history.sequence === 0n) {
    content = error && <p class="notice">{error.rawMessage}</p>;
  } else if (view === "timeline") {
    content = <Timeline history={history} selected={selected} now={now} />;
  } else if (view === "messages") {
    content = <Messages history={history} selected={selected} />;
  } else if (view === "plan") {
    content = <Loaded query={plan}>{({ text }) => <pre class="plan-text">{text}</pre>}</Loaded>;
  } else if ((plan.data ?? plan.error) && shapes.length > 0) {
    content = <PlanGraph steps={shapes} live={{ history, selected: place(selected), now }} />;
  }
  return (
    <div class="task">
      <Heading task={task} history={history} changed={changed} />
      <div class="split">
        <div class="stage">
          <header>
            <Choices name="view" value={view} of={VIEWS} />
            {task.waitingFor.length > 0 && <p class="notice">{task.waitingFor.join(" · ")}</p>}
            {task.status === TaskStatus.FAILED && selected && <Alert failure={task.error} />}
          </header>
          {content}
        </div>
        <Inspector key={selected} task={task} history={history} name={selected} planText={plan.data?.text ?? ""} />
      </div>
    </div>
  );
}

export function TaskPage({ taskId }: { taskId: string }) {
  const query = useQuery(async (options) => (await api.tasks.getTask({ taskId }, options)).task, [taskId]);
  const isOpen = query.data !== undefined && !query.data.endTime;
  useEffect(() => {
    const timer = isOpen ? setInterval(query.refresh, REFRESH_MS) : undefined;
    return () => clearInterval(timer);
  }, [isOpen]);
  return <Loaded query={query}>{(task) => task && <Body task={task} changed={query.refresh} />}</Loaded>;
}
