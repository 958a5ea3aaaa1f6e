/** Finds where the server's marks stand in a string, or in JSON text. */

import { isJson, tokens, unquote } from "./json.js";

interface Span {
  start: number;
  end: number;
}

/** A stretch of the string or the number at a JSON Pointer, in code points, as the server counts. */
type Pointed = Span & { pointer: string };

export function memberPointer(pointer: string, key: string): string {
  return `${pointer}/${key.replaceAll("~", "~0").replaceAll("/", "~1")}`;
}

/** The server's pointers lead on into a string that holds JSON. */
export function leadsInside(marks: Pointed[], pointer: string, text: string): boolean {
  return marks.some((mark) => mark.pointer.startsWith(`${pointer}/`)) && isJson(text);
}

/** The marks of the value at `pointer`, in UTF-16 units of its text. */
export function marksInText<T extends Pointed>(text: string, marks: T[], pointer: string): T[] {
  const own = marks.filter((mark) => mark.pointer === pointer);
  let units = 0;
  const offsets = own.length > 0 ? [0, ...Array.from(text, (character) => (units += character.length))] : [];
  return [
    ...own.map((mark) => ({ ...mark, start: offsets[mark.start] ?? units, end: offsets[mark.end] ?? units })),
    ...(leadsInside(marks, pointer, text) ? marksInJson(text, marks, pointer) : []),
  ];
}

/** Each string and number that is not a key, with its pointer and where it begins. */
function* scalars(json: string, root: string): Generator<{ token: string; pointer: string; offset: number }, void> {
  const open: { pointer: string; index?: number; key?: string }[] = [];
  let end = 0;
  for (const token of tokens(json)) {
    const offset = json.indexOf(token, end);
    end = offset + token.length;
    const parent = open.at(-1);
    if (token === "}" || token === "]") {
      open.pop();
    } else if (parent && token === ",") {
      [parent.key, parent.index] = [undefined, parent.index === undefined ? undefined : parent.index + 1];
    } else if (parent && parent.index === undefined && parent.key === undefined) {
      parent.key = unquote(token);
    } else if (token !== ":") {
      const pointer = parent ? memberPointer(parent.pointer, parent.key ?? String(parent.index)) : root;
      if (token === "{" || token === "[") {
        open.push({ pointer, index: token === "[" ? 0 : undefined });
      } else {
        yield { token, pointer, offset };
      }
    }
  }
}

/** The marks in UTF-16 units of the JSON itself, which may be cut off. */
export function marksInJson<T extends Pointed>(json: string, marks: T[], root = ""): T[] {
  const withAncestors = (pointer: string) => [
    pointer,
    ...Array.from(pointer.matchAll(/\//g), ({ index }) => pointer.slice(0, index)),
  ];
  const reached = new Set(marks.flatMap(({ pointer }) => withAncestors(pointer)));
  const marked = marks.length > 0 ? [...scalars(json, root)].filter(({ pointer }) => reached.has(pointer)) : [];
  return marked.flatMap(({ token, pointer, offset }) => {
    const isString = token.startsWith('"');
    // Where each unit of the value is written: an escape is longer than what it stands for.
    const written = Array.from(token.matchAll(/\\u.{4}|\\.|./gs), ({ index }) => index).slice(Number(isString));
    const at = (unit: number) => offset + (written[unit] ?? token.length);
    const inside = marksInText(isString ? unquote(token) : token, marks, pointer);
    return inside.map((mark) => ({ ...mark, start: at(mark.start), end: at(mark.end) }));
  });
}
