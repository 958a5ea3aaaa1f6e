import assert from "node:assert/strict";
import { test } from "node:test";

import { marksInJson } from "../src/text/marks.js";

await test("marks are found in JSON, past escapes and inside a string that holds JSON", () => {
  const json = String.raw`{"5": [{}, "5", 155], "a/b": "\"🙂\ud83d\ude42\n bad\t", "in": "{\"k\": [\"x\\n77\"]}", "cut": "so fa`;
  const marks = [
    { pointer: "/5/2", start: 0, end: 3 },
    { pointer: "/a~1b", start: 5, end: 8 },
    { pointer: "/in/k/0", start: 2, end: 4 },
    { pointer: "/cut", start: 3, end: 20 },
    { pointer: "/beyond", start: 0, end: 1 },
  ];

  assert.deepEqual(
    marksInJson(json, marks).map(({ start, end }) => json.slice(start, end)),
    ["155", "bad", "77", "fa"],
  );
});
