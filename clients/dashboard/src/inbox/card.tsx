/** One wait for a person, and how it ended. */

import { useLayoutEffect, useRef } from "preact/hooks";
import { ApprovalKind, Code } from "ripieno";

import { useAction } from "../api/query.js";
import { link } from "../route.js";
import type { Status } from "../task/history.js";
import { date, millis } from "../text/format.js";
import { t } from "../text/i18n.js";
import { visible } from "../text/json.js";
import { Alert, Icon, planTitle, When } from "../ui/parts.js";
import { AnswerForm, DecisionForm } from "./decision.js";
import { type Decision, decisions, type Wait } from "./waits.js";

const KINDS: Partial<Record<ApprovalKind, string>> = {
  [ApprovalKind.FAILURE]: t("Failed step"),
  [ApprovalKind.TOOL]: t("Tool call"),
  [ApprovalKind.QUESTION]: t("Question"),
};
const TONES: Record<Decision["verb"], Status> = {
  approved: "succeeded",
  rejected: "failed",
  answered: "succeeded",
  resumed: "succeeded",
};

function summary({ verb, actor, isEdited }: Decision): string {
  return {
    approved: isEdited ? t("Approved with changes by {actor}", { actor }) : t("Approved by {actor}", { actor }),
    rejected: t("Rejected by {actor}", { actor }),
    answered: t("Answered by {actor}", { actor }),
    resumed: t("Resumed by {actor}", { actor }),
  }[verb];
}

export function Card({ wait, isOpen }: { wait: Wait; isOpen: boolean }) {
  const { approvalId, taskId, step, kind, time, deadline, question } = wait.approval;
  const action = useAction();
  const outcome = useRef<HTMLParagraphElement>(null);
  const decision = decisions.value.get(approvalId);
  // The server's answer to a decision on a wait that has ended.
  const isLate = action.code === Code.FailedPrecondition;
  const isLive = isOpen && !isLate;
  const status = isLive ? "waiting" : decision ? TONES[decision.verb] : "cancelled";
  const card = useRef<HTMLElement>(null);
  const hadFocus = card.current?.querySelector("footer")?.contains(document.activeElement);
  useLayoutEffect(() => (hadFocus ? outcome.current?.focus({ preventScroll: true }) : undefined), [isLive]);
  const Form = kind === ApprovalKind.QUESTION ? AnswerForm : DecisionForm;
  return (
    <article ref={card} class={isLive ? "card stack wait" : "card stack wait ended"} aria-label={step}>
      <header>
        <p class="line">
          <Icon status={status} />
          <a href={link("tasks", taskId, { step })} data-row>
            {planTitle(wait.task?.planName ?? "")} › {step}
          </a>
          <span class="caption">{KINDS[kind] ?? t("Approval")}</span>
          <small>
            <When ms={millis(time)} />
          </small>
        </p>
        <small>
          <code>{taskId}</code>
          {wait.task && ` · ${t("submitted by {owner}", { owner: wait.task.owner })}`}
          {deadline && ` · ${t("times out on {date}", { date: date(millis(deadline)) })}`}
        </small>
      </header>
      <p class="question">{visible(question)}</p>
      <Form wait={wait} isOpen={isLive} action={action}>
        {!isLive && (
          <p ref={outcome} class={`outcome ${isLate ? "failed" : status}`} role="status" tabIndex={-1}>
            <span>
              {isLate && <strong>{t("Your answer was not used.")} </strong>}
              {decision ? summary(decision) : isLate ? action.error : t("This no longer waits.")}
              {decision?.comment && ` · ${visible(decision.comment)}`}
            </span>
          </p>
        )}
      </Form>
      {!isLate && <Alert text={action.error} />}
    </article>
  );
}
