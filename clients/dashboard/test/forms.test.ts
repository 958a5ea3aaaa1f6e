import assert from "node:assert/strict";
import { test } from "node:test";

import { fieldsOf, inputOf } from "../src/plans/input.js";
import { withTeammate } from "../src/plans/starters.js";
import { exactAmount, parseAmount } from "../src/text/format.js";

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

await test("a form's answers make exact JSON, without those left blank", () => {
  const properties = { id: { type: "integer" }, tags: { type: "array", items: { type: "string" } }, note: { type: "string" } };
  const fields = fieldsOf(JSON.stringify({ properties }));
  const answers = ["9007199254740993", "甲\r\n\r\n乙", ""];

  assert.equal(inputOf(fields, (index) => answers[index] ?? ""), '{"id":9007199254740993,"tags":["甲","乙"]}');
  assert.throws(() => inputOf(fields, () => "1,5"), /id must be a number/);
});

await test("an added agent follows the plan's own indentation", () => {
  const plan = withTeammate("steps:\n    a: {value: 1}\noutput: 1\n", { name: "b", model: "m", prompt: "Go.", reads: [] });

  assert.match(plan, /^steps:\n {4}a: .*\n {4}b:\n {6}agent: b\n.*\noutput: 1\n\nagents:\n {2}b:\n/);
});
