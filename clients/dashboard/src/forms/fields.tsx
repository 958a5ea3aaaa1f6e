/** The controls of a form that is made from a JSON Schema. */

import getDefaultRegistry from "@rjsf/core/lib/getDefaultRegistry.js";
import type {
  BaseInputTemplateProps,
  FieldProps,
  IconButtonProps,
  RegistryFieldsType,
  TemplatesType,
  WidgetProps,
} from "@rjsf/utils";
import type { TargetedEvent } from "preact";

import { upload } from "../api/files.js";
import { useAction } from "../api/query.js";
import { t } from "../text/i18n.js";
import { pretty } from "../text/json.js";
import { Alert } from "../ui/parts.js";
import { AS_JSON, AS_NUMBER, isObject, isTyped, toJson } from "./schema.js";

type Props = FieldProps<unknown>;
type TextEvent = TargetedEvent<HTMLInputElement | HTMLTextAreaElement>;

const { fields: usual, widgets } = getDefaultRegistry<unknown>();

function titleOf({ schema, name }: Props): string {
  return schema.title ?? (name || t("Input"));
}

/** Any string may have several lines. */
function TextBox({ id, value, label, required, onChange }: BaseInputTemplateProps<unknown>) {
  const change = (event: TextEvent) => onChange(event.currentTarget.value || undefined);
  return (
    <textarea
      id={id}
      rows={1}
      aria-label={label || t("Input")}
      aria-required={required}
      value={(value as string | undefined) ?? ""}
      onInput={change}
    />
  );
}

/** Not type="number", which rounds what is typed into it. */
function NumberField(props: Props) {
  const { schema, formData, fieldPathId, required, onChange } = props;
  if (schema.enum && usual.StringField) {
    return <usual.StringField {...props} />;
  }
  const text = isTyped(formData, AS_NUMBER) ? formData.slice(1) : typeof formData === "number" ? String(formData) : "";
  const change = ({ currentTarget: { value } }: TextEvent) =>
    onChange(value ? AS_NUMBER + value : undefined, fieldPathId.path);
  return (
    <input
      id={fieldPathId.$id}
      inputMode="decimal"
      aria-label={titleOf(props)}
      aria-required={required}
      value={text}
      onInput={change}
    />
  );
}

/** For a value of which the schema says too little to draw fields. */
function FreeField(props: Props) {
  const { schema, formData, fieldPathId, onChange } = props;
  const isText =
    schema.type === undefined &&
    (formData === undefined || (typeof formData === "string" && !isTyped(formData, AS_JSON)));
  const text =
    typeof formData === "string"
      ? formData.replace(AS_JSON, "")
      : formData === undefined
        ? ""
        : pretty(toJson(formData));
  const change = (value: string, asText: boolean) =>
    onChange(asText || (schema.type && !value) ? value || undefined : AS_JSON + value, fieldPathId.path);
  return (
    <>
      {schema.type && <label for={fieldPathId.$id}>{titleOf(props)}</label>}
      <textarea
        id={fieldPathId.$id}
        rows={1}
        class={isText ? "" : "code"}
        placeholder={isText ? "" : t("As JSON")}
        aria-label={titleOf(props)}
        value={text}
        onInput={(event) => change(event.currentTarget.value, isText)}
      />
      {!schema.type && (
        <label class="line faint">
          <input type="checkbox" checked={!isText} onInput={() => change(text, !isText)} /> {t("This is JSON")}
        </label>
      )}
    </>
  );
}

function FileField(props: Props) {
  const { formData, fieldPathId, onChange } = props;
  const action = useAction();
  const choose = ({ currentTarget: { files } }: TargetedEvent<HTMLInputElement>) =>
    action.start(async (options) => onChange(files?.[0] && (await upload(files[0], options)), fieldPathId.path));
  return (
    <>
      <label for={fieldPathId.$id}>{titleOf(props)}</label>
      <input id={fieldPathId.$id} type="file" onChange={choose} />
      <small role="status">
        {action.busy ? t("Uploading…") : isObject(formData) && typeof formData.name === "string" && formData.name}
      </small>
      <Alert text={action.error} />
    </>
  );
}

function ObjectField(props: Props) {
  const { properties, additionalProperties, anyOf, oneOf } = props.schema;
  if (properties && "$file" in properties) {
    return <FileField {...props} />;
  }
  return (properties ?? additionalProperties ?? anyOf ?? oneOf) && usual.ObjectField ? (
    <usual.ObjectField {...props} />
  ) : (
    <FreeField {...props} />
  );
}

/** A check box could not tell "no" from "not given". */
function YesOrNo(props: WidgetProps<unknown>) {
  const enumOptions = [
    { value: true, label: t("Yes") },
    { value: false, label: t("No") },
  ];
  return (
    <>
      <label for={props.id}>{props.label || t("Answer")}</label>
      {widgets.SelectWidget && <widgets.SelectWidget {...props} options={{ ...props.options, enumOptions }} />}
    </>
  );
}

/** Shows a wide number as its digits, and tells the text "1" from the number 1. */
function Choices(props: WidgetProps<unknown>) {
  const all = props.options.enumOptions ?? [];
  const enumOptions = all.map((option) => {
    const isAmbiguous = all.some((other) => other !== option && other.label === option.label);
    const isUnnamed = option.label === String(option.value);
    const asJson = isUnnamed && (isAmbiguous || isTyped(option.value, AS_NUMBER));
    return asJson ? { ...option, label: toJson(option.value) } : option;
  });
  return widgets.SelectWidget && <widgets.SelectWidget {...props} options={{ ...props.options, enumOptions }} />;
}

function button(label: string, name = label) {
  return ({ id, disabled, onClick }: IconButtonProps<unknown>) => (
    <button type="button" id={id} class="quiet" aria-label={name} title={name} disabled={disabled} onClick={onClick}>
      {label}
    </button>
  );
}

export const FIELDS: RegistryFieldsType<unknown> = { NumberField, ObjectField, FallbackField: FreeField };
export const WIDGETS = { CheckboxWidget: YesOrNo, SelectWidget: Choices };
export const TEMPLATES: Partial<Omit<TemplatesType<unknown>, "ButtonTemplates">> & {
  ButtonTemplates: Partial<TemplatesType<unknown>["ButtonTemplates"]>;
} = {
  BaseInputTemplate: TextBox,
  ButtonTemplates: {
    AddButton: button(`+ ${t("Add")}`, t("Add")),
    RemoveButton: button("✕", t("Remove")),
    SubmitButton: () => null,
  },
};
