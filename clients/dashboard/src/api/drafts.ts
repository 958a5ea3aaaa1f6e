/** What somebody has typed and not yet sent. It is kept in the browser under their key's name, and tabs share it. */

import { Cell } from "../cell.js";
import { isJson, parse } from "../text/json.js";
import { caller, newId } from "./session.js";

const PREFIX = "ripieno.draft ";
const KEPT_MS = 30 * 86_400_000;

const cells = new Map<string, Cell<unknown>>();
/** Those that the browser had no room for, and that closing the tab would lose. */
const unstored = new Set<string>();

function stored(name: string): { time: number; value: unknown } | undefined {
  const text = localStorage.getItem(name) ?? "";
  return isJson(text) ? (parse(text) as { time: number; value: unknown }) : undefined;
}

for (const name of Object.keys(localStorage)) {
  if (name.startsWith(PREFIX) && (stored(name)?.time ?? 0) < Date.now() - KEPT_MS) {
    localStorage.removeItem(name);
  }
}
addEventListener("storage", ({ key }) => key && cells.get(key)?.set(stored(key)?.value));
addEventListener("beforeunload", (event) => unstored.size > 0 && event.preventDefault());

function nameOf(subject: string): string {
  return `${PREFIX}${caller.value?.name ?? ""} ${subject}`;
}

export class Draft<T> {
  private readonly name: string;
  private readonly cell: Cell<T | undefined>;

  constructor(subject: string) {
    this.name = nameOf(subject);
    const cell = cells.get(this.name) ?? new Cell(stored(this.name)?.value);
    cells.set(this.name, cell);
    this.cell = cell as Cell<T | undefined>;
  }

  /** The rest of each subject that has a draft and starts with this. */
  static subjects(start: string): string[] {
    const prefix = nameOf(start);
    return Object.keys(localStorage).flatMap((name) => (name.startsWith(prefix) ? name.slice(prefix.length) : []));
  }

  get value(): T | undefined {
    return this.cell.value;
  }

  /** A hook: the component follows the value. */
  use(): T | undefined {
    return this.cell.use();
  }

  moveTo(other: Draft<T>): void {
    const { value } = this;
    if (value !== undefined) {
      this.set(undefined);
      other.set(value);
    }
  }

  /** Undefined deletes it. */
  set(value: T | undefined): void {
    this.cell.set(value);
    unstored.delete(this.name);
    try {
      if (value === undefined) {
        localStorage.removeItem(this.name);
      } else {
        localStorage.setItem(this.name, JSON.stringify({ time: Date.now(), value }));
      }
    } catch {
      unstored.add(this.name);
    }
  }
}

/**
 * Sends a request under an id that stays the same until the server has answered, even over a reload. So the same
 * `content` sent again after a lost reply is the same request, and other content is a new one.
 */
export async function once<T>(subject: string, content: unknown, send: (id: string) => Promise<T>): Promise<T> {
  const pending = new Draft<{ id: string; text: string }>(`sending ${subject}`);
  const text = JSON.stringify(content);
  const id = pending.value?.text === text ? pending.value.id : newId();
  pending.set({ id, text });
  const reply = await send(id);
  pending.set(undefined);
  return reply;
}
