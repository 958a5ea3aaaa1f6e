import { useEffect, useRef, useState } from "preact/hooks";
import type { CheckPlanResponse, Outline, Plan, Problem, WorstCase } from "ripieno";

import { sleep } from "../api/pace.js";
import { useAction, useQuery } from "../api/query.js";
import { api, listModels } from "../api/session.js";
import { PlanGraph } from "../graph/graph.js";
import { go, link, route } from "../route.js";
import { amount, count, EACH_UNIT, UNITS } from "../text/format.js";
import { type Answers, Dialog, Field } from "../ui/forms.js";
import { Alert, Facts, Loaded, Section, useTitle } from "../ui/parts.js";
import { RunForm } from "./run.js";
import { moveTo, Source } from "./source.js";
import { STARTERS, withTeammate } from "./starters.js";

/** A pause in the typing that is long enough to check the plan. */
const PAUSE_MS = 250;
/** For a server that has only a provider's key, where a model goes by the provider's name for it. */
const SOME_MODEL = "gpt-4o-mini";

/** The last answer of the checker, and the last outline, which stays in sight while the text has problems. */
function useCheck(plan: string) {
  const [last, setLast] = useState<{ check?: CheckPlanResponse; outline?: Outline }>({});
  const { data, error } = useQuery(async (options) => {
    await sleep(last.check ? PAUSE_MS : 0, options.signal);
    return api.plans.checkPlan({ plan, outline: true }, options);
  }, [plan]);
  useEffect(() => data && setLast({ check: data, outline: data.outline ?? last.outline }), [data]);
  return { ...last, error };
}

function Problems({ label, problems, show }: { label: "Problems" | "Warnings"; problems: Problem[]; show: (problem: Problem) => void }) {
  return problems.length === 0 ? null : (
    <div class={label === "Warnings" ? "problems warnings" : "problems"} role="group" aria-label={label}>
      {problems.map((problem) => (
        <button onClick={() => show(problem)}>
          <code>
            {problem.line}:{problem.column}
          </code>
          <span>
            {problem.message} <span class="faint">{problem.suggestion}</span>
          </span>
        </button>
      ))}
    </div>
  );
}

function Worst({ worst }: { worst: WorstCase }) {
  const spend = EACH_UNIT.map((unit): [string, string] => {
    const most = worst.spend?.[unit];
    return [UNITS[unit], most === undefined ? "no limit" : amount(unit, most)];
  });
  return (
    <Section title="Worst case">
      <Facts of={{ ...Object.fromEntries(spend), Attempts: count(worst.attempts) }} />
      <ul class="notes">
        {worst.notes.slice(0, 4).map((note) => (
          <li key={note}>{note}</li>
        ))}
        {worst.notes.length > 4 && <li>and {count(worst.notes.length - 4)} more</li>}
      </ul>
    </Section>
  );
}

interface TeammateProps {
  text: string;
  steps: string[];
  models: string[];
  change: (text: string) => void;
  close: () => void;
}

function TeammateDialog({ text, steps, models, change, close }: TeammateProps) {
  const add = (answers: Answers) => {
    const reads = steps.filter((step) => answers(`reads ${step}`));
    const name = answers("name").trim().replace(/[\s-]+/g, "_");
    change(withTeammate(text, { name, model: answers("model").trim(), prompt: answers("prompt"), reads }));
  };
  return (
    <Dialog title="Add an agent" confirm={{ label: "Add", act: add }} close={close}>
      <div class="fields">
        <Field label="Name">
          <input name="name" required placeholder="translator" autocomplete="off" />
        </Field>
        <Field label="Model">
          <input name="model" required list="models" defaultValue={models[0] ?? SOME_MODEL} />
          <datalist id="models">
            {models.map((model) => (
              <option key={model} value={model} />
            ))}
          </datalist>
        </Field>
      </div>
      <Field label="Instructions">
        <textarea name="prompt" required rows={4} placeholder="Translate this into Chinese." />
      </Field>
      <fieldset class="field">
        <legend>Reads the output of</legend>
        {steps.map((step) => (
          <label key={step} class="line">
            <input type="checkbox" name={`reads ${step}`} /> {step}
          </label>
        ))}
        <small>With none, it reads the plan’s input.</small>
      </fieldset>
    </Dialog>
  );
}

function Editor({ stored, starter, models }: { stored?: Plan; starter: string; models: string[] }) {
  const original = stored?.text.replaceAll("\r\n", "\n") ?? STARTERS[starter]?.text(models[0] ?? SOME_MODEL) ?? "";
  // A draft lasts as long as the tab, so that a look at the task it started loses nothing.
  const draftKey = `ripieno.draft ${stored?.name ?? `?${starter}`}`;
  const [text, setText] = useState(sessionStorage.getItem(draftKey) ?? original);
  const [saved, setSaved] = useState({ text: original, plan: stored });
  const [isAdding, setAdding] = useState(false);
  const [area, form] = [useRef<HTMLTextAreaElement>(null), useRef<HTMLFormElement>(null)];
  const { check, outline, error } = useCheck(text);
  const saving = useAction();
  const problems = check?.problems ?? [];
  const isSound = check !== undefined && problems.length === 0;
  const current = text === saved.text ? saved.plan : undefined;
  const title = outline?.name ?? stored?.name ?? "New plan";
  useTitle(title);

  const change = (next: string) => {
    setText(next);
    sessionStorage.setItem(draftKey, next);
  };
  const show = (problem: Problem) => area.current && moveTo(area.current, problem);
  const revert = () => {
    setText(saved.text);
    sessionStorage.removeItem(draftKey);
  };
  const save = async () => {
    const { plan } = await api.plans.putPlan({ plan: text });
    sessionStorage.removeItem(draftKey);
    setSaved({ text, plan });
    go(link("plans", plan?.name));
  };
  const run = async (inputJson: string) => {
    // By name only if that is still this text, so that the task counts towards its version.
    const isNewest = current && (await api.plans.getPlan({ name: current.name })).plan?.version === current.version;
    const { task } = await api.tasks.submitTask({
      source: isNewest ? { case: "planName", value: current.name } : { case: "plan", value: text },
      argument: { case: "inputJson", value: inputJson },
    });
    go(link("tasks", task?.taskId));
  };
  const runOnKey = (event: KeyboardEvent) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !isAdding) {
      form.current?.requestSubmit();
    }
  };

  return (
    <div class="task" onKeyDown={runOnKey}>
      <header class="heading">
        <div>
          <h1>{title}</h1>
          <p class="faint">{current ? `Version ${current.version}` : "Not saved"}</p>
        </div>
        <Alert text={saving.error || error?.rawMessage} />
        <div class="buttons">
          {text !== saved.text && <button onClick={revert}>Discard changes</button>}
          <button onClick={() => setAdding(true)}>Add an agent</button>
          <button disabled={!isSound || saving.busy || current !== undefined} onClick={() => saving.start(save)}>
            Save
          </button>
        </div>
      </header>
      <div class="split editor">
        <div class="stage">
          <Source text={text} problems={problems} area={area} change={change} />
          <Problems label="Problems" problems={problems} show={show} />
          <Problems label="Warnings" problems={check?.warnings ?? []} show={show} />
        </div>
        <div class={isSound ? "stage" : "stage stale"}>{outline && <PlanGraph steps={outline.steps} />}</div>
        <aside class="inspector">
          <RunForm schemaJson={outline?.inputSchemaJson ?? ""} canRun={isSound} form={form} run={run} />
          {check?.worstCase && <Worst worst={check.worstCase} />}
        </aside>
      </div>
      {isAdding && (
        <TeammateDialog
          text={text}
          steps={outline?.steps.map((step) => step.name) ?? []}
          models={models}
          change={change}
          close={() => setAdding(false)}
        />
      )}
    </div>
  );
}

export function EditorPage({ name }: { name: string }) {
  const starter = route.use().query.get("new") ?? "";
  const query = useQuery(
    async (options) => ({ stored: name ? (await api.plans.getPlan({ name }, options)).plan : undefined, models: await listModels() }),
    [name],
  );
  return <Loaded query={query}>{(data) => <Editor key={starter} starter={starter} {...data} />}</Loaded>;
}
