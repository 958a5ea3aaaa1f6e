"""Cases in which small tasks run beside one heavy act."""

from benches.loads.agents import megabyte
from benches.loads.case import STALL, Bench, Case, expect, single

_EACH = {"for_each": "${{ input }}"}
_WRITE = {**_EACH, "agent": "writer", "input": "${{ item }}"}
# The server gathers at most an eighth of its cap into one value.
_ROOMY = 2048 << 20


def fork(bench: Bench, size: int) -> None:
    bench.worker()
    steps = {"a": _WRITE, "last": {"agent": "echo", "input": "${{ steps.a.output | length }}"}}
    task = bench.client.submit({"steps": steps, "output": "${{ steps.last.output }}"}, [*range(size)])
    expect(task.result(), size)
    bench.server.settle()
    with bench.beside_small_tasks():
        expect(task.fork("last").result(), size)


def gather(bench: Bench, size: int) -> None:
    bench.worker()
    with bench.beside_small_tasks():
        expect(bench.client.run(single(_WRITE, "steps.a.output | length"), [*range(size)]), size)


def grounding(bench: Bench, size: int) -> None:
    """The agent repeats its input, in which every sentence has a figure."""
    bench.worker()
    sentences = " ".join(map(megabyte, range(size // 1000 + 1))).split(". ")
    text = "".join(f"{each} {7 * index}. " for index, each in enumerate(sentences))[: 1000 * size]
    plan = single({"agent": "echo", "input": "${{ input }}", "grounded": "mark"}, "steps.a.unsupported")
    with bench.beside_small_tasks():
        expect(bench.client.run(plan, text), [])


def approve(bench: Bench, size: int) -> None:
    steps = {"a": {**_EACH, "value": "${{ item }}"}, "go": {"approval": "Go on?", "after": "a"}}
    task = bench.client.submit({"steps": steps, "output": "${{ steps.a.output | length }}"}, [*range(size)])
    bench.await_approval(task)
    bench.server.settle()
    bench.restart()
    with bench.beside_small_tasks():
        task.approve("go")
        expect(task.result(), size)


def rate(bench: Bench, size: int) -> None:
    task = bench.client.submit(single({**_EACH, "value": "${{ item }}"}), [*range(size)])
    expect(len(task.result()), size)
    bench.server.settle()
    bench.restart()
    with bench.beside_small_tasks():
        task.rate(5)


_BRIEF = {STALL: 100}
CASES = [
    Case("fork", fork, 200, "MB", _BRIEF, cap=_ROOMY),
    Case("fork-refused", fork, 200, "MB", outcomes=("refused",), restart=True),
    Case("gather", gather, 225, "MB", _BRIEF, cap=_ROOMY),
    Case("gather-refused", gather, 225, "MB", outcomes=("refused",), restart=True),
    Case("grounding", grounding, 15_000, "KB", _BRIEF),
    Case("approve", approve, 100_000, "steps", _BRIEF),
    Case("rate", rate, 100_000, "steps", _BRIEF),
]
