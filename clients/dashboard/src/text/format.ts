/** Times and amounts, for people. Figures are rounded as the command line rounds them. */

import { language, t } from "./i18n.js";

/** A protobuf Timestamp or Duration. */
interface Seconds {
  seconds: bigint;
  nanos: number;
}

export interface Spending {
  tokens: bigint;
  nanoUsd: bigint;
  calls: bigint;
}

export type Unit = keyof Spending;
export const UNITS: Record<Unit, string> = { nanoUsd: t("Dollars"), tokens: t("Tokens"), calls: t("Calls") };
export const EACH_UNIT = Object.keys(UNITS) as Unit[];
export const NONE = "–";

const WHOLE = new Intl.NumberFormat("en");
const DATE = new Intl.DateTimeFormat(language, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
const RELATIVE = new Intl.RelativeTimeFormat(language, { style: "short" });

export function millis(time?: Seconds): number {
  return time ? Number(time.seconds) * 1000 + time.nanos / 1e6 : 0;
}

export function count(value: number | bigint): string {
  return WHOLE.format(value);
}

/** With every digit that the server has. */
export function dollars(nanoUsd: number | bigint): string {
  const exact = typeof nanoUsd === "bigint" ? nanoUsd : BigInt(Math.round(nanoUsd));
  const [whole = "", fraction = ""] = exactAmount("nanoUsd", exact).split(".");
  return `$${count(BigInt(whole))}.${fraction.padEnd(2, "0")}`;
}

export function amount(unit: Unit, value: number | bigint): string {
  return unit === "nanoUsd" ? dollars(value) : count(value);
}

/** Reads what somebody typed as a limit. Empty sets none. */
export function parseAmount(unit: Unit, text: string): bigint | undefined {
  const digits = text.normalize("NFKC").trim();
  const places = unit === "nanoUsd" ? 9 : 0;
  const [, whole = "", fraction = ""] = /^\$?(\d{0,15}|\d{1,3}(?:,\d{3}){1,4})(?:\.(\d+))?$/.exec(digits) ?? [];
  if (digits && (!(whole + fraction) || fraction.length > places)) {
    throw new Error(
      t("{field} must be a number such as {example}, not “{text}”", {
        field: UNITS[unit],
        example: places ? "2.50" : "1000",
        text,
      }),
    );
  }
  return digits ? BigInt(whole.replaceAll(",", "") + fraction.padEnd(places, "0")) : undefined;
}

/** The inverse of `parseAmount`. */
export function exactAmount(unit: Unit, value?: bigint): string {
  const digits = value?.toString() ?? "";
  return unit === "nanoUsd" && digits
    ? digits
        .padStart(10, "0")
        .replace(/\d{9}$/, ".$&")
        .replace(/\.?0*$/, "")
    : digits;
}

/** Only all is 100%, and only none is 0%. */
export function percent(share?: number): string {
  if (share === undefined) {
    return NONE;
  }
  const rounded = Math.round(share * 1000);
  return `${(share > 1e-9 && share < 1 - 1e-9 ? Math.min(999, Math.max(1, rounded)) : rounded) / 10}%`;
}

/** With one decimal. A tie goes to the even digit, which `toFixed` does not do for a quarter. */
export function tenths(value?: number): string {
  return value === undefined ? NONE : (value % 1 === 0.25 ? value - 0.01 : value).toFixed(1);
}

export function duration(ms: number): string {
  const seconds = Math.max(0, ms) / 1000;
  const pair = (total: number, size: number) => ({ large: Math.floor(total / size), small: Math.floor(total % size) });
  if (seconds < 60) {
    return seconds < 1
      ? t("{count} ms", { count: Math.floor(Math.max(0, ms)) })
      : t("{count} s", { count: tenths(seconds) });
  }
  if (seconds < 3600) {
    return t("{large} min {small} s", pair(seconds, 60));
  }
  return seconds < 86_400
    ? t("{large} h {small} min", pair(seconds / 60, 60))
    : t("{large} d {small} h", pair(seconds / 3600, 24));
}

export function date(ms: number): string {
  return DATE.format(ms);
}

/** How long ago a time was, or how soon it comes. */
export function relative(ms: number): string {
  const minutes = Math.trunc((ms - Date.now()) / 60_000);
  if (Math.abs(minutes) < 60) {
    return minutes === 0 ? t("just now") : RELATIVE.format(minutes, "minute");
  }
  return Math.abs(minutes) < 1440
    ? RELATIVE.format(Math.trunc(minutes / 60), "hour")
    : RELATIVE.format(Math.trunc(minutes / 1440), "day");
}

export function size(bytes: bigint | number): string {
  return bytes < 1e6 ? `${Math.ceil(Number(bytes) / 1000)} kB` : `${(Number(bytes) / 1e6).toFixed(1)} MB`;
}
