/** What somebody has typed and not yet sent. It is kept in the browser, encrypted for their key, and tabs share it. */

import { Cell } from "../cell.js";
import { isJson, parse } from "../text/json.js";
import { key, newId } from "./session.js";
import { Vault } from "./vault.js";

const PREFIX = "ripieno.draft ";
const KEPT_MS = 30 * 86_400_000;

const opened = new Map<string, { cell: Cell<unknown>; vault: Vault }>();
/** Those that the browser had no room for, and that closing the tab would lose. */
const unstored = new Set<string>();

let latestSecret = "";

/** After signing out it is still the last key's, for what a late reply moves from one draft to another. */
function currentVault(): Vault {
  latestSecret = key.value || latestSecret;
  return new Vault(latestSecret);
}

/** Only the time is readable without the key, so that anybody's visit deletes old drafts. */
function stored(name: string): { time: number; encrypted: string } | undefined {
  const text = localStorage.getItem(name) ?? "";
  return isJson(text) ? (parse(text) as { time: number; encrypted: string }) : undefined;
}

function read(name: string, vault: Vault): { subject: string; value: unknown } | undefined {
  const text = vault.decrypt(stored(name)?.encrypted ?? "");
  return text ? (parse(text) as { subject: string; value: unknown }) : undefined;
}

for (const name of Object.keys(localStorage)) {
  if (name.startsWith(PREFIX) && (stored(name)?.time ?? 0) < Date.now() - KEPT_MS) {
    localStorage.removeItem(name);
  }
}
addEventListener("storage", (event) => {
  const name = event.key ?? "";
  const draft = opened.get(name);
  draft?.cell.set(read(name, draft.vault)?.value);
});
addEventListener("beforeunload", (event) => unstored.size > 0 && event.preventDefault());

export class Draft<T> {
  private readonly vault = currentVault();
  private readonly name: string;
  private readonly cell: Cell<T | undefined>;

  constructor(private readonly subject: string) {
    const { vault } = this;
    this.name = PREFIX + vault.alias(subject);
    const cell = opened.get(this.name)?.cell ?? new Cell(read(this.name, vault)?.value);
    opened.set(this.name, { cell, vault });
    this.cell = cell as Cell<T | undefined>;
  }

  /** The rest of each subject that has a draft and starts with this. */
  static subjects(start: string): string[] {
    const vault = currentVault();
    const names = Object.keys(localStorage).filter((name) => name.startsWith(PREFIX));
    const subjects = names.flatMap((name) => read(name, vault)?.subject ?? []).sort();
    return subjects.flatMap((subject) => (subject.startsWith(start) ? subject.slice(start.length) : []));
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
        const encrypted = this.vault.encrypt(JSON.stringify({ subject: this.subject, value }));
        localStorage.setItem(this.name, JSON.stringify({ time: Date.now(), encrypted }));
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
