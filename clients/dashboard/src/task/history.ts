/** A task's steps as the server lists them, each with its records from the log. It knows nothing of the page. */

import {
  type Approval,
  type ElementCounts,
  type Error as Failure,
  type Event,
  type ListStepsResponse,
  type Message,
  type Payload,
  type Step as Listed,
  StepStatus,
} from "ripieno";

import { millis, type Spending } from "../text/format.js";

/** Of a mixture, the first of these that occurs stands for the whole. */
export const STATUSES = ["running", "waiting", "queued", "failed", "cancelled", "succeeded", "skipped"] as const;
export type Status = (typeof STATUSES)[number];

const LIVE_CHARACTERS = 20_000;
const NOTHING: Spending = { tokens: 0n, nanoUsd: 0n, calls: 0n };

export interface Span {
  start: number;
  end?: number;
}

export interface Run extends Span {
  status: Status;
}

/** How the events that end an attempt leave it. */
const ATTEMPT_ENDS: Partial<Record<string, Status>> = {
  "attempt.failed": "failed",
  "attempt.suspended": "succeeded",
  "attempt.released": "cancelled",
};

/** What the log has under a step's name. None of it decides how the step stands. */
export class Records {
  /** What it was asked to mend. */
  feedback?: Payload;
  assignment?: Message;
  result?: Message;
  live?: { progress: string; fraction?: number; text: string; type: string };
  /** When a worker had it. */
  readonly runs: Run[] = [];
  /** Its other events: its journal, decisions, files and warnings. */
  readonly notes: Event[] = [];
  /** Of its last event. */
  sequence = 0n;

  take(event: Event): void {
    const [family = "", verb = ""] = event.type.split(".");
    const ending = ATTEMPT_ENDS[event.type];
    this.sequence = event.sequence || this.sequence;
    this.feedback = event.feedback ?? this.feedback;
    if (family === "live") {
      this.stream(event);
    } else if (["task", "step", "part"].includes(family) && verb !== "rated") {
      this.result = event.message ?? (verb === "started" && !event.part ? undefined : this.result);
      if (STATUSES.some((status) => status === verb)) {
        this.settle(event, event.message ? "succeeded" : "cancelled");
      }
    } else if (event.type === "attempt.assigned") {
      this.runs.push({ start: millis(event.time), status: "running" });
      this.assignment = event.message;
    } else if (ending) {
      this.settle(event, ending);
    } else if (event.type === "call.started" && this.live?.text) {
      this.live.text += "\n\n";
    } else if (!["attempt", "call"].includes(family) && !["requested", "asked"].includes(verb)) {
      this.notes.push(event);
    }
  }

  private settle({ time }: Event, status: Status): void {
    const run = this.runs.at(-1);
    this.live = undefined;
    if (run?.status === "running") {
      Object.assign(run, { end: millis(time), status });
    }
  }

  private stream({ type, text, fraction }: Event): void {
    if (this.runs.at(-1)?.status !== "running") {
      return;
    }
    const live = (this.live ??= { progress: "", text: "", type: "" });
    if (type === "live.progress") {
      [live.progress, live.fraction] = [text, fraction];
    } else if (type === "live.delta" || live.type !== "live.delta") {
      // An agent that streams a model's tokens on would otherwise say everything twice.
      live.text = ((type === live.type ? live.text : "") + text).slice(-LIVE_CHARACTERS);
      live.type = type;
    }
  }
}

/** The API's `Step`, with times in milliseconds and links in place of ids. */
export class Step {
  status: Status = "running";
  superseded = false;
  cached = false;
  agent = "";
  tool = "";
  start = 0;
  end?: number;
  queued: Span[] = [];
  spent = NOTHING;
  elements?: ElementCounts;
  input?: Payload;
  output?: Payload;
  firstDraft?: Payload;
  error?: Failure;
  unsupported: string[] = [];
  approval?: Approval;
  children: Step[] = [];

  constructor(
    readonly name: string,
    readonly records: Records,
    readonly parent?: Step,
  ) {}

  /** Its name inside its parent. An element or a round keeps the name of its loop. */
  get label(): string {
    const suffix = this.name.slice(this.parent?.name.length);
    return /^[[#]/.test(suffix) ? (this.parent?.label ?? "") + suffix : suffix.replace(/^[.:]/, "");
  }

  set(listed: Listed): void {
    const { superseded, cached, agent, tool, elements, input, output, firstDraft, error, unsupported, approval } =
      listed;
    Object.assign(this, {
      superseded,
      cached,
      agent,
      tool,
      elements,
      input,
      output,
      firstDraft,
      error,
      unsupported,
      approval,
    });
    const span = ({ startTime, endTime }: Pick<Listed, "startTime" | "endTime">) => ({
      start: millis(startTime),
      end: endTime && millis(endTime),
    });
    Object.assign(this, span(listed));
    this.status = STATUSES.find((status) => status === StepStatus[listed.status].toLowerCase()) ?? "running";
    this.queued = listed.queueSpans.map(span);
    this.spent = listed.spent ?? NOTHING;
  }
}

/** A step's place in the plan: its name without the numbers of elements, rounds and revisions. */
export function place(name: string): string {
  return name.replace(/\[\d+\]|:revision#\d+|#\d+/g, "");
}

export function tally(steps: Step[]): [Status, number][] {
  const counts = new Map<Status, number>(STATUSES.map((status) => [status, 0]));
  steps.forEach(({ status }) => counts.set(status, (counts.get(status) ?? 0) + 1));
  return [...counts].filter(([, count]) => count > 0);
}

export class History {
  private readonly records = new Map<string, Records>();
  /** The task itself, whose name is empty. */
  readonly root = new Step("", this.recordsOf(""));
  private readonly byId = new Map([[0, this.root]]);
  readonly steps = new Map([["", this.root]]);
  /** The steps of the plan by `place`. Inside a loop there is one for each element or round. */
  readonly places = new Map<string, Step[]>([["", [this.root]]]);
  critical = new Set<Step>();
  resumable = false;
  /** Of the event as of which the steps stand. */
  sequence = 0n;
  readonly messages: { step: string; message: Message }[] = [];
  /** Everyone who sends or receives one, in order of appearance, with their column. */
  readonly parties = new Map<string, number>();

  /** Takes the pages of one listing of what has changed since `sequence`. */
  update(pages: ListStepsResponse[]): void {
    const [first] = pages;
    if (!first?.root) {
      return;
    }
    const changed = pages.flatMap((page) => page.steps);
    const dropped = changed.filter((listed) => listed.dropped && this.byId.delete(listed.stepId));
    if (dropped.length > 0) {
      this.relink();
    }
    for (const listed of changed.filter((each) => !each.dropped)) {
      (this.byId.get(listed.stepId) ?? this.add(listed)).set(listed);
    }
    this.root.set(first.root);
    this.critical = new Set(first.criticalStepIds.flatMap((id) => this.byId.get(id) ?? []));
    [this.resumable, this.sequence] = [first.resumable, first.sequence];
  }

  /** The steps that stand for a place: those that nothing has superseded, unless there are none. */
  standingAt(place: string): Step[] {
    const all = this.places.get(place) ?? [];
    const standing = all.filter((step) => !step.superseded);
    return standing.length > 0 ? standing : all;
  }

  take(event: Event): void {
    this.recordsOf(event.step).take(event);
    const { step, message } = event;
    if (message) {
      this.messages.push({ step, message });
      for (const party of [message.sender, message.receiver]) {
        this.parties.set(party, this.parties.get(party) ?? this.parties.size);
      }
    }
  }

  private recordsOf(name: string): Records {
    const records = this.records.get(name) ?? new Records();
    this.records.set(name, records);
    return records;
  }

  private add({ step: name, stepId, parentId }: Listed): Step {
    const step = new Step(name, this.recordsOf(name), this.byId.get(parentId) ?? this.root);
    this.byId.set(stepId, step);
    this.link(step);
    return step;
  }

  private link(step: Step): void {
    const { name, parent } = step;
    parent?.children.push(step);
    this.steps.set(name, step);
    if (!parent?.name || name[parent.name.length] === ".") {
      const peers = this.places.get(place(name)) ?? [];
      peers.push(step);
      this.places.set(place(name), peers);
    }
  }

  private relink(): void {
    this.steps.clear();
    this.places.clear();
    for (const step of this.byId.values()) {
      step.children = [];
      this.link(step);
    }
  }
}
