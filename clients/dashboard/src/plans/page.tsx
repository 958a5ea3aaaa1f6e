import { type CallOptions, useQuery } from "../api/query.js";
import { api } from "../api/session.js";
import { route } from "../route.js";
import { parse } from "../text/json.js";
import { Loaded } from "../ui/parts.js";
import { Advice } from "./advice.js";
import type { Schema } from "./completion.js";
import { planAddress } from "./drafts.js";
import { Editor, type Original, originalOf } from "./editor.js";
import { PlanHeading } from "./heading.js";
import { newestInUse } from "./saving.js";
import { STARTERS } from "./starters.js";
import { listModels } from "./team.js";
import { Versions } from "./versions.js";

/** Stands in a starter on a server that lists no model. */
const SOME_MODEL = "small";

async function storedOriginal(name: string, version: string, options: CallOptions): Promise<Original | undefined> {
  const { plan: current } = await api.plans.getPlan({ name }, options);
  const { plan } = /^\d{1,15}$/.test(version)
    ? await api.plans.getPlan({ name, version: BigInt(version) }, options)
    : { plan: current };
  return plan && current && originalOf(plan, newestInUse(current));
}

/** It loads once. Saving changes the address, and the editor stays as it is. */
function EditorPage({ name }: { name: string }) {
  const loaded = useQuery(async (options) => {
    const { query } = route.value;
    const starter = query.get("new") ?? "";
    const [stored, models, { agents }, { schemaJson }] = await Promise.all([
      name ? storedOriginal(name, query.get("version") ?? "", options) : undefined,
      listModels(options),
      api.agents.listAgents({}, options),
      api.plans.getPlanSchema({}, options),
    ]);
    const text = new Map(Object.entries(STARTERS)).get(starter)?.text(models[0] ?? SOME_MODEL) ?? "";
    const first = stored ?? { address: planAddress("", { starter }), text, base: 0 };
    return {
      first,
      models,
      agents: agents.flatMap(({ spec }) => spec?.name ?? []),
      schema: parse(schemaJson) as Schema,
    };
  }, []);
  return <Loaded query={loaded}>{(data) => <Editor {...data} />}</Loaded>;
}

export function PlanPage({ name }: { name: string }) {
  const { query, visit } = route.use();
  const view = query.get("view");
  return name && view ? (
    <>
      <PlanHeading title={name} stored={name} />
      <div class="page">{view === "advice" ? <Advice name={name} /> : <Versions name={name} />}</div>
    </>
  ) : (
    <EditorPage key={visit} name={name} />
  );
}
