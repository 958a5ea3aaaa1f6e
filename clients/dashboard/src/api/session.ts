/** The client, its key, and what failed calls say about both. */

import { Code, connect, ConnectError, type GetCallerResponse, type Ripieno } from "ripieno";

import { Cell } from "../cell.js";
import { t } from "../text/i18n.js";

const STORED = "ripieno.key";
/** Changes at each signing out. A tab that knew another value signs out too, even one that slept through the event. */
const SIGNED_OUT = "ripieno.signed-out";
export const address = new URL(".", location.href).href;

export const key = new Cell(sessionStorage.getItem(STORED) ?? localStorage.getItem(STORED) ?? "");
/** The server wants a key, or another one. */
export const locked = new Cell(false);
export const offline = new Cell(false);
/** Known before any page is drawn. */
export const caller = new Cell<GetCallerResponse | undefined>(undefined);

export let api: Ripieno = connect({ address, key: key.value });

type Method = { [Service in keyof Ripieno]: Capitalize<keyof Ripieno[Service] & string> }[keyof Ripieno];

/** Whether the server lets this key make the call. */
export function may(method: Method): boolean {
  return caller.value?.methods.includes(method) ?? false;
}

function adopt(secret: string): void {
  sessionStorage.removeItem(STORED);
  api = connect({ address, key: secret });
  caller.set(undefined);
  key.set(secret);
  locked.set(!secret);
}

function followSignOut(): void {
  const latest = localStorage.getItem(SIGNED_OUT) ?? "";
  if (key.value && latest !== (sessionStorage.getItem(SIGNED_OUT) ?? latest)) {
    adopt("");
  }
  sessionStorage.setItem(SIGNED_OUT, latest);
}

followSignOut();
addEventListener("storage", followSignOut);
addEventListener("pageshow", followSignOut);

export async function signIn(secret: string, remember: boolean): Promise<void> {
  if (!/^[ -~]+$/.test(secret)) {
    throw new Error(t("A key has only ASCII characters."));
  }
  await connect({ address, key: secret }).tasks.listTasks({ pageSize: 1 });
  adopt(secret);
  localStorage.removeItem(STORED);
  (remember ? localStorage : sessionStorage).setItem(STORED, secret);
}

/** In every tab. */
export function signOut(): void {
  localStorage.removeItem(STORED);
  localStorage.setItem(SIGNED_OUT, newId());
  adopt("");
  followSignOut();
}

/** `crypto.randomUUID` is missing from pages that are not served over TLS. */
export function newId(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

let connection = new AbortController();

/** Fires when the node has gone silent, so that calls which wait for it are made again, perhaps to another. */
export function silence(): AbortSignal {
  return connection.signal;
}

export function noticeSilence(): void {
  connection.abort();
  connection = new AbortController();
}

/** A fetch that fails has no gRPC code, and comes as Unknown. */
const PASSING = [Code.Unknown, Code.Unavailable, Code.DeadlineExceeded, Code.Canceled, Code.ResourceExhausted];

export function isPassing(error: ConnectError): boolean {
  return PASSING.includes(error.code);
}

/** Every failed call comes through here. */
export function noticed(reason: unknown): ConnectError {
  const error = ConnectError.from(reason);
  if (error.code === Code.Unauthenticated) {
    locked.set(true);
  }
  return error;
}

/** The first `most` items of a listing, whose pages may be short. */
export async function first<Item>(
  most: number,
  list: (request: { pageSize: number; pageToken: string }) => Promise<[items: Item[], nextPageToken: string]>,
): Promise<{ items: Item[]; hasMore: boolean }> {
  const items: Item[] = [];
  let pageToken = "";
  do {
    const [page, next] = await list({ pageSize: most - items.length, pageToken });
    items.push(...page);
    pageToken = next;
  } while (pageToken && items.length < most);
  return { items, hasMore: pageToken !== "" };
}

/** Follows a listing through all its pages. */
export async function everything<Page extends { nextPageToken: string }>(
  list: (request: { pageSize: number; pageToken: string }) => Promise<Page>,
): Promise<Page[]> {
  const pages: Page[] = [];
  do {
    pages.push(await list({ pageSize: 1000, pageToken: pages.at(-1)?.nextPageToken ?? "" }));
  } while (pages.at(-1)?.nextPageToken);
  return pages;
}
