import { useEffect, useMemo, useState } from "preact/hooks";
import { type ConnectError, type Task, TaskStatus } from "ripieno";

import { type CallOptions, useQuery } from "../api/query.js";
import { api, everything } from "../api/session.js";
import { watch, type Watcher } from "../api/watch.js";
import { PlanGraph } from "../graph/graph.js";
import type { Shape } from "../graph/layout.js";
import { noteDecisions } from "../inbox/waits.js";
import { link, route } from "../route.js";
import { count, dollars, duration, millis } from "../text/format.js";
import { t } from "../text/i18n.js";
import { unquote } from "../text/json.js";
import { waitingFor } from "../text/waiting.js";
import { Alert, Badge, Choices, Empty, Facts, Loaded, planTitle, statusOf, useTitle, When } from "../ui/parts.js";
import { wholeText } from "../ui/payload.js";
import { TaskActions } from "./actions.js";
import { Output } from "./claims.js";
import { History, place } from "./history.js";
import { Inspector } from "./inspector.js";
import { Messages } from "./messages.js";
import { Rating } from "./rating.js";
import { Timeline } from "./timeline.js";

const VIEWS = {
  "": t("Graph"),
  result: t("Result"),
  timeline: t("Timeline"),
  messages: t("Messages"),
  plan: t("Plan"),
};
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
        noteDecisions(events);
        if (events.some((event) => event.sequence > history.sequence)) {
          listing.refresh();
        }
        if (events.some((event) => /^(task|approval|question|signal)\./.test(event.type))) {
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

async function loadPlan({ taskId, plan }: Task, options: CallOptions) {
  const text = plan && (plan.json || plan.preview) ? unquote(await wholeText(taskId, plan, options)) : "";
  return { text, outline: (await api.plans.checkPlan({ plan: text, outline: true }, options)).outline };
}

/** For a task whose plan is erased, or no longer passes the check. */
function seen(history: History): Shape[] {
  const blank = { keys: [], needs: [], agents: [], plan: "", steps: [] };
  return history.root.children.map(({ name, agent }) => ({ ...blank, name, kind: agent ? "agent" : "step" }));
}

/** What sets the task apart: where it came from, and what it belongs to. */
function Origin({
  task: { taskId, planName, planVersion, owner, createTime, metadata, conversation, user },
}: {
  task: Task;
}) {
  const parts = [
    <code>{taskId}</code>,
    planVersion > 0 && (
      <a href={link("plans", planName, { version: String(planVersion) })}>
        {t("Version {version}", { version: planVersion })}
      </a>
    ),
    metadata.fork_of && <a href={link("tasks", metadata.fork_of)}>{t("Fork of {task}", { task: metadata.fork_of })}</a>,
    metadata.replay_of && (
      <a href={link("tasks", metadata.replay_of)}>{t("Replay of {task}", { task: metadata.replay_of })}</a>
    ),
    conversation && (
      <a href={link("conversations", conversation, { owner })}>
        {t("In the conversation {name}", { name: conversation })}
      </a>
    ),
    user ? t("{owner} for {user}", { owner, user }) : owner,
    <When ms={millis(createTime)} />,
  ];
  return <p class="faint">{parts.filter(Boolean).map((part, index) => [index > 0 && " · ", part])}</p>;
}

function Heading({ task, history, changed }: { task: Task; history: History; changed: () => void }) {
  const { nanoUsd, tokens, calls } = history.root.spent;
  useTitle(planTitle(task.planName));
  return (
    <header class="heading">
      <div>
        <h1>
          {planTitle(task.planName)} <Badge status={statusOf(task)} />
        </h1>
        <Origin task={task} />
      </div>
      <Facts
        of={{
          [t("Time")]: duration((task.endTime ? millis(task.endTime) : Date.now()) - millis(task.createTime)),
          [t("Steps")]: count(history.steps.size - 1),
          [t("Model calls")]: count(calls),
          [t("Tokens")]: count(tokens),
          [t("Cost")]: dollars(nanoUsd),
        }}
      />
      <TaskActions task={task} history={history} changed={changed} />
    </header>
  );
}

function Result({ task, history }: { task: Task; history: History }) {
  return history.root.output && !task.erased ? (
    <div class="reading">
      <Output taskId={task.taskId} step={history.root} wantsClaims />
      <Rating task={task} history={history} />
    </div>
  ) : (
    <Empty title={task.endTime ? t("This task has no result") : t("The result will show here")}>
      {!task.erased && <Alert failure={task.error} />}
    </Empty>
  );
}

function Body({ task, changed }: { task: Task; changed: () => void }) {
  const { query } = route.use();
  const [view, selected] = [query.get("view") ?? "", query.get("step") ?? ""];
  const { history, error } = useHistory(task.taskId, changed);
  const plan = useQuery((options) => loadPlan(task, options), [task.erased]);
  const outline = plan.data?.outline;
  const shapes = useMemo(() => outline?.steps ?? seen(history), [outline ?? history.root.children.length]);
  const now = history.root.end ?? Date.now();

  let content;
  if (view !== "plan" && history.sequence === 0n) {
    content = error && <p class="notice">{error.rawMessage}</p>;
  } else if (view === "result") {
    content = <Result task={task} history={history} />;
  } else if (view === "timeline") {
    content = <Timeline history={history} selected={selected} now={now} />;
  } else if (view === "messages") {
    content = <Messages history={history} selected={selected} />;
  } else if (view === "plan") {
    content = (
      <Loaded query={plan}>
        {({ text }) => (
          <pre class="plan-text" tabIndex={0}>
            {text}
          </pre>
        )}
      </Loaded>
    );
  } else if ((plan.data ?? plan.error) && shapes.length > 0) {
    content = <PlanGraph steps={shapes} live={{ history, selected: place(selected), now }} />;
  }
  return (
    <div class="task">
      <Heading task={task} history={history} changed={changed} />
      <div class={view === "result" ? "split whole" : "split"}>
        <div class="stage">
          <header>
            <Choices label={t("View")} name="view" value={view} of={VIEWS} />
            {task.erased && (
              <p class="info">
                {t("This task was erased. Its steps, times and costs remain, and its content is gone.")}
              </p>
            )}
            {task.waitingFor.length > 0 && <p class="notice">{waitingFor(task.waitingFor)}</p>}
            {task.status === TaskStatus.FAILED && selected && !task.erased && <Alert failure={task.error} />}
          </header>
          {content}
        </div>
        {view !== "result" && (
          <Inspector key={selected} task={task} history={history} name={selected} planText={plan.data?.text ?? ""} />
        )}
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
