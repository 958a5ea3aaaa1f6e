/** Between JSON text and the values of a form, without rounding a number on the way. */

import type { RJSFSchema } from "@rjsf/utils";

import { checkedJson } from "../text/editing.js";
import { t } from "../text/i18n.js";
import { isJson, parse, tokens } from "../text/json.js";

/** A string that starts with one of these noncharacters stands for the number, or the JSON, that was typed after it. */
export const AS_NUMBER = "\ufdd0";
export const AS_JSON = "\ufdd1";

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/;

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function isTyped(value: unknown, as: string): value is string {
  return typeof value === "string" && value.startsWith(as);
}

/** A number that a double may not hold exactly is kept as its digits. */
export function fromJson(json: string): unknown {
  const isWide = (token: string) => NUMBER.test(token) && (token.length > 15 || /e/i.test(token));
  return parse(
    [...tokens(checkedJson(json))].map((token) => (isWide(token) ? JSON.stringify(AS_NUMBER + token) : token)).join(""),
  );
}

/** What is undefined is left out. It throws if something typed is not what its field asks for. */
export function toJson(value: unknown, field = ""): string {
  if (isTyped(value, AS_NUMBER)) {
    // A Chinese keyboard types digits of its own.
    const digits = value
      .slice(1)
      .normalize("NFKC")
      .trim()
      .replace(/^(-?)\./, "$10.");
    if (!NUMBER.test(digits)) {
      throw new Error(
        t("{field} must be a number such as {example}, not “{text}”", {
          field: field || t("Input"),
          example: "12.5",
          text: value.slice(1),
        }),
      );
    }
    return digits;
  }
  if (isTyped(value, AS_JSON)) {
    return checkedJson(value.slice(1));
  }
  if (Array.isArray(value)) {
    return `[${value.map((each) => toJson(each, field)).join(",")}]`;
  }
  if (isObject(value)) {
    const given = Object.entries(value).filter(([, each]) => each !== undefined);
    return `{${given.map(([name, each]) => `${JSON.stringify(name)}:${toJson(each, name)}`).join(",")}}`;
  }
  return JSON.stringify(value ?? null);
}

/** As a validator expects it, to tell which of several options a value belongs to. */
export function approximate(value: unknown): unknown {
  const text = JSON.stringify(value ?? null, (_, each: unknown) => {
    if (isTyped(each, AS_NUMBER)) {
      return Number(each.slice(1).normalize("NFKC")) || 0;
    }
    return isTyped(each, AS_JSON) && isJson(each.slice(1)) ? parse(each.slice(1)) : each;
  });
  return parse(text);
}

function optionTitle({ type, $ref, const: constant }: RJSFSchema): string | undefined {
  const names = {
    string: t("Text"),
    number: t("Number"),
    integer: t("Whole number"),
    boolean: t("Yes or no"),
    array: t("List"),
    null: t("Nothing"),
  };
  if (typeof constant === "string") {
    return constant;
  }
  return $ref?.split("/").at(-1) ?? (names as Record<string, string | undefined>)[String(type)];
}

function eased(schema: unknown, isOptional = false): unknown {
  if (!isObject(schema)) {
    return schema === true ? eased({}) : schema;
  }
  // The form draws no field for an empty schema, which allows any value.
  const made: Record<string, unknown> = Object.keys(schema).length > 0 ? { ...schema } : { $comment: "any" };
  const required = Array.isArray(made.required) ? made.required : [];
  for (const key of ["properties", "$defs", "definitions"].filter((each) => isObject(made[each]))) {
    const named = Object.entries(made[key] as object);
    made[key] = Object.fromEntries(
      named.map(([name, each]) => [name, eased(each, key === "properties" && !required.includes(name))]),
    );
  }
  if (Array.isArray(made.prefixItems)) {
    made.items = made.prefixItems;
  }
  if (made.type === "array" || made.items) {
    made.items = Array.isArray(made.items) ? made.items.map((each) => eased(each)) : eased(made.items ?? {});
  }
  if (made.additionalProperties) {
    made.additionalProperties = isObject(made.additionalProperties) ? eased(made.additionalProperties) : undefined;
  }
  if (isOptional && made.default === null) {
    delete made.default;
  }
  if (made.const !== undefined) {
    made.enum = [made.const];
  }
  for (const key of ["anyOf", "oneOf", "allOf"].filter((each) => Array.isArray(made[each]))) {
    const options = (made[key] as unknown[]).map((each) => eased(each)).filter(isObject);
    const real = options.filter(({ type }) => !isOptional || type !== "null");
    if (real.length === 1 && key !== "allOf") {
      return { ...real[0], ...Object.fromEntries(Object.entries(made).filter(([name]) => name !== key)) };
    }
    made[key] = key === "allOf" ? real : real.map((option) => ({ title: optionTitle(option), ...option }));
  }
  return Object.fromEntries(Object.entries(made).filter(([, each]) => each !== undefined));
}

/**
 * The schema as a form asks for it: an optional field is left blank and has no choice of null, and each option of a
 * choice has a name. Undefined if it gives no fields.
 */
export function formSchema(json: string): RJSFSchema | undefined {
  const schema = json ? eased(fromJson(json)) : undefined;
  const hasFields = (it: RJSFSchema) =>
    (it.type !== undefined && it.type !== "object") ||
    ["properties", "anyOf", "oneOf", "allOf", "$ref", "enum"].some((key) => key in it);
  return isObject(schema) && hasFields(schema) ? schema : undefined;
}

function isBlank(value: unknown): boolean {
  return value === undefined || (typeof value === "object" && value !== null && Object.values(value).every(isBlank));
}

interface Pruning {
  /** Follows references. */
  resolve: (schema: RJSFSchema, value: unknown) => RJSFSchema;
  /** Keeps the members that the form has no field for, as after the schema has changed. */
  keepsUnshown?: boolean;
}

/** Leaves out the optional parts, and the elements of lists, that nothing was typed into. */
export function withoutBlanks(value: unknown, schema: unknown, pruning: Pruning): unknown {
  if (typeof value !== "object" || value === null || !isObject(schema)) {
    return value;
  }
  const { items, properties, required = [], anyOf, oneOf } = pruning.resolve(schema, value);
  if (Array.isArray(value)) {
    // The form makes null of a blank element. In a tuple, or where the schema allows null, it stays.
    const dropsNull = isObject(items) && typeof items.type === "string";
    return value
      .filter((each) => !dropsNull || (each ?? null) !== null)
      .map((each) => withoutBlanks(each, items, pruning));
  }
  const keepsOthers = pruning.keepsUnshown === true || !properties || "$file" in properties || Boolean(anyOf ?? oneOf);
  const isKept = (name: string, each: unknown) =>
    properties && Object.hasOwn(properties, name) ? !isBlank(each) || required.includes(name) : keepsOthers;
  const kept = Object.entries(value).filter(([name, each]) => isKept(name, each));
  return Object.fromEntries(kept.map(([name, each]) => [name, withoutBlanks(each, properties?.[name], pruning)]));
}
