/** The lists in the inspector. */

import { useEffect } from "preact/hooks";
import { type Attempt, type Call, type Event, MemoryLayer, type Payload } from "ripieno";

import { type CallOptions, type Query, useQuery } from "../api/query.js";
import { api, everything } from "../api/session.js";
import { count, dollars, duration, millis } from "../text/format.js";
import { t } from "../text/i18n.js";
import { legible, members, plain, visible } from "../text/json.js";
import { Alert, Fold, Icon, Paged, Section } from "../ui/parts.js";
import { PayloadView, useWhole } from "../ui/payload.js";
import { FileLink } from "../ui/value.js";
import { type Status, STATUSES, type Step } from "./history.js";

/** The families of events that a later attempt is answered from. */
const JOURNAL = ["result", "memory", "budget.read", "signal.taken", "wait", "journal", "topic"];

interface Props {
  taskId: string;
  step: Step;
}

/** Asks again whenever the step has a new event. Only a step that a worker has had has anything to list. */
function useListing<T>(step: Step, list: (options: CallOptions) => Promise<T[]>): Query<T[]> {
  const query = useQuery(async (options) => (step.records.runs.length > 0 ? list(options) : []), [step]);
  useEffect(query.refresh, [step.records.sequence]);
  return query;
}

export function Feedback({ taskId, payload }: { taskId: string; payload?: Payload }) {
  const json = useWhole(taskId, payload).data;
  const issues = [...members(members(json).get("issues")).values()].map((issue) => members(issue));
  return issues.length === 0 ? (
    <PayloadView title={t("Feedback")} taskId={taskId} payload={payload} />
  ) : (
    <Section title={t("Feedback")}>
      <Paged items={issues}>
        {(issue) => (
          <p>
            <b>{visible(plain(issue.get("item")))}</b> {visible(plain(issue.get("detail")))}
          </p>
        )}
      </Paged>
    </Section>
  );
}

function Lines({ title, text }: { title: string; text: string }) {
  return text ? (
    <Section title={title}>
      <pre class="value" tabIndex={0}>
        {visible(text)}
      </pre>
    </Section>
  ) : null;
}

function AttemptSummary({
  attempt: { attempt, status, startTime, endTime, error, agent, workerName },
}: {
  attempt: Attempt;
}) {
  const shown: Status = STATUSES.find((each) => each === status) ?? (status === "suspended" ? "waiting" : "cancelled");
  return (
    <>
      <Icon status={shown} />
      <b>{t("Attempt {number}", { number: attempt })}</b>
      <span class="caption">{error?.message ?? [agent, workerName].filter(Boolean).join(" · ")}</span>
      <small>{duration((endTime ? millis(endTime) : Date.now()) - millis(startTime))}</small>
    </>
  );
}

export function Attempts({ taskId, step }: Props) {
  const { data = [], error } = useListing(step, async (options) =>
    (await everything((page) => api.tasks.listAttempts({ taskId, step: step.name, ...page }, options))).flatMap(
      (page) => page.attempts,
    ),
  );
  return data.length === 0 && !error ? null : (
    <Section title={t("Attempts")}>
      <Alert text={error?.rawMessage} />
      <Paged items={data}>
        {(attempt) =>
          attempt.error || attempt.logLines.length > 0 ? (
            <Fold summary={<AttemptSummary attempt={attempt} />}>
              <Alert failure={attempt.error} />
              <Lines title={t("Traceback")} text={attempt.traceback} />
              <Lines title={t("Log")} text={attempt.logLines.join("\n")} />
            </Fold>
          ) : (
            <p class="line">
              <AttemptSummary attempt={attempt} />
            </p>
          )
        }
      </Paged>
    </Section>
  );
}

function CallSummary({ call: { modelCall: call, reply, error } }: { call: Call }) {
  const isOpen = !reply && !error;
  const usage = call?.estimated
    ? t("charged by estimate")
    : t("{input} in, {output} out", { input: count(call?.inputTokens ?? 0), output: count(call?.outputTokens ?? 0) });
  const parts = isOpen
    ? [t("holds {count} tokens", { count: count(call?.hold?.tokens ?? 0) }), dollars(call?.hold?.nanoUsd ?? 0)]
    : [usage, dollars(call?.charge?.nanoUsd ?? 0), call?.overrun && t("over its hold")];
  return (
    <>
      <Icon status={error ? "failed" : isOpen ? "running" : "succeeded"} />
      <b>{call?.model}</b>
      <span class="caption">{parts.filter(Boolean).join(" · ")}</span>
      <small>{!isOpen && duration(millis(call?.latency))}</small>
    </>
  );
}

export function Calls({ taskId, step }: Props) {
  const { data = [] } = useListing(step, async (options) =>
    (await everything((page) => api.tasks.listCalls({ taskId, step: step.name, ...page }, options))).flatMap(
      (page) => page.calls,
    ),
  );
  const calls = data.filter((call) => call.modelCall);
  return calls.length === 0 ? null : (
    <Section title={t("Model calls")}>
      <Paged items={calls}>
        {(call) => (
          <Fold summary={<CallSummary call={call} />}>
            <Alert failure={call.error} />
            <PayloadView title={t("Request")} taskId={taskId} payload={call.request} isLiteral />
            <PayloadView title={t("Reply")} taskId={taskId} payload={call.reply} isLiteral />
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
  return visible([approval && actor, text, legible(detailJson)].filter(Boolean).join(" · "));
}

function Events({ title, taskId, events }: { title: string; taskId: string; events: Event[] }) {
  return events.length === 0 ? null : (
    <Section title={title}>
      <Paged items={events}>
        {(event) => (
          <Fold
            summary={
              <>
                <b>{event.type}</b>
                <span class="caption">{gist(event)}</span>
                <small>{event.attempt > 0 && t("Attempt {number}", { number: event.attempt })}</small>
              </>
            }
          >
            <p>{gist(event)}</p>
            <PayloadView title={t("Value")} taskId={taskId} payload={event.memory?.value ?? event.output} />
          </Fold>
        )}
      </Paged>
    </Section>
  );
}

export function Notes({ taskId, step }: Props) {
  const notes = step.records.notes.filter(({ type }) => type !== "task.rated" && type !== "file.stored");
  const isJournal = ({ type }: Event) => JOURNAL.some((family) => `${type}.`.startsWith(`${family}.`));
  const files = step.records.notes
    .filter(({ type }) => type === "file.stored")
    .map(({ detailJson }) => members(members(detailJson).get("file")));
  return (
    <>
      {files.length > 0 && (
        <Section title={t("Files")}>
          <Paged items={files}>
            {(file) => (
              <FileLink
                id={plain(file.get("$file"))}
                name={plain(file.get("name"))}
                bytes={Number(file.get("size")) || 0}
              />
            )}
          </Paged>
        </Section>
      )}
      <Events title={t("Journal")} taskId={taskId} events={notes.filter(isJournal)} />
      <Events title={t("Events")} taskId={taskId} events={notes.filter((event) => !isJournal(event))} />
    </>
  );
}
