/** Storing a plan without undoing anybody else's work. */

import { Code, ConnectError, type Plan } from "ripieno";

import { type CallOptions, useAction } from "../api/query.js";
import { api } from "../api/session.js";
import { type Answers, Dialog, Field } from "../forms/dialog.js";
import { t } from "../text/i18n.js";
import { Alert } from "../ui/parts.js";
import { Diff } from "./diff.js";
import { renamed } from "./starters.js";

export interface Saving {
  text: string;
  /** The stored plan that it was edited from, if any, and the newest version of it that the editor knew. */
  name: string;
  base: number;
  /** Puts it on trial. */
  share?: number;
}

export interface Conflict extends Saving {
  theirs: Plan;
}

/** The version that a new one would follow. */
export function newestInUse(current: Plan): number {
  return Number(current.trialVersion || current.version);
}

export async function save(saving: Saving, options: CallOptions): Promise<{ plan?: Plan; conflict?: Conflict }> {
  const { text, share } = saving;
  const name = (await api.plans.checkPlan({ plan: text, outline: true }, options)).outline?.name ?? saving.name;
  try {
    return await api.plans.putPlan(
      { plan: text, share, expectedVersion: BigInt(name === saving.name ? saving.base : 0) },
      options,
    );
  } catch (reason) {
    if (ConnectError.from(reason).code !== Code.Aborted) {
      throw reason;
    }
    const { plan: current } = await api.plans.getPlan({ name }, options);
    const theirs = current?.trialVersion
      ? (await api.plans.getPlan({ name, version: current.trialVersion }, options)).plan
      : current;
    return { conflict: theirs && { ...saving, theirs } };
  }
}

interface ConflictProps {
  conflict: Conflict;
  retry: (saving: Saving, options: CallOptions) => Promise<void>;
  rename: (name: string) => void;
  close: () => void;
}

export function ConflictDialog({ conflict, retry, rename, close }: ConflictProps) {
  const { name, version, text } = conflict.theirs;
  const replacing = useAction();
  const act = async (answers: Answers, options: CallOptions) => {
    const other = answers("name").trim();
    const { problems } = await api.plans.checkPlan({ plan: renamed(conflict.text, other) }, options);
    if (problems[0]) {
      throw new Error(problems[0].message);
    }
    rename(other);
    await retry({ text: renamed(conflict.text, other), name: other, base: 0 }, options);
  };
  const replace = () => replacing.start((options) => retry({ ...conflict, name, base: Number(version) }, options));
  const confirm = { label: t("Save under this name"), subject: `rename ${name}`, act };
  return (
    <Dialog title={t("Nothing was saved")} confirm={confirm} close={close} isWide>
      <p>
        {conflict.name === name && conflict.base > 0
          ? t("Somebody has saved version {version} of {name} since you began. Your text differs from it like this:", {
              name,
              version,
            })
          : t("A plan named {name} is already stored. Your text differs from it like this:", { name })}
      </p>
      <Diff from={text} to={conflict.text} />
      <p>
        <button type="button" class="danger" onClick={(event) => event.detail > 1 || replace()}>
          {t("Replace version {version} with mine", { version })}
        </button>
      </p>
      <Alert text={replacing.error} />
      <Field label={t("Or keep both, and name yours")}>
        <input name="name" required autofocus autocomplete="off" defaultValue={`${name}_2`} />
      </Field>
    </Dialog>
  );
}

export function TrialDialog({
  name,
  start,
  close,
}: {
  name: string;
  start: (share: number, options: CallOptions) => Promise<void>;
  close: () => void;
}) {
  const act = (answers: Answers, options: CallOptions) => start(Number(answers("share")) / 100, options);
  return (
    <Dialog
      title={t("Save as a trial")}
      confirm={{ label: t("Start the trial"), subject: `trial ${name}`, act }}
      close={close}
    >
      <Field
        label={t("Share of new tasks, in percent")}
        hint={t("The rest stay on the current version until you promote this one or roll it back.")}
      >
        <input name="share" type="number" min={0.1} max={100} step="any" required defaultValue="10" />
      </Field>
    </Dialog>
  );
}
