import { useEffect, useMemo, useState } from "preact/hooks";
import { type Task, TaskStatus } from "ripieno";

import { useQuery } from "../api/query.js";
import { api } from "../api/session.js";
import { watch } from "../api/watch.js";
import { PlanGraph } from "../graph/graph.js";
import type { Shape } from "../graph/layout.js";
import { link, route } from "../route.js";
import { count, dollars, duration, millis } from "../text/format.js";
import { unquote } from "../text/json.js";
import { Alert, Badge, Choices, Facts, Loaded, statusOf, useTitle, When } from "../ui/parts.js";
import { wholeText } from "../ui/payload.js";
import { TaskActions } from "./actions.js";
import { needsOf } from "./critical.js";
import { History, place } from "./history.js";
import { Inspector } from "./inspector.js";
import { Messages } from "./messages.js";
import { Timeline } from "./timeline.js";

const VIEWS = { "": "Graph", timeline: "Timeline", messages: "Messages", plan: "Plan" };
/** The page is drawn at most this often, however fast events come. */
const DRAW_MS = 100;
/** Who is connected is no event of the task's, and neither is the passing of time. */
const REFRESH_MS = 1000;

function useHistory(taskId: string, changed: () => void): History {
  const [{ history }, show] = useState(() => ({ history: new History() }));
  useEffect(() => {
    const stop = new AbortController();
    let [current, isDue] = [history, false];
    const drawSoon = () => {
      if (!isDue) {
        isDue = true;
        setTimeout(() => {
          isDue = false;
          show({ history: current });
        }, DRAW_MS);
      }
    };
    const watcher: Parameters<typeof watch>[1] = {
      take: (events) => {
        events.forEach((event) => current.apply(event));
        if (events.some((event) => /^(task|approval)\./.test(event.type))) {
          changed();
        }
        if (events.length > 0) {
          drawSoon();
        }
      },
      reset: () => (current = new History()),
    };
    void watch({ taskId }, watcher, stop.signal);
    return () => stop.abort();
  }, []);
  return history;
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
  const history = useHistory(task.taskId, changed);
  const plan = useQuery(() => loadPlan(task), []);
  const outline = plan.data?.outline;
  const needs = useMemo(() => needsOf(outline?.steps ?? []), [outline]);
  const shapes = useMemo(() => outline?.steps ?? seen(history), [outline ?? history.root.children.length]);
  const now = history.root.end ?? Date.now();

  let content;
  if (view === "timeline") {
    content = <Timeline history={history} needs={needs} selected={selected} now={now} />;
  } else if (view === "messages") {
    content = <Messages history={history} selected={selected} />;
  } else if (view === "plan") {
    content = <Loaded query={plan}>{({ text }) => <pre class="plan-text">{text}</pre>}</Loaded>;
  } else if ((plan.data ?? plan.error) && shapes.length > 0) {
    content = <PlanGraph steps={shapes} live={{ taskId: task.taskId, history, selected: place(selected), now }} />;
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
