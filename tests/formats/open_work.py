"""What the stores hold from format 2 on: each kind of wait and state that it added, left open."""

import contextlib
import threading
from urllib.parse import urlsplit

import yaml
from harness.crew import Crew, output, question, steps
from harness.provider import Answer
from harness.waiting import PATIENCE, until

from ripieno import Isolation, Worker

CONFIG = '[agents."@plan"]\nallow_tools = ["refund"]\n'
LARGE = "".join(f"line {number} 你好\n" for number in range(3000))
TRUE, FALSE = "Its body is of steel.", "The kettle is high-end."
WAITS = ("signal", "question", "approval", "tool", "sleep")

PATIENT = "steps: {a: {agent: patient, input: '${{ input }}'}}\noutput: ${{ steps.a.output }}"
STEPS = """
steps:
  tool: {tool: refund, input: {order: A17}}
  wait: {wait: go}
  question: {question: How many?, output_schema: {type: integer}}
  unread: {wait: early, after: wait}
  sleep: {sleep: 5s}
"""
READER = "steps: {go: {wait: go}, read: {agent: reader, input: '${{ input.file }}', after: go}}"
LONG = """
steps:
  each: {for_each: "${{ range(1000) | list }}", value: 1}
  go: {wait: go, after: each}
output: ${{ (steps.each.output | sum) + steps.go.output }}
"""
JUDGED = """
steps: {write: {agent: writer, input: The kettle is made of steel., grounded: {judge: checker}}}
output: ${{ steps.write.unsupported }}
"""
FACTS = "memory: {knowledge: {space: facts, writers: [guesser, stocktaker]}}\n"
GUESS = FACTS + "steps: {a: {agent: guesser, grounded: mark}}"
RECALL = FACTS + "steps: {a: {value: '${{ memory.knowledge.bridge }}'}}"
ISOLATED = FACTS + "steps: {go: {wait: go}, a: {agent: stocktaker, after: go}}"
SUPPORT = """
name: support
steps: {reply: {agent: clerk, input: "${{ conversation.messages }}"}}
output: ${{ steps.reply.output }}
"""
SCHEDULED = "name: scheduled\ntriggers: [{every: 1s, input: 7}]\nsteps: {a: {value: '${{ input }}'}}"
SUBSCRIBER = "name: subscriber\ntriggers: [{topic: orders}]\nsteps: {a: {value: '${{ input }}'}}"

crew = Crew()
# The side effects of this process, as a task's id and a name.
effects = []
signal_urls = {}


def effect(task_id, name, result=None):
    effects.append((task_id, name))
    return result


async def refund(ctx, order: str) -> str:
    return effect(ctx.task_id, "refund", f"refunded {order}")


async def ask_model(ctx):
    return (await ctx.chat("small", [{"role": "user", "content": "hi"}], max_tokens=5)).text


@crew.agent
async def patient(ctx, input):
    large = await ctx.step("before", effect, ctx.task_id, "before", LARGE if input == "signal" else "")
    before = await ask_model(ctx)
    await ctx.call("echo", input, key="echo")
    await ctx.memory.update("count", lambda count: (count or 0) + 1)
    match input:
        case "signal":
            signal_urls[ctx.task_id] = await ctx.signal_url("go")
            got = [await ctx.wait("go"), large == LARGE]
        case "question":
            got = await ctx.ask("Which?")
        case "approval":
            got = (await ctx.approval("Well?", "draft"))["value"]
        case "tool":
            got = await ctx.tool("refund", {"order": "B2"})
        case "sleep":
            got = await ctx.sleep("5s")
    await ctx.step("after", effect, ctx.task_id, "after")
    return [before, got, await ask_model(ctx), (await ctx.memory.get("count")).value]


@crew.agent
async def reader(ctx, input):
    return (await ctx.files.read(input)).decode() == LARGE


@crew.agent
async def writer(ctx, input):
    return effect(ctx.task_id, "write", f"{TRUE} {FALSE}")


@crew.agent
async def checker(ctx, input):
    await crew.gate(ctx.task_id)
    found = ["steel" in claim["text"] for claim in input["claims"]]
    return {"verdicts": [{"supported": each, "passage": 0 if each else None} for each in found]}


@crew.agent
async def guesser(ctx, input):
    await ctx.memory.put("bridge", "The bridge is 4711 metres long.", layer="knowledge")


@crew.agent
async def stocktaker(ctx, input):
    stock = (await ctx.memory.get("stock", layer="knowledge")).value
    await ctx.memory.put("stock", 0, layer="knowledge")
    return [stock, await ctx.tool("refund", {"order": "C3"})]


@crew.agent
async def clerk(ctx, input):
    reply = await ask_model(ctx)
    await ctx.memory.update("turns", lambda turns: (turns or 0) + 1, layer="conversation")
    if input[-1]["content"] == "two":
        await crew.gate(ctx.task_id)
    turns = (await ctx.memory.get("turns", layer="conversation")).value
    return f"{reply} {turns} {len(input)}"


@contextlib.contextmanager
def serving(server):
    effects.clear()
    for gate in ("judged", "turn-two"):
        crew.close(gate)
    tools = Worker(server.address, server.key, grace=0)
    tools.tool(confirm=True)(refund)
    thread = threading.Thread(target=tools.run, daemon=True)
    thread.start()
    try:
        with crew.serving(server):
            until(lambda: (agent := server.agents().get("refund")) and agent.workers)
            yield
    finally:
        tools.drain()
        thread.join(PATIENCE)


def say(client, text):
    return client.submit("support", text, conversation="c1", user="ann", task_id=f"turn-{text}")


def trigger(client, plan):
    return next(each for each in client.triggers() if each.plan == plan)


def tried(value):
    return {"name": "tried", "steps": {"a": {"value": value}}}


def begin(desk, provider, store):
    """Returns what the test needs to know. The server has to be killed at once, before the sleeps end."""
    client = desk.client
    provider.answer = Answer("then")
    for plan in (SUPPORT, SCHEDULED, SUBSCRIBER):
        desk.store(plan)
    desk.start(LONG, task_id="long")
    client.publish("orders", 1, id="first")
    client.put_plan(tried("current"))
    client.put_plan(tried("trial"), share=0.5)

    file = client.files.put(LARGE.encode(), name="large.txt")
    client.submit(
        {"name": "files", **yaml.safe_load(READER)}, {"file": file, "large": LARGE}, task_id="files"
    )

    client.set_budget("user:ann", calls=3)
    output(say(client, "one"))
    running = say(client, "two")
    until(lambda: running.memory.get("turns", layer="conversation").value == 2)
    say(client, "three")

    desk.output(GUESS)
    facts = client.knowledge("facts")
    facts.put("stock", 5)
    isolation = Isolation(tools={"refund": "stood in"})
    client.submit({"name": "isolated", **yaml.safe_load(ISOLATED)}, task_id="isolated", isolation=isolation)
    facts.put("stock", 6)
    assert facts.search("bridge")

    judged = desk.start(JUDGED, task_id="judged")
    until(lambda: crew.runs(judged, "checker"))
    until(lambda: trigger(client, "scheduled").last_task_id)
    until(lambda: store.sql("SELECT chain FROM snapshots") == [("long",)])

    for wait in WAITS:
        desk.start(PATIENT, wait, task_id=wait)
    task = desk.start(STEPS, task_id="steps")
    task.signal("early", "kept", id="once")
    question(task, "tool")
    for wait in WAITS:
        desk.server.event(wait, "attempt.suspended")
    assert steps(task)["sleep"].status == client.task("sleep").steps()[-1].status == "waiting"
    url = urlsplit(signal_urls["signal"])
    return {"signal_path": url._replace(scheme="", netloc="").geturl()}
