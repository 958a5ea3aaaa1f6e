/** All that is known of one step, or of the task as a whole. */

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Task } from "ripieno";

import { here, link } from "../route.js";
import { count, dollars, duration } from "../text/format.js";
import { visible } from "../text/json.js";
import { ApprovalForm } from "../ui/approval.js";
import { Alert, Badge, Facts, Icon, Section } from "../ui/parts.js";
import { PayloadView } from "../ui/payload.js";
import { Fork } from "./actions.js";
import { type History, type Status, type Step, tally } from "./history.js";
import { Attempts, Calls, Feedback, Notes, Paged } from "./records.js";
import { Sources } from "./sources.js";

function StepList({ title, steps, named }: { title: string; steps: Step[]; named: (step: Step) => string }) {
  const [only, setOnly] = useState<Status>();
  const counts = tally(steps);
  const filters = counts.map(([status, total]) => (
    <button key={status} class="quiet" aria-pressed={status === only} onClick={() => setOnly(status === only ? undefined : status)}>
      {count(total)} {status}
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
  const text = useRef<HTMLPreElement>(null);
  useLayoutEffect(() => text.current?.scrollTo(0, text.current.scrollHeight), [live.text]);
  return (
    <Section title="Live">
      {(live.progress || live.fraction !== undefined) && (
        <p class="line">
          <span class="caption">{live.progress}</span>
          {live.fraction !== undefined && <progress value={live.fraction} />}
        </p>
      )}
      {live.text && (
        <pre class="json streaming" ref={text}>
          <span class="prose">{visible(live.text)}</span>
        </pre>
      )}
    </Section>
  );
}

function Metadata({ task }: { task: Task }) {
  const entries = Object.entries(task.metadata);
  return entries.length === 0 ? null : (
    <Section title="Metadata">
      <Paged items={entries}>
        {([name, value]) => (
          <p key={name}>
            <b>{name}</b> {["fork_of", "replay_of"].includes(name) ? <a href={link("tasks", value)}>{value}</a> : value}
          </p>
        )}
      </Paged>
    </Section>
  );
}

function Details({ task, history, step }: { task: Task; history: History; step: Step }) {
  const { taskId } = task;
  const { live, feedback, attempts, calls, notes } = step.records;
  const isTask = step === history.root;
  const waiting = isTask ? [...history.steps.values()].filter((each) => each.approval) : [];
  const [tools, inside] = [step.children.filter((each) => each.tool), step.children.filter((each) => !each.tool)];
  return (
    <>
      {!isTask && (
        <Facts
          of={{
            [step.tool ? "Tool" : "Agent"]: step.tool || step.agent || undefined,
            Time: duration((step.end ?? Date.now()) - step.start),
            Tokens: count(step.spent.tokens),
            Cost: dollars(step.spent.nanoUsd),
          }}
        />
      )}
      <Alert failure={step.error} />
      {step.approval && (
        <div class="asking">
          <ApprovalForm key={step.approval.approvalId} approval={step.approval} />
        </div>
      )}
      <StepList title="Waiting for you" steps={waiting} named={(each) => each.name} />
      {live && <LiveOutput live={live} />}
      <PayloadView title="Output" taskId={taskId} payload={step.output} marks={step.unsupported} />
      <Sources taskId={taskId} step={step} />
      <PayloadView title="First draft" taskId={taskId} payload={step.firstDraft} />
      <Feedback taskId={taskId} payload={feedback} />
      <StepList title="Steps" steps={inside} named={(each) => each.label} />
      <Attempts taskId={taskId} attempts={attempts} />
      <Calls taskId={taskId} calls={calls} />
      <StepList title="Tool calls" steps={tools} named={(each) => each.label} />
      {!step.approval && <PayloadView title="Input" taskId={taskId} payload={step.input} />}
      <Notes taskId={taskId} notes={notes} />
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
    <aside class="inspector" aria-label="Details">
      <header>
        <h2>
          {parent && <a href={here({ step: parent })}>{parent}</a>}
          {name.slice(parent?.length) || "Task"}
        </h2>
        {name && step && <Badge status={step.status} />}
        <span class="buttons">
          {name && step && !name.includes(":") && <Fork taskId={task.taskId} step={name} planText={planText} />}
          {name && (
            <a class="button quiet" href={here({ step: "" })} aria-label="Back to the task" data-key="Escape">
              ✕
            </a>
          )}
        </span>
      </header>
      {step && <Details task={task} history={history} step={step} />}
      {!step && <StepList title="Runs" steps={instances} named={(each) => each.name} />}
      {!step && instances.length === 0 && <p class="faint">This step has not started.</p>}
    </aside>
  );
}
