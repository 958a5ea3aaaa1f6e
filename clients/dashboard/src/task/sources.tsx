/** Where an output came from. */

import { useState } from "preact/hooks";
import { Confidence } from "ripieno";

import { useQuery } from "../api/query.js";
import { api } from "../api/session.js";
import { here } from "../route.js";
import { plain, visible } from "../text/json.js";
import { Dialog, Field } from "../ui/forms.js";
import { Alert, Section } from "../ui/parts.js";
import type { Step } from "./history.js";
import { Paged } from "./records.js";

/** Only a step is a link. An agent's own URI is shown, and not offered to be opened. */
function Uri({ uri }: { uri: string }) {
  return uri.startsWith("step:") ? <a href={here({ step: uri.slice("step:".length) })}>{uri}</a> : <b>{visible(uri)}</b>;
}

function Trace({ taskId, step, first, close }: { taskId: string; step: string; first: string; close: () => void }) {
  const [find, setFind] = useState(first);
  const { data, error } = useQuery((options) => api.provenance.traceTask({ taskId, step, find }, options), [find]);
  return (
    <Dialog title="Where it came from" close={close}>
      <Field label="Follow only this figure or text">
        <input type="search" value={find} onInput={(event) => setFind(event.currentTarget.value)} />
      </Field>
      <Alert text={error?.rawMessage} />
      <Paged items={data?.hops ?? []}>
        {(hop) => (
          <div key={hop.uri}>
            <p class="line">
              <Uri uri={hop.uri} />
              <span class="caption">{[hop.author, hop.tool, ...hop.models].filter(Boolean).join(" · ")}</span>
              {hop.origin && <em class="warning">first appears here</em>}
            </p>
            <p class="faint">{visible(hop.excerpt)}</p>
          </div>
        )}
      </Paged>
      {data?.truncated && <p class="notice">The trace stopped at {data.hops.length} sources.</p>}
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
      {confidence ? <em>{Confidence[confidence].toLowerCase()}</em> : null}
      <button class="quiet" onClick={() => setFind("")}>
        Trace
      </button>
    </>
  );
  return (
    <Section title="Sources" tools={tools}>
      {step.unsupported.length > 0 && (
        <p class="notice">
          No source was found for
          {step.unsupported.map((figure) => (
            <button key={figure} class="figure" title="Trace it" onClick={() => setFind(figure)}>
              {figure}
            </button>
          ))}
        </p>
      )}
      <Paged items={sources}>
        {({ uri, text }) => (
          <p>
            <Uri uri={uri} /> {text && <q>{visible(plain(text.json || text.preview))}</q>}
          </p>
        )}
      </Paged>
      {find !== undefined && <Trace taskId={taskId} step={step.name} first={find} close={() => setFind(undefined)} />}
    </Section>
  );
}
