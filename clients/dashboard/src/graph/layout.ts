/** Where the steps of a plan go. A group is laid out by itself, and is then one large node of the graph around it. */

import { type EdgeLabel, Graph, type GraphLabel, layout, type NodeLabel, type Point } from "@dagrejs/dagre";
import type { OutlineStep } from "ripieno";

export const NODE = { width: 232, height: 56, strip: 18, padding: 14 };
/** Beyond these a graph is neither quick to lay out nor of use to read, so it is folded. */
export const MOST_NODES = 100;
const MOST_EDGES = 200;
const REPEATING = ["for_each", "repeat", "review", "vote", "debate", "supervise", "blackboard", "plan"];

export type Shape = Pick<OutlineStep, "name" | "kind" | "keys" | "needs" | "agents" | "plan"> & { steps: Shape[] };

export interface Box {
  step: Shape;
  /** Its name from the top of the plan. */
  place: string;
  x: number;
  y: number;
  width: number;
  height: number;
  /** It stands for many steps, and has room for a strip of them. */
  isFolded: boolean;
  inner?: Drawing;
}

export interface Drawing {
  width: number;
  height: number;
  boxes: Box[];
  edges: { from: string; to: string; path: string }[];
}

/** The needs that do not already follow from others. */
function directNeeds(steps: Shape[]): [string, string][] {
  const needs = new Map(steps.map((step) => [step.name, step.needs]));
  const known = new Map<string, Set<string>>();
  const before = (name: string): Set<string> => {
    const all = known.get(name) ?? new Set(needs.get(name)?.flatMap((need) => [need, ...before(need)]));
    known.set(name, all);
    return all;
  };
  return steps.flatMap(({ name, needs }) =>
    needs.filter((need) => !needs.some((other) => before(other).has(need))).map((need): [string, string] => [need, name]),
  );
}

/** Leaves and arrives at each point going straight down. */
function curve(points: Point[]): string {
  const segment = ({ x, y }: Point, index: number) => {
    const from = points[index - 1];
    return from ? `C${from.x} ${(from.y + y) / 2} ${x} ${(from.y + y) / 2} ${x} ${y}` : `M${x} ${y}`;
  };
  return points.map(segment).join("");
}

function measure(step: Shape, place: string, isLive: boolean, room: { nodes: number }): Box {
  const inner = step.steps.length > 0 ? draw(step.steps, isLive, `${place}.`, room) : undefined;
  const repeats = [step.kind, ...step.keys].some((key) => REPEATING.includes(key));
  const isFolded = repeats || (step.steps.length > 0 && !inner);
  const head = NODE.height + (isFolded && isLive ? NODE.strip : 0);
  const [width, height] = inner ? [inner.width + 2 * NODE.padding, head + inner.height + NODE.padding] : [NODE.width, head];
  return { step, place, x: 0, y: 0, width, height, isFolded, inner };
}

/** Undefined if the steps are too many to draw. */
export function draw(steps: Shape[], isLive: boolean, prefix = "", room = { nodes: MOST_NODES }): Drawing | undefined {
  const links = steps.length <= room.nodes ? directNeeds(steps) : undefined;
  if (!links || links.length > MOST_EDGES) {
    return undefined;
  }
  room.nodes -= steps.length;
  const boxes = new Map(steps.map((step) => [step.name, measure(step, prefix + step.name, isLive, room)]));

  // The library keeps nodes in plain objects, where a step named "constructor" would not be safe.
  const id = (name: string) => `step ${name}`;
  const graph = new Graph<GraphLabel, NodeLabel, EdgeLabel>().setGraph({ nodesep: 24, ranksep: 34, edgesep: 16 });
  boxes.forEach(({ width, height }, name) => graph.setNode(id(name), { width, height }));
  links.forEach(([from, to]) => graph.setEdge(id(from), id(to), {}));
  layout(graph);

  boxes.forEach((box, name) => {
    const { x = 0, y = 0 } = graph.node(id(name));
    [box.x, box.y] = [Math.round(x - box.width / 2), Math.round(y - box.height / 2)];
  });
  const edges = links.map(([from, to]) => {
    const end = (name: string, side: number) => {
      const { x = 0, y = 0, height } = graph.node(id(name));
      return { x, y: y + (side * height) / 2 };
    };
    const bends = graph.edge(id(from), id(to)).points?.slice(1, -1) ?? [];
    const path = curve([end(from, 1), ...(bends.length > 1 ? bends.slice(1, -1) : []), end(to, -1)]);
    return { from: prefix + from, to: prefix + to, path };
  });
  const { width = 0, height = 0 } = graph.graph();
  return { width, height, boxes: [...boxes.values()], edges };
}
