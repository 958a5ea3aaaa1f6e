"""Content that repeats is stored once, and is still whole wherever it is read."""

import json

import pytest
from harness.crew import Crew
from harness.server import output_of

from loads.helpers import CONTENT_TABLES, content_rows, remove, restart, stored_bytes
from scripts.prose import prose

crew = Crew()

DOCUMENT = prose(300_000)
QUESTIONS = [f"question {number}" for number in range(30)]
TURNS = [prose(10_000, number) for number in range(40)]


def messages(count):
    return [{"role": "user", "content": turn} for turn in TURNS[:count]]


@crew.agent
async def reader(ctx, input):
    return input["doc"] == DOCUMENT and input["question"]


@crew.agent
async def talker(ctx, input):
    for count in range(1, len(TURNS) + 1):
        await ctx.chat("small", messages(count))
    return "done"


async def debater(ctx, input):
    return TURNS[2 * (input["round"] - 1) + (ctx.message.receiver == "against")]


async def scribe(ctx, input):
    count = len(input["board"])
    return {f"note{count}": TURNS[count]} if count < len(TURNS) else None


for name in ("favour", "against"):
    crew.agent(debater, name=name)
for name in ("left", "right"):
    crew.agent(scribe, name=name)


@crew.agent
async def judge(ctx, input):
    return {"converged": input["final"], "verdict": "done"}


@crew.agent
async def extender(ctx, input):
    return [*input, TURNS[len(input)]]


@crew.agent
async def keeper(ctx, input):
    for turn in TURNS:
        await ctx.memory.update("notes", lambda notes, turn=turn: [*(notes or []), turn])
    return "done"


def run(server, step, input=None, output="'done'"):
    task = server.run({"steps": {"a": step}, "output": "${{ " + output + " }}"}, input, timeout=120)
    return task.task_id, output_of(task)


def inputs_seen(task_id):
    return [each.input for each in crew.runs(task_id)]


# Each shape runs a task, and returns its id with values that its payloads must hold.


def document(server):
    step = {
        "for_each": "${{ input.questions }}",
        "agent": "reader",
        "input": {"doc": "${{ input.doc }}", "question": "${{ item }}"},
    }
    task_id, output = run(server, step, {"doc": DOCUMENT, "questions": QUESTIONS}, "steps.a.output")
    assert output == QUESTIONS
    return task_id, [{"doc": DOCUMENT, "question": question} for question in QUESTIONS]


def agent_loop(server):
    task_id, _ = run(server, {"agent": "talker"})
    return task_id, [messages(count + 1) for count in range(len(TURNS))]


def debate(server):
    step = {"debate": {"agents": ["favour", "against"], "judge": "judge", "max_rounds": len(TURNS) // 2}}
    task_id, transcript = run(server, {**step, "input": "a topic"}, output="steps.a.output.transcript")
    assert all(turn in json.dumps(transcript) for turn in TURNS)
    return task_id, inputs_seen(task_id)


def blackboard(server):
    step = {"blackboard": {"agents": [{"agent": "left"}, {"agent": "right"}], "max_turns": 4 * len(TURNS)}}
    task_id, board = run(server, {**step, "input": "a goal"}, output="steps.a.output")
    assert sorted(board.values()) == sorted(TURNS)
    return task_id, inputs_seen(task_id)


def repeat(server):
    step = {"agent": "extender", "input": "${{ previous | default([]) }}", "repeat": {"max": len(TURNS)}}
    task_id, output = run(server, step, output="steps.a.output")
    assert output == TURNS
    return task_id, [TURNS[: count + 1] for count in range(len(TURNS))]


def memory_update(server):
    task_id, _ = run(server, {"agent": "keeper"})
    return task_id, [TURNS[: count + 1] for count in range(len(TURNS))]


def canonical(value):
    """A model's request stands for its messages."""
    if isinstance(value, dict):
        value = value.get("messages", value)
    return json.dumps(value, sort_keys=True)


def check(rig, provider, shape, removal):
    server = rig.server(provider.config())
    empty = stored_bytes(rig.store)
    with crew.serving(server):
        task_id, values = shape(server)
    restart(server)

    export = rig.directory / "export.jsonl"
    export.write_text(server.cli("audit", "export").stdout, "utf-8")
    lines = map(json.loads, export.read_text("utf-8").splitlines())
    exported = {digest: text for line in lines for digest, text in line.get("payloads", {}).items()}
    wanted = set(map(canonical, values))
    missing = wanted - {canonical(json.loads(text)) for text in exported.values()}
    assert len(missing) == 0
    differing = [
        digest
        for digest, text in exported.items()
        if server.api.GetPayload(task_id=task_id, digest=digest).json != text
    ]
    assert differing == []
    assert not server.api.VerifyAudit().flaws
    server.cli("audit", "verify", "--file", export)
    assert stored_bytes(rig.store) - empty < sum(map(len, wanted)) / 4

    assert content_rows(rig.store)["chunks"] > 0
    remove(server, task_id, removal)
    assert content_rows(rig.store) == dict.fromkeys(CONTENT_TABLES, 0)
    assert not server.api.VerifyAudit().flaws


@pytest.mark.parametrize(("shape", "removal"), [(document, "erase"), (agent_loop, "prune")])
def test_repeated_content_is_stored_once_read_whole_and_removed_whole(rig, provider, shape, removal):
    check(rig, provider, shape, removal)


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("shape", "removal"),
    [(debate, "erase"), (blackboard, "prune"), (repeat, "prune"), (memory_update, "erase")],
)
def test_so_is_a_value_that_grows_in_a_pattern_or_in_memory(rig, provider, shape, removal):
    check(rig, provider, shape, removal)


def test_erasing_a_task_leaves_another_with_the_same_document_whole(server):
    plan = {"steps": {"a": {"value": {"doc": "${{ input }}"}}}, "output": "${{ steps.a.output }}"}
    erased, kept = server.run(plan, DOCUMENT), server.run(plan, DOCUMENT)
    server.api.EraseTask(task_id=erased.task_id)
    restart(server)

    assert output_of(server.task(kept.task_id)) == {"doc": DOCUMENT}
    assert not server.api.VerifyAudit().flaws


def test_inputs_that_were_queued_at_a_crash_reach_their_worker_whole(rig, server):
    input = {"doc": "${{ input.doc }}", "question": "${{ item }}"}
    step = {"for_each": "${{ input.questions }}", "agent": "reader", "input": input}
    task_id = server.submit({"steps": {"a": step}}, {"doc": DOCUMENT, "questions": QUESTIONS})
    server.event(task_id, "step.started", step="a[0]")
    restart(server)

    with crew.serving(server):
        assert output_of(server.wait(task_id)) == {"a": QUESTIONS}
