/** A plan's text in CodeMirror. */

import { autocompletion, type CompletionContext, completionKeymap } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap, isolateHistory } from "@codemirror/commands";
import { yaml } from "@codemirror/lang-yaml";
import { HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { type Diagnostic, lintGutter, setDiagnostics } from "@codemirror/lint";
import { EditorState, type Text } from "@codemirror/state";
import {
  Decoration,
  EditorView,
  highlightSpecialChars,
  keymap,
  lineNumbers,
  MatchDecorator,
  ViewPlugin,
  type ViewUpdate,
} from "@codemirror/view";
import { tags } from "@lezer/highlight";
import type { RefObject } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { CheckPlanResponse, Problem } from "ripieno";

import { t } from "../text/i18n.js";
import type { Suggestion } from "./completion.js";

const COLOURS = HighlightStyle.define([
  { tag: tags.propertyName, color: "var(--teal)" },
  { tag: [tags.comment, tags.punctuation, tags.meta], color: "var(--faint)" },
]);
const THEME = EditorView.theme({
  "&": { height: "100%", fontSize: "12.5px" },
  "&.cm-focused": { outline: "none" },
  ".cm-scroller": { fontFamily: "var(--mono)", lineHeight: "21px", fontVariantLigatures: "none" },
  ".cm-content": { padding: "12px 0", caretColor: "var(--text)" },
  ".cm-gutters": { color: "var(--faint)", background: "var(--surface)", border: "none" },
  ".cm-lineNumbers .cm-gutterElement": { minWidth: "32px" },
  ".expression, .expression *": { color: "var(--accent)" },
  ".cm-tooltip": {
    color: "var(--text)",
    background: "var(--surface)",
    border: "1px solid var(--strong-line)",
    borderRadius: "6px",
  },
  ".cm-tooltip-autocomplete > ul > li[aria-selected]": { color: "var(--surface)", background: "var(--accent)" },
  // The library's own marks are images in data URLs, which the page's policy refuses.
  ".cm-lintRange": {
    backgroundImage: "none",
    textDecoration: "underline wavy var(--red) 1px",
    textUnderlineOffset: "3px",
  },
  ".cm-lintRange-warning": { textDecorationColor: "var(--amber)" },
  ".cm-lint-marker": {
    content: "normal",
    width: "8px",
    height: "8px",
    margin: "4px 2px",
    borderRadius: "4px",
    background: "var(--red)",
  },
  ".cm-lint-marker-warning": { background: "var(--amber)" },
});
const EXPRESSION = new MatchDecorator({
  regexp: /\$\{[{%].*?[}%]\}/g,
  decoration: Decoration.mark({ class: "expression" }),
});
const EXPRESSIONS = ViewPlugin.define(
  (view) => ({
    found: EXPRESSION.createDeco(view),
    update(update: ViewUpdate) {
      this.found = EXPRESSION.updateDeco(update, this.found);
    },
  }),
  { decorations: (plugin) => plugin.found },
);

/** The word at a problem's position. The server counts characters, and the editor UTF-16 units. */
function rangeOf(text: Text, { line, column }: Problem): { from: number; to: number } {
  const row = text.line(Math.min(Math.max(1, line), text.lines));
  const start = Array.from(row.text)
    .slice(0, column - 1)
    .join("").length;
  return { from: row.from + start, to: row.from + start + (/^[^\s:,]*/.exec(row.text.slice(start))?.[0].length ?? 0) };
}

export function moveTo(view: EditorView, problem: Problem): void {
  view.dispatch({ selection: { anchor: rangeOf(view.state.doc, problem).from }, scrollIntoView: true });
  view.focus();
}

interface Props {
  text: string;
  /** Of this very text. Until it comes, the earlier marks move with the edits. */
  check?: CheckPlanResponse;
  isReadOnly: boolean;
  view: RefObject<EditorView | null>;
  suggest: (before: string) => Suggestion[];
  change: (text: string) => void;
}

export function Source(props: Props) {
  const { text, check, isReadOnly, view } = props;
  const [host, latest] = [useRef<HTMLDivElement>(null), useRef(props)];
  latest.current = props;

  useLayoutEffect(() => {
    const complete = (context: CompletionContext) => {
      const word = context.matchBefore(/[\p{L}\p{N}_./-]*/u);
      return word && (word.text || context.explicit)
        ? { from: word.from, options: latest.current.suggest(context.state.sliceDoc(0, word.from)) }
        : null;
    };
    // In a shadow root the library adopts its style sheets. Elsewhere it would add a <style>, which the policy refuses.
    const root = host.current?.attachShadow({ mode: "open" });
    const extensions = [
      [
        lineNumbers(),
        lintGutter(),
        highlightSpecialChars(),
        history(),
        yaml(),
        syntaxHighlighting(COLOURS),
        EXPRESSIONS,
        THEME,
      ],
      autocompletion({ override: [complete], icons: false }),
      // Tab is left to move the focus on, and Ctrl Enter to run the plan.
      keymap.of([...completionKeymap, ...historyKeymap, ...defaultKeymap.filter(({ key }) => key !== "Mod-Enter")]),
      EditorView.lineWrapping,
      EditorState.readOnly.of(isReadOnly),
      EditorView.contentAttributes.of({ "aria-label": t("Plan") }),
      EditorView.updateListener.of(({ docChanged, state }) => {
        if (docChanged && state.doc.toString() !== latest.current.text) {
          latest.current.change(state.doc.toString());
        }
      }),
    ];
    const made = (view.current = new EditorView({ doc: text, extensions, root, parent: root }));
    return () => made.destroy();
  }, []);

  useLayoutEffect(() => {
    const present = view.current?.state.doc;
    if (present && present.toString() !== text) {
      view.current?.dispatch({
        changes: { from: 0, to: present.length, insert: text },
        annotations: isolateHistory.of("full"),
      });
    }
  }, [text]);

  useLayoutEffect(() => {
    const state = view.current?.state;
    if (state && check) {
      const marks = (problems: Problem[], severity: Diagnostic["severity"]) =>
        problems.map((problem) => ({
          ...rangeOf(state.doc, problem),
          severity,
          message: `${problem.message} ${problem.suggestion}`,
        }));
      view.current?.dispatch(
        setDiagnostics(state, [...marks(check.problems, "error"), ...marks(check.warnings, "warning")]),
      );
    }
  }, [check]);

  return <div class="source" ref={host} />;
}
