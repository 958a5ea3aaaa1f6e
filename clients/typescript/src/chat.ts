/** A conversation with a stored plan, for a browser that has its token. */

import { type Client, Code, ConnectError, createClient } from "@connectrpc/connect";

import { ConversationService, type Turn } from "../gen/ripieno/v1/conversation_pb.js";
import { ReplyService } from "../gen/ripieno/v1/reply_pb.js";
import { TaskStatus } from "../gen/ripieno/v1/task_pb.js";
import { type ConnectOptions, createTransport } from "./transport.js";

/** How long the server may stay away. */
const PATIENCE_MS = 60_000;
/** How long a node may send nothing, not even a heartbeat, before it counts as frozen. */
const SILENCE_MS = 10_000;

export interface ChatOptions extends ConnectOptions {
  /** These three are for a key. A token names them itself. */
  conversation?: string | undefined;
  plan?: string | undefined;
  user?: string | undefined;
}

/** A turn's reply as it stands. Show each in place of the one before. */
export interface ChatReply {
  text: string;
  /** What the next message will answer. Empty unless the turn waits on a question. */
  question: string;
  /** It waits for an approver, whom no message can stand in for. */
  awaitsApproval: boolean;
  /** The turn has ended, and `text` is final. */
  done: boolean;
  /** Why it ended without a reply. */
  error?: { code: string; message: string } | undefined;
}

export interface Sent {
  /** The turn to follow. */
  taskId: string;
  /** The message was the answer to this turn's question, and began no turn of its own. */
  answered: boolean;
}

export interface PastTurn {
  taskId: string;
  message: string;
  /** Its text is empty until it is `done`. `follow` has the text so far. */
  reply: ChatReply;
}

export class Chat {
  readonly #turns: Client<typeof ConversationService>;
  readonly #replies: Client<typeof ReplyService>;
  readonly #names: { conversation: string; planName: string; user: string };

  constructor(options: ChatOptions) {
    const link = createTransport(options);
    this.#turns = createClient(ConversationService, link);
    this.#replies = createClient(ReplyService, link);
    this.#names = {
      conversation: options.conversation ?? "",
      planName: options.plan ?? "",
      user: options.user ?? "",
    };
  }

  /** Sends text, or any JSON value. The same `id` again counts once. Await it before the next, to keep the order. */
  async send(message: unknown, options: { id?: string; signal?: AbortSignal } = {}): Promise<Sent> {
    const request = { ...this.#names, inputJson: JSON.stringify(message), taskId: options.id ?? newId() };
    const { turn, answered } = await patiently((call) => this.#turns.submitTurn(request, call), options.signal);
    return { taskId: turn?.taskId ?? "", answered };
  }

  /** Gives the reply at each change, through questions and broken connections, until it is `done`. */
  async *follow(taskId: string, options: { signal?: AbortSignal } = {}): AsyncGenerator<ChatReply, void> {
    const backoff = new Backoff(options.signal);
    let shown = blank();
    for (;;) {
      const hangUp = new AbortController();
      const abort = () => {
        hangUp.abort();
      };
      let silence = setTimeout(abort, SILENCE_MS);
      options.signal?.throwIfAborted();
      options.signal?.addEventListener("abort", abort);
      let reply = blank();
      try {
        for await (const { event } of this.#replies.watchReply({ taskId }, { signal: hangUp.signal })) {
          clearTimeout(silence);
          backoff.reset();
          if (event.case === "delta") {
            reply = { ...reply, text: reply.text + event.value };
          } else if (event.case === "reset") {
            reply = { ...reply, text: "" };
          } else if (event.case === "waiting") {
            reply = { ...reply, question: event.value.question, awaitsApproval: event.value.awaitsApproval };
          } else if (event.case === "done") {
            yield ended(event.value.text, event.value.error);
            return;
          }
          if (!isSame(reply, shown)) {
            shown = reply;
            yield reply;
          }
          silence = setTimeout(abort, SILENCE_MS);
        }
        throw new ConnectError("the stream ended before the reply did", Code.Unavailable);
      } catch (error) {
        await backoff.after(error);
      } finally {
        clearTimeout(silence);
        options.signal?.removeEventListener("abort", abort);
        abort();
      }
    }
  }

  /** The latest turns, oldest first. */
  async history(options: { limit?: number; signal?: AbortSignal } = {}): Promise<PastTurn[]> {
    const limit = options.limit ?? 100;
    const turns: Turn[] = [];
    let pageToken = "";
    do {
      const request = { conversation: this.#names.conversation, pageSize: Math.min(limit, 1000), pageToken };
      const page = await patiently((call) => this.#turns.listTurns(request, call), options.signal);
      turns.push(...page.turns);
      pageToken = page.nextPageToken;
    } while (pageToken && turns.length < limit);
    return turns.slice(0, limit).reverse().map(past);
  }
}

function blank(): ChatReply {
  return { text: "", question: "", awaitsApproval: false, done: false };
}

function ended(text: string, error: ChatReply["error"]): ChatReply {
  return { ...blank(), text, done: true, ...(error && { error: { code: error.code, message: error.message } }) };
}

function isSame(a: ChatReply, b: ChatReply): boolean {
  return a.text === b.text && a.question === b.question && a.awaitsApproval === b.awaitsApproval;
}

/** A string without its quotes, and any other value as it is. */
function words(json: string): string {
  return json.startsWith('"') ? (JSON.parse(json) as string) : json;
}

function past(turn: Turn): PastTurn {
  const isOpen = turn.status === TaskStatus.RUNNING || turn.status === TaskStatus.WAITING;
  const reply = isOpen
    ? { ...blank(), question: turn.question, awaitsApproval: turn.awaitsApproval }
    : ended(words(turn.outputJson), turn.error);
  return { taskId: turn.taskId, message: words(turn.inputJson), reply };
}

/** `crypto.randomUUID` is missing from pages that are not served over TLS. */
function newId(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Whether the same call may succeed later. An error without the server's details is the connection's. */
function isPassing({ code, details, metadata }: ConnectError): boolean {
  if (details.length > 0) {
    const asksForRetry = details.some((detail) => "type" in detail && detail.type === "google.rpc.RetryInfo");
    return code === Code.Unavailable || asksForRetry;
  }
  const refusals = [Code.Unauthenticated, Code.PermissionDenied, Code.Unimplemented];
  return !refusals.includes(code) && !metadata.has("grpc-status");
}

class Backoff {
  #since: number | undefined;
  #delay = 0;

  constructor(private readonly signal: AbortSignal | undefined) {}

  reset(): void {
    this.#since = undefined;
    this.#delay = 0;
  }

  /** Waits before the next try, or throws if there is to be none. */
  async after(error: unknown): Promise<void> {
    this.signal?.throwIfAborted();
    this.#since ??= Date.now();
    if (!isPassing(ConnectError.from(error)) || Date.now() - this.#since > PATIENCE_MS) {
      throw error;
    }
    this.#delay = Math.min(2000, this.#delay * 2 + 100);
    await new Promise((resolve) => setTimeout(resolve, this.#delay));
  }
}

async function patiently<T>(
  call: (options: { signal?: AbortSignal; timeoutMs: number }) => Promise<T>,
  signal: AbortSignal | undefined,
): Promise<T> {
  const backoff = new Backoff(signal);
  for (;;) {
    try {
      return await call({ signal, timeoutMs: 3 * SILENCE_MS });
    } catch (error) {
      await backoff.after(error);
    }
  }
}
