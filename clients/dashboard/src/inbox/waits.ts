/** The waits for a person that a page has shown. One that ends keeps its place, so that nothing moves under the pointer. */

import { useState } from "preact/hooks";
import { type Approval, ApprovalKind, type ConnectError, type Event, type Task } from "ripieno";

import { type CallOptions, useQuery } from "../api/query.js";
import { api, isPassing, noticed } from "../api/session.js";
import { Cell } from "../cell.js";
import { unsupported } from "../task/claims.js";
import { FETCHED_BYTES, wholeText } from "../ui/payload.js";
import type { Mark } from "../ui/value.js";

/** All that a card shows. It is loaded before the card is drawn, which then never changes its size by itself. */
export interface Wait {
  approval: Approval;
  task?: Task;
  /** Empty if there is none, or it is too large to be fetched unasked. */
  contentJson: string;
  schemaJson: string;
  marks?: Mark[];
  /** For a failed step: of the task's last event when it was shown. */
  sequence: bigint;
}

export interface Decision {
  verb: "approved" | "rejected" | "answered" | "resumed";
  actor: string;
  comment: string;
  isEdited: boolean;
}

const VERBS: Partial<Record<string, Decision["verb"]>> = {
  "approval.granted": "approved",
  "approval.rejected": "rejected",
  "question.answered": "answered",
};

/** By the approval's id, as far as this tab has heard of them. */
export const decisions = new Cell(new Map<string, Decision>());
/** Rises with each decision, for whoever counts what is left. */
export const decided = new Cell(0);

export function noteDecision(approvalId: string, decision: Decision): void {
  decisions.value.set(approvalId, decision);
  decided.set(decided.value + 1);
}

export function noteDecisions(events: Event[]): void {
  for (const { type, approval, actor, text, output } of events) {
    const verb = VERBS[type];
    if (verb && approval) {
      noteDecision(approval.approvalId, {
        verb,
        actor,
        comment: text,
        isEdited: verb === "approved" && output?.digest !== approval.content?.digest,
      });
    }
  }
}

async function load(approval: Approval, options: CallOptions): Promise<Wait> {
  const { taskId, step, kind, content, schema } = approval;
  // A card is still shown without a part that the server refuses, as for a task that was just erased.
  const part = <T>(call: Promise<T> | false | undefined) =>
    Promise.resolve(call || undefined).catch((reason: unknown) => {
      if (isPassing(noticed(reason))) {
        throw reason;
      }
      return undefined;
    });
  const [got, contentJson = "", schemaJson = "", claims, steps] = await Promise.all([
    part(api.tasks.getTask({ taskId }, options)),
    part(content && content.sizeBytes <= FETCHED_BYTES && wholeText(taskId, content, options)),
    part(schema && wholeText(taskId, schema, options)),
    part(approval.unsupported.length > 0 && api.provenance.listClaims({ taskId, step, input: true }, options)),
    part(kind === ApprovalKind.FAILURE && api.tasks.listSteps({ taskId, pageSize: 1, omitPayloads: true }, options)),
  ]);
  return {
    approval,
    task: got?.task,
    contentJson,
    schemaJson,
    marks: claims?.marks.map(unsupported),
    sequence: steps?.sequence ?? 0n,
  };
}

export interface Waits {
  cards: { wait: Wait; isOpen: boolean }[];
  /** How many of those that are open have no card yet. */
  unshown: number;
  error?: ConnectError;
  /** Takes away the cards of the waits that have ended. */
  clear: () => void;
}

/** New cards come at the end, as long as fewer than `most` are open. */
export function useWaits(open: Approval[], most: number): Waits {
  const [waits, setWaits] = useState<Wait[]>([]);
  decided.use();
  const waiting = open.filter(({ approvalId }) => !decisions.value.has(approvalId));
  const [openIds, shownIds] = [
    new Set(waiting.map((each) => each.approvalId)),
    new Set(waits.map((each) => each.approval.approvalId)),
  ];
  const cards = waits.map((wait) => ({ wait, isOpen: openIds.has(wait.approval.approvalId) }));
  const unshown = waiting.filter(({ approvalId }) => !shownIds.has(approvalId));
  const next = unshown.slice(0, Math.max(0, most - (waiting.length - unshown.length)));

  const { error } = useQuery(
    async (options) => {
      const loaded = await Promise.all(next.map((approval) => load(approval, options)));
      if (loaded.length > 0 && !options.signal.aborted) {
        setWaits((earlier) => [...earlier, ...loaded]);
      }
    },
    [next[0]?.approvalId],
  );
  return {
    cards,
    unshown: unshown.length,
    error,
    clear: () => setWaits(cards.filter((card) => card.isOpen).map((card) => card.wait)),
  };
}
