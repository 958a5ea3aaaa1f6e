/** Where the reader is. All of it is in the address's fragment, so that any view can be shared as a link. */

import { Cell } from "./cell.js";

type Changes = Record<string, string | undefined>;

export interface Route {
  page: string;
  /** A task's id or a plan's name. */
  id: string;
  query: URLSearchParams;
  /** Rises with each move. */
  visit: number;
}

function read(visit: number): Route {
  const [, page = "", id = "", query = ""] = /^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  // Unlike decodeURIComponent, this does not throw on a link that was cut short.
  const decoded = new URLSearchParams(`id=${id}`).get("id") ?? "";
  return { page: page || "tasks", id: decoded, query: new URLSearchParams(query), visit };
}

export const route = new Cell(read(0));
addEventListener("hashchange", () => route.set(read(route.value.visit + 1)));

export function link(page: string, id = "", query: Changes = {}): string {
  const text = new URLSearchParams(Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : [])));
  return `#/${page}${id && `/${encodeURIComponent(id)}`}${text.size ? `?${text.toString()}` : ""}`;
}

/** This page, with some of its query changed. */
export function here(changes: Changes): string {
  const { page, id, query } = route.value;
  return link(page, id, { ...Object.fromEntries(query), ...changes });
}

export function go(to: string): void {
  location.hash = to;
}

/** Leaves no entry in the browser's history. */
export function replace(to: string): void {
  location.replace(to);
}

/** Gives what is on the page another address without a move, unless the reader has left it since that visit. */
export function rename(visit: number, to: string): void {
  if (visit === route.value.visit) {
    history.replaceState(null, "", to);
    route.set(read(visit));
  }
}
