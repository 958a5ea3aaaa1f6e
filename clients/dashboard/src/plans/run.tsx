import type { RefObject } from "preact";
import { useMemo, useState } from "preact/hooks";

import { useAction } from "../api/query.js";
import { plain } from "../text/json.js";
import { Field, submitted } from "../ui/forms.js";
import { Alert, Section } from "../ui/parts.js";
import { fieldsOf, type InputField, inputOf } from "./input.js";

const HINTS: Partial<Record<InputField["kind"], string>> = { lines: "One on each line.", json: "As JSON." };

function Control({ field: { kind, choices, initial, isRequired }, name }: { field: InputField; name: string }) {
  if (kind === "choice") {
    return (
      <select name={name} required={isRequired}>
        {["", ...choices].map((choice) => (
          <option key={choice} value={choice} selected={choice === initial}>
            {plain(choice)}
          </option>
        ))}
      </select>
    );
  }
  // Not type="number", which rounds what is typed into it.
  return kind === "number" ? (
    <input name={name} inputMode="decimal" required={isRequired} defaultValue={initial} />
  ) : (
    <textarea name={name} class={kind === "json" ? "code" : ""} rows={2} required={isRequired} defaultValue={initial} />
  );
}

interface Props {
  schemaJson: string;
  canRun: boolean;
  form: RefObject<HTMLFormElement | null>;
  run: (inputJson: string) => Promise<void>;
}

/** The form that a plan's `input_schema` describes. */
export function RunForm({ schemaJson, canRun, form, run }: Props) {
  const [wantsJson, setWantsJson] = useState(false);
  const action = useAction();
  const fields = useMemo(() => fieldsOf(schemaJson), [schemaJson]);
  const isJson = wantsJson || fields.length === 0;
  const submit = submitted((answers) =>
    action.start(() => run(isJson ? answers("json").trim() || "{}" : inputOf(fields, (index) => answers(`field${index}`)))),
  );
  const tools = fields.length > 0 && (
    <button class="quiet" aria-pressed={wantsJson} onClick={() => setWantsJson(!wantsJson)}>
      As JSON
    </button>
  );
  return (
    <Section title="Input" tools={tools}>
      <form class="stack" ref={form} onSubmit={submit}>
        {isJson ? (
          <textarea name="json" class="code" rows={3} aria-label="Input as JSON" placeholder="{}" spellcheck={false} />
        ) : (
          fields.map((field, index) => (
            <Field key={field.name} label={field.label + (field.isRequired ? "" : " (optional)")} hint={field.hint || HINTS[field.kind]}>
              <Control field={field} name={`field${index}`} />
            </Field>
          ))
        )}
        <Alert text={action.error} />
        <footer class="buttons">
          <button class="primary" disabled={!canRun || action.busy}>
            Run
          </button>
        </footer>
      </form>
    </Section>
  );
}
