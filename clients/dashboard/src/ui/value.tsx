/** Users' JSON on the page: as prose and labelled fields, or as JSON. */

import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";

import { download } from "../api/files.js";
import { useAction } from "../api/query.js";
import { size } from "../text/format.js";
import { t } from "../text/i18n.js";
import { indented, legible, plain, tokens, type Tree, tree, visible } from "../text/json.js";
import { leadsInside, marksInJson, marksInText, memberPointer } from "../text/marks.js";
import { type Highlight, highlighted, prose } from "./markdown.js";
import { Alert } from "./parts.js";

/** Beyond these a value is slow to lay out as fields, and hard to read so. */
const MOST_TOKENS = 4000;
const MOST_DEPTH = 8;

/** A highlight of the string or the number at a JSON Pointer. Its positions are in code points, as the server counts. */
export interface Mark extends Highlight {
  pointer: string;
}

interface Props {
  json: string;
  asJson?: boolean;
  /** Strings are not read as Markdown, which leaves characters out. */
  isLiteral?: boolean;
  marks?: Mark[];
}

export function FileLink({ id, name, bytes }: { id: string; name: string; bytes: number }) {
  const action = useAction();
  return (
    <span>
      <button
        type="button"
        class="file"
        title={t("Download")}
        aria-disabled={action.busy}
        onClick={() => action.start((options) => download(id, options))}
      >
        ↓ {visible(name || id)} <small>{size(bytes)}</small>
      </button>
      <Alert text={action.error} />
    </span>
  );
}

function fields(value: Tree, pointer: string, props: Props): ComponentChildren {
  if (typeof value === "string") {
    const [text, marks] = [plain(value), props.marks ?? []];
    if (!props.isLiteral && leadsInside(marks, pointer, text)) {
      return fields(tree(text), pointer, props);
    }
    const highlights = marksInText(text, marks, pointer);
    return value.startsWith('"') && text.trim() ? (
      prose(text, highlights, props.isLiteral)
    ) : (
      <code class="atom">{highlighted(value, highlights)}</code>
    );
  }
  if (value.members.length === 0) {
    return <code class="atom">{value.isList ? "[]" : "{}"}</code>;
  }
  const scalars = new Map(value.members.map(([key, member]) => [key, typeof member === "string" ? plain(member) : ""]));
  const id = scalars.get("$file");
  const file = id && <FileLink id={id} name={scalars.get("name") ?? ""} bytes={Number(scalars.get("size")) || 0} />;
  if (file && value.members.every(([key]) => ["$file", "name", "size", "media_type"].includes(key))) {
    return file;
  }
  const inner = (key: string, member: Tree) => fields(member, memberPointer(pointer, key), props);
  const isShort = (member: Tree) => typeof member === "string" && member.length < 48 && !member.includes("\\n");
  return value.isList ? (
    <ol class="elements">
      {value.members.map(([key, member]) => (
        <li>{inner(key, member)}</li>
      ))}
    </ol>
  ) : (
    <dl class="members">
      {value.members.map(([key, member]) => (
        <div class={isShort(member) ? "short" : ""}>
          <dt>{visible(key)}</dt>
          <dd>{inner(key, member)}</dd>
        </div>
      ))}
    </dl>
  );
}

function coloured(json: string, marks: Mark[] = []): ComponentChildren {
  const pieces = [...indented(legible(json))];
  const text = pieces.join("");
  const highlights = marksInJson(text, marks);
  const kind = (piece: string, index: number) =>
    pieces[index + 1] === ":" ? "key" : piece.startsWith('"') ? "string" : /^[-\w]/.test(piece) ? "atom" : "";
  let offset = 0;
  const first = pieces.slice(0, MOST_TOKENS).map((piece, index) => {
    const name = kind(piece, index);
    const content = name ? <span class={name}>{highlighted(piece, highlights, offset)}</span> : piece;
    offset += piece.length;
    return content;
  });
  return <pre class="json">{[first, highlighted(text.slice(offset), highlights, offset)]}</pre>;
}

function isSmall(json: string): boolean {
  let [count, depth] = [0, 0];
  for (const token of tokens(json)) {
    depth += Number(token === "{" || token === "[") - Number(token === "}" || token === "]");
    if (++count > MOST_TOKENS || depth > MOST_DEPTH) {
      return false;
    }
  }
  return true;
}

/** The JSON may be cut off, as a preview is. */
export function Value(props: Props) {
  const { json, asJson, isLiteral, marks } = props;
  const body = useMemo(
    () => (asJson || !isSmall(json) ? coloured(json, marks) : fields(tree(json), "", props)),
    [json, asJson, isLiteral, marks],
  );
  return <>{body}</>;
}
