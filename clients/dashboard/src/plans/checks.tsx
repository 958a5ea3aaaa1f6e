/** What the server's checker says of the text in the editor. */

import { useRef } from "preact/hooks";
import type { Problem, WorstCase } from "ripieno";

import { sleep } from "../api/pace.js";
import { useLatest, useQuery } from "../api/query.js";
import { api } from "../api/session.js";
import { amount, count, EACH_UNIT, UNITS } from "../text/format.js";
import { t } from "../text/i18n.js";
import { Facts, Section } from "../ui/parts.js";

/** A pause in the typing that is long enough to check the plan. */
const PAUSE_MS = 250;
const MOST_NOTES = 4;

/** `fresh` is of this very text. `last` and `outline` stay in sight while it is checked, or has problems. */
export function useCheck(plan: string) {
  const isFirst = useRef(true);
  const { data, error } = useQuery(
    async (options) => {
      await sleep(isFirst.current ? 0 : PAUSE_MS, options.signal);
      isFirst.current = false;
      return api.plans.checkPlan({ plan, outline: true }, options);
    },
    [plan],
  );
  return { fresh: data, last: useLatest(data), outline: useLatest(data?.outline), error };
}

export function Problems({
  isWarning,
  problems,
  show,
}: {
  isWarning?: boolean;
  problems: Problem[];
  show: (problem: Problem) => void;
}) {
  return problems.length === 0 ? null : (
    <div
      class={isWarning ? "problems warnings" : "problems"}
      role="group"
      aria-label={isWarning ? t("Warnings") : t("Problems")}
    >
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

export function Worst({ worst }: { worst: WorstCase }) {
  const spend = EACH_UNIT.map((unit): [string, string] => {
    const most = worst.spend?.[unit];
    return [UNITS[unit], most === undefined ? t("no limit") : amount(unit, most)];
  });
  return (
    <Section title={t("Worst case")}>
      <Facts of={{ ...Object.fromEntries(spend), [t("Attempts")]: count(worst.attempts) }} />
      <ul class="notes">
        {worst.notes.slice(0, MOST_NOTES).map((note) => (
          <li key={note}>{note}</li>
        ))}
        {worst.notes.length > MOST_NOTES && (
          <li>{t("and {count} more", { count: count(worst.notes.length - MOST_NOTES) })}</li>
        )}
      </ul>
    </Section>
  );
}
