/** Plain forms and dialogs, which keep what was typed into them until it has been sent. */

import type { ComponentChildren, TargetedEvent, TargetedMouseEvent, TargetedSubmitEvent } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { Draft } from "../api/drafts.js";
import { type CallOptions, useAction } from "../api/query.js";
import { EACH_UNIT, exactAmount, parseAmount, type Spending, UNITS } from "../text/format.js";
import { t } from "../text/i18n.js";
import { Alert, type Children } from "../ui/parts.js";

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

interface SubmitProps extends Children {
  busy: boolean;
  disabled?: boolean;
  tone?: "primary" | "danger" | "";
  /** The answer "verdict", for a form with several buttons. */
  verdict?: string;
}

/** The second click of a double click does nothing, whatever the first one landed on. It keeps the focus while busy. */
export function Submit({ busy, disabled, tone = "primary", verdict, children }: SubmitProps) {
  const refuseRepeat = (event: TargetedMouseEvent<HTMLButtonElement>) => event.detail > 1 && event.preventDefault();
  return (
    <button
      class={tone}
      name="verdict"
      value={verdict}
      disabled={disabled}
      aria-disabled={busy || disabled}
      onClick={refuseRepeat}
    >
      {children}
    </button>
  );
}

export interface Confirm {
  label: string;
  /** What the dialog is about. Its draft is kept under this. */
  subject: string;
  act: (answers: Answers, options: CallOptions) => unknown;
}

interface DialogProps extends Children {
  title: string;
  /** Without it, the dialog only tells. */
  confirm?: Confirm;
  isWide?: boolean;
  close: () => void;
}

function restore(form: HTMLFormElement | null, entries: Record<string, string | boolean> = {}): void {
  for (const [name, value] of Object.entries(entries)) {
    const field = form?.elements.namedItem(name);
    if (field) {
      Object.assign(field, typeof value === "boolean" ? { checked: value } : { value });
    }
  }
}

export function Dialog({ title, confirm, isWide, close, children }: DialogProps) {
  const [dialog, form] = [useRef<HTMLDialogElement>(null), useRef<HTMLFormElement>(null)];
  const action = useAction();
  const draft = confirm && new Draft<Record<string, string | boolean>>(`dialog ${confirm.subject}`);
  const [isRestored, setRestored] = useState(draft?.value !== undefined);
  useLayoutEffect(() => {
    restore(form.current, draft?.value);
    dialog.current?.showModal();
  }, []);

  const keep = (event: TargetedEvent<HTMLFormElement>) => {
    const { name, type, checked, value } = event.target as HTMLInputElement;
    draft?.set({ ...draft.value, [name]: type === "checkbox" ? checked : value });
  };
  const startOver = () => {
    draft?.set(undefined);
    form.current?.reset();
    setRestored(false);
  };
  const submit = (answers: Answers) =>
    confirm &&
    action.start(async (options) => {
      await confirm.act(answers, options);
      draft?.set(undefined);
      dialog.current?.close();
    });
  // The event comes a while after the closing, when another dialog may have taken this one's place.
  const closed = () => dialog.current && close();
  return (
    <dialog ref={dialog} class={isWide ? "wide" : ""} onClose={closed} aria-label={title}>
      <form ref={form} class="stack" onSubmit={submitted(submit)} onInput={keep}>
        <h2>{title}</h2>
        {children}
        <Alert text={action.error} />
        <footer class="buttons">
          {isRestored && (
            <button type="button" class="quiet" onClick={startOver}>
              {t("Clear what you typed earlier")}
            </button>
          )}
          <button type="button" onClick={() => dialog.current?.close()}>
            {t("Close")}
          </button>
          {confirm && <Submit busy={action.busy}>{confirm.label}</Submit>}
        </footer>
      </form>
    </dialog>
  );
}

interface OpenerProps {
  label: string;
  /** Its name for a screen reader, where the label needs its row to be understood. */
  name?: string;
  tone?: string;
  children: (close: () => void) => ComponentChildren;
}

/** A button that opens a dialog. */
export function Opener({ label, name, tone, children }: OpenerProps) {
  const [isOpen, setOpen] = useState(false);
  return (
    <>
      <button type="button" class={tone} aria-label={name} aria-haspopup="dialog" onClick={() => setOpen(true)}>
        {label}
      </button>
      {isOpen && children(() => setOpen(false))}
    </>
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
