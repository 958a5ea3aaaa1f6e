/** The dialogs that make a team of prompt agents without any YAML. */

import { type CallOptions, useQuery } from "../api/query.js";
import { api, newId } from "../api/session.js";
import { type Answers, type Confirm, Dialog, Field } from "../forms/dialog.js";
import { go } from "../route.js";
import { t } from "../text/i18n.js";
import { planAddress, planDraft } from "./drafts.js";
import { emptyTeam, nameOf, type Teammate, withTeammate } from "./starters.js";

/** Those that the config names come first. */
export async function listModels(options: CallOptions): Promise<string[]> {
  const { models } = await api.models.listModels({}, options);
  return models.toSorted((a, b) => Number(b.configured) - Number(a.configured)).map(({ name }) => name);
}

function AgentFields({ models }: { models: string[] }) {
  return (
    <>
      <div class="fields">
        <Field label={t("Agent’s name")}>
          <input name="name" required placeholder={t("translator")} autocomplete="off" />
        </Field>
        <Field label={t("Model")}>
          <input name="model" required list="models" autocomplete="off" defaultValue={models[0]} />
          <datalist id="models">
            {models.map((model) => (
              <option key={model} value={model} />
            ))}
          </datalist>
        </Field>
      </div>
      <Field label={t("Instructions")}>
        <textarea name="prompt" required rows={4} placeholder={t("Translate this into Chinese.")} />
      </Field>
    </>
  );
}

function teammate(answers: Answers, steps: string[]): Teammate {
  const reads = steps.filter((step) => answers(`reads ${step}`));
  return {
    name: nameOf(answers("name")),
    model: answers("model").trim(),
    prompt: answers("prompt"),
    reads,
    readsInput: answers("input") !== "",
  };
}

/** A dialog never leaves a plan that the server would refuse. */
async function checked(plan: string, options: CallOptions): Promise<string> {
  const [problem] = (await api.plans.checkPlan({ plan }, options)).problems;
  if (problem) {
    throw new Error([problem.message, problem.suggestion].filter(Boolean).join("; "));
  }
  return plan;
}

interface TeammateProps {
  /** Where the plan's draft is. */
  address: string;
  text: string;
  steps: string[];
  models: string[];
  change: (text: string) => void;
  close: () => void;
}

export function TeammateDialog({ address, text, steps, models, change, close }: TeammateProps) {
  const act: Confirm["act"] = async (answers, options) => {
    const added = teammate(answers, steps);
    if (steps.includes(added.name)) {
      throw new Error(t("The plan already has a step named {name}. Choose another name.", { name: added.name }));
    }
    change(await checked(withTeammate(text, added), options));
  };
  return (
    <Dialog title={t("Add an agent")} confirm={{ label: t("Add"), subject: `agent ${address}`, act }} close={close}>
      <AgentFields models={models} />
      <fieldset class="field">
        <legend>{t("What it reads")}</legend>
        <label class="check">
          <input type="checkbox" name="input" /> {t("The plan’s input")}
        </label>
        {steps.map((step) => (
          <label key={step} class="check">
            <input type="checkbox" name={`reads ${step}`} /> {t("The output of {step}", { step })}
          </label>
        ))}
        <small>{t("With none, it reads the plan’s input.")}</small>
      </fieldset>
    </Dialog>
  );
}

export function TeamDialog({ close }: { close: () => void }) {
  const { data: models, error } = useQuery(listModels, []);
  const act: Confirm["act"] = async (answers, options) => {
    const text = await checked(
      withTeammate(emptyTeam(nameOf(answers("team")), answers("asks").trim()), teammate(answers, [])),
      options,
    );
    const address = planAddress("", { starter: newId() });
    planDraft(address).set({ text, base: 0 });
    go(address);
  };
  return (models ?? error) ? (
    <Dialog title={t("Build a team")} confirm={{ label: t("Create"), subject: "team", act }} close={close}>
      <div class="fields">
        <Field label={t("Team’s name")}>
          <input name="team" required autocomplete="off" />
        </Field>
        <Field label={t("What it asks you for")}>
          <input name="asks" required autocomplete="off" placeholder={t("Topic")} />
        </Field>
      </div>
      <p class="faint">{t("Describe its first agent here. You can add more in the editor.")}</p>
      <AgentFields models={models ?? []} />
    </Dialog>
  ) : null;
}
