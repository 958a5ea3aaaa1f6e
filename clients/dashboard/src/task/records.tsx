/** The lists in the inspector. */

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { type Event, MemoryLayer, type Payload } from "ripieno";

import { count, dollars, duration, millis } from "../text/format.js";
import { legible, members, plain } from "../text/json.js";
import { Alert, type Children, Icon, Section } from "../ui/parts.js";
import { PayloadView, useWhole } from "../ui/payload.js";
import type { Attempt, Call } from "./history.js";

const PAGE = 12;
const FEEDBACK_BYTES = 2_000_000;

export function Paged<T>({ items, children }: { items: T[]; children: (item: T) => ComponentChildren }) {
  const [shown, setShown] = useState(PAGE);
  return (
    <div class="list">
      {items.slice(0, shown).map(children)}
      {items.length > shown && (
        <button class="quiet" onClick={() => setShown(shown + 8 * PAGE)}>
          Show more of {count(items.length)}
        </button>
      )}
    </div>
  );
}

/** Its content is neither fetched nor drawn until it is opened. */
function Fold({ summary, children }: { summary: ComponentChildren } & Children) {
  const [isOpen, setOpen] = useState(false);
  return (
    <details onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary class="line">{summary}</summary>
      {isOpen && <div class="stack">{children}</div>}
    </details>
  );
}

export function Feedback({ taskId, payload }: { taskId: string; payload?: Payload }) {
  const json = useWhole(taskId, payload, FEEDBACK_BYTES).data;
  const issues = [...members(members(json).get("issues")).values()].map((issue) => members(issue));
  return issues.length === 0 ? (
    <PayloadView title="Feedback" taskId={taskId} payload={payload} />
  ) : (
    <Section title="Feedback">
      <Paged items={issues}>
        {(issue) => (
          <p>
            <b>{plain(issue.get("item"))}</b> {plain(issue.get("detail"))}
          </p>
        )}
      </Paged>
    </Section>
  );
}

export function Attempts({ taskId, attempts }: { taskId: string; attempts: Attempt[] }) {
  const summary = ({ number, status, start, end, error, agent }: Attempt) => (
    <>
      <Icon status={status} />
      <b>Attempt {number}</b>
      <span class="caption">{error?.message ?? agent}</span>
      <small>{duration((end ?? Date.now()) - start)}</small>
    </>
  );
  return attempts.length === 0 ? null : (
    <Section title="Attempts">
      <Paged items={attempts}>
        {(attempt) =>
          attempt.error ? (
            <Fold summary={summary(attempt)}>
              <Alert failure={attempt.error} />
              <PayloadView title="Feedback" taskId={taskId} payload={attempt.feedback} />
            </Fold>
          ) : (
            <p class="line">{summary(attempt)}</p>
          )
        }
      </Paged>
    </Section>
  );
}

function CallSummary({ call, state, error }: Call) {
  const usage = call.estimated ? "charged by estimate" : `${count(call.inputTokens)} in, ${count(call.outputTokens)} out`;
  return (
    <>
      <Icon status={error ? "failed" : state === "started" ? "running" : "succeeded"} />
      <b>{call.model}</b>
      <span class="caption">
        {state === "ended" && `${usage} · ${dollars(call.charge?.nanoUsd ?? 0)}${call.overrun ? " · over its hold" : ""}`}
        {state === "started" && `holds ${count(call.hold?.tokens ?? 0)} tokens · ${dollars(call.hold?.nanoUsd ?? 0)}`}
        {state === "reused" && "answered from the record"}
      </span>
      <small>{state === "ended" && duration(millis(call.latency))}</small>
    </>
  );
}

export function Calls({ taskId, calls }: { taskId: string; calls: Call[] }) {
  return calls.length === 0 ? null : (
    <Section title="Model calls">
      <Paged items={calls}>
        {(call) => (
          <Fold summary={<CallSummary {...call} />}>
            <Alert failure={call.error} />
            <PayloadView title="Request" taskId={taskId} payload={call.request} />
            <PayloadView title="Reply" taskId={taskId} payload={call.error ? undefined : call.reply} />
          </Fold>
        )}
      </Paged>
    </Section>
  );
}

function gist({ memory, approval, actor, text, detailJson }: Event): string {
  if (memory) {
    return `${MemoryLayer[memory.layer].toLowerCase()}/${memory.key}@${memory.version}`;
  }
  return approval ? `by ${actor}${text && `: ${text}`}` : legible(detailJson);
}

export function Notes({ taskId, notes }: { taskId: string; notes: Event[] }) {
  return notes.length === 0 ? null : (
    <Section title="Events">
      <Paged items={notes}>
        {(event) => (
          <Fold
            summary={
              <>
                <b>{event.type}</b>
                <span class="caption">{gist(event)}</span>
              </>
            }
          >
            <p>{gist(event)}</p>
            <PayloadView title="Value" taskId={taskId} payload={event.memory?.value ?? event.output} />
          </Fold>
        )}
      </Paged>
    </Section>
  );
}
