import assert from "node:assert/strict";
import { test } from "node:test";

import { AS_JSON, AS_NUMBER, formSchema, fromJson, toJson, withoutBlanks } from "../src/forms/schema.js";
import { suggestions } from "../src/plans/completion.js";
import { withTeammate } from "../src/plans/starters.js";
import { editable, edited } from "../src/text/editing.js";
import { dollars, exactAmount, parseAmount, percent, tenths } from "../src/text/format.js";

await test("an amount comes back from its text exactly", () => {
  for (let value = 0n; value < 10n ** 18n; value = value * 7n + (value % 2n ? 3n : 10n)) {
    assert.equal(parseAmount("nanoUsd", exactAmount("nanoUsd", value)), value);
    assert.equal(parseAmount("nanoUsd", exactAmount("nanoUsd", 10n ** (value % 18n))), 10n ** (value % 18n));
  }
});

await test("an amount is read as people type it, or refused where that is ambiguous", () => {
  assert.equal(parseAmount("tokens", " １,２００ "), 1200n);
  assert.equal(parseAmount("nanoUsd", "$.5"), 500_000_000n);
  for (const text of ["1,5", "-1", "1e3", "$"]) {
    assert.throws(() => parseAmount("nanoUsd", text), /must be a number/);
  }
});

await test("figures are rounded as the command line rounds them", () => {
  assert.deepEqual([2 / 3, 0.99999, 0.00001, 1].map(percent), ["66.7%", "99.9%", "0.1%", "100%"]);
  assert.deepEqual([4.25, 4.75, 1.15].map(tenths), ["4.2", "4.8", "1.1"]);
  assert.deepEqual([0n, 20_000n, 1_234_500_000_001n].map(dollars), ["$0.00", "$0.00002", "$1,234.500000001"]);
});

await test("a form's values make exact JSON, and come back from it", () => {
  const json = '{"id":9007199254740993,"small":1e-400,"tags":["甲",null,2.5],"none":null}';

  assert.equal(toJson(fromJson(json)), json);
  assert.equal(toJson({ a: `${AS_NUMBER}-.５`, b: undefined, c: `${AS_JSON} [1] ` }), '{"a":-0.5,"c":[1]}');
  assert.throws(() => toJson({ id: `${AS_NUMBER}1,5` }), /id must be a number/);
});

await test("an optional part that nothing was typed into is left out", () => {
  const part = { type: "object", properties: { to: { anyOf: [{ type: "string" }, { type: "null" }] } } };
  const schema = formSchema(JSON.stringify({ required: ["a"], properties: { a: part, b: part } }));

  assert.equal(
    toJson(withoutBlanks({ a: {}, b: { to: undefined }, gone: 1 }, schema, { resolve: (same) => same })),
    '{"a":{}}',
  );
  assert.deepEqual(schema?.properties?.a, { type: "object", properties: { to: { type: "string" } } });
  assert.equal(formSchema('{"type":"object"}'), undefined);
});

await test("a value that is edited and left as it was stays the same", () => {
  for (const value of ["a\nb", "a\r\nb", "a\r\nb\nc", "a\rb", "a\u202eb", { a: ["\u200b"] }]) {
    const original = editable(JSON.stringify(value));
    assert.doesNotMatch(original.text, /[\r\u200b\u202e]/);
    assert.deepEqual(JSON.parse(edited(original, original.text)), value);
  }
});

await test("completion follows indents, lists and braces, and stays out of text", () => {
  const step = { properties: { agent: {}, priority: { enum: ["low"] }, budget: { properties: { usd: {} } } } };
  const properties = {
    steps: { additionalProperties: { $ref: "#/definitions/step" } },
    triggers: { items: { properties: { cron: {} } } },
  };
  const after = (text: string) =>
    suggestions({ properties, definitions: { step } }, text, { agent: ["写手"] }).map(({ label }) => label);

  assert.deepEqual(after("steps:\n  a: {}\n"), ["steps", "triggers"]);
  assert.deepEqual(after("steps:\n  a:\n    agent: x\n\n    "), ["agent", "priority", "budget"]);
  assert.deepEqual(after("steps:\n  a: {priority: low, budget: {"), ["usd"]);
  assert.deepEqual(after("steps:\n  a: {budget: {usd: 1}, agent: "), ["写手"]);
  assert.deepEqual(after("triggers:\n  - "), ["cron"]);
  assert.deepEqual(after("steps:\n  a: |\n    "), []);
  assert.deepEqual(after("constructor:\n  "), []);
});

await test("an added agent follows the plan's own indentation", () => {
  const plan = withTeammate("steps:\n    a: {value: 1}\noutput: 1\n", {
    name: "b",
    model: "m",
    prompt: "Go.",
    reads: [],
    readsInput: false,
  });

  assert.match(plan, /^steps:\n {4}a: .*\n {4}b:\n {6}agent: b\n.*\noutput: 1\n\nagents:\n {2}b:\n/);
});
