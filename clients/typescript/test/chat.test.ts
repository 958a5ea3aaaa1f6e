import assert from "node:assert/strict";
import { type ChildProcess, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { test, type TestContext } from "node:test";

import { Chat, Code, connect } from "../src/index.js";

const PLAN = `
name: desk
agents:
  clerk: {model: small, prompt: Be brief.}
steps:
  order: {question: "Which order?"}
  reply: {agent: clerk, input: "\${{ steps.order.output }}"}
output: \${{ steps.reply.output }}
`;

/** A model whose first reply never ends. Returns the server's config for it. */
async function model(t: TestContext): Promise<string> {
  let calls = 0;
  const provider = createServer((request, response) => {
    const send = (content: string, finish_reason: string | null) =>
      response.write(`data: ${JSON.stringify({ choices: [{ index: 0, delta: { content }, finish_reason }] })}\n\n`);
    request.resume();
    response.writeHead(200, { "content-type": "text/event-stream" });
    if (calls++ === 0) {
      send("Lost", null);
    } else {
      send("已发货", "stop");
      response.end("data: [DONE]\n\n");
    }
  });
  t.after(() => {
    provider.close();
    provider.closeAllConnections();
  });
  await once(provider.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${String((provider.address() as AddressInfo).port)}/v1`;
  return `[providers.p]\napi = "openai"\nbase_url = "${url}"\n[models.small]\nprovider = "p"\nmax_tokens = 50\n`;
}

/** Returns the address, and a way to kill the server and start it there again. */
async function serve(t: TestContext, key: string): Promise<{ address: string; restart: () => Promise<void> }> {
  const binary = resolve(process.env.RIPIENO_BIN ?? "../../target/debug/ripieno");
  const cwd = await mkdtemp(join(tmpdir(), "ripieno-"));
  await writeFile(join(cwd, "ripieno.toml"), await model(t));
  let running: { server: ChildProcess; closed: Promise<unknown> } | undefined;
  const stop = async () => {
    running?.server.kill("SIGKILL");
    await running?.closed;
  };
  const start = async (listen: string) => {
    const env = { RIPIENO_ADMIN_KEY: key, RIPIENO_LOG: "error" };
    const server = spawn(binary, ["serve", "--listen", listen], { cwd, env, stdio: ["ignore", "pipe", "inherit"] });
    running = { server, closed: once(server, "close") };
    for await (const line of createInterface(server.stdout)) {
      return line.replace("listening on http://", "");
    }
    throw new Error("the server exited without listening");
  };
  t.after(async () => {
    await stop();
    await rm(cwd, { recursive: true });
  });
  const address = await start("127.0.0.1:0");
  const restart = async () => {
    await stop();
    await start(address);
  };
  return { address, restart };
}

await test("a token holds a conversation through a question and a restart", { timeout: 120_000 }, async (t) => {
  const key = randomUUID();
  const { address, restart } = await serve(t, key);
  const admin = connect({ address, key });
  await admin.plans.putPlan({ plan: PLAN });
  const tokenFor = async (conversation: string) =>
    (await admin.conversations.createConversationToken({ conversation, planName: "desk" })).token;
  const conversation = new Chat({ address, key: await tokenFor("mine") });
  assert.deepEqual(await conversation.history(), []);

  const { taskId } = await conversation.send("我的包裹呢？", { id: "first" });
  assert.deepEqual(await conversation.send("我的包裹呢？", { id: "first" }), { taskId, answered: false });
  const texts: string[] = [];
  for await (const reply of conversation.follow(taskId)) {
    texts.push(reply.text);
    if (reply.question) {
      assert.equal((await conversation.history())[0]?.reply.question, "Which order?");
      assert.deepEqual(await conversation.send("A17"), { taskId, answered: true });
    } else if (reply.text === "Lost") {
      await restart();
    }
  }

  assert.deepEqual([...new Set(texts)], ["", "Lost", "已发货"]);
  const reply = { text: "已发货", question: "", awaitsApproval: false, done: true };
  assert.deepEqual(await conversation.history(), [{ taskId, message: "我的包裹呢？", reply }]);
  const stranger = new Chat({ address, key: await tokenFor("other") });
  await assert.rejects(stranger.follow(taskId).next(), { code: Code.NotFound });
});
