import { diffLines } from "diff";
import { useMemo } from "preact/hooks";

import { t } from "../text/i18n.js";
import { visible } from "../text/json.js";

/** Unchanged lines that are shown on each side of a change. */
const CONTEXT = 3;
/** Texts that differ in more lines are shown as one replaced by the other, as comparing takes quadratic time. */
const MOST_EDITS = 2000;

function shortened(text: string): string {
  const lines = text.split("\n");
  return (lines.length > 2 * CONTEXT + 1 ? [...lines.slice(0, CONTEXT), "⋯", ...lines.slice(-CONTEXT)] : lines).join(
    "\n",
  );
}

/** What changes from one text to another, line by line. */
export function Diff({ from, to }: { from: string; to: string }) {
  const changes = useMemo(
    () =>
      diffLines(from, to, { stripTrailingCr: true, ignoreNewlineAtEof: true, maxEditLength: MOST_EDITS }) ?? [
        { value: from, removed: true, added: false },
        { value: to, removed: false, added: true },
      ],
    [from, to],
  );
  return changes.some(({ added, removed }) => added || removed) ? (
    <pre class="diff" tabIndex={0} role="group" aria-label={t("Differences")}>
      {changes.map(({ value, added, removed }) => {
        const [text, Line] = [visible(value).replace(/\n$/, ""), added ? "ins" : removed ? "del" : "span"] as const;
        return (Line === "span" ? shortened(text) : text).split("\n").map((line) => <Line>{line}</Line>);
      })}
    </pre>
  ) : (
    <p class="faint">{t("The texts are the same.")}</p>
  );
}
