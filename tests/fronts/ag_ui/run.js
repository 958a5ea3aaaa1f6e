// One official AG-UI client. Each line of stdin is a run, and each line of stdout an event or the run's result.

import { createInterface } from "node:readline";

import { HttpAgent } from "@ag-ui/client";

const [url, threadId] = process.argv.slice(2);
const agent = new HttpAgent({ url, threadId });
const print = (line) => console.log(JSON.stringify(line));

for await (const line of createInterface(process.stdin)) {
  const { key, message, resume } = JSON.parse(line);
  agent.headers = { authorization: `Bearer ${key}` };
  if (message) {
    agent.addMessage({ id: crypto.randomUUID(), role: "user", content: message });
  }
  let error;
  try {
    await agent.runAgent(resume ? { resume } : {}, { onEvent: ({ event }) => print({ event }) });
  } catch (thrown) {
    error = String(thrown);
  }
  print({ result: { error, messages: agent.messages, interrupts: agent.pendingInterrupts } });
}
