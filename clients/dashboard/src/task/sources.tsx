/** Where an output came from. */

import { useState } from "preact/hooks";
import { Confidence } from "ripieno";

import { sleep } from "../api/pace.js";
import { useQuery } from "../api/query.js";
import { api } from "../api/session.js";
import { Dialog, Field } from "../forms/dialog.js";
import { link } from "../route.js";
import { t } from "../text/i18n.js";
import { plain, visible } from "../text/json.js";
import { Alert, Paged, Section } from "../ui/parts.js";
import type { Step } from "./history.js";

/** A pause in the typing that is long enough to search. */
const PAUSE_MS = 200;
const CONFIDENCES = {
  [Confidence.QUOTED]: t("quoted"),
  [Confidence.INFERRED]: t("inferred"),
  [Confidence.UNSUPPORTED]: t("unsupported"),
};

/** Only a step is a link, in this task or in an earlier one. An agent's own URI is shown, and not offered to be opened. */
export function Uri({ taskId, uri }: { taskId: string; uri: string }) {
  const [, task = taskId, step] = /^(?:task:([^/]+)\/)?step:(.+)$/.exec(uri) ?? [];
  return step ? <a href={link("tasks", task, { step })}>{visible(uri)}</a> : <b>{visible(uri)}</b>;
}

export function Trace({
  taskId,
  step,
  first,
  close,
}: {
  taskId: string;
  step: string;
  first: string;
  close: () => void;
}) {
  const [find, setFind] = useState(first);
  const { data, error } = useQuery(
    async (options) => {
      await sleep(find === first ? 0 : PAUSE_MS, options.signal);
      return api.provenance.traceTask({ taskId, step, find }, options);
    },
    [find],
  );
  return (
    <Dialog title={t("Where it came from")} close={close} isWide>
      <Field label={t("Follow only this figure or text")}>
        <input type="search" value={find} onInput={(event) => setFind(event.currentTarget.value)} />
      </Field>
      <Alert text={error?.rawMessage} />
      <Paged items={data?.hops ?? []}>
        {(hop) => (
          <div key={hop.uri}>
            <p class="line">
              <Uri taskId={taskId} uri={hop.uri} />
              <span class="caption">
                {[hop.document, hop.author, hop.tool, ...hop.models].filter(Boolean).join(" · ")}
              </span>
              {hop.unverified && <em class="warning">{t("the agent’s word alone")}</em>}
              {hop.origin && <em class="warning">{t("first appears here")}</em>}
            </p>
            <p class="faint">{visible(hop.excerpt)}</p>
          </div>
        )}
      </Paged>
      {data?.truncated && (
        <p class="notice">{t("The trace stopped at {count} sources.", { count: data.hops.length })}</p>
      )}
    </Dialog>
  );
}

export function Sources({ taskId, step }: { taskId: string; step: Step }) {
  const [find, setFind] = useState<string>();
  if (!step.output) {
    return null;
  }
  const sources = [...(step.records.result?.sourceRefs ?? []), ...(step.records.assignment?.sourceRefs ?? [])];
  const confidence = step.records.result?.confidence;
  const tools = (
    <>
      {confidence ? <em>{CONFIDENCES[confidence]}</em> : null}
      <button class="quiet" onClick={() => setFind("")}>
        {t("Trace")}
      </button>
    </>
  );
  return (
    <Section title={t("Sources")} tools={tools}>
      {step.unsupported.length > 0 && (
        <p class="notice">
          {t("No source was found for:")}
          {step.unsupported.map((figure) => (
            <button key={figure} class="figure" title={t("Trace it")} onClick={() => setFind(figure)}>
              {visible(figure)}
            </button>
          ))}
        </p>
      )}
      <Paged items={sources}>
        {({ uri, text }) => (
          <p>
            <Uri taskId={taskId} uri={uri} /> {text && <q>{visible(plain(text.json || text.preview))}</q>}
          </p>
        )}
      </Paged>
      {find !== undefined && <Trace taskId={taskId} step={step.name} first={find} close={() => setFind(undefined)} />}
    </Section>
  );
}
