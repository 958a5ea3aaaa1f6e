"""Signals, sleeps, questions and approvals in Python handlers, and when a waiting handler is suspended."""

import asyncio
import gc
import json
import threading
import time
import urllib.request
import weakref
from dataclasses import dataclass

import pytest
from durable.python_support import alone, statuses, until_suspended, until_waiting
from harness.crew import Crew, failure, output, question
from harness.waiting import until

from ripieno import AsyncClient, Client, InvalidArgument, Rejected

crew = Crew()
SQLITE = pytest.mark.stores("sqlite")


@pytest.fixture(scope="module")
def node(shared_rig):
    server = shared_rig.server('[server]\nsuspend_after = "200ms"')
    with crew.serving(server):
        yield server


@pytest.fixture(scope="module")
def client(node):
    with Client(node.address) as made:
        yield made


def let_offers_come(client):
    """Returns once a handler that began to wait later has been suspended, twice over."""
    for _ in range(2):
        task = client.submit(alone("listener"), 1)
        until_suspended(task)
        task.cancel()


@crew.agent(slots=1, retries=0)
async def listener(ctx, input):
    try:
        return [await ctx.wait("ci") for _ in range(input)]
    except Exception:
        return "swallowed"


@crew.agent(slots=1, retries=0)
def plain_listener(ctx, input):
    try:
        return [ctx.wait("ci") for _ in range(input)]
    except Exception:
        return "swallowed"


@pytest.mark.parametrize("agent", ["listener", "plain_listener"])
def test_a_long_wait_leaves_the_worker_and_the_handler_goes_on_after_it(client, agent):
    task = client.submit(alone(agent), 3)
    until_suspended(task)
    until(lambda: crew.runs(task)[0].cancelled)

    for value, id in [({"green": False}, "a"), ("a copy", "a"), (None, None), ("最后", None)]:
        task.signal("ci", value, id=id)

    assert output(task) == [{"green": False}, None, "最后"]
    assert "failed" not in statuses(task)


def test_a_short_wait_costs_no_replay(rig):
    server = rig.server()
    with crew.serving(server), Client(server.address) as client:
        task = client.submit(alone("listener"), 1)
        until_waiting(task)
        task.signal("ci", 1)

        assert (output(task), statuses(task)) == ([1], ["succeeded"])


@crew.agent
async def sleeper(ctx, input):
    began = await ctx.step("began", time.time)
    await ctx.sleep("3s")
    await ctx.sleep(-5)
    return time.time() - began


def test_a_sleep_outlasts_the_attempts_timeout(client):
    task = client.submit(alone("sleeper", timeout="2500ms", retries=0))

    assert output(task) >= 3
    assert statuses(task)[0] == "suspended"


@crew.agent
async def impatient(ctx, input):
    try:
        return await ctx.wait("never", timeout="50ms")
    except TimeoutError:
        if not input:
            raise
    await ctx.call("echo", "gave up")
    return await ctx.wait("next")


def test_a_timeout_is_replayed_as_a_timeout(client):
    task = client.submit(alone("impatient"), True)
    until(lambda: crew.runs(task, "echo"))
    until_suspended(task)

    task.signal("never", "too late")
    task.signal("next", "went on")

    assert output(task) == "went on"


def test_a_timeout_that_is_not_caught_fails_the_step_with_its_code(client):
    assert failure(client.submit(alone("impatient", retries=0), False)).code == "timeout"


@dataclass
class Hint:
    line: int


@crew.agent
async def asker(ctx, input):
    hint = await ctx.ask("Which line?", schema=Hint)
    return [hint.line, await ctx.ask("Why?")]


@crew.agent
def plain_asker(ctx, input):
    hint = ctx.ask("Which line?", schema={"type": "object", "properties": {"line": {"type": "integer"}}})
    return [hint["line"], ctx.ask("Why?")]


@pytest.mark.parametrize("agent", ["asker", "plain_asker"])
def test_a_question_takes_only_an_answer_that_fits_its_schema(client, agent):
    task = client.submit(alone(agent))
    asked = question(task)
    assert (asked.kind, asked.question) == ("question", "Which line?")
    assert task.load(asked.schema)["properties"]["line"]["type"] == "integer"
    until_suspended(task)

    with pytest.raises(InvalidArgument, match="line"):
        task.answer({"line": "seven"})
    task.answer({"line": 7}, step=asked)
    assert question(task).question == "Why?"
    task.answer("because")

    assert output(task) == [7, "because"]


def test_the_async_client_signals_answers_and_reads_attempts(node, client):
    async def main():
        async with AsyncClient(node.address) as own:
            asked, listening = await own.submit(alone("asker")), await own.submit(alone("listener"), 1)
            await listening.signal("ci", 1, id="a")
            for answer in ({"line": 7}, "because"):
                await asyncio.to_thread(question, client.task(asked.id))
                await asked.answer(answer)
            outputs = [await asked.result(30), await listening.result(30)]
            return outputs, (await asked.attempts("one"))[-1].status, await asked.calls()

    assert asyncio.run(main()) == ([[7, "because"], [1]], "succeeded", [])


@crew.agent
async def merger(ctx, input):
    try:
        return await ctx.approval("Merge this?", {"patch": 1})
    except Rejected as rejection:
        if not input:
            raise
        return rejection.message


def test_an_approval_gives_its_verdict_and_a_rejection_raises(client):
    approved, caught, uncaught = (client.submit(alone("merger"), input) for input in (True, True, False))
    assert approved.load(question(approved).content) == {"patch": 1}

    approved.approve(question(approved), {"patch": 2}, comment="smaller")
    caught.reject(question(caught), comment="too large")
    uncaught.reject(question(uncaught))

    assert output(approved) == {"approved": True, "comment": "smaller", "value": {"patch": 2}}
    assert "too large" in output(caught)
    assert (failure(uncaught).code, statuses(uncaught).count("failed")) == ("rejected", 1)


@crew.agent
async def delegator(ctx, input):
    return await ctx.call("merger", True)


def test_a_caller_waits_for_as_long_as_its_child_waits_for_a_person(client):
    task = client.submit(alone("delegator", timeout="2500ms", retries=0))
    asked = question(task)
    until_suspended(task)
    output(client.submit(alone("sleeper")))

    task.approve(asked)

    assert output(task)["approved"]


@crew.agent
async def callback(ctx, input):
    await ctx.call("echo", await ctx.signal_url("ci"))
    return await ctx.wait("ci")


def test_a_signals_address_is_the_same_on_every_attempt_and_sends_the_signal(client):
    task = client.submit(alone("callback"))
    until_waiting(task)
    until_suspended(task)
    [run] = crew.runs(task, "echo")

    body = json.dumps({"green": True}).encode()
    urllib.request.urlopen(
        urllib.request.Request(run.input, body, {"content-type": "application/json"})
    ).close()

    assert output(task) == {"green": True}
    assert len(crew.runs(task, "echo")) == 1


@crew.agent
async def racer(ctx, input):
    waits = [asyncio.create_task(ctx.ask("Go on?")), asyncio.create_task(ctx.wait("stop"))]
    [first], [loser] = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    loser.cancel()
    return [first.result(), await ctx.wait("end")]


def test_a_wait_that_is_cancelled_is_withdrawn_and_loses_the_race_again_in_a_replay(client):
    task = client.submit(alone("racer"))
    question(task)
    until_suspended(task)

    task.signal("stop", "stopped")
    until(lambda: not task.approvals())
    until(lambda: statuses(task).count("suspended") == 2)
    task.signal("end", "ended")

    assert output(task) == ["stopped", "ended"]


@crew.agent
async def grouped(ctx, input):
    async def sibling():
        await crew.gate(ctx.task_id)
        if ctx.attempt == 1:
            raise RuntimeError("a slip")

    async with asyncio.TaskGroup() as group:
        waiting = group.create_task(ctx.wait("ci"))
        group.create_task(sibling())
    return waiting.result()


def test_a_wait_that_the_handlers_failure_cancels_is_there_for_the_retry(client):
    task = client.submit(alone("grouped"))
    until_waiting(task)
    crew.open(task)
    until(lambda: len(statuses(task)) > 1)

    task.signal("ci", "green")

    assert output(task) == "green"


def block_until_open(gate):
    while gate not in crew._gates:
        time.sleep(0.005)


@crew.agent
async def busy(ctx, input):
    gate, wait = ctx.task_id, ctx.wait("ci")
    if input == "gather":
        await asyncio.gather(wait, crew.gate(gate))
    elif input == "to_thread":
        await asyncio.gather(wait, asyncio.to_thread(block_until_open, gate))
    elif input == "step":
        await asyncio.gather(wait, ctx.step("slow", block_until_open, gate))
    elif input == "in a step":
        await ctx.step("slow", lambda: wait)
    elif input == "timer":
        async with asyncio.timeout(600):
            await wait
    elif input == "task":
        event = asyncio.Event()
        background = asyncio.create_task(event.wait())
        await wait
        background.cancel()
    elif input == "thread":
        threading.Thread(target=block_until_open, args=(gate,)).start()
        await wait


@crew.agent
def plain_busy(ctx, input):
    threading.Thread(target=block_until_open, args=(ctx.task_id,)).start()
    ctx.wait("ci")


@SQLITE
def test_a_handler_that_has_other_work_is_not_suspended(client):
    tasks = {}
    cases = [("busy", how) for how in ("gather", "to_thread", "step", "in a step", "timer", "task", "thread")]
    # A thread counts against every handler that began before it, so those that start one come first.
    for agent, how in sorted(
        [*cases, ("plain_busy", "plain thread")], key=lambda case: "thread" not in case[1]
    ):
        tasks[how] = client.submit(alone(agent), how)
        until_waiting(tasks[how])
    let_offers_come(client)

    for task in tasks.values():
        task.signal("ci")
        crew.open(task)

    assert all(output(task) is None for task in tasks.values())
    assert {how: statuses(task) for how, task in tasks.items()} == {how: ["succeeded"] for how in tasks}


@SQLITE
def test_it_is_suspended_once_that_work_is_done(client):
    task = client.submit(alone("busy"), "gather")
    until_waiting(task)
    let_offers_come(client)

    crew.open(task)

    until_suspended(task)
    task.cancel()


class Ballast:
    pass


ballast = weakref.WeakSet()


@crew.agent
async def joiner(ctx, input):
    ballast.add(held := Ballast())

    async def wait(name):
        return await ctx.wait(name) if held else None

    if input == "gather":
        return await asyncio.gather(wait("a"), wait("b"))
    if input == "as_completed":
        return sorted([await each for each in asyncio.as_completed([wait("a"), wait("b")])])
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(wait(name)) for name in "ab"]
        if input == "wait":
            await asyncio.wait(tasks)
    return [task.result() for task in tasks]


@SQLITE
@pytest.mark.parametrize("how", ["gather", "as_completed", "wait", "group"])
def test_a_handler_whose_tasks_all_wait_is_suspended_and_leaves_nothing_behind(client, caplog, how):
    task = client.submit(alone("joiner"), how)
    until_suspended(task)
    until(lambda: gc.collect() >= 0 and not ballast)

    task.signal("a", 1)
    task.signal("b", 2)

    assert output(task) == [1, 2]
    assert not [record for record in caplog.records if record.name == "asyncio"]
