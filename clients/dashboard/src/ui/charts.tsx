/** The few plots that the dashboard needs. Each has its figures as text too. */

import type { ComponentChildren } from "preact";

import { date, NONE } from "../text/format.js";
import { language } from "../text/i18n.js";

export interface Series {
  name: string;
  /** A status, or `series-N`. */
  colour: string;
  values: number[];
}

/** The least of 1, 2, 5, 10, 20… whose multiple by `parts` reaches `value`. */
function roundStep(value: number, parts: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, value / parts)));
  return power * ([1, 2, 5].find((factor) => factor * power * parts >= value) ?? 10);
}

function moment(ms: number, spanMs: number, timeZone?: string): string {
  const day = { month: "short", day: "numeric" } as const;
  const hour = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" } as const;
  return new Date(ms).toLocaleString(language, {
    timeZone,
    ...(spanMs <= 86_400_000 ? hour : spanMs < 4 * 86_400_000 ? { ...day, ...hour } : day),
  });
}

interface ColumnsProps {
  times: number[];
  series: Series[];
  show: (value: number) => string;
  /** Of the axis. By default the reader's. */
  timeZone?: string;
}

/** Stacked columns over time. */
export function Columns({ times, series, show, timeZone }: ColumnsProps) {
  const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);
  const totals = times.map((_, index) => sum(series.map(({ values }) => values[index] ?? 0)));
  const step = roundStep(Math.max(...totals), 4);
  const lines = Math.max(1, Math.ceil(Math.max(...totals) / step));
  const height = (value: number) => `${(100 * value) / (lines * step)}%`;
  const [span, stride] = [(times.at(-1) ?? 0) - (times[0] ?? 0), Math.ceil(times.length / 4)];
  return (
    <figure class="columns">
      <div class="plot">
        {Array.from({ length: lines + 1 }, (_, index) => (
          <span class="rule" style={{ bottom: height(index * step) }}>
            <small>{show(index * step)}</small>
          </span>
        ))}
        {times.map((time, index) => {
          const parts = series
            .map((each) => ({ ...each, value: each.values[index] ?? 0 }))
            .filter(({ value }) => value);
          return (
            <div
              key={time}
              title={[date(time), ...parts.map(({ name, value }) => `${name}: ${show(value)}`)].join("\n")}
            >
              {parts.map(({ colour, value }) => (
                <i class={colour} style={{ height: height(value) }} />
              ))}
              {index % stride === Math.floor(stride / 2) && <small>{moment(time, span, timeZone)}</small>}
            </div>
          );
        })}
      </div>
      <figcaption class="legend">
        {series.map(({ name, colour, values }) => (
          <span key={name}>
            <i class={colour} /> {name} <b>{show(sum(values))}</b>
          </span>
        ))}
      </figcaption>
    </figure>
  );
}

/** Shares of a whole, side by side, and a text after them. */
export function Meter({
  shares,
  children,
}: {
  shares: [colour: string, share: number][];
  children?: ComponentChildren;
}) {
  return (
    <span class="meter">
      <span>
        {shares.map(
          ([colour, share]) => share > 0 && <i class={colour} style={{ width: `${100 * Math.min(1, share)}%` }} />,
        )}
      </span>
      {children}
    </span>
  );
}

/** A labelled bar for each row, to the scale of the longest or of `whole`. */
export function Bars({ rows, whole }: { rows: [name: string, value: number, text: string][]; whole?: number }) {
  const most = whole ?? Math.max(...rows.map(([, value]) => value));
  return rows.length === 0 ? (
    <p class="faint">{NONE}</p>
  ) : (
    <div class="bars">
      {rows.map(([name, value, text]) => [
        <span title={name}>{name}</span>,
        <Meter shares={[["series-0", value / most]]} />,
        <span class="number">{text}</span>,
      ])}
    </div>
  );
}
