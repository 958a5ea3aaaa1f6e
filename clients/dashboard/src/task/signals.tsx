import { useState } from "preact/hooks";
import type { Task } from "ripieno";

import { once } from "../api/drafts.js";
import type { CallOptions } from "../api/query.js";
import { api, may } from "../api/session.js";
import { type Answers, Dialog, Field } from "../forms/dialog.js";
import { link } from "../route.js";
import { checkedJson } from "../text/editing.js";
import { t } from "../text/i18n.js";
import { visible } from "../text/json.js";
import { Icon, Paged, planTitle, Section } from "../ui/parts.js";

function SignalDialog({ taskId, name, close }: { taskId: string; name: string; close: () => void }) {
  const act = (answers: Answers, options: CallOptions) => {
    const value = answers("value");
    const request = {
      taskId,
      name,
      valueJson: value && (answers("json") ? checkedJson(value) : JSON.stringify(value)),
    };
    return once(`signal ${taskId} ${name}`, request, (signalId) =>
      api.tasks.signalTask({ ...request, signalId }, options),
    );
  };
  return (
    <Dialog
      title={t("Send the signal “{name}”", { name })}
      confirm={{ label: t("Send"), subject: `signal ${taskId} ${name}`, act }}
      close={close}
    >
      <Field label={t("Value (optional)")}>
        <textarea name="value" rows={3} />
      </Field>
      <label class="check">
        <input type="checkbox" name="json" /> {t("This is JSON")}
      </label>
    </Dialog>
  );
}

/** The signals that these tasks wait for. */
export function Signals({ tasks }: { tasks: Task[] }) {
  const [sending, setSending] = useState<{ taskId: string; name: string }>();
  const awaited = tasks.flatMap(({ taskId, planName, awaitedSignals }) =>
    awaitedSignals.map((name) => ({ taskId, planName, name })),
  );
  return (
    <>
      {awaited.length > 0 && (
        <Section title={t("Waiting for a signal")}>
          <Paged items={awaited}>
            {({ taskId, planName, name }) => (
              <p key={`${taskId} ${name}`} class="line">
                <Icon status="waiting" />
                <b>{visible(name)}</b>
                <a class="caption" href={link("tasks", taskId)}>
                  {planTitle(planName)} · {taskId}
                </a>
                {may("SignalTask") && <button onClick={() => setSending({ taskId, name })}>{t("Send it")}</button>}
              </p>
            )}
          </Paged>
        </Section>
      )}
      {sending && <SignalDialog {...sending} close={() => setSending(undefined)} />}
    </>
  );
}
