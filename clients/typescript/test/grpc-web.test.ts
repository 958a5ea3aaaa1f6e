import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { test, type TestContext } from "node:test";

import { Code } from "@connectrpc/connect";

import { connect, TaskStatus } from "../src/index.js";

const PLAN = `
name: greet
steps:
  greeting:
    value: \${{ input.word }}, world
output:
  text: \${{ steps.greeting.output }}
  id: \${{ input.id }}
`;

async function serve(t: TestContext, key: string): Promise<string> {
  const binary = resolve(process.env.RIPIENO_BIN ?? "../../target/debug/ripieno");
  const directory = await mkdtemp(join(tmpdir(), "ripieno-"));
  const server = spawn(binary, ["serve", "--listen", "127.0.0.1:0"], {
    cwd: directory,
    env: { RIPIENO_ADMIN_KEY: key, RIPIENO_LOG: "warn" },
    stdio: ["ignore", "pipe", "inherit"],
  });
  const closed = new Promise((done) => server.once("close", done));
  t.after(async () => {
    server.kill("SIGKILL");
    await closed;
    await rm(directory, { recursive: true });
  });
  await once(server, "spawn");
  for await (const line of createInterface(server.stdout)) {
    return line.replace("listening on http://", "");
  }
  throw new Error("the server exited without listening");
}

await test("a plan runs and is watched over gRPC-Web, only with a key", { timeout: 60_000 }, async (t) => {
  const key = randomUUID();
  const address = await serve(t, key);
  const request = {
    source: { case: "plan", value: PLAN },
    argument: { case: "inputJson", value: '{"word": "你好", "id": 9007199254740993}' },
  } as const;

  await assert.rejects(connect({ address }).tasks.runTask(request), { code: Code.Unauthenticated });

  const ripieno = connect({ address, key });
  const { task } = await ripieno.tasks.runTask(request);
  assert.equal(task?.status, TaskStatus.SUCCEEDED);
  assert.equal(task.outputJson, '{"text":"你好, world","id":9007199254740993}');

  const types: string[] = [];
  for await (const { events } of ripieno.events.watchEvents({ taskId: task.taskId })) {
    types.push(...events.map((event) => event.type));
  }
  assert.deepEqual(types, ["task.submitted", "step.succeeded", "task.succeeded"]);
});
