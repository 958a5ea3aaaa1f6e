/** The chain of steps that decided when a task ended or, while it runs, that it is waiting on. */

import type { OutlineStep } from "ripieno";

import { place, type Step } from "./history.js";

export type Needs = Map<string, string[]>;

/** What each place in a plan needs of its own group. */
export function needsOf(steps: OutlineStep[], prefix = "", needs: Needs = new Map()): Needs {
  for (const step of steps) {
    needs.set(prefix + step.name, step.needs);
    needsOf(step.steps, `${prefix}${step.name}.`, needs);
  }
  return needs;
}

function finish(step: Step): number {
  return step.ended || Number.MAX_SAFE_INTEGER - step.began;
}

export function criticalPath(scope: Step, needs: Needs, path = new Set<Step>()): Set<Step> {
  const candidates = scope.children.filter((step) => step.began >= scope.began).sort((a, b) => finish(a) - finish(b));
  let isNext: (step: Step) => boolean = () => true;
  for (const step of candidates.reverse()) {
    if (!isNext(step)) {
      continue;
    }
    criticalPath(step, needs, path.add(step));
    const suffix = step.name.slice(scope.name.length);
    if (suffix.startsWith("[")) {
      break;
    }
    // Where the plan does not say what a step waited for, as in a pattern, it is whatever ended last before it began.
    const named = suffix.startsWith("#") ? undefined : needs.get(place(step.name));
    isNext = (other) => finish(other) < step.began && (named?.includes(other.label) ?? true);
  }
  return path;
}
