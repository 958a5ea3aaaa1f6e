/** A JSON value in a text area, such that what is shown is what is sent. */

import { t } from "./i18n.js";
import { isJson, legible, pretty, unquote, visible } from "./json.js";

export interface Editable {
  text: string;
  /** It is a string's own text. Otherwise it is JSON. */
  isString: boolean;
  /** What ends the string's lines, which a text area turns into LF. */
  newline: string;
}

/** A string that a text area would change, or would show with something hidden, is edited as JSON with its escapes. */
export function editable(json: string): Editable {
  const text = json.startsWith('"') ? unquote(json) : undefined;
  const newline = text?.includes("\r\n") ? "\r\n" : "\n";
  if (text === undefined || visible(text) !== text || (newline === "\r\n" && /(?<!\r)\n/.test(text))) {
    return { text: pretty(legible(json)), isString: false, newline: "\n" };
  }
  return { text: text.replaceAll("\r\n", "\n"), isString: true, newline };
}

export function checkedJson(text: string): string {
  if (!isJson(text)) {
    throw new Error(t("This is not valid JSON. Text needs double quotes around it."));
  }
  return text.trim();
}

/** The JSON for what was typed in place of the original. */
export function edited({ isString, newline }: Editable, text: string): string {
  if (!text.trim()) {
    throw new Error(t("The box is empty. Write a value in it, or undo the edit."));
  }
  return isString ? JSON.stringify(text.replace(/\r?\n/g, newline)) : checkedJson(text);
}
