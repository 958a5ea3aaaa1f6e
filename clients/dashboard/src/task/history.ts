/** A task's steps, rebuilt from its events. It knows nothing of the page. */

import type { Approval, Error as Failure, Event, Message, ModelCall, Payload } from "ripieno";

import { millis, type Spending } from "../text/format.js";

/** Of a mixture, the first of these that occurs stands for the whole. */
export const STATUSES = ["running", "waiting", "queued", "failed", "cancelled", "succeeded", "skipped"] as const;
export type Status = (typeof STATUSES)[number];

const LIVE_CHARACTERS = 20_000;
const SUFFIX = /[.:#[][^.:#[]*$/;

export interface Attempt {
  number: number;
  agent: string;
  start: number;
  end?: number;
  status: Status;
  error?: Failure;
  /** Why its output was refused. */
  feedback?: Payload;
}

export interface Call {
  call: ModelCall;
  request?: Payload;
  reply?: Payload;
  error?: Failure;
  state: "started" | "ended" | "reused";
}

export class Step {
  status: Status = "running";
  agent = "";
  tool = "";
  end?: number;
  /** The sequence numbers of the events that began and ended it. Times can tie, and these cannot. */
  began = 0;
  ended = 0;
  input?: Payload;
  output?: Payload;
  /** What it was asked to mend. */
  feedback?: Payload;
  error?: Failure;
  unsupported: string[] = [];
  approval?: Approval;
  assignment?: Message;
  result?: Message;
  live?: { progress: string; fraction?: number; text: string; type: string };
  readonly children: Step[] = [];
  readonly attempts: Attempt[] = [];
  readonly calls: Call[] = [];
  /** Its other events: decisions, memory and warnings. */
  readonly notes: Event[] = [];
  /** With the steps inside it. */
  readonly spent: Spending = { tokens: 0n, nanoUsd: 0n, calls: 0n };

  constructor(
    readonly name: string,
    public start: number,
    readonly parent?: Step,
  ) {}

  /** Its name inside its parent. An element or a round keeps the name of its loop. */
  get label(): string {
    const suffix = this.name.slice(this.parent?.name.length);
    return /^[[#]/.test(suffix) ? (this.parent?.label ?? "") + suffix : suffix.replace(/^[.:]/, "");
  }
}

/** A step's place in the plan: its name without the numbers of elements and rounds. */
export function place(name: string): string {
  return name.replace(/\[\d+\]|#\d+/g, "");
}

export function tally(steps: Step[]): [Status, number][] {
  const counts = new Map<Status, number>(STATUSES.map((status) => [status, 0]));
  steps.forEach(({ status }) => counts.set(status, (counts.get(status) ?? 0) + 1));
  return [...counts].filter(([, count]) => count > 0);
}

export class History {
  /** The task itself, whose name is empty. */
  readonly root = new Step("", 0);
  readonly steps = new Map([["", this.root]]);
  /** The steps of the plan by `place`. Inside a loop there is one for each element or round. */
  readonly places = new Map<string, Step[]>([["", [this.root]]]);
  readonly messages: { step: string; message: Message }[] = [];
  /** Everyone who sends or receives one, in order of appearance, with their column. */
  readonly parties = new Map<string, number>();
  /** Of the last logged event. */
  sequence = 0;

  apply(event: Event): void {
    const [family = "", verb = ""] = event.type.split(".");
    const step = this.steps.get(event.step) ?? this.open(event);
    if (family === "live") {
      this.stream(step, event);
      return;
    }
    this.sequence = Number(event.sequence);
    if (event.message) {
      this.hear(step, event.message);
    }
    if (["task", "step", "part"].includes(family) && verb !== "rated") {
      this.move(step, event, verb);
    } else if (family === "attempt") {
      this.attempt(step, event, verb);
    } else if (event.call) {
      this.call(step, event, event.call, verb as Call["state"]);
    } else if (event.type === "approval.requested") {
      [step.status, step.approval] = [step === this.root ? step.status : "waiting", event.approval];
    } else {
      step.notes.push(event);
      if (family === "approval") {
        [step.status, step.approval] = ["running", undefined];
      }
    }
  }

  private open({ step: name, time }: Event): Step {
    let [outer, parent]: [string, Step | undefined] = [name, undefined];
    while (!parent) {
      outer = SUFFIX.test(outer) ? outer.replace(SUFFIX, "") : "";
      parent = this.steps.get(outer);
    }
    const step = new Step(name, millis(time), parent);
    parent.children.push(step);
    this.steps.set(name, step);
    if (parent === this.root || name[parent.name.length] === ".") {
      const peers = this.places.get(place(name)) ?? [];
      peers.push(step);
      this.places.set(place(name), peers);
    }
    return step;
  }

  private hear(step: Step, message: Message): void {
    this.messages.push({ step: step.name, message });
    for (const party of [message.sender, message.receiver]) {
      this.parties.set(party, this.parties.get(party) ?? this.parties.size);
    }
  }

  private move(step: Step, event: Event, verb: string): void {
    const time = millis(event.time);
    const ending = STATUSES.find((status) => status === verb);
    const begins = verb === "started" || verb === "submitted";
    if (!event.part && (begins || (ending && (!step.began || step.ended)))) {
      // After a resume, a step that starts afresh takes the place of its earlier self.
      [step.start, step.began, step.input, step.result] = [time, this.sequence, undefined, undefined];
    }
    step.agent = event.agent || step.agent;
    step.tool = event.tool || step.tool;
    step.input = event.agent ? (event.input ?? step.input) : (step.input ?? event.input);
    step.feedback = event.feedback ?? step.feedback;
    step.result = event.message ?? step.result;
    if (ending) {
      this.settle(step, time, event.message ? "succeeded" : "cancelled");
      [step.status, step.approval] = ["running", undefined];
      if (!event.part) {
        [step.status, step.end, step.ended] = [ending, time, this.sequence];
        [step.output, step.error, step.unsupported] = [event.output, event.error, event.unsupported];
      }
    } else if (verb !== "reused") {
      step.status = event.agent && !event.tool ? "queued" : "running";
      [step.end, step.ended, step.output, step.error, step.unsupported] = [undefined, 0, undefined, undefined, []];
    }
  }

  /** Ends the step's attempt, if one is running, and returns it. */
  private settle(step: Step, end: number, status: Status): Attempt | undefined {
    const attempt = step.attempts.at(-1);
    step.live = undefined;
    return attempt?.status === "running" ? Object.assign(attempt, { end, status }) : undefined;
  }

  private attempt(step: Step, event: Event, verb: string): void {
    if (verb === "assigned") {
      step.attempts.push({ number: event.attempt, agent: event.agent, start: millis(event.time), status: "running" });
      [step.status, step.assignment] = ["running", event.message];
    } else if (verb === "failed") {
      const attempt = this.settle(step, millis(event.time), "failed");
      Object.assign(attempt ?? {}, { error: event.error, feedback: event.feedback });
      step.status = "queued";
    }
  }

  private call(step: Step, event: Event, call: ModelCall, state: Call["state"]): void {
    const payload = event.message?.payload;
    const open = state === "ended" && step.calls.findLast((each) => each.call.callId === call.callId);
    if (open) {
      Object.assign(open, { call, state, reply: payload, error: event.error });
    } else {
      step.calls.push({ call, state, ...(state === "started" ? { request: payload } : { reply: payload }) });
    }
    if (state === "started" && step.live?.text) {
      step.live.text += "\n\n";
    }
    for (let payer: Step | undefined = step; payer && call.charge; payer = payer.parent) {
      payer.spent.tokens += call.charge.tokens;
      payer.spent.nanoUsd += call.charge.nanoUsd;
      payer.spent.calls += call.charge.calls;
    }
  }

  private stream(step: Step, { type, text, fraction }: Event): void {
    if (step.status !== "running") {
      return;
    }
    const live = (step.live ??= { progress: "", text: "", type: "" });
    if (type === "live.progress") {
      [live.progress, live.fraction] = [text, fraction];
    } else if (type === "live.delta" || live.type !== "live.delta") {
      // An agent that streams a model's tokens on would otherwise say everything twice.
      live.text = ((type === live.type ? live.text : "") + text).slice(-LIVE_CHARACTERS);
      live.type = type;
    }
  }
}
