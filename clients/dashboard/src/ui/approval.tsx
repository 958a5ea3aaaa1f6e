import { useState } from "preact/hooks";
import { type Approval, ApprovalKind } from "ripieno";

import { useAction } from "../api/query.js";
import { api } from "../api/session.js";
import { Cell } from "../cell.js";
import { date, millis } from "../text/format.js";
import { legible, pretty, unquote, visible } from "../text/json.js";
import { type Answers, Field, submitted } from "./forms.js";
import { Alert } from "./parts.js";
import { PayloadView, wholeText } from "./payload.js";

/** Rises with each answer given in this tab, for whoever counts what is left. */
export const answered = new Cell(0);

/** A question to a person, and the form that answers it. */
export function ApprovalForm({ approval }: { approval: Approval }) {
  const { taskId, step, approvalId, content, unsupported, deadline } = approval;
  // A string is edited as its text, and anything else as JSON.
  const [draft, setDraft] = useState(content ? undefined : { text: "", isString: false });
  const action = useAction();

  const edit = () =>
    action.start(async () => {
      const json = content ? await wholeText(taskId, content) : "";
      const isString = json.startsWith('"');
      setDraft({ text: isString ? unquote(json) : pretty(legible(json)), isString });
    });
  const decide = (answers: Answers) =>
    action.start(async () => {
      const [approved, value] = [answers("verdict") === "approve", answers("value")];
      const isEdited = approved && draft && value !== draft.text;
      const valueJson = isEdited ? (draft.isString ? JSON.stringify(value) : value) : "";
      await api.tasks.decideApproval({ taskId, step, approvalId, approved, valueJson, comment: answers("comment") });
      answered.set(answered.value + 1);
    });

  return (
    <form class="stack" onSubmit={submitted(decide)}>
      <p class="question">{visible(approval.question)}</p>
      {draft ? (
        <Field label={draft.isString ? "Text to approve" : "JSON to approve"}>
          <textarea name="value" class={draft.isString ? "" : "code"} rows={8} defaultValue={draft.text} />
        </Field>
      ) : (
        <PayloadView
          title={approval.kind === ApprovalKind.TOOL ? "Arguments" : "Content"}
          taskId={taskId}
          payload={content}
          marks={unsupported}
        />
      )}
      {unsupported.length > 0 && <p class="notice">No source was found for: {unsupported.join(" · ")}</p>}
      {deadline && <p class="faint">Times out on {date(millis(deadline))}.</p>}
      <Alert text={action.error} />
      <footer class="buttons">
        {/* Not an input, in which Enter would press the first button. */}
        <textarea name="comment" rows={1} placeholder="Comment (optional)" aria-label="Comment" />
        {!draft && (
          <button type="button" onClick={edit}>
            Edit
          </button>
        )}
        <button name="verdict" value="reject" class="danger" disabled={action.busy}>
          Reject
        </button>
        <button name="verdict" value="approve" class="primary" disabled={action.busy}>
          Approve
        </button>
      </footer>
    </form>
  );
}
