/** Asks for a JSON value: by the fields that its schema describes, or as text, or as JSON. */

import { Validator } from "@cfworker/json-schema";
// The package's index also imports a validator that needs `eval`.
import Form from "@rjsf/core/lib/components/Form.js";
import {
  createSchemaUtils,
  deepEquals,
  englishStringTranslator,
  type RJSFSchema,
  TranslatableString,
  type ValidatorType,
} from "@rjsf/utils";
import { useErrorBoundary, useId, useMemo, useState } from "preact/hooks";

import { Draft } from "../api/drafts.js";
import { checkedJson } from "../text/editing.js";
import { t } from "../text/i18n.js";
import { pretty } from "../text/json.js";
import { Alert } from "../ui/parts.js";
import { FIELDS, TEMPLATES, WIDGETS } from "./fields.js";
import { approximate, formSchema, fromJson, isObject, toJson, withoutBlanks } from "./schema.js";

/** It only tells the options of a choice apart, without `eval`. The server is what checks the value. */
const VALIDATOR: ValidatorType<unknown> = {
  isValid(schema, value, { $defs, definitions }) {
    try {
      const whole = approximate({ $defs: $defs as unknown, definitions, ...schema }) as object;
      return value !== undefined && new Validator(whole, "2019-09").validate(approximate(value)).valid;
    } catch {
      return false;
    }
  },
  validateFormData: () => ({ errors: [], errorSchema: {} }),
  rawValidation: () => ({}),
};
const DEFAULTS = { arrayMinItems: { populate: "requiredOnly" }, emptyObjectFields: "skipEmptyDefaults" } as const;
const OPTIONS = { "ui:globalOptions": { orderable: false } };

function translate(phrase: TranslatableString, values: string[] = []): string {
  const words: Partial<Record<TranslatableString, string>> = {
    [TranslatableString.OptionPrefix]: t("Option {number}", { number: values.at(-1) ?? "" }),
    [TranslatableString.TitleOptionPrefix]: t("Option {number}", { number: values.at(-1) ?? "" }),
    [TranslatableString.KeyLabel]: t("Name"),
    [TranslatableString.NewStringDefault]: "",
    [TranslatableString.ExpandButton]: t("Add"),
    [TranslatableString.CycleDetected]: values[0] ?? "",
  };
  return words[phrase] ?? englishStringTranslator(phrase, values);
}

/** `fields` is the form's value or, without a schema, plain text. While there is `json`, that counts. */
interface Typed {
  fields?: unknown;
  json?: string;
}

export interface JsonInput {
  draft: Draft<Typed>;
  schema?: RJSFSchema;
  typed: Typed;
  /** Throws if what was typed makes no JSON. */
  json: () => string;
}

/** A draft may be from a time when the schema was of another type. */
function fitting(schema: RJSFSchema, fields: unknown): unknown {
  const isText = ["string", "number", "integer"].includes(String(schema.type));
  const wantsMembers = schema.type === "object" || schema.properties !== undefined;
  return (isText && typeof fields === "object") || (wantsMembers && !isObject(fields)) ? undefined : fields;
}

function fieldsJson(schema: RJSFSchema | undefined, fields: unknown, keepsUnshown = false): string {
  if (!schema) {
    return fields ? toJson(fields) : "{}";
  }
  const utils = createSchemaUtils(VALIDATOR, schema, DEFAULTS);
  const blank = schema.type === "string" ? "" : schema.type === "array" ? [] : {};
  const value = fitting(schema, fields) ?? utils.getDefaultFormState(schema) ?? blank;
  return toJson(withoutBlanks(value, schema, { resolve: utils.retrieveSchema.bind(utils), keepsUnshown }));
}

export function inputDraft(subject: string): Draft<Typed> {
  return new Draft<Typed>(`input ${subject}`);
}

/** `prefersJson` is for a value without a schema, which is otherwise asked for as text. */
export function useJsonInput(subject: string, schemaJson: string, prefersJson = false): JsonInput {
  const draft = inputDraft(subject);
  const schema = useMemo(() => formSchema(schemaJson), [schemaJson]);
  const typed = draft.use() ?? (!schema && (prefersJson || schemaJson) ? { json: "" } : {});
  const json = () => {
    const { fields, json: text } = draft.value ?? typed;
    return text === undefined ? fieldsJson(schema, fields) : checkedJson(text.trim() || "{}");
  };
  return { draft, schema, typed, json };
}

function Fields({ input: { draft, typed }, schema }: { input: JsonInput; schema: RJSFSchema }) {
  const [error] = useErrorBoundary() as [unknown, unknown];
  const id = useId();
  // The form also reports the defaults that it fills in, which nobody has typed.
  const keep = (fields: unknown) => {
    const defaults = createSchemaUtils(VALIDATOR, schema, DEFAULTS).getDefaultFormState(schema);
    if (!deepEquals(fields, fitting(schema, draft.value?.fields) ?? defaults)) {
      draft.set({ fields });
    }
  };
  return error ? (
    <Alert text={t("This schema cannot be shown as a form. Give the value as JSON.")} />
  ) : (
    <Form<unknown>
      tagName="div"
      idPrefix={id}
      schema={schema}
      uiSchema={OPTIONS}
      formData={fitting(schema, typed.fields)}
      validator={VALIDATOR}
      fields={FIELDS}
      widgets={WIDGETS}
      templates={TEMPLATES}
      translateString={translate}
      experimental_defaultFormStateBehavior={DEFAULTS}
      onChange={({ formData }) => keep(formData)}
    />
  );
}

export function JsonFields({ input, label }: { input: JsonInput; label: string }) {
  const { draft, schema, typed } = input;
  const [error, setError] = useState("");
  const asJson = typed.json !== undefined;
  const flip = () => {
    try {
      if (typed.json === undefined) {
        draft.set({ json: schema || typed.fields ? pretty(fieldsJson(schema, typed.fields, true)) : "" });
      } else {
        const value = typed.json.trim() ? fromJson(typed.json) : undefined;
        draft.set({ fields: schema || typeof value === "string" ? value : typed.json });
      }
      setError("");
    } catch (reason) {
      setError((reason as Error).message);
    }
  };
  // A draft may be from before the plan lost its schema.
  const text =
    typed.json ??
    (typeof typed.fields === "object" ? JSON.stringify(typed.fields) : (typed.fields as string | undefined));
  return (
    <div class="json-fields">
      {schema && !asJson ? (
        <Fields key={JSON.stringify(schema)} input={input} schema={schema} />
      ) : (
        <textarea
          rows={2}
          class={asJson ? "code" : ""}
          aria-label={label}
          placeholder={asJson ? "{}" : label}
          spellcheck={!asJson}
          value={text ?? ""}
          onInput={({ currentTarget: { value } }) => draft.set(asJson ? { json: value } : { fields: value })}
        />
      )}
      <Alert text={error} />
      <button type="button" class="quiet" aria-pressed={asJson} onClick={flip}>
        {t("As JSON")}
      </button>
    </div>
  );
}
