/** What can come next in a plan, by the server's schema. It reads indents, as a plan half typed does not parse. */

export interface Schema {
  description?: string;
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  items?: Schema;
  anyOf?: Schema[];
  allOf?: Schema[];
  enum?: string[];
  examples?: string[];
  $ref?: string;
  definitions?: Record<string, Schema>;
}

export interface Suggestion {
  label: string;
  /** What is inserted. */
  apply: string;
  info?: string;
}

/** The keys that lead to the end of the text, and whether the last of them is waiting for its value. */
function placeOf(before: string): { path: string[]; isValue: boolean } {
  const lines = before.split("\n");
  const line = lines.pop() ?? "";
  const indentOf = (text: string) => /^[ -]*/.exec(text)?.[0].length ?? 0;
  const path: string[] = [];
  let depth = indentOf(line);
  for (const earlier of lines.reverse()) {
    const [, key, rest = ""] = /^[ -]*([^\s#][^:]*):(.*)$/.exec(earlier) ?? [];
    if (key && indentOf(earlier) < depth) {
      // Nothing in the schema lies inside a block of text.
      path.unshift(key, ...(/^\s*[|>]/.test(rest) ? ["|"] : []));
      depth = indentOf(earlier);
    }
  }
  let key: string | undefined;
  for (const [token, name] of line.replace(/\$\{\{.*?\}\}/g, "").matchAll(/([\p{L}\p{N}_]+): |[{},]/gu)) {
    if (token === "{") {
      path.push(key ?? "");
    } else if (token === "}") {
      path.pop();
    }
    key = name ? (key ?? name) : undefined;
  }
  return { path: [...path.filter(Boolean), ...(key ? [key] : [])], isValue: key !== undefined };
}

/** The schema with all that it may stand for. A list stands for its elements. */
function forms(schema: Schema | boolean | undefined, root: Schema): Schema[] {
  if (typeof schema !== "object") {
    return [];
  }
  const named = schema.$ref ? root.definitions?.[schema.$ref.split("/").at(-1) ?? ""] : undefined;
  return [
    schema,
    ...[named, schema.items, ...(schema.anyOf ?? []), ...(schema.allOf ?? [])].flatMap((each) => forms(each, root)),
  ];
}

/** `values` has further words for the keys of those names, such as the server's models. */
export function suggestions(root: Schema, before: string, values: Record<string, string[]>): Suggestion[] {
  const { path, isValue } = placeOf(before);
  const member = ({ properties = {}, additionalProperties }: Schema, key: string) =>
    Object.hasOwn(properties, key) ? properties[key] : additionalProperties;
  const here = path.reduce((outer, key) => outer.flatMap((schema) => forms(member(schema, key), root)), [root]);
  const words = here.flatMap((schema) => [...(schema.enum ?? []), ...(schema.examples ?? [])]);
  const named = here.length > 0 ? (new Map(Object.entries(values)).get(path.at(-1) ?? "") ?? []) : [];
  const keys = here.flatMap((schema) => Object.entries(schema.properties ?? {})).filter(([key]) => key !== "<<");
  const found = isValue
    ? [...words, ...named].map((word) => ({ label: word, apply: word }))
    : keys.map(([key, { description }]) => ({ label: key, apply: `${key}: `, info: description }));
  return [...new Map(found.map((each) => [each.label, each])).values()];
}
