"""Cases in which work waits for room, or for a database that is far away."""

import time
from concurrent.futures import ThreadPoolExecutor

from benches.loads.case import Bench, Case, Wrong, expect, single

SLOW_CALL_SECONDS = 20

_ROUNDS, _WAIT = "time ÷ one call's", "another task's call, ms"
_FINISHED = "finished ÷ what the steps allow"
_HITS = "time of hits ÷ misses"
_EACH = {"for_each": "${{ input }}", "input": "${{ item }}"}


def slow_calls(bench: Bench, size: int) -> None:
    seconds = SLOW_CALL_SECONDS / bench.shrink
    began = time.perf_counter()
    task = bench.client.submit(single({**_EACH, "agent": "helper"}), [f"<slowly> {n}" for n in range(size)])
    time.sleep(seconds / 10)
    asked = time.perf_counter()
    bench.client.run(single({"agent": "helper", "input": "at once"}))
    bench.figures[_WAIT] = 1000 * (time.perf_counter() - asked)
    expect(len(task.result()), size)
    bench.figures[_ROUNDS] = (time.perf_counter() - began) / seconds


def overload(bench: Bench, size: int) -> None:
    """The worker serves at most 800 steps a second. What it has done is counted as the last task arrives."""
    bench.worker()
    step = {"agent": "busy", "input": 0.01 * bench.shrink}
    steps = {"a": step, "b": {**step, "after": "a"}, "c": {**step, "after": "b"}}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(bench.client.submit, [{"steps": steps}] * size))
    served = bench.client.run(single({"agent": "tally"}))
    allowed = sum(served.values()) / len(steps)
    bench.note = f"{served.get('c', 0):,} finished, with steps enough for {allowed:,.0f}"
    if allowed > 0.8 * size:
        raise Wrong("the tasks did not arrive faster than they were served")
    bench.figures[_FINISHED] = served.get("c", 0) / max(allowed, 1)


def cache_hits(bench: Bench, size: int) -> None:
    bench.worker()
    plan, items = single({**_EACH, "agent": "echo", "cache": "1h"}), [*range(size)]
    began = time.perf_counter()
    expect(bench.client.run(plan, items), items)
    missed = time.perf_counter()
    with bench.measured():
        task = bench.client.submit(plan, items)
        expect(task.result(), items)
    bench.figures[_HITS] = (time.perf_counter() - missed) / (missed - began)
    expect(len(list(task.events(types=["attempt.assigned"]))), 0)


CASES = [
    Case("slow-calls", slow_calls, 500, "agents", {_ROUNDS: 1.5, _WAIT: 1000}),
    Case("overload", overload, 10_000, "tasks", at_least={_FINISHED: 0.9}),
    Case("cache-hits", cache_hits, 5000, "steps", {_HITS: 1}, store="distant postgres"),
]
