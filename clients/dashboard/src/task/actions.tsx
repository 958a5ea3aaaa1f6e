/** What somebody can do to a task. */

import { useState } from "preact/hooks";
import { Role, type Task } from "ripieno";

import { once } from "../api/drafts.js";
import { type CallOptions, useQuery } from "../api/query.js";
import { api, caller, may } from "../api/session.js";
import { type Answers, Dialog, Field, LimitFields, Opener, readLimit } from "../forms/dialog.js";
import { go, link } from "../route.js";
import { editable, edited } from "../text/editing.js";
import { t } from "../text/i18n.js";
import { Loaded } from "../ui/parts.js";
import { wholeText } from "../ui/payload.js";
import type { History, Step } from "./history.js";

interface ResumeProps {
  taskId: string;
  /** Of the last event that the person has seen. */
  sequence: bigint;
  resumed: () => void;
  close: () => void;
}

export function ResumeDialog({ taskId, sequence, resumed, close }: ResumeProps) {
  // As it was when the dialog opened: the page may learn of a resumption whose reply was lost.
  const [seen] = useState(sequence);
  const act = async (answers: Answers, options: CallOptions) => {
    const request = { taskId, budget: readLimit(answers), fresh: answers("fresh") !== "" };
    await api.tasks.resumeTask({ ...request, unlessResumedAfter: seen }, options);
    resumed();
  };
  return (
    <Dialog
      title={t("Resume this task")}
      confirm={{ label: t("Resume the task"), subject: `resume ${taskId}`, act }}
      close={close}
    >
      <p>{t("What failed or was cancelled runs again, with whatever read it.")}</p>
      {caller.value?.role !== Role.APPROVER && (
        <>
          <p>{t("If the budget ran out, give a new one.")}</p>
          <LimitFields blank={t("unchanged")} />
          <label class="check">
            <input type="checkbox" name="fresh" />{" "}
            {t("Drop the failed steps’ journals, so that they repeat all their calls")}
          </label>
        </>
      )}
    </Dialog>
  );
}

export function TaskActions({ task, history, changed }: { task: Task; history: History; changed: () => void }) {
  const [open, setOpen] = useState<"cancel" | "resume">();
  const { taskId, endTime } = task;
  const close = () => setOpen(undefined);
  const cancel = (answers: Answers, options: CallOptions) =>
    api.tasks.cancelTask({ taskId, reason: answers("reason") }, options).then(changed);
  // An approver resumes only what `ask` has parked.
  const mayResume = may("ResumeTask") && !(endTime && caller.value?.role === Role.APPROVER);
  return (
    <div class="buttons">
      {history.resumable && mayResume && <button onClick={() => setOpen("resume")}>{t("Resume")}</button>}
      {!endTime && may("CancelTask") && <button onClick={() => setOpen("cancel")}>{t("Cancel")}</button>}
      {open === "cancel" && (
        <Dialog
          title={t("Cancel this task")}
          confirm={{ label: t("Cancel the task"), subject: `cancel ${taskId}`, act: cancel }}
          close={close}
        >
          <p>{t("Its running steps stop. Finished steps are kept, and it can be resumed.")}</p>
          <Field label={t("Reason (optional)")}>
            <input name="reason" />
          </Field>
        </Dialog>
      )}
      {open === "resume" && (
        <ResumeDialog taskId={taskId} sequence={history.sequence} resumed={changed} close={close} />
      )}
    </div>
  );
}

function ForkDialog({ taskId, step, planText, close }: ForkProps & { close: () => void }) {
  const present = useQuery(
    async (options) => editable(step.output ? await wholeText(taskId, step.output, options) : ""),
    // The step may end, or run again, while the dialog is open.
    [step.output?.digest],
  );
  return (
    <Loaded query={present}>
      {(output) => {
        const act = async (answers: Answers, options: CallOptions) => {
          // A text area turns CRLF into LF, which is no edit.
          const plan = answers("plan") === planText.replaceAll("\r\n", "\n") ? "" : answers("plan");
          const outputJson = answers("output") === output.text ? "" : edited(output, answers("output"));
          const request = { taskId, step: step.name, plan, outputJson };
          const { task } = await once(`fork ${taskId}`, request, (newTaskId) =>
            api.provenance.forkTask({ ...request, newTaskId }, options),
          );
          go(link("tasks", task?.taskId));
        };
        const confirm = { label: t("Start the fork"), subject: `fork ${taskId} ${step.name}`, act };
        return (
          <Dialog title={t("Fork from {step}", { step: step.name })} confirm={confirm} close={close} isWide>
            <p>
              {t(
                "A new task runs this step again, with whatever follows from it. The rest is taken over at no charge.",
              )}
            </p>
            <Field
              label={output.isString ? t("Output") : t("Output as JSON")}
              hint={t("If you change it, it stands in for the step, and only what follows runs.")}
            >
              <textarea name="output" class={output.isString ? "" : "code"} rows={6} defaultValue={output.text} />
            </Field>
            <Field label={t("Plan")}>
              <textarea name="plan" class="code" rows={10} spellcheck={false} defaultValue={planText} />
            </Field>
          </Dialog>
        );
      }}
    </Loaded>
  );
}

interface ForkProps {
  taskId: string;
  step: Step;
  planText: string;
}

export function Fork(props: ForkProps) {
  return may("ForkTask") ? (
    <Opener label={t("Fork")}>{(close) => <ForkDialog {...props} close={close} />}</Opener>
  ) : null;
}
