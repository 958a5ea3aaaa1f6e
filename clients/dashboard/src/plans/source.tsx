/** A plan's text, edited in a plain text area that lies over a coloured copy of it. */

import type { RefObject, TargetedKeyboardEvent } from "preact";
import type { Problem } from "ripieno";

/** A longer plan is neither coloured nor numbered, as each keystroke would redraw all of it. */
const COLOURED_LINES = 2000;
const TOKEN = /(\$\{[{%].*?[}%]\}|^\s*#.*|^\s*(?:- )?[\p{L}\p{N}_-]+(?=:(?: |$)))/u;

function colour(piece: string, index: number) {
  const kind = piece.startsWith("$") ? "atom" : piece.trimStart().startsWith("#") ? "faint" : "key";
  return index % 2 ? <span class={kind}>{piece}</span> : piece;
}

function keepIndent(event: TargetedKeyboardEvent<HTMLTextAreaElement>): void {
  if (event.key !== "Enter" || event.isComposing || event.ctrlKey || event.metaKey) {
    return;
  }
  const before = event.currentTarget.value.slice(0, event.currentTarget.selectionStart);
  const line = before.slice(before.lastIndexOf("\n") + 1);
  event.preventDefault();
  // eslint-disable-next-line @typescript-eslint/no-deprecated -- nothing else keeps the undo history
  document.execCommand("insertText", false, `\n${/^ */.exec(line)?.[0] ?? ""}${line.endsWith(":") ? "  " : ""}`);
}

export function moveTo(area: HTMLTextAreaElement, { line, column }: Problem): void {
  const lines = area.value.split("\n", line);
  // The server counts characters, and a text area UTF-16 units.
  const start = Array.from(lines.pop() ?? "").slice(0, column - 1);
  const offset = [...lines, start.join("")].join("\n").length;
  area.setSelectionRange(offset, offset);
  area.focus({ preventScroll: true });
  area.previousElementSibling?.children[line - 1]?.scrollIntoView({ block: "center" });
}

interface Props {
  text: string;
  problems: Problem[];
  area: RefObject<HTMLTextAreaElement | null>;
  change: (text: string) => void;
}

export function Source({ text, problems, area, change }: Props) {
  const [lines, wrong] = [text.split("\n"), new Set(problems.map(({ line }) => line))];
  return (
    <div class="source">
      <div>
        <pre aria-hidden="true">
          {lines.length > COLOURED_LINES
            ? `${text}\n`
            : lines.map((line, index) => <div class={wrong.has(index + 1) ? "wrong" : ""}>{line.split(TOKEN).map(colour)}</div>)}
        </pre>
        <textarea
          ref={area}
          aria-label="Plan"
          spellcheck={false}
          autocapitalize="off"
          value={text}
          onInput={(event) => change(event.currentTarget.value)}
          onKeyDown={keepIndent}
        />
      </div>
    </div>
  );
}
