/** A payload of a task, which is fetched whole if it is not too large to show. */

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { Payload } from "ripieno";

import { offer } from "../api/files.js";
import { type CallOptions, type Query, useAction, useQuery } from "../api/query.js";
import { api } from "../api/session.js";
import { size } from "../text/format.js";
import { t } from "../text/i18n.js";
import { Alert, Section } from "./parts.js";
import { type Mark, Value } from "./value.js";

/** More than this is shown only on request, as a browser is slow to lay it out. */
export const SHOWN_CHARACTERS = 100_000;
export const FETCHED_BYTES = 2_000_000;

export async function wholeText(taskId: string, { json, digest }: Payload, options?: CallOptions): Promise<string> {
  return json || (await api.tasks.getPayload({ taskId, digest }, options)).json;
}

/** The whole of a payload, unless it is too large. Otherwise empty. */
export function useWhole(taskId: string, payload: Payload | undefined): Query<string> {
  const isWanted = payload?.preview && payload.sizeBytes <= FETCHED_BYTES;
  const query = useQuery(
    async (options) => (isWanted ? wholeText(taskId, payload, options) : ""),
    [taskId, payload?.digest],
  );
  return { ...query, data: payload?.json || query.data };
}

interface ShownProps {
  title: string;
  json: string;
  isLiteral?: boolean;
  marks?: Mark[];
  tools?: ComponentChildren;
  children?: ComponentChildren;
}

/** A value under a title, with a switch to its JSON. */
export function Shown({ title, tools, children, ...value }: ShownProps) {
  const [asJson, setAsJson] = useState(false);
  const all = (
    <>
      <button type="button" class="quiet" aria-pressed={asJson} onClick={() => setAsJson(!asJson)}>
        {t("JSON")}
      </button>
      {tools}
    </>
  );
  return (
    <Section title={title} tools={all}>
      <div class="value" tabIndex={0}>
        <Value {...value} asJson={asJson} />
      </div>
      {children}
    </Section>
  );
}

interface Props {
  title: string;
  taskId: string;
  payload?: Payload;
  isLiteral?: boolean;
  marks?: Mark[];
}

export function PayloadView({ title, taskId, payload, ...style }: Props) {
  const saving = useAction();
  const whole = useWhole(taskId, payload);
  const json = (whole.data || payload?.preview || "").slice(0, SHOWN_CHARACTERS);
  if (!payload) {
    return null;
  }
  if (!json) {
    return (
      <Section title={title}>
        <p class="faint">{t("The server keeps only its digest.")}</p>
      </Section>
    );
  }
  const save = () =>
    saving.start(async (options) => offer(`${title.toLowerCase()}.json`, [await wholeText(taskId, payload, options)]));
  const tools = (
    <button type="button" class="quiet" onClick={save}>
      {t("Download")}
    </button>
  );
  return (
    <Shown title={title} json={json} tools={tools} {...style}>
      {json !== whole.data && (
        <p class="faint">{t("This is the start of {size}.", { size: size(payload.sizeBytes) })}</p>
      )}
      <Alert text={saving.error || whole.error?.rawMessage} />
    </Shown>
  );
}
