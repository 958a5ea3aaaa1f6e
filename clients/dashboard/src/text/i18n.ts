/** The page's own words, in the reader's language. A phrase that zh.ts lacks does not compile. */

import { zh } from "./zh.js";

const STORED = "ripieno.language";

export type Phrase = keyof typeof zh;
type Blanks<Text> = Text extends `${string}{${infer Name}}${infer Rest}` ? Name | Blanks<Rest> : never;
type Values<Text> = [Blanks<Text>] extends [never] ? [] : [Record<Blanks<Text>, string | number | bigint>];

function preferred(): string | undefined {
  // The tests of the pure code run without a browser.
  if (typeof document === "undefined") {
    return undefined;
  }
  return localStorage.getItem(STORED) ?? navigator.languages.find((tag) => /^(en|zh)\b/i.test(tag));
}

export const language = /^zh/i.test(preferred() ?? "") ? "zh-CN" : "en";

export function t<Text extends Phrase>(phrase: Text, ...[values]: Values<Text>): string {
  const text: string = language === "en" ? phrase : zh[phrase];
  return text.replace(/\{(\w+)\}/g, (blank, name: string) =>
    String((values as Record<string, string | number | bigint> | undefined)?.[name] ?? blank),
  );
}

/** Drafts outlast the reload. */
export function switchLanguage(): void {
  localStorage.setItem(STORED, language === "en" ? "zh-CN" : "en");
  location.reload();
}
