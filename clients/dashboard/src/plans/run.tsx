import type { RefObject } from "preact";
import type { Plan } from "ripieno";

import { once } from "../api/drafts.js";
import { useAction } from "../api/query.js";
import { api } from "../api/session.js";
import { Submit, submitted } from "../forms/dialog.js";
import { JsonFields, type JsonInput } from "../forms/input.js";
import { go, link } from "../route.js";
import { t } from "../text/i18n.js";
import { Alert, Section } from "../ui/parts.js";

interface Props {
  text: string;
  /** The version that has this very text, which the task then counts towards. */
  stored?: Plan;
  input: JsonInput;
  canRun: boolean;
  form: RefObject<HTMLFormElement | null>;
}

/** The form that a plan's `input_schema` describes. */
export function RunForm({ text, stored, input, canRun, form }: Props) {
  const action = useAction();
  const run = () =>
    action.start(async (options) => {
      const argument = { case: "inputJson", value: input.json() } as const;
      const source = stored
        ? ({ case: "planName", value: stored.name } as const)
        : ({ case: "plan", value: text } as const);
      const { task } = await once(`run ${stored?.name ?? ""}`, [source, argument, String(stored?.version)], (taskId) =>
        api.tasks.submitTask({ taskId, source, argument, planVersion: stored?.version }, options),
      );
      go(link("tasks", task?.taskId));
    });
  return (
    <Section title={t("Input")}>
      <form class="stack" ref={form} onSubmit={submitted(run)}>
        <JsonFields input={input} label={t("Input")} />
        <Alert text={action.error} />
        <footer class="buttons">
          <Submit busy={action.busy} disabled={!canRun}>
            {t("Run")}
          </Submit>
        </footer>
      </form>
    </Section>
  );
}
