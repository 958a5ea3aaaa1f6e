import assert from "node:assert/strict";
import { test } from "node:test";

import { legible, members, pretty, type Tree, tree, unquote, visible } from "../src/text/json.js";

const PIECES = ['"', "\\", "\n", "\0", "\u202e", "\\u0041", "{", ":", ",", "]", " ", "你", "🙂", "a"];

/** The same values on every run. */
function* values(count: number): Generator {
  let state = 1;
  const below = (limit: number) => (state = (state * 48271) % 2147483647) % limit;
  const some = <T>(make: () => T) => Array.from({ length: below(4) }, make);
  const text = () => some(() => PIECES[below(PIECES.length)]).join("");
  const value = (depth: number): unknown => {
    const makers = [
      text,
      () => below(1000) / 8 - 50,
      () => null,
      () => some(() => value(depth - 1)),
      () => Object.fromEntries(some(() => [text(), value(depth - 1)])),
    ];
    return makers[below(depth > 0 ? 5 : 3)]?.();
  };
  for (let made = 0; made < count; made++) {
    yield value(3);
  }
}

function rebuilt(value: Tree): unknown {
  if (typeof value === "string") {
    return JSON.parse(value);
  }
  const entries = value.members.map(([key, member]) => [key, rebuilt(member)] as const);
  return value.isList ? entries.map(([, member]) => member) : Object.fromEntries(entries);
}

await test("any JSON is indented, read and split as the platform does it", () => {
  for (const value of values(3000)) {
    const json = JSON.stringify(value);
    assert.equal(pretty(json), JSON.stringify(value, undefined, 2));
    assert.deepEqual(JSON.parse(legible(json)), value);
    assert.deepEqual(rebuilt(tree(json)), value);
    if (typeof value === "string") {
      assert.equal(unquote(json), value);
    } else if (typeof value === "object" && value) {
      const expected = Object.entries(value).map(([name, member]) => [name, JSON.stringify(member)]);
      assert.deepEqual([...members(json)], expected);
    }
  }
});

await test("digits and the order of keys are kept", () => {
  assert.equal(pretty('{"2":9007199254740993,"1":1.10}'), '{\n  "2": 9007199254740993,\n  "1": 1.10\n}');
});

await test("what cannot be seen is escaped, and other scripts are not", () => {
  assert.equal(visible("pay\u202e01\n"), "pay\\u202e01\n");
  assert.equal(visible("a\u3164\ufe01 ❤\ufe0f\ufe0f"), "a\\u3164\\ufe01 ❤\ufe0f\\ufe0f");
  assert.equal(legible('"\\u4f60\\u200b"'), '"你\\u200b"');
});
