/** What somebody can do to a task. */

import { useState } from "preact/hooks";
import type { Task } from "ripieno";

import { api } from "../api/session.js";
import { go, link } from "../route.js";
import { type Answers, Dialog, Field, LimitFields, readLimit } from "../ui/forms.js";
import type { History } from "./history.js";

export function TaskActions({ task, history, changed }: { task: Task; history: History; changed: () => void }) {
  const [open, setOpen] = useState<"cancel" | "resume">();
  const { taskId, endTime } = task;
  const close = () => {
    setOpen(undefined);
    changed();
  };
  const cancel = (answers: Answers) => api.tasks.cancelTask({ taskId, reason: answers("reason") });
  const resume = (answers: Answers) => api.tasks.resumeTask({ taskId, budget: readLimit(answers) });
  return (
    <div class="buttons">
      {history.resumable && <button onClick={() => setOpen("resume")}>Resume</button>}
      {!endTime && <button onClick={() => setOpen("cancel")}>Cancel</button>}
      {open === "cancel" && (
        <Dialog title="Cancel this task" confirm={{ label: "Cancel the task", act: cancel }} close={close}>
          <p>Its running steps stop. Finished steps are kept, and it can be resumed.</p>
          <Field label="Reason (optional)">
            <input name="reason" />
          </Field>
        </Dialog>
      )}
      {open === "resume" && (
        <Dialog title="Resume this task" confirm={{ label: "Resume the task", act: resume }} close={close}>
          <p>What failed or was cancelled runs again, with whatever read it. If the budget ran out, give a new one.</p>
          <LimitFields blank="unchanged" />
        </Dialog>
      )}
    </div>
  );
}

export function Fork({ taskId, step, planText }: { taskId: string; step: string; planText: string }) {
  const [isOpen, setOpen] = useState(false);
  const fork = async (answers: Answers) => {
    // A text area turns CRLF into LF, which is no edit.
    const plan = answers("plan") === planText.replaceAll("\r\n", "\n") ? "" : answers("plan");
    const { task } = await api.provenance.forkTask({ taskId, step, plan, outputJson: answers("output").trim() });
    go(link("tasks", task?.taskId));
  };
  return (
    <>
      <button onClick={() => setOpen(true)}>Fork</button>
      {isOpen && (
        <Dialog title={`Fork from ${step}`} confirm={{ label: "Start the fork", act: fork }} close={() => setOpen(false)}>
          <p>A new task runs this step again, with whatever follows from it. The rest is taken over at no charge.</p>
          <Field label="Output as JSON (optional)" hint="Stands in for the step, so that only what follows runs.">
            <textarea name="output" class="code" rows={3} />
          </Field>
          <Field label="Plan">
            <textarea name="plan" class="code" rows={12} spellcheck={false} defaultValue={planText} />
          </Field>
        </Dialog>
      )}
    </>
  );
}
