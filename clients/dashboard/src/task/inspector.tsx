/** All that is known of one step, or of the task as a whole. */

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Task } from "ripieno";

import { Card } from "../inbox/card.js";
import { useWaits } from "../inbox/waits.js";
import { here } from "../route.js";
import { count, dollars, duration } from "../text/format.js";
import { t } from "../text/i18n.js";
import { visible } from "../text/json.js";
import { Alert, Badge, Facts, Icon, Paged, Section, STATUS_NAMES } from "../ui/parts.js";
import { PayloadView } from "../ui/payload.js";
import { Fork } from "./actions.js";
import { Output } from "./claims.js";
import { type History, type Status, type Step, tally } from "./history.js";
import { Rating } from "./rating.js";
import { Attempts, Calls, Feedback, Notes } from "./records.js";
import { Signals } from "./signals.js";
import { Sources } from "./sources.js";

/** The other waits of a task are listed as links. */
const MOST_CARDS = 3;
/** In events. */
const SHORT_LOG = 2000;

function StepList({ title, steps, named }: { title: string; steps: Step[]; named: (step: Step) => string }) {
  const [only, setOnly] = useState<Status>();
  const counts = tally(steps);
  const filters = counts.map(([status, total]) => (
    <button
      key={status}
      class="quiet"
      aria-pressed={status === only}
      onClick={() => setOnly(status === only ? undefined : status)}
    >
      {count(total)} {STATUS_NAMES[status]}
    </button>
  ));
  const isFiltered = counts.some(([status]) => status === only);
  return steps.length === 0 ? null : (
    <Section title={title} tools={filters}>
      <Paged key={only} items={isFiltered ? steps.filter((step) => step.status === only) : steps}>
        {(step) => (
          <a key={step.name} class="line" href={here({ step: step.name })}>
            <Icon status={step.status} />
            <b>{named(step)}</b>
            <span class="caption">{step.tool || step.agent}</span>
            <small>{step.end !== undefined && duration(step.end - step.start)}</small>
          </a>
        )}
      </Paged>
    </Section>
  );
}

function LiveOutput({ live }: { live: NonNullable<Step["records"]["live"]> }) {
  const text = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => text.current?.scrollTo(0, text.current.scrollHeight), [live.text]);
  return (
    <Section title={t("Live")}>
      {(live.progress || live.fraction !== undefined) && (
        <p class="line">
          <span class="caption">{live.progress}</span>
          {live.fraction !== undefined && <progress value={live.fraction} />}
        </p>
      )}
      {live.text && (
        <div class="value prose streaming" ref={text}>
          <p>{visible(live.text)}</p>
        </div>
      )}
    </Section>
  );
}

function Metadata({ task }: { task: Task }) {
  const entries = Object.entries(task.metadata);
  return entries.length === 0 ? null : (
    <Section title={t("Metadata")}>
      <Paged items={entries}>
        {([name, value]) => (
          <p key={name}>
            <b>{visible(name)}</b> {visible(value)}
          </p>
        )}
      </Paged>
    </Section>
  );
}

/** They come first, so that nothing above them can move them. */
function Waiting({ steps }: { steps: Step[] }) {
  const { cards, unshown } = useWaits(
    steps.flatMap((step) => step.approval ?? []),
    MOST_CARDS,
  );
  return (
    <>
      {cards.map((card) => (
        <Card key={card.wait.approval.approvalId} {...card} />
      ))}
      {unshown > 0 && steps.length > MOST_CARDS && (
        <StepList title={t("Waiting for a person")} steps={steps} named={(each) => each.name} />
      )}
    </>
  );
}

function Details({ task, history, step }: { task: Task; history: History; step: Step }) {
  const { taskId } = task;
  const { live, feedback } = step.records;
  const isTask = step === history.root;
  const [tools, inside] = [step.children.filter((each) => each.tool), step.children.filter((each) => !each.tool)];
  const facts = {
    ...((step.tool || step.agent) && { [step.tool ? t("Tool") : t("Agent")]: step.tool || step.agent }),
    [t("Time")]: duration((step.end ?? Date.now()) - step.start),
    [t("Tokens")]: count(step.spent.tokens),
    [t("Cost")]: dollars(step.spent.nanoUsd),
  };
  return (
    <>
      <Waiting
        steps={(isTask ? [...history.steps.values()] : [step, ...step.children]).filter((each) => each.approval)}
      />
      {(isTask || step.status === "waiting") && <Signals tasks={[task]} />}
      {!isTask && <Facts of={facts} />}
      {step.cached && <p class="info">{t("This output came from the cache. No agent ran, and it cost nothing.")}</p>}
      {!task.erased && <Alert failure={step.error} />}
      {live && <LiveOutput live={live} />}
      {!task.erased && (
        <>
          <Output taskId={taskId} step={step} wantsClaims={history.sequence < SHORT_LOG} />
          {isTask && <Rating task={task} history={history} />}
          <Sources taskId={taskId} step={step} />
          <PayloadView title={t("First draft")} taskId={taskId} payload={step.firstDraft} />
          <Feedback taskId={taskId} payload={feedback} />
        </>
      )}
      <StepList title={t("Steps")} steps={inside} named={(each) => each.label} />
      <Attempts taskId={taskId} step={step} />
      <Calls taskId={taskId} step={step} />
      <StepList title={t("Tool calls")} steps={tools} named={(each) => each.label} />
      {!step.approval && !task.erased && (
        <PayloadView title={t("Input")} taskId={taskId} payload={isTask ? task.input : step.input} />
      )}
      <Notes taskId={taskId} step={step} />
      {isTask && <Metadata task={task} />}
    </>
  );
}

interface Props {
  task: Task;
  history: History;
  /** A step, a place that many steps share, or empty for the task. */
  name: string;
  planText: string;
}

export function Inspector({ task, history, name, planText }: Props) {
  const step = history.steps.get(name);
  const instances = history.places.get(name) ?? [];
  const parent = step?.parent?.name;
  return (
    <aside class="inspector" aria-label={t("Details")}>
      <header>
        <h2>
          {parent && <a href={here({ step: parent })}>{parent}</a>}
          {name.slice(parent?.length) || t("Task")}
        </h2>
        {name && step && <Badge status={step.status} />}
        <span class="buttons">
          {name && step && !name.includes(":") && !task.erased && (
            <Fork taskId={task.taskId} step={step} planText={planText} />
          )}
          {name && (
            <a class="button quiet" href={here({ step: "" })} aria-label={t("Back to the task")} data-key="Escape">
              ✕
            </a>
          )}
        </span>
      </header>
      {step && <Details task={task} history={history} step={step} />}
      {!step && <StepList title={t("Runs")} steps={instances} named={(each) => each.name} />}
      {!step && instances.length === 0 && <p class="faint">{t("This step has not started.")}</p>}
    </aside>
  );
}
