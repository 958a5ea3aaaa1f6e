/** The client, its key, and what failed calls say about both. */

import { Code, connect, ConnectError, type Ripieno } from "ripieno";

import { Cell } from "../cell.js";

const STORED = "ripieno.key";
const address = new URL(".", location.href).href;

export const key = new Cell(sessionStorage.getItem(STORED) ?? localStorage.getItem(STORED) ?? "");
/** The server wants a key, or another one. */
export const locked = new Cell(false);
export const offline = new Cell(false);

export let api: Ripieno = connect({ address, key: key.value });

function adopt(secret: string): void {
  sessionStorage.removeItem(STORED);
  localStorage.removeItem(STORED);
  api = connect({ address, key: secret });
  key.set(secret);
  locked.set(!secret);
}

export async function signIn(secret: string, remember: boolean): Promise<void> {
  if (!/^[ -~]+$/.test(secret)) {
    throw new Error("a key has only ASCII characters");
  }
  await connect({ address, key: secret }).tasks.listTasks({ pageSize: 1 });
  adopt(secret);
  (remember ? localStorage : sessionStorage).setItem(STORED, secret);
}

export function signOut(): void {
  adopt("");
  sessionStorage.clear();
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

/** The models in the server's config. Only a key that may call them is told. */
export async function listModels(): Promise<string[]> {
  const headers: HeadersInit = key.value ? { authorization: `Bearer ${key.value}` } : {};
  const response = await fetch(`${address}v1/models`, { headers });
  return response.ok ? ((await response.json()) as { data: { id: string }[] }).data.map((model) => model.id) : [];
}
