import { useMemo, useState } from "preact/hooks";

import { here } from "../route.js";
import { count, duration } from "../text/format.js";
import { t } from "../text/i18n.js";
import { Icon } from "../ui/parts.js";
import { Rows } from "../ui/rows.js";
import type { History, Span, Step } from "./history.js";

/** A step with more than this inside it starts folded. */
const MOST_UNFOLDED = 12;
const TICKS_MS = [1, 2, 5, 10, 20, 50, 100, 200, 500]
  .concat([1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800].map((seconds) => seconds * 1000))
  .concat([1, 2, 3, 6, 12, 24, 48, 168, 720].map((hours) => hours * 3_600_000));

interface Props {
  history: History;
  selected: string;
  now: number;
}

export function Timeline({ history, selected, now }: Props) {
  const { root, critical } = history;
  const [chosen, setChosen] = useState(new Map<Step, boolean>());
  const isOpen = (step: Step) => chosen.get(step) ?? step.children.length <= MOST_UNFOLDED;
  const rows = useMemo(() => {
    const found: { step: Step; depth: number }[] = [];
    const visit = (scope: Step, depth: number) => {
      // What is folded still shows its part of the critical path.
      for (const step of scope.children.filter((step) => scope === root || isOpen(scope) || critical.has(step))) {
        found.push({ step, depth });
        visit(step, depth + 1);
      }
    };
    visit(root, 0);
    return found;
  }, [critical, chosen]);

  const span = Math.max(1, now - root.start);
  const tick = TICKS_MS.find((ms) => span / ms <= (innerWidth < 700 ? 2 : 6)) ?? span;
  const share = (ms: number) => `${(100 * ms) / span}%`;
  const extent = ({ start, end = now }: Span) => ({
    left: share(start - root.start),
    width: share(Math.max(0, end - start)),
  });
  const head = (
    <div class="span-row">
      <span class="legend">
        <i class="critical" /> {t("critical path")} <i class="idle" /> {t("queued")}
      </span>
      <span class="track">
        {Array.from({ length: Math.ceil(span / tick - 0.3) }, (_, index) => (
          <small style={{ left: share(index * tick) }}>
            {index ? duration(index * tick).replace(/ 0 \S+$|\.0(?= )/, "") : "0"}
          </small>
        ))}
      </span>
    </div>
  );
  return (
    <Rows items={rows} rowHeight={28} head={head} minWidth={340}>
      {({ step, depth }) => (
        <div
          key={step.name}
          class={`span-row ${critical.has(step) ? "critical" : ""}`}
          aria-current={step.name === selected}
        >
          <span class="line" style={{ paddingLeft: `${depth * 14}px` }}>
            {step.children.length > 0 ? (
              <button
                class="fold"
                aria-label={t("Steps inside {step}", { step: step.name })}
                aria-expanded={isOpen(step)}
                onClick={() => setChosen(new Map(chosen).set(step, !isOpen(step)))}
              />
            ) : (
              <span class="fold" />
            )}
            <Icon status={step.status} />
            <a href={here({ step: step.name })} data-row title={step.name}>
              {step.label}
            </a>
            <small>
              {step.children.length > 0 && !isOpen(step) ? count(step.children.length) : step.tool || step.agent}
            </small>
          </span>
          <span class="track" style={{ "--tick": share(tick) }}>
            {(step.children.length > 0 || !step.agent || step.tool) && (
              <i class={step.children.length > 0 ? "scope" : step.status} style={extent(step)} />
            )}
            {step.queued.map((wait) => (
              <i class="idle" style={extent(wait)} />
            ))}
            {step.records.runs
              .filter((attempt) => attempt.start >= step.start)
              .map((attempt) => (
                <i class={attempt.status} style={extent(attempt)} />
              ))}
          </span>
          <small class="number">{duration((step.end ?? now) - step.start)}</small>
        </div>
      )}
    </Rows>
  );
}
