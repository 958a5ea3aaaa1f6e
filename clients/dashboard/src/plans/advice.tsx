/** The findings of `ripieno advise`. */

import { type Finding, FindingKind } from "ripieno";

import { useQuery } from "../api/query.js";
import { api } from "../api/session.js";
import { link } from "../route.js";
import { count, dollars, duration, millis } from "../text/format.js";
import { t } from "../text/i18n.js";
import { visible } from "../text/json.js";
import { Empty, Facts, Hint, Loaded } from "../ui/parts.js";

const KINDS: Partial<Record<FindingKind, string>> = {
  [FindingKind.UNREAD_OUTPUT]: t("Nothing reads this output"),
  [FindingKind.REPEATED_CALLS]: t("A cache would save these calls"),
  [FindingKind.CIRCULAR_WORK]: t("Work goes round in circles"),
  [FindingKind.CRITIC_NEVER_OBJECTS]: t("This critic never objects"),
  [FindingKind.CRITIC_ALWAYS_OBJECTS]: t("This critic always objects"),
  [FindingKind.RETRIES_NEVER_HELP]: t("Retries never help"),
  [FindingKind.BOTTLENECK]: t("Everything waits for this agent"),
};

function FindingCard({ finding: { kind, step, agent, evidence, edit, spent, time, taskIds } }: { finding: Finding }) {
  const title = KINDS[kind] ?? t("Advice");
  const facts = {
    [t("Cost")]: dollars(spent?.nanoUsd ?? 0),
    [t("Tokens")]: count(spent?.tokens ?? 0),
    [t("Time")]: duration(millis(time)),
    [t("Examples")]: taskIds.map((taskId, index) => [
      index > 0 && " · ",
      <a href={link("tasks", taskId)}>{t("Task {number}", { number: index + 1 })}</a>,
    ]),
  };
  return (
    <article class="card stack" aria-label={title}>
      <header>
        <h2>{title}</h2>
        <small>{[step, agent].filter(Boolean).join(" · ")}</small>
      </header>
      <Hint text={visible(evidence)} />
      <div class="remedy">
        <Hint text={visible(edit)} />
      </div>
      <Facts of={facts} />
    </article>
  );
}

export function Advice({ name }: { name: string }) {
  const advice = useQuery(
    (options) => api.stats.advisePlan({ source: { case: "planName", value: name } }, options),
    [name],
  );
  return (
    <Loaded query={advice}>
      {({ planVersion: version, tasks, spent, findings, notes }) => (
        <>
          <p class="faint">
            {t("Version {version}, in the last 7 days. Tasks read: {count}. They cost {cost}.", {
              version,
              count: count(tasks),
              cost: dollars(spent?.nanoUsd ?? 0),
            })}
          </p>
          {findings.map((finding) => (
            <FindingCard finding={finding} />
          ))}
          {findings.length === 0 && <Empty title={tasks > 0 ? t("No waste was found") : t("No tasks yet")} />}
          <ul class="notes">
            {notes.map((note) => (
              <li>{note}</li>
            ))}
          </ul>
        </>
      )}
    </Loaded>
  );
}
