/** A conversation's transcript and, for the key that owns it, a box for the next message. */

import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { Chat, type Event, TaskStatus, type Turn } from "ripieno";

import { once } from "../api/drafts.js";
import { type CallOptions, useAction, useLatest, useQuery } from "../api/query.js";
import { address, api, caller, first, key, may, noticed } from "../api/session.js";
import { watch } from "../api/watch.js";
import { Submit, submitted } from "../forms/dialog.js";
import { JsonFields, useJsonInput } from "../forms/input.js";
import { link, route } from "../route.js";
import { unsupported } from "../task/claims.js";
import { millis } from "../text/format.js";
import { t } from "../text/i18n.js";
import { visible } from "../text/json.js";
import { prose } from "../ui/markdown.js";
import { Alert, Badge, Empty, Loaded, statusOf, useTitle, When } from "../ui/parts.js";
import { SHOWN_CHARACTERS } from "../ui/payload.js";
import { Value } from "../ui/value.js";

const PAGE = 30;

/** The reply while it is written. `changed` is called when it ends, or asks something. */
function Streamed({ taskId, changed }: { taskId: string; changed: () => void }) {
  const [text, setText] = useState("");
  useEffect(() => {
    const stop = new AbortController();
    const follow = async () => {
      for await (const reply of new Chat({ address, key: key.value }).follow(taskId, { signal: stop.signal })) {
        setText(reply.text);
        if (reply.done || reply.question || reply.awaitsApproval) {
          changed();
        }
      }
    };
    // The transcript is read again by itself, and has the reply once the turn has ended.
    follow().catch(changed);
    return () => stop.abort();
  }, [taskId]);
  return text ? <div class="streaming">{prose(text)}</div> : null;
}

/** The questions that the turn asked, with their answers. Only the next turn's log is followed as it grows. */
function Answered({ turn: { taskId, endTime }, isNext }: { turn: Turn; isNext: boolean }) {
  const [answers, setAnswers] = useState(new Map<bigint, Event>());
  useEffect(() => {
    const stop = new AbortController();
    const filter = { taskId, types: ["question.answered"] };
    const take = (events: Event[]) =>
      setAnswers((earlier) => new Map([...earlier, ...events.map((event) => [event.sequence, event] as const)]));
    const read = async () => {
      for await (const { events } of api.events.watchEvents(filter, { signal: stop.signal })) {
        take(events);
      }
    };
    if (isNext) {
      void watch(filter, { take }, stop.signal);
    } else if (endTime) {
      read().catch(noticed);
    }
    return () => stop.abort();
  }, [taskId, isNext, Boolean(endTime)]);
  return (
    <>
      {[...answers.values()].map(({ approval, output }) => [
        <p class="bubble question">{visible(approval?.question ?? "")}</p>,
        <div class="bubble sent">
          <Value json={output?.json || output?.preview || ""} isLiteral />
        </div>,
      ])}
    </>
  );
}

/** A turn's reply, with what no source supports marked. */
function Reply({ taskId, json }: { taskId: string; json: string }) {
  const { data: marks, error } = useQuery(
    async (options) => (await api.provenance.listClaims({ taskId }, options)).marks.map(unsupported),
    [taskId],
  );
  return (
    <>
      <Value json={json.slice(0, SHOWN_CHARACTERS)} marks={marks} />
      <Alert text={error?.rawMessage} />
    </>
  );
}

function Exchange({ turn, isNext, changed }: { turn: Turn; isNext: boolean; changed: () => void }) {
  const { taskId, inputJson, outputJson, error, question, awaitsApproval, createTime } = turn;
  return (
    <article class="turn" aria-label={taskId}>
      {inputJson && (
        <div class="bubble sent">
          <Value json={inputJson.slice(0, SHOWN_CHARACTERS)} isLiteral />
        </div>
      )}
      {inputJson && <Answered turn={turn} isNext={isNext} />}
      <div class="bubble stack">
        {outputJson && <Reply taskId={taskId} json={outputJson} />}
        {isNext && turn.status === TaskStatus.RUNNING && <Streamed taskId={taskId} changed={changed} />}
        {question && <p class="question">{visible(question)}</p>}
        {awaitsApproval && <p class="notice">{t("This turn waits for an approver.")}</p>}
        <Alert failure={error} />
        <p class="line">
          <Badge status={statusOf(turn)} />
          <a href={link("tasks", taskId)} data-row>
            {t("See its task")}
          </a>
          <small>
            <When ms={millis(createTime)} />
          </small>
        </p>
      </div>
    </article>
  );
}

interface ComposerProps {
  conversation: string;
  planName: string;
  isAnswer: boolean;
  sent: () => void;
}

function Composer({ conversation, planName, isAnswer, sent }: ComposerProps) {
  const form = useRef<HTMLFormElement>(null);
  const action = useAction();
  const schema = useQuery(
    async (options) => {
      const { plan } = await api.plans.getPlan({ name: planName }, options);
      return (await api.plans.checkPlan({ plan: plan?.text, outline: true }, options)).outline?.inputSchemaJson ?? "";
    },
    [planName],
  );
  // An answer is text, whatever the plan's input is. A plan without a schema has one box, and one draft, for both.
  const input = useJsonInput(
    `message ${conversation} ${isAnswer && schema.data ? "answer" : ""}`,
    isAnswer ? "" : (schema.data ?? ""),
  );
  const send = () =>
    action.start(async (options) => {
      const typed = input.draft.value;
      if (!input.schema && !typed?.fields && !typed?.json) {
        return;
      }
      const request = { conversation, planName, inputJson: input.json() };
      await once(`message ${conversation}`, request, (taskId) =>
        api.conversations.submitTurn({ ...request, taskId }, options),
      );
      // Unless they have typed on meanwhile.
      input.draft.set(input.draft.value === typed ? undefined : input.draft.value);
      sent();
    });
  const sendOnEnter = (event: KeyboardEvent) => {
    const isOneBox =
      form.current?.querySelectorAll("textarea, input, select").length === 1 && input.typed.json === undefined;
    // Enter also confirms a candidate of a Chinese input method.
    if (
      event.key === "Enter" &&
      !event.isComposing &&
      !event.shiftKey &&
      (event.target as Element).matches("textarea") &&
      (isOneBox || event.ctrlKey || event.metaKey)
    ) {
      event.preventDefault();
      form.current?.requestSubmit();
    }
  };
  return (
    <Loaded query={schema}>
      {() => (
        <form ref={form} class="composer" onSubmit={submitted(send)} onKeyDown={sendOnEnter}>
          <JsonFields input={input} label={isAnswer ? t("Your answer") : t("Message")} />
          <Submit busy={action.busy}>{t("Send")}</Submit>
          <Alert text={action.error} />
        </form>
      )}
    </Loaded>
  );
}

async function transcript(conversation: string, owner: string, most: number, options: CallOptions) {
  const { items, hasMore } = await first(most, async (page) => {
    const { turns, nextPageToken } = await api.conversations.listTurns({ conversation, owner, ...page }, options);
    return [turns, nextPageToken];
  });
  return { turns: items.reverse(), hasMore };
}

export function ConversationPage({ name }: { name: string }) {
  const { query } = route.use();
  const [owner, chosenPlan] = [query.get("owner") ?? caller.value?.name ?? "", query.get("plan") ?? ""];
  const [most, setMost] = useState(PAGE);
  const listing = useQuery((options) => transcript(name, owner, most, options), [owner, most], 2000);
  const plan = useQuery(
    async (options) =>
      chosenPlan ||
      (await api.conversations.getConversation({ conversation: name, owner }, options)).conversation?.planName,
    [owner, chosenPlan],
  );
  const data = useLatest(listing.data);
  const next = data?.turns.find((turn) => !turn.endTime);
  const log = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => log.current?.scrollTo(0, 0), [data?.turns.at(-1)?.taskId]);
  useTitle(name);
  return (
    <div class="chat">
      <header class="heading">
        <div>
          <h1>{visible(name)}</h1>
          <p class="faint">
            {plan.data && [<a href={link("plans", plan.data)}>{plan.data}</a>, " · "]}
            {owner}
          </p>
        </div>
      </header>
      <div class="transcript" ref={log} role="log" aria-label={t("Transcript")}>
        <div>
          <Loaded query={{ ...listing, data, error: plan.error ?? listing.error }}>
            {({ turns, hasMore }) => (
              <>
                {hasMore && <button onClick={() => setMost(most + PAGE)}>{t("Older")}</button>}
                {turns.length === 0 && <Empty title={t("No messages yet")} />}
                {turns.map((turn) => (
                  <Exchange key={turn.taskId} turn={turn} isNext={turn === next} changed={listing.refresh} />
                ))}
              </>
            )}
          </Loaded>
        </div>
      </div>
      {plan.data && may("SubmitTurn") && owner === caller.value?.name && (
        <Composer conversation={name} planName={plan.data} isAnswer={Boolean(next?.question)} sent={listing.refresh} />
      )}
    </div>
  );
}
