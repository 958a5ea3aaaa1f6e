/** A plan as a graph, and with a history, its steps as they stand. */

import { useMemo, useRef } from "preact/hooks";

import { here } from "../route.js";
import { type History, type Status, type Step, tally } from "../task/history.js";
import { count, counted, duration } from "../text/format.js";
import { members } from "../text/json.js";
import { Empty, Icon, useSize } from "../ui/parts.js";
import { useWhole } from "../ui/payload.js";
import { type Box, draw, type Drawing, NODE, type Shape } from "./layout.js";

const SMALLEST_SCALE = 0.7;
const MARGIN = 24;
const MOST_CELLS = 24;
const COUNTED_BYTES = 2_000_000;

export interface Live {
  taskId: string;
  history: History;
  /** The place of the step that is open beside the graph. */
  selected?: string;
  now: number;
}

const KEYS: Record<string, string> = { for_each: "each", when: "if", on_failure: "fallback" };

function caption({ kind, agents, plan, steps }: Shape, step?: Step): string {
  const who = agents.join(", ") || plan || step?.agent;
  if (kind === "agent") {
    return who || "an agent chosen as it runs";
  }
  return kind === "steps" ? counted(steps.length, "step") : who ? `${kind}: ${who}` : kind;
}

function statusAt(history: History, place: string): Status | "pending" {
  return tally(history.places.get(place) ?? [])[0]?.[0] ?? "pending";
}

/** Many steps in one line: a cell each or, if they are too many, a share for each status. */
function Strip({ steps, total }: { steps: Step[]; total: number }) {
  const cells: [string, number][] = total <= MOST_CELLS ? steps.map((step) => [step.status, 1]) : tally(steps).reverse();
  const ended = steps.reduce((sum, step) => sum + Number(step.ended > 0), 0);
  return (
    <span class="strip">
      <span>
        {cells.map(([status, share]) => (
          <i class={status} style={{ flexGrow: share }} />
        ))}
        {(total > steps.length || total === 0) && <i style={{ flexGrow: total - steps.length || 1 }} />}
      </span>
      {total > 0 && `${count(ended)} / ${count(total)}`}
    </span>
  );
}

function Progress({ box, live, instances }: { box: Box; live: Live; instances: Step[] }) {
  const inside = instances.flatMap((step) => step.children);
  // A long list opens a few elements at a time, so only the list itself says how many there will be.
  const [only] = instances.length === 1 && box.step.keys.includes("for_each") ? instances : [];
  const list = useWhole(live.taskId, only?.status === "succeeded" ? undefined : only?.input, COUNTED_BYTES).data;
  const length = useMemo(() => members(list).size, [list]);
  return <Strip steps={inside} total={Math.max(length, inside.length)} />;
}

function Node({ box, live }: { box: Box; live?: Live }) {
  const { step: shape, place, inner } = box;
  const instances = live?.history.places.get(place) ?? [];
  const [only] = instances.length === 1 ? instances : [];
  const status = live && statusAt(live.history, place);
  const saying = only?.live && (only.live.text.trimEnd().slice(-80) || only.live.progress);
  const ended = instances.filter((step) => step.ended).length;
  const figure = only
    ? only.began !== only.ended && duration((only.end ?? live?.now ?? 0) - only.start)
    : instances.length > 0 && `${count(ended)} / ${count(instances.length)}`;
  const unsupported = only?.unsupported.length ?? 0;
  const Head = live ? "a" : "div";
  return (
    <div
      class={`node ${status ?? ""} ${inner ? "group" : ""} ${shape.keys.includes("for_each") ? "many" : ""}`}
      style={{ left: `${box.x}px`, top: `${box.y}px`, width: `${box.width}px`, height: `${box.height}px` }}
    >
      <Head
        href={live && here({ step: only?.name ?? place })}
        data-row={live && ""}
        data-step={place}
        aria-current={live?.selected === place}
        title={place}
      >
        <span class="line">
          {status && <Icon status={status} />}
          <b>{shape.name}</b>
          <small>{figure}</small>
        </span>
        <span class="line">
          <span class={saying ? "saying" : "caption"}>
            <bdi>{saying || caption(shape, only)}</bdi>
          </span>
          {unsupported > 0 && <em class="warning">{unsupported} unsupported</em>}
          {!saying && !unsupported && shape.keys.slice(0, 2).map((key) => <em key={key}>{KEYS[key] ?? key}</em>)}
        </span>
        {live && box.isFolded && <Progress box={box} live={live} instances={instances} />}
      </Head>
      {inner && (
        <div class="inner" style={{ left: `${NODE.padding - 1}px`, bottom: `${NODE.padding}px` }}>
          <Sheet drawing={inner} live={live} />
        </div>
      )}
    </div>
  );
}

function Sheet({ drawing, live }: { drawing: Drawing; live?: Live }) {
  const { width, height, boxes, edges } = drawing;
  return (
    <div class="sheet" style={{ width: `${width}px`, height: `${height}px` }}>
      <svg class="edges" width={width} height={height} aria-hidden="true">
        {edges.map(({ from, to, path }) => (
          <path key={`${from} ${to}`} data-edge={`${from} ${to}`} d={path} class={live && statusAt(live.history, to)} />
        ))}
      </svg>
      {boxes.map((box) => (
        <Node key={box.place} box={box} live={live} />
      ))}
    </div>
  );
}

export function PlanGraph({ steps, live }: { steps: Shape[]; live?: Live }) {
  const frame = useRef<HTMLDivElement>(null);
  const room = useSize(frame);
  const drawing = useMemo(() => draw(steps, live !== undefined), [steps]);
  const fit = drawing ? Math.min((room.width - 2 * MARGIN) / drawing.width, (room.height - 2 * MARGIN) / drawing.height) : 1;
  return (
    <div class="graph" ref={frame} role="group" aria-label="Graph">
      {drawing ? (
        <div style={{ zoom: Math.max(SMALLEST_SCALE, Math.min(1, fit)) }}>
          <Sheet drawing={drawing} live={live} />
        </div>
      ) : (
        <Empty title={counted(steps.length, "step")}>
          <p>They are too many to draw.{live && " The timeline has them all."}</p>
          {live && <Strip steps={live.history.root.children} total={steps.length} />}
        </Empty>
      )}
    </div>
  );
}
