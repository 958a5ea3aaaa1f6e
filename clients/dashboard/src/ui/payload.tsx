/** Users' JSON on the page. */

import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { Payload } from "ripieno";

import { type Query, useQuery } from "../api/query.js";
import { api } from "../api/session.js";
import { size } from "../text/format.js";
import { indented, legible, unquote, visible } from "../text/json.js";
import { Alert, Section } from "./parts.js";

/** More than this is only offered as a file, as a browser is slow to lay it out. */
const SHOWN_CHARACTERS = 100_000;
const COLOURED_TOKENS = 4000;

export async function wholeText(taskId: string, { json, digest }: Payload): Promise<string> {
  return json || (await api.tasks.getPayload({ taskId, digest })).json;
}

/** The whole of a payload, unless it is larger than `mostBytes`. Otherwise empty. */
export function useWhole(taskId: string, payload: Payload | undefined, mostBytes: number): Query<string> {
  const isWanted = payload?.preview && payload.sizeBytes <= mostBytes;
  const query = useQuery(async () => (isWanted ? wholeText(taskId, payload) : ""), [taskId, payload?.digest]);
  return { ...query, data: payload?.json || query.data };
}

function marker(marks: string[]): (text: string) => ComponentChildren {
  const escaped = marks.toSorted((a, b) => b.length - a.length).map((mark) => mark.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  // Not the digits of a longer number.
  const pattern = new RegExp(`(?<!\\d[.,]?(?=\\d))(${escaped.join("|")})(?!(?<=\\d)[.,]?\\d)`);
  const mark = (piece: string, index: number) => (index % 2 ? <mark title="No source has this">{piece}</mark> : piece);
  return (text) => (marks.length > 0 ? text.split(pattern).map(mark) : text);
}

function formatted(json: string, marks: string[]): ComponentChildren {
  const mark = marker(marks);
  if (json.startsWith('"') && json.length > 2) {
    return <span class="prose">{mark(visible(unquote(json)))}</span>;
  }
  const pieces = [...indented(legible(json))];
  const kind = (piece: string, index: number) =>
    pieces[index + 1] === ":" ? "key" : piece.startsWith('"') ? "string" : /^[-\w]/.test(piece) ? "atom" : "";
  const coloured = pieces.slice(0, COLOURED_TOKENS).map((piece, index) => {
    const name = kind(piece, index);
    return name ? <span class={name}>{mark(piece)}</span> : piece;
  });
  return [coloured, mark(pieces.slice(COLOURED_TOKENS).join(""))];
}

function download(name: string, json: string): void {
  const anchor = document.createElement("a");
  anchor.href = URL.createObjectURL(new Blob([json], { type: "application/json" }));
  anchor.download = `${name.toLowerCase()}.json`;
  anchor.click();
  URL.revokeObjectURL(anchor.href);
}

interface Props {
  title: string;
  taskId: string;
  payload?: Payload;
  /** Figures and quotations without a source. */
  marks?: string[];
}

export function PayloadView({ title, taskId, payload, marks = [] }: Props) {
  const [isRaw, setRaw] = useState(false);
  const [failure, setFailure] = useState("");
  const whole = useWhole(taskId, payload, 20 * SHOWN_CHARACTERS);
  const text = (whole.data || payload?.preview || "").slice(0, SHOWN_CHARACTERS);
  const body = useMemo(() => (isRaw ? text : formatted(text, marks)), [text, isRaw, marks.join()]);
  if (!payload) {
    return null;
  }
  const save = () =>
    void wholeText(taskId, payload).then(
      (json) => download(title, json),
      (reason: unknown) => setFailure(String(reason)),
    );
  const tools = text && (
    <>
      <button type="button" class="quiet" aria-pressed={isRaw} onClick={() => setRaw(!isRaw)}>
        Raw
      </button>
      <button type="button" class="quiet" onClick={save}>
        Download
      </button>
    </>
  );
  return (
    <Section title={title} tools={tools}>
      {text ? (
        <pre class={isRaw ? "json raw" : "json"} tabIndex={0}>
          {body}
        </pre>
      ) : (
        <p class="faint">The server keeps only its digest.</p>
      )}
      {text && text !== whole.data && <p class="faint">This is the start of {size(payload.sizeBytes)}.</p>}
      <Alert text={failure || whole.error?.rawMessage} />
    </Section>
  );
}
