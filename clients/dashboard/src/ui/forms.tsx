import type { TargetedSubmitEvent } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

import { useAction } from "../api/query.js";
import { EACH_UNIT, exactAmount, parseAmount, type Spending, UNITS } from "../text/format.js";
import { Alert, type Children } from "./parts.js";

/** Gives the text of a form's field by its name. */
export type Answers = (name: string) => string;

export function submitted(handle: (answers: Answers) => void) {
  return (event: TargetedSubmitEvent<HTMLFormElement>) => {
    event.preventDefault();
    const data = new FormData(event.currentTarget, event.submitter);
    handle((name) => (data.get(name) as string | null) ?? "");
  };
}

export function Field({ label, hint, children }: { label: string; hint?: string } & Children) {
  return (
    <label class="field">
      <span>{label}</span>
      {children}
      {hint && <small>{hint}</small>}
    </label>
  );
}

interface DialogProps extends Children {
  title: string;
  /** Without it, the dialog only tells. */
  confirm?: { label: string; act: (answers: Answers) => unknown };
  close: () => void;
}

export function Dialog({ title, confirm, close, children }: DialogProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  const action = useAction();
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const submit = (answers: Answers) =>
    action.start(async () => {
      await confirm?.act(answers);
      dialog.current?.close();
    });
  return (
    <dialog ref={dialog} onClose={close} aria-label={title}>
      <form class="stack" onSubmit={submitted(submit)}>
        <h2>{title}</h2>
        {children}
        <Alert text={action.error} />
        <footer class="buttons">
          <button type="button" onClick={() => dialog.current?.close()}>
            Close
          </button>
          {confirm && (
            <button class="primary" disabled={action.busy}>
              {confirm.label}
            </button>
          )}
        </footer>
      </form>
    </dialog>
  );
}

export function LimitFields({ limit, blank }: { limit?: Partial<Spending>; blank: string }) {
  return (
    <div class="fields">
      {EACH_UNIT.map((unit) => (
        <Field key={unit} label={UNITS[unit]}>
          <input name={unit} inputMode="decimal" placeholder={blank} defaultValue={exactAmount(unit, limit?.[unit])} />
        </Field>
      ))}
    </div>
  );
}

/** Undefined if every one of the `LimitFields` is blank. */
export function readLimit(answers: Answers): Partial<Spending> | undefined {
  const limit = EACH_UNIT.map((unit) => [unit, parseAmount(unit, answers(unit))] as const);
  return limit.some(([, value]) => value !== undefined) ? Object.fromEntries(limit) : undefined;
}
