/** Reads users' JSON as text, so that numbers keep their digits and keys their order. The text must be valid. */

const ESCAPES: Record<string, string> = { b: "\b", f: "\f", n: "\n", r: "\r", t: "\t" };
/** Characters that show as nothing, or that turn the text around them. One selector may choose a character's shape. */
const UNSEEN =
  /(?![\n\t\u200c\u200d]|\r\n|(?<=[\p{Emoji}\p{Ideographic}\u1820-\u1878])\p{VS})[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{DI}]/gu;

/** A string that was cut off, as in a preview, is the last token. */
export function* tokens(json: string): Generator<string, void> {
  const next = /[{}[\],:"]|[^\s{}[\],:"]+/g;
  for (let match; (match = next.exec(json));) {
    if (match[0] === '"') {
      let end = match.index + 1;
      while (end < json.length && json[end] !== '"') {
        end += json[end] === "\\" ? 2 : 1;
      }
      next.lastIndex = end + 1;
    }
    yield json.slice(match.index, next.lastIndex);
  }
}

/** The tokens with white space between them, two spaces to a level. */
export function* indented(json: string): Generator<string, void> {
  let [depth, previous] = [0, ""];
  for (const token of tokens(json)) {
    const [opened, closes] = [previous === "{" || previous === "[", token === "}" || token === "]"];
    depth = Math.max(0, depth + Number(opened) - Number(closes));
    if (previous === "," || opened !== closes) {
      yield `\n${"  ".repeat(depth)}`;
    } else if (previous === ":") {
      yield " ";
    }
    yield (previous = token);
  }
}

export function pretty(json: string): string {
  return [...indented(json)].join("");
}

function fromEscapes(escapes: string): string {
  return escapes.replace(/\\u(.{4})/g, (_, hex: string) => String.fromCharCode(parseInt(hex, 16)));
}

/** The text that a JSON string holds. */
export function unquote(token: string): string {
  return token
    .slice(1)
    .replace(/\\u[\da-fA-F]{4}|\\(.)|"$/g, (all, letter?: string) =>
      letter ? (ESCAPES[letter] ?? letter) : all === '"' ? "" : fromEscapes(all),
    );
}

/** Writes as escapes the characters that a reader could not see, so that none hides in what they approve. */
export function visible(text: string): string {
  const escape = (unit: string) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(UNSEEN, (character) => character.split("").map(escape).join(""));
}

/** The same JSON, with what is beyond ASCII written out where it can be seen, and escaped where it cannot. */
export function legible(json: string): string {
  // A carriage return in valid JSON is white space between tokens.
  return visible(json.replaceAll("\r", " ").replace(/\\u(?!00[0-7])[\da-fA-F]{4}|\\./g, fromEscapes));
}

/** The members of an object or the elements of a list, each as its own JSON. Elements are keyed by their index. */
export function members(json = ""): Map<string, string> {
  const found = new Map<string, string>();
  let [depth, name, value]: [number, string | undefined, string] = [0, undefined, ""];
  for (const token of tokens(json)) {
    depth -= Number(token === "}" || token === "]");
    if (depth === 1 && token === ":") {
      [name, value] = [unquote(value), ""];
    } else if (depth > 1 || (depth === 1 && token !== ",")) {
      value += token;
    } else if (value) {
      found.set(name ?? String(found.size), value);
      value = "";
    }
    depth += Number(token === "{" || token === "[");
  }
  return found;
}

/** A string's text, or any other value's JSON. */
export function plain(json = ""): string {
  return json.startsWith('"') ? unquote(json) : json;
}

/** A scalar's own JSON, or the members of an object or a list in their order. A key that is repeated is kept. */
export type Tree = string | { isList: boolean; members: [key: string, value: Tree][] };

export function tree(json: string): Tree {
  const outermost: Tree = { isList: true, members: [] };
  const open = [outermost];
  let key: string | undefined;
  for (const token of tokens(json)) {
    const parent = open.at(-1) ?? outermost;
    if (token === "}" || token === "]") {
      open.pop();
    } else if (token === "," || token === ":") {
      continue;
    } else if (!parent.isList && key === undefined) {
      key = unquote(token);
    } else {
      const value: Tree = token === "{" || token === "[" ? { isList: token === "[", members: [] } : token;
      parent.members.push([key ?? String(parent.members.length), value]);
      key = undefined;
      if (typeof value !== "string") {
        open.push(value);
      }
    }
  }
  return outermost.members[0]?.[1] ?? "";
}

/** For JSON whose numbers are small, or do not matter. It throws on text that is not JSON. */
export function parse(json: string): unknown {
  // eslint-disable-next-line no-restricted-properties -- the one place that may
  return JSON.parse(json);
}

export function isJson(text: string): boolean {
  try {
    parse(text);
    return true;
  } catch {
    return false;
  }
}
