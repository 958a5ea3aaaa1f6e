/** The forms that answer a wait. Each is tied to the id of the wait that it shows. */

import type { TargetedEvent } from "preact";
import { useState } from "preact/hooks";
import { ApprovalKind } from "ripieno";

import { Draft, once } from "../api/drafts.js";
import { type Action, useAction } from "../api/query.js";
import { api, caller, may } from "../api/session.js";
import { type Answers, Field, Submit, submitted } from "../forms/dialog.js";
import { JsonFields, useJsonInput } from "../forms/input.js";
import { ResumeDialog } from "../task/actions.js";
import { editable, edited } from "../text/editing.js";
import { size } from "../text/format.js";
import { t } from "../text/i18n.js";
import { visible } from "../text/json.js";
import { Alert, type Children } from "../ui/parts.js";
import { Shown, SHOWN_CHARACTERS, wholeText } from "../ui/payload.js";
import { type Decision, noteDecision, type Wait } from "./waits.js";

export interface FormProps extends Children {
  wait: Wait;
  isOpen: boolean;
  action: Action;
}

function note({ approval }: Wait, verb: Decision["verb"], comment = "", isEdited = false): void {
  noteDecision(approval.approvalId, { verb, actor: caller.value?.name ?? "", comment, isEdited });
}

/** The outcome lies over the controls, which keep their room. */
function Footer({ isOpen, outcome, children }: { isOpen: boolean; outcome: Children["children"] } & Children) {
  return (
    <footer class="deciding">
      <div class="buttons" inert={!isOpen}>
        {children}
      </div>
      {outcome}
    </footer>
  );
}

export function AnswerForm({ wait, isOpen, action, children }: FormProps) {
  const { taskId, step, approvalId } = wait.approval;
  const input = useJsonInput(`answer ${approvalId}`, wait.schemaJson);
  // What was sent stays on the card once its draft is gone.
  const [sent, setSent] = useState<typeof input>();
  const answer = () =>
    action.start(async (options) => {
      if (!input.schema && !input.typed.fields && !input.typed.json) {
        throw new Error(t("Write an answer first."));
      }
      const request = { taskId, step, approvalId, valueJson: input.json() };
      await once<unknown>(`answer ${approvalId}`, request, (requestId) =>
        may("AnswerQuestion")
          ? api.tasks.answerQuestion({ ...request, requestId }, options)
          : api.tasks.decideApproval({ ...request, requestId, approved: true }, options),
      );
      setSent(input);
      note(wait, "answered");
      input.draft.set(undefined);
    });
  const mayAnswer = may("AnswerQuestion") || may("DecideApproval");
  return (
    <form class="stack" onSubmit={submitted(answer)}>
      {mayAnswer && (
        <fieldset disabled={sent !== undefined}>
          <JsonFields input={sent ?? input} label={t("Your answer")} />
        </fieldset>
      )}
      <Footer isOpen={isOpen} outcome={children}>
        {mayAnswer ? (
          <Submit busy={action.busy}>{t("Answer")}</Submit>
        ) : (
          <p class="faint">{t("This key may not answer.")}</p>
        )}
      </Footer>
    </form>
  );
}

interface Typed {
  comment?: string;
  /** In place of the content. */
  text?: string;
}

export function DecisionForm({ wait, isOpen, action, children }: FormProps) {
  const { taskId, step, approvalId, kind, content, unsupported } = wait.approval;
  const draft = new Draft<Typed>(`decision ${approvalId}`);
  const [sent, setSent] = useState<Typed>();
  const kept = draft.use();
  const { comment = "", text } = sent ?? kept ?? {};
  const [whole, setWhole] = useState(wait.contentJson.length <= SHOWN_CHARACTERS ? wait.contentJson : "");
  const [isResuming, setResuming] = useState(false);
  const loading = useAction();
  const isSeen = !content || whole !== "";
  const original = editable(whole);
  const isEditing = isSeen && (text !== undefined || !content);

  const decide = (answers: Answers) =>
    action.start(async (options) => {
      const approved = answers("verdict") === "approve";
      const isEdited = approved && isEditing && (!content || text !== original.text);
      const request = {
        taskId,
        step,
        approvalId,
        approved,
        comment,
        valueJson: isEdited ? edited(original, text ?? "") : "",
      };
      await once(`decision ${approvalId}`, request, (requestId) =>
        api.tasks.decideApproval({ ...request, requestId }, options),
      );
      setSent({ comment, text });
      note(wait, approved ? "approved" : "rejected", comment, isEdited);
      draft.set(undefined);
    });
  // What is pasted in hidden becomes its escape, so that the box has only what can be seen.
  const edit = (event: TargetedEvent<HTMLTextAreaElement>) =>
    draft.set({ comment, text: visible(event.currentTarget.value) });
  const showAll = () =>
    loading.start(
      async (options) => content && setWhole(wait.contentJson || (await wholeText(taskId, content, options))),
    );

  return (
    <>
      <form class="stack" onSubmit={submitted(decide)}>
        {isEditing && may("DecideApproval") ? (
          <Field label={original.isString ? t("Text to approve") : t("JSON to approve")}>
            <textarea
              class={original.isString ? "" : "code"}
              rows={content ? 8 : 2}
              readOnly={!isOpen}
              value={text ?? ""}
              onInput={edit}
            />
          </Field>
        ) : (
          content && (
            <Shown
              title={kind === ApprovalKind.TOOL ? t("Arguments") : t("Content")}
              json={whole || content.preview}
              marks={wait.marks}
              isLiteral
            />
          )
        )}
        {!isSeen && (
          <p class="notice">
            {t("This is the start of {size}. To approve it, show it all.", { size: size(content.sizeBytes) })}
            <button type="button" class="figure" onClick={showAll}>
              {t("Show it all")}
            </button>
          </p>
        )}
        <Alert text={loading.error} />
        {unsupported.length > 0 && (
          <p class="notice">
            {t("No source was found for:")} {visible(unsupported.join(" · "))}
          </p>
        )}
        <Footer isOpen={isOpen} outcome={children}>
          {may("DecideApproval") ? (
            // Not an input, in which Enter would press the first button.
            <textarea
              rows={1}
              placeholder={t("Comment (optional)")}
              aria-label={t("Comment")}
              value={comment}
              onInput={(event) => draft.set({ text, comment: event.currentTarget.value })}
            />
          ) : (
            <p class="faint">{t("Only an approver can decide this.")}</p>
          )}
          {kind === ApprovalKind.FAILURE && may("ResumeTask") && (
            <button type="button" onClick={() => setResuming(true)}>
              {t("Resume")}
            </button>
          )}
          {may("DecideApproval") && (
            <>
              {content && isSeen && (
                <button
                  type="button"
                  onClick={() => draft.set({ comment, text: isEditing ? undefined : original.text })}
                >
                  {isEditing ? t("Undo the edit") : t("Edit")}
                </button>
              )}
              <Submit verdict="reject" tone="danger" busy={action.busy}>
                {t("Reject")}
              </Submit>
              <Submit verdict="approve" busy={action.busy} disabled={!isSeen}>
                {t("Approve")}
              </Submit>
            </>
          )}
        </Footer>
      </form>
      {isResuming && (
        <ResumeDialog
          taskId={taskId}
          sequence={wait.sequence}
          resumed={() => note(wait, "resumed")}
          close={() => setResuming(false)}
        />
      )}
    </>
  );
}
