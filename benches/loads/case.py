"""What a case is, and the bench on which it runs."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from benches.loads.server import Server
from benches.nodes import BINARY
from benches.programs import LOAD, environment, process
from ripieno import Client, Task

Plan = dict[str, Any]

PEAK, STORE, CPU, TIME, STALL = "peak, MB", "store, MB", "CPU, s", "time, s", "stall, ms"
WORKER = "worker's peak, MB"
SEARCH, FOUND = "search, ms", "found, %"
CAP = 512 << 20


class Wrong(Exception):
    """The server answered, but not as it should have."""


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise Wrong(f"got {str(found)[:60]} in place of {str(wanted)[:60]}")


@dataclass
class Bench:
    """One run of a case. What is entered into `stack` ends with it."""

    server: Server
    client: Client
    stack: ExitStack
    db: str
    # What the sizes were divided by, for the durations that go with them.
    shrink: int
    figures: dict[str, float] = field(default_factory=dict)
    note: str = ""

    def verify(self) -> None:
        """Has the server read every payload back, and check it against its digest."""
        variables = environment(RIPIENO_SERVER=self.server.url)
        done = subprocess.run([BINARY, "audit", "verify"], env=variables, capture_output=True, text=True)
        if done.returncode:
            raise Wrong(done.stdout + done.stderr)

    def worker(self) -> None:
        """Starts the worker of `agents.py`."""
        command = [sys.executable, "-m", "benches.loads.agents"]
        self.stack.enter_context(process(command, RIPIENO_SERVER=self.server.url))
        self.client.run({"steps": {"a": {"agent": "echo"}}})

    def await_approval(self, task: Task) -> None:
        for _ in task.events(types=["approval.requested"]):
            return
        task.result()
        raise Wrong("the task asked nobody")

    def restart(self) -> None:
        """So that no task is in memory."""
        self.server.kill()
        self.figures[PEAK] = self.server.peak / 1e6
        self.server.start()
        self.server.settle()

    @contextmanager
    def measured(self) -> Iterator[None]:
        """The part whose time and CPU time are reported. Without one it is the whole case."""
        began, cpu = time.perf_counter(), self.server.cpu_seconds
        try:
            yield
        finally:
            self.figures.setdefault(TIME, time.perf_counter() - began)
            self.figures.setdefault(CPU, self.server.cpu_seconds - cpu)

    @contextmanager
    def beside_small_tasks(self) -> Iterator[None]:
        """As `measured`, and reports the longest that a small task took meanwhile."""
        command = [str(LOAD), "probe", "-urls", self.server.url]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as probe:
            expect(probe.stdout and probe.stdout.readline(), "ready\n")
            try:
                with self.measured():
                    yield
                # What the server does after it has answered counts too.
                time.sleep(0.5)
            finally:
                seen = json.loads(probe.communicate()[0])
                self.figures[STALL] = seen["worst"]
        if seen["failed"]:
            raise Wrong(f"{seen['failed']} small tasks failed")


@dataclass(frozen=True)
class Case:
    """`run` is given `size` and a tenth of it, each on a fresh store. The bounds apply at `size`."""

    name: str
    run: Callable[[Bench, int], None]
    size: int
    unit: str
    at_most: Mapping[str, float] = field(default_factory=dict)
    at_least: Mapping[str, float] = field(default_factory=dict)
    # The figure that may grow no faster than the size.
    linear: str = ""
    # The figure that may grow three times, for ten times the size.
    sublinear: str = ""
    # The figure that may hardly grow at all.
    flat: str = ""
    # How many times the usual limit on a run's time it gets.
    patience: int = 1
    # "refused" is by a limit, with `limit_exceeded`.
    outcomes: tuple[str, ...] = ("done",)
    # Afterwards the server is killed, and has to start again under the cap.
    restart: bool = False
    cap: int = CAP
    limits: Mapping[str, int] = field(default_factory=dict)
    # Or "postgres", or "distant postgres".
    store: str = "sqlite"


def single(step: Plan, output: str = "steps.a.output") -> Plan:
    """A plan whose one step is named `a`."""
    return {"steps": {"a": step}, "output": "${{ " + output + " }}"}
