"""Cases in which handlers wait in great numbers, or keep long journals."""

import functools
import time
from concurrent.futures import ThreadPoolExecutor

from benches.loads.case import CPU, PEAK, WORKER, Bench, Case, expect, single

_WAIT = single({"agent": "waiter"})
_CENSUS = single({"agent": "census"})
_SUBMITTERS = 16
_WOKEN = 100


def signal_waits(bench: Bench, size: int) -> None:
    """Each is a task of its own. The agent has 100 slots, so they can all begin only if none keeps one."""
    bench.worker()

    def submit(first: int) -> None:
        for number in range(first, size, _SUBMITTERS):
            bench.client.submit(_WAIT, task_id=f"wait-{number}")

    with ThreadPoolExecutor(_SUBMITTERS) as pool:
        list(pool.map(submit, range(_SUBMITTERS)))
    # The last ones stay on the worker for `suspend_after`.
    while (census := bench.client.run(_CENSUS))["begun"] < size or census["here"]:
        time.sleep(0.5)
    bench.figures[WORKER] = census["peak"] / 1e6
    bench.note = f"the worker's peak was {bench.figures[WORKER]:.0f} MB"

    for number in range(0, size, max(1, size // _WOKEN)):
        task = bench.client.task(f"wait-{number}")
        task.signal("go", number)
        expect(task.result(), number)


def journal(kind: str, bench: Bench, size: int) -> None:
    """Every entry is made once and replayed once."""
    bench.worker()
    plan = single({"agent": "journaler", "input": {"kind": kind, "count": size}, "backoff": "1ms"})
    with bench.measured():
        expect(bench.client.run(plan), size)
    bench.note = f"{1e6 * bench.figures[CPU] / size:.0f} µs of the server's CPU time for each entry"


CASES = [
    Case(
        "signal-waits", signal_waits, 100_000, "handlers", {PEAK: 150}, flat=WORKER, patience=10, restart=True
    ),
    Case("journal-steps", functools.partial(journal, "step"), 10_000, "entries", linear=CPU, patience=2),
    Case("journal-calls", functools.partial(journal, "call"), 10_000, "entries", linear=CPU, patience=2),
]
