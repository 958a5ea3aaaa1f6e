/** Where the reader is. All of it is in the address's fragment, so that any view can be shared as a link. */

import { Cell } from "./cell.js";

type Changes = Record<string, string | undefined>;

export interface Route {
  page: string;
  /** A task's id or a plan's name. */
  id: string;
  query: URLSearchParams;
}

function read(): Route {
  const [, page = "", id = "", query = ""] = /^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  // Unlike decodeURIComponent, this does not throw on a link that was cut short.
  const decoded = new URLSearchParams(`id=${id}`).get("id") ?? "";
  return { page: page || "tasks", id: decoded, query: new URLSearchParams(query) };
}

export const route = new Cell(read());
addEventListener("hashchange", () => route.set(read()));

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
