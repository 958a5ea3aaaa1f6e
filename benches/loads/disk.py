"""Cases in which a value grows by a turn at a time, and is recorded whole each time."""

from benches.loads.agents import turn
from benches.loads.case import STORE, Bench, Case, Plan, expect, single


def _grow(bench: Bench, plan: Plan, size: int) -> None:
    bench.worker()
    with bench.measured():
        expect(bench.client.run(plan, size), size)
    bench.verify()


def agent_loop(bench: Bench, size: int) -> None:
    bench.worker()
    with bench.measured():
        task = bench.client.submit(single({"agent": "talker", "input": size}))
        expect(task.result(), size)
    turns = []
    for number, event in enumerate(task.events(types=["call.started"])):
        turns.append(turn(number))
        assert event.message and event.message.payload
        request = task.load(event.message.payload)
        expect([message["content"] for message in request["messages"]], turns)
    expect(len(turns), size)


def debate(bench: Bench, size: int) -> None:
    rounds = max(1, size // 2)
    step = {"debate": {"agents": ["favour", "against"], "judge": "judge", "max_rounds": rounds}}
    _grow(bench, single(step, "steps.a.output.transcript | length"), 2 * rounds)


def blackboard(bench: Bench, size: int) -> None:
    board = {"agents": [{"agent": "left"}, {"agent": "right"}], "max_turns": 4 * size}
    _grow(bench, single({"blackboard": board, "input": size}, "steps.a.output | length"), size)


def repeat(bench: Bench, size: int) -> None:
    step = {"agent": "extender", "input": "${{ previous | default([]) }}", "repeat": {"max": size}}
    _grow(bench, single(step, "steps.a.output | length"), size)


def memory_update(bench: Bench, size: int) -> None:
    _grow(bench, single({"agent": "keeper", "input": size}), size)


CASES = [
    Case(run.__name__.replace("_", "-"), run, 1000, "turns", {STORE: 30}, linear=STORE)
    for run in (agent_loop, debate, blackboard, repeat, memory_update)
]
