import assert from "node:assert/strict";
import { test } from "node:test";

import { Vault } from "../src/api/vault.js";

await test("only the same API key reads what was encrypted, or finds its name", () => {
  const [own, other] = [new Vault("one key"), new Vault("another key")];
  const encrypted = new Vault("one key").encrypt("退款 🙂");

  assert.equal(own.decrypt(encrypted), "退款 🙂");
  assert.equal(other.decrypt(encrypted), undefined);
  assert.equal(own.decrypt(encrypted.slice(4)), undefined);
  assert.notEqual(own.encrypt("退款 🙂"), encrypted);
  assert.notEqual(own.alias("plan"), other.alias("plan"));
});
