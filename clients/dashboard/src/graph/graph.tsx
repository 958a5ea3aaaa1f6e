/** A plan as a graph, and with a history, its steps as they stand. */

import { useMemo, useRef } from "preact/hooks";

import { here } from "../route.js";
import { type History, type Status, type Step, tally } from "../task/history.js";
import { count, duration } from "../text/format.js";
import { t } from "../text/i18n.js";
import { Empty, Icon, useSize } from "../ui/parts.js";
import { type Box, draw, type Drawing, NODE, type Shape } from "./layout.js";

const SMALLEST_SCALE = 0.7;
const MARGIN = 24;
const MOST_CELLS = 24;

export interface Live {
  history: History;
  /** The place of the step that is open beside the graph. */
  selected?: string;
  now: number;
}

const KEYS: Record<string, string> = {
  for_each: t("each"),
  when: t("if"),
  on_failure: t("fallback"),
  review: t("review"),
  repeat: t("repeat"),
  cache: t("cache"),
};
const KINDS: Record<string, string> = {
  approval: t("Approval"),
  question: t("Question"),
  wait: t("Signal"),
  sleep: t("Sleep"),
  value: t("Value"),
};

function caption({ kind, agents, plan, steps }: Shape, step?: Step): string {
  const who = agents.join(", ") || plan || step?.agent;
  if (kind === "agent") {
    return who || t("an agent chosen as it runs");
  }
  return kind === "steps"
    ? t("Steps: {count}", { count: count(steps.length) })
    : who
      ? `${kind}: ${who}`
      : (KINDS[kind] ?? kind);
}

function statusAt(history: History, place: string): Status | "pending" {
  return tally(history.standingAt(place))[0]?.[0] ?? "pending";
}

/** What was cancelled did not get to its end. */
function finished(steps: Step[]): number {
  return steps.filter((step) => step.end !== undefined && step.status !== "cancelled").length;
}

/** Many steps in one line: a cell each or, if they are too many, a share for each status. */
function Strip({ steps, total }: { steps: Step[]; total: number }) {
  const cells: [string, number][] =
    total <= MOST_CELLS ? steps.map((step) => [step.status, 1]) : tally(steps).reverse();
  return (
    <span class="strip">
      <span>
        {cells.map(([status, share]) => (
          <i class={status} style={{ flexGrow: share }} />
        ))}
        {(total > steps.length || total === 0) && <i style={{ flexGrow: total - steps.length || 1 }} />}
      </span>
      {total > 0 && `${count(finished(steps))} / ${count(total)}`}
    </span>
  );
}

function Progress({ instances }: { instances: Step[] }) {
  // A long list starts a few elements at a time, so there may be more to come than there are steps.
  const total = instances.reduce((sum, step) => sum + (step.elements?.total ?? step.children.length), 0);
  return <Strip steps={instances.flatMap((step) => step.children)} total={total} />;
}

function Node({ box, live }: { box: Box; live?: Live }) {
  const { step: shape, place, inner } = box;
  const instances = live?.history.standingAt(place) ?? [];
  const [only] = instances.length === 1 ? instances : [];
  const status = live && statusAt(live.history, place);
  const said = only?.records.live;
  const saying = said && (said.text.trimEnd().slice(-80) || said.progress);
  const figure = only
    ? only.start !== only.end && duration((only.end ?? live?.now ?? 0) - only.start)
    : instances.length > 0 && `${count(finished(instances))} / ${count(instances.length)}`;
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
          {unsupported > 0 && <em class="warning">{t("{count} unsupported", { count: unsupported })}</em>}
          {only?.cached && <em>{t("from the cache")}</em>}
          {!saying &&
            !unsupported &&
            !only?.cached &&
            shape.keys.slice(0, 2).map((key) => <em key={key}>{KEYS[key] ?? key}</em>)}
        </span>
        {live && box.isFolded && <Progress instances={instances} />}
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
  const fit = drawing
    ? Math.min((room.width - 2 * MARGIN) / drawing.width, (room.height - 2 * MARGIN) / drawing.height)
    : 1;
  return (
    <div class="graph" ref={frame} role="group" aria-label={t("Graph")} tabIndex={0}>
      {drawing ? (
        <div style={{ zoom: Math.max(SMALLEST_SCALE, Math.min(1, fit)) }}>
          <Sheet drawing={drawing} live={live} />
        </div>
      ) : (
        <Empty title={t("Steps: {count}", { count: count(steps.length) })}>
          <p>{live ? t("They are too many to draw. The timeline has them all.") : t("They are too many to draw.")}</p>
          {live && <Strip steps={live.history.root.children} total={steps.length} />}
        </Empty>
      )}
    </div>
  );
}
