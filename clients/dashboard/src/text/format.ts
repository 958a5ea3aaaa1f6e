/** Times and amounts, for people. */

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
export const UNITS: Record<Unit, string> = { nanoUsd: "Dollars", tokens: "Tokens", calls: "Calls" };
export const EACH_UNIT = Object.keys(UNITS) as Unit[];
export const NONE = "–";

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CENTS = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const SMALL = new Intl.NumberFormat("en", { style: "currency", currency: "USD", maximumSignificantDigits: 3 });
const DATE = new Intl.DateTimeFormat("en", { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

export function millis(time?: Seconds): number {
  return time ? Number(time.seconds) * 1000 + time.nanos / 1e6 : 0;
}

export function count(value: number | bigint): string {
  return WHOLE.format(value);
}

export function counted(value: number | bigint, noun: string): string {
  return `${count(value)} ${noun}${Number(value) === 1 ? "" : "s"}`;
}

export function dollars(nanoUsd: number | bigint): string {
  const usd = Number(nanoUsd) / 1e9;
  const isCents = Number(nanoUsd) % 1e7 === 0;
  return usd === 0 ? "$0" : (usd < 1 && !isCents ? SMALL : CENTS).format(usd);
}

export function amount(unit: Unit, value: number | bigint): string {
  return unit === "nanoUsd" ? dollars(value) : value < 1e6 ? count(value) : SHORT.format(value);
}

/** Reads what somebody typed as a limit. Empty sets none. */
export function parseAmount(unit: Unit, text: string): bigint | undefined {
  const digits = text.normalize("NFKC").trim();
  const places = unit === "nanoUsd" ? 9 : 0;
  const [, whole = "", fraction = ""] = /^\$?(\d{0,15}|\d{1,3}(?:,\d{3}){1,4})(?:\.(\d+))?$/.exec(digits) ?? [];
  if (digits && (!(whole + fraction) || fraction.length > places)) {
    throw new Error(`${UNITS[unit]} must be a number such as ${places ? "2.50" : "1000"}, not “${text}”`);
  }
  return digits ? BigInt(whole.replaceAll(",", "") + fraction.padEnd(places, "0")) : undefined;
}

/** The inverse of `parseAmount`. */
export function exactAmount(unit: Unit, value?: bigint): string {
  const digits = value?.toString() ?? "";
  return unit === "nanoUsd" && digits ? digits.padStart(10, "0").replace(/\d{9}$/, ".$&").replace(/\.?0*$/, "") : digits;
}

export function percent(share?: number): string {
  return share === undefined ? NONE : `${Math.floor(share * 1000 + 1e-6) / 10}%`;
}

export function duration(ms: number): string {
  const seconds = Math.max(0, ms) / 1000;
  const pair = (total: number, size: number, large: string, small: string) =>
    `${Math.floor(total / size)} ${large} ${Math.floor(total % size)} ${small}`;
  if (seconds < 60) {
    return seconds < 1 ? `${Math.floor(seconds * 1000)} ms` : `${Math.floor(seconds * 10) / 10} s`;
  }
  if (seconds < 3600) {
    return pair(seconds, 60, "min", "s");
  }
  return seconds < 86_400 ? pair(seconds / 60, 60, "h", "min") : pair(seconds / 3600, 24, "d", "h");
}

export function date(ms: number): string {
  return DATE.format(ms);
}

export function ago(ms: number): string {
  const minutes = Math.floor((Date.now() - ms) / 60_000);
  if (minutes < 60) {
    return minutes < 1 ? "just now" : `${minutes} min ago`;
  }
  return minutes < 1440 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / 1440)} d ago`;
}

export function size(bytes: bigint): string {
  return bytes < 1e6 ? `${Math.ceil(Number(bytes) / 1000)} kB` : `${(Number(bytes) / 1e6).toFixed(1)} MB`;
}
