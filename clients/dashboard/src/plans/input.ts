/** The fields of a form for a JSON Schema, and the JSON that their answers make. */

import { legible, members, plain } from "../text/json.js";

export interface InputField {
  name: string;
  label: string;
  hint: string;
  kind: "choice" | "string" | "number" | "lines" | "json";
  isRequired: boolean;
  /** Each as JSON. */
  choices: string[];
  initial: string;
}

function kindOf(schema: Map<string, string>): InputField["kind"] {
  const type = plain(schema.get("type"));
  if (schema.has("enum") || type === "boolean") {
    return "choice";
  }
  if (type === "array" && plain(members(schema.get("items")).get("type")) === "string") {
    return "lines";
  }
  return type === "string" ? "string" : type === "number" || type === "integer" ? "number" : "json";
}

/** None if the schema names no properties. */
export function fieldsOf(schemaJson: string): InputField[] {
  const top = members(schemaJson);
  const required = [...members(top.get("required")).values()].map(plain);
  return [...members(top.get("properties"))].map(([name, json]) => {
    const schema = members(json);
    const [kind, given] = [kindOf(schema), schema.get("default") ?? ""];
    const lines = [...members(given).values()].map(plain).join("\n");
    return {
      name,
      label: plain(schema.get("title")) || name,
      hint: plain(schema.get("description")),
      kind,
      isRequired: required.includes(name),
      choices: [...members(schema.get("enum") ?? "[true,false]").values()].map(legible),
      initial: kind === "string" ? plain(given) : kind === "lines" ? lines : legible(given),
    };
  });
}

function valueOf({ kind, label }: InputField, answer: string): string {
  if (kind === "string") {
    return JSON.stringify(answer);
  }
  if (kind === "lines") {
    return JSON.stringify(answer.split(/\r?\n/).filter((line) => line.trim()));
  }
  // A Chinese keyboard types digits of its own.
  const text = (kind === "number" ? answer.normalize("NFKC") : answer).trim();
  if (kind === "number" && !/^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/.test(text)) {
    throw new Error(`${label} must be a number such as 12 or 0.5, not “${answer}”`);
  }
  try {
    // eslint-disable-next-line no-restricted-properties -- only to check it: the text itself is what is sent
    JSON.parse(text);
  } catch (reason) {
    throw new Error(`${label} is not JSON: ${(reason as Error).message}`, { cause: reason });
  }
  return text;
}

/** A blank answer leaves its property out. */
export function inputOf(fields: InputField[], answer: (index: number) => string): string {
  const given = fields.flatMap((field, index) => (answer(index) ? `${JSON.stringify(field.name)}:${valueOf(field, answer(index))}` : []));
  return `{${given.join(",")}}`;
}
