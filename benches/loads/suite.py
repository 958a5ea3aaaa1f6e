"""Runs each case at a tenth of its size and at its size. Whatever becomes of the server is a result."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import grpc

from benches import nodes
from benches.loads import conversations, disk, durable, files, growth, memory, queues, report, search, stalls
from benches.loads.cap import cgroup
from benches.loads.case import PEAK, STORE, Bench, Case, Wrong, expect, single
from benches.loads.server import Server
from benches.programs import build_load, provider, sqlite_bytes
from ripieno import Client, RipienoError

CASES = [
    *memory.CASES,
    *disk.CASES,
    *queues.CASES,
    *growth.CASES,
    *stalls.CASES,
    *conversations.CASES,
    *durable.CASES,
    *files.CASES,
    *search.CASES,
]

_FAILURES = (RipienoError, Wrong, RuntimeError, OSError, grpc.RpcError, subprocess.CalledProcessError)


@dataclass(frozen=True)
class Options:
    shrink: int
    # For one run, and again for its restart.
    limit_seconds: float
    parent_cgroup: Path | None


def run(cases: Sequence[Case], options: Options) -> str:
    build_load()
    began, pairs = time.monotonic(), []
    for case in cases:
        small = max(1, case.size // options.shrink // 10)
        large = case.size if options.shrink == 1 else 10 * small
        pairs.append(report.Pair(case, _run(case, small, options), _run(case, large, options)))
    return report.text(pairs, options.shrink, time.monotonic() - began)


def _run(case: Case, size: int, options: Options) -> report.Result:
    began = time.monotonic()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ripieno-bench-")))
        group = stack.enter_context(cgroup(case.cap, options.parent_cgroup))
        db = str(folder / "ripieno.db") if case.store == "sqlite" else _postgres(stack, case)
        base_url = stack.enter_context(provider(queues.SLOW_CALL_SECONDS / options.shrink))
        (folder / "ripieno.toml").write_text(_config(case, base_url, in_cgroup=bool(group)), "utf-8")
        deadline = time.monotonic() + case.patience * options.limit_seconds
        server = Server(folder, db, case.cap, group, deadline)
        stack.callback(server.kill)
        client = stack.enter_context(Client(server.url, key="", retry_for=3))
        bench = Bench(server, client, stack.enter_context(ExitStack()), db, options.shrink)

        outcome = _outcome(bench, lambda: _start_and_run(case, bench, size))
        bench.stack.close()
        server.kill()
        bench.figures[PEAK] = max(server.peak / 1e6, bench.figures.get(PEAK, 0))
        cap_kind = f"a cgroup (v{group.version})" if group else "a watcher that kills the server"
        result = report.Result(size, outcome, bench.note, bench.figures, cap_kind)
        if case.restart:
            server.deadline = time.monotonic() + options.limit_seconds
            result.restart = _outcome(bench, lambda: _restart(bench))
            server.kill()
            result.restart_peak = server.peak / 1e6
        if case.store == "sqlite":
            result.figures[STORE] = sqlite_bytes(Path(db)) / 1e6
    print(
        f"{case.name}, {size:,} {case.unit}: {outcome}, in {time.monotonic() - began:.1f} s", file=sys.stderr
    )
    return result


def _start_and_run(case: Case, bench: Bench, size: int) -> None:
    bench.server.start()
    with bench.measured():
        case.run(bench, size)


def _outcome(bench: Bench, act: Callable[[], None]) -> str:
    try:
        act()
    except _FAILURES as error:
        if isinstance(error, RipienoError) and error.code == "limit_exceeded":
            bench.note = error.message
            return bench.server.death() or "refused"
        return bench.server.death(patience=1) or f"failed: {' '.join(str(error).split())[:100]}"
    return bench.server.death() or "done"


def _restart(bench: Bench) -> None:
    bench.server.start()
    bench.server.settle()
    with Client(bench.server.url, key="", retry_for=3) as client:
        expect(client.run(single({"value": 1})), 1)


def _config(case: Case, base_url: str, *, in_cgroup: bool) -> str:
    # Outside a cgroup the server cannot see its cap, so it is given the limits that it would derive from one.
    derived = {} if in_cgroup else {"value_bytes": case.cap // 8, "task_steps": case.cap // 2048}
    limits = ", ".join(f"{name} = {value}" for name, value in {**derived, **case.limits}.items())
    return f"""
        limits = {{ {limits} }}
        providers.mock = {{ base_url = "{base_url}" }}
        models.small = {{ provider = "mock", usd_per_mtok = {{ input = 0.15, output = 0.6 }} }}
        agents.helper = {{ model = "small" }}
    """


def _postgres(stack: ExitStack, case: Case) -> str:
    return stack.enter_context(
        nodes.distant_postgres() if case.store == "distant postgres" else nodes.postgres()
    )
