// A phrase without a translation does not compile, and the linter finds words that bypass t(). These check the rest.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";

import { zh } from "../src/text/zh.js";

await test("each translation is Chinese, and has the blanks and the code of its phrase", () => {
  const fixed = (text: string) => text.match(/\{\w+\}|`.*?`/g)?.sort();
  for (const [phrase, translation] of Object.entries(zh)) {
    assert.deepEqual(fixed(translation), fixed(phrase), phrase);
    assert.match(translation, /\p{Script=Han}|^(JSON|Token)$|UTC/u, phrase);
  }
});

await test("each phrase is in use", () => {
  const files = readdirSync("src", { recursive: true, encoding: "utf8" }).filter((name) => /\.tsx?$/.test(name));
  const source = files
    .map((name) => readFileSync(`src/${name}`, "utf8"))
    .join("")
    .replace(/\bt\(\s+/g, "t(");

  assert.deepEqual(
    Object.keys(zh).filter((phrase) => !source.includes(`t("${phrase}"`)),
    [],
  );
});
