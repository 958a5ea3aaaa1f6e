/** A plan's unsaved text, and the address that opens it. */

import { Draft } from "../api/drafts.js";
import { link } from "../route.js";

export interface Unsaved {
  text: string;
  /** The newest version in use when the editing began, or zero for a plan that is not stored. */
  base: number;
}

/** A stored plan's current version, an older one, or a starter. */
export function planAddress(name: string, { version = "", starter = "" } = {}): string {
  return link("plans", name, { version, new: starter });
}

export function planDraft(address: string): Draft<Unsaved> {
  return new Draft<Unsaved>(`plan ${address}`);
}

export function unsavedPlans(): { address: string; text: string }[] {
  return Draft.subjects("plan ").map((address) => ({ address, text: planDraft(address).value?.text ?? "" }));
}
