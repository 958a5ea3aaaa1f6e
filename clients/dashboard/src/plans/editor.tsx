import type { EditorView } from "@codemirror/view";
import { useRef, useState } from "preact/hooks";
import { type Plan, PlanStatus, type Problem } from "ripieno";

import { type CallOptions, useAction } from "../api/query.js";
import { may } from "../api/session.js";
import { Opener } from "../forms/dialog.js";
import { inputDraft, useJsonInput } from "../forms/input.js";
import { PlanGraph } from "../graph/graph.js";
import { rename, route } from "../route.js";
import { t } from "../text/i18n.js";
import { Alert } from "../ui/parts.js";
import { Problems, useCheck, Worst } from "./checks.js";
import { type Schema, suggestions } from "./completion.js";
import { planAddress, planDraft } from "./drafts.js";
import { PlanHeading, VersionBadge } from "./heading.js";
import { RunForm } from "./run.js";
import { type Conflict, ConflictDialog, save, type Saving, TrialDialog } from "./saving.js";
import { moveTo, Source } from "./source.js";
import { renamed } from "./starters.js";
import { TeammateDialog } from "./team.js";

/** What the editor's text is compared with: a stored version, or a starter. */
export interface Original {
  address: string;
  text: string;
  stored?: Plan;
  /** As in `Unsaved`. */
  base: number;
}

export function originalOf(stored: Plan, base: number): Original {
  const version = stored.status === PlanStatus.CURRENT ? "" : String(stored.version);
  return { address: planAddress(stored.name, { version }), text: stored.text.replace(/\r\n?/g, "\n"), stored, base };
}

interface Props {
  first: Original;
  schema: Schema;
  models: string[];
  agents: string[];
}

export function Editor({ first, schema, models, agents }: Props) {
  const [original, setOriginal] = useState(first);
  const [visit] = useState(route.value.visit);
  const { address, stored } = original;
  const draft = planDraft(address);
  const unsaved = draft.use();
  const text = unsaved?.text ?? original.text;
  const [discarded, setDiscarded] = useState<typeof unsaved>();
  const [conflict, setConflict] = useState<Conflict>();
  const [view, form] = [useRef<EditorView>(null), useRef<HTMLFormElement>(null)];
  const { fresh, last, outline, error } = useCheck(text);
  const input = useJsonInput(
    `run ${stored?.name ?? address}`,
    outline?.inputSchemaJson ?? "",
    /\binput[.[]/.test(text),
  );
  const saving = useAction();
  const isSound = last?.problems.length === 0;
  const canSave = may("PutPlan") && isSound && (unsaved !== undefined || !stored);
  const isEditable = may("PutPlan") || may("SubmitTask");

  const change = (next: string) =>
    draft.set(next === original.text ? undefined : { text: next, base: draft.value?.base ?? original.base });
  const discard = () => {
    setDiscarded(unsaved);
    draft.set(undefined);
  };
  const store = async (request: Saving, options: CallOptions) => {
    const { plan, conflict: found } = await save(request, options);
    setConflict(found);
    if (!plan) {
      return;
    }
    // The drafts move to the stored plan, with whatever was typed while it was being saved.
    const next = originalOf({ ...plan, text: request.text }, Number(plan.version));
    const typed = draft.value?.text ?? original.text;
    draft.set(undefined);
    if (typed !== request.text) {
      planDraft(next.address).set({ text: typed, base: next.base });
    }
    input.draft.moveTo(inputDraft(`run ${plan.name}`));
    setOriginal(next);
    setDiscarded(undefined);
    rename(visit, next.address);
  };
  const present = () => ({
    text: draft.value?.text ?? text,
    name: stored?.name ?? "",
    base: draft.value?.base ?? original.base,
  });
  const saveNow = () => saving.start((options) => store(present(), options));
  const press = (event: KeyboardEvent) => {
    if (
      (event.ctrlKey || event.metaKey) &&
      ["Enter", "s"].includes(event.key) &&
      !(event.target as Element).closest("dialog")
    ) {
      event.preventDefault();
      if (event.key === "Enter") {
        form.current?.requestSubmit();
      } else if (canSave) {
        saveNow();
      }
    }
  };
  const show = (problem: Problem) => view.current && moveTo(view.current, problem);
  const known = () => ({
    model: models,
    agent: [...agents, ...(/^agents:\n((?: .*\n|\n)*)/m.exec(text)?.[1]?.match(/(?<=^ {2})[^\s:#]+(?=:)/gm) ?? [])],
  });
  const steps = outline?.steps.map((step) => step.name) ?? [];

  const state = (
    <>
      {stored && <VersionBadge plan={stored} />}
      {(unsaved ?? !stored) && <em class="warning">{t("Not saved")}</em>}
    </>
  );
  return (
    <div class="task" onKeyDown={press}>
      <PlanHeading title={outline?.name ?? stored?.name ?? t("New plan")} stored={stored?.name} state={state}>
        {unsaved && <button onClick={discard}>{t("Discard changes")}</button>}
        {!unsaved && discarded && <button onClick={() => draft.set(discarded)}>{t("Bring the changes back")}</button>}
        {isEditable && (
          <Opener label={t("Add an agent")}>
            {(close) => <TeammateDialog {...{ address, text, steps, models, change, close }} />}
          </Opener>
        )}
        {canSave && stored && (
          <Opener label={t("Save as a trial")}>
            {(close) => (
              <TrialDialog
                name={stored.name}
                start={(share, options) => store({ ...present(), share }, options)}
                close={close}
              />
            )}
          </Opener>
        )}
        {may("PutPlan") && (
          <button disabled={!canSave} aria-disabled={saving.busy || !canSave} onClick={saveNow}>
            {t("Save")}
          </button>
        )}
      </PlanHeading>
      <div class="split editor">
        <div class="stage">
          <Alert text={saving.error || error?.rawMessage} />
          <Source
            text={text}
            check={fresh}
            isReadOnly={!isEditable}
            view={view}
            change={change}
            suggest={(before) => suggestions(schema, before, known())}
          />
          <Problems problems={last?.problems ?? []} show={show} />
          <Problems problems={last?.warnings ?? []} show={show} isWarning />
        </div>
        <div class={isSound ? "stage drawing" : "stage drawing stale"}>
          {outline && <PlanGraph steps={outline.steps} />}
        </div>
        <aside class="inspector">
          {may("SubmitTask") && outline && (
            <RunForm text={text} stored={unsaved ? undefined : stored} input={input} canRun={isSound} form={form} />
          )}
          {last?.worstCase && <Worst worst={last.worstCase} />}
        </aside>
      </div>
      {conflict && (
        <ConflictDialog
          key={`${conflict.theirs.name} ${conflict.theirs.version}`}
          conflict={conflict}
          retry={store}
          rename={(name) => change(renamed(text, name))}
          close={() => setConflict((shown) => (shown === conflict ? undefined : shown))}
        />
      )}
    </div>
  );
}
