"""More work than there is room for: it finishes, in a sensible order, and no timeout is spent in a queue."""

import itertools

import pytest
from harness.crew import Crew
from harness.provider import Answer, Gate
from harness.server import output_of
from harness.waiting import until

from loads.helpers import chat, let_pass

pytestmark = pytest.mark.stores("sqlite")

crew = Crew()

HELPER = '[agents.helper]\nmodel = "small"\n'


@crew.agent(slots=4)
async def recursive(ctx, input):
    await crew.gate("backlog")
    return "bottom" if input == 0 else await ctx.call("recursive", input - 1)


@crew.agent(slots=1)
async def scarce(ctx, input):
    if input == "block":
        await crew.gate(ctx.task_id)
    return input


@crew.agent(slots=32)
async def caller(ctx, input):
    return await ctx.call("scarce", input)


def one(agent, **keys):
    return {
        "steps": {"a": {"agent": agent, "input": "${{ input }}", **keys}},
        "output": "${{ steps.a.output }}",
    }


def each(agent, **keys):
    return one(agent, for_each="${{ input }}", input="${{ item }}", **keys)


def test_a_backlog_of_an_agent_that_calls_itself_finishes(rig):
    server = rig.server("[limits]\nopen_streams = 16")
    with crew.serving(server):
        ends = server.watch(types=["task.succeeded", "task.failed"])
        tasks = {server.submit(one("recursive"), 1) for _ in range(60)}
        crew.open("backlog")
        outputs = {event.task_id: event.output.json for event in itertools.islice(ends, len(tasks))}
    assert outputs == dict.fromkeys(tasks, '"bottom"')


def test_a_caller_uses_no_timeout_while_its_call_waits_for_a_slot(server):
    with crew.serving(server):
        blocker = server.submit(one("scarce"), "block")
        until(lambda: crew.runs(blocker))
        task_id = server.submit(each("caller", timeout="2s", retries=0), [*range(20)])
        until(lambda: server.agents()["scarce"].queued)
        let_pass(server, "2500ms")
        crew.open(blocker)
        assert output_of(server.wait(task_id)) == [*range(20)]


def test_a_caller_still_times_out_while_its_call_is_being_served(server):
    with crew.serving(server):
        assert server.run(one("caller", timeout="300ms", retries=0), "block").error.code == "timeout"


def test_a_prompt_agent_uses_no_timeout_while_it_waits_for_its_provider_to_have_room(rig, provider):
    server = rig.server(provider.config(provider_keys="concurrency = 2") + HELPER)
    gate = Gate()
    provider.script(Answer(gate=gate), Answer(gate=gate))
    blockers = [chat(server, str(number), future=True) for number in range(2)]
    until(lambda: provider.in_flight == 2)
    task_id = server.submit(each("helper", timeout="2s", retries=0), [f"n{number}" for number in range(20)])
    let_pass(server, "2500ms")
    gate.open()

    assert output_of(server.wait(task_id)) == ["ok"] * 20
    assert [call.result().reply.text for call in blockers] == ["ok"] * 2
    assert (len(provider.calls), provider.peak) == (22, 2)


def test_a_prompt_agent_still_times_out_while_its_provider_is_answering(rig, provider):
    server = rig.server(provider.config() + HELPER)
    provider.answer = Answer(gate=Gate())
    assert server.run(one("helper", timeout="300ms", retries=0), "hello").error.code == "timeout"


@pytest.mark.parametrize(
    ("limits", "elements", "at_once"),
    [("", 300, 300), ("[limits]\nbuiltin_attempts = 16", 20, 14)],
    ids=["by default", "under a limit"],
)
def test_slow_prompt_agents_run_at_once_and_leave_room_for_another_task(
    rig, provider, limits, elements, at_once
):
    server = rig.server(provider.config() + HELPER + limits)
    gate = Gate()
    provider.answer = lambda call: Answer(gate=gate if b"slow" in call.raw else None)
    task_id = server.submit(each("helper"), [f"slow {number}" for number in range(elements)])
    until(lambda: provider.in_flight >= at_once)

    assert server.output(one("helper"), "instant") == "ok"
    assert len(provider.calls) == at_once + 1
    gate.open()
    assert output_of(server.wait(task_id)) == ["ok"] * elements


def serve(worker, count):
    """Answers `count` assignments one by one, and returns the task of each."""
    tasks = []
    for _ in range(count):
        assignment = worker.take()
        tasks.append(assignment.message.task_id)
        worker.succeed(assignment)
    return tasks


def test_tasks_that_have_started_are_served_before_new_ones(rig, server):
    steps = {
        "a": {"agent": "echo"},
        "b": {"agent": "echo", "after": "a"},
        "c": {"agent": "echo", "after": "b"},
    }
    tasks = [server.submit({"steps": steps}, task_id=f"t{number}") for number in range(12)]
    order = serve(rig.raw_worker(server), 3 * len(tasks))

    # One task is admitted in each round of turns, and a task needs as many rounds as it has steps.
    for served in range(len(order)):
        under_way = set(order[:served]) & set(order[served:])
        assert len(under_way) <= len(steps), order
    assert list(dict.fromkeys(order)) == tasks


def test_a_large_task_and_a_small_one_take_turns(rig, server):
    server.submit(each("echo"), [*range(100)], task_id="large")
    worker = rig.raw_worker(server)
    serve(worker, 3)
    server.submit(each("echo"), [*range(6)], task_id="small")

    order = serve(worker, 15)
    assert order.count("small") == 6, order
    assert max(len(list(run)) for _, run in itertools.groupby(order[:12])) <= 3, order
