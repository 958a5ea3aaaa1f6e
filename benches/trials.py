"""Runs trials, each in its system's Python environment, and notes what else the machine was doing."""

import json
import os
import runpy
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from benches import nodes
from benches.installs import install
from benches.programs import ROOT, build_load
from benches.systems import OWN

_NO_TELEMETRY = {
    "AUTOGEN_DISABLE_RUNTIME_TRACING": "true",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
}


@dataclass
class Contender:
    """One variant of one system, and its figures so far."""

    system: str
    variant: str
    # Another build of ripieno, in place of the one under test.
    binary: Path | None = None
    # Whose benchmarks and SDKs run it.
    checkout: Path = ROOT
    version: str = ""
    figures: dict[str, list[float]] = field(default_factory=dict)
    foreign_cores: list[float] = field(default_factory=list)
    failed: bool = False

    @property
    def workload(self) -> str:
        return self.variant.partition("/")[0]

    @property
    def title(self) -> str:
        return f"{self.system}, {self.variant}{', baseline' * bool(self.binary)}"

    @property
    def is_slow(self) -> bool:
        """Whether it gets only one trial."""
        if self.system in OWN:
            return self.workload in ("streams", "store", "waiting", "soak")
        return self.workload == "agent-loop" or self.system == "langgraph"

    def median(self, figure: str) -> float:
        return statistics.median(self.figures[figure])


def prepare(contenders: Sequence[Contender]) -> dict[str, list[str]]:
    """Builds and installs what they need. Returns the command for each system's Python."""
    for checkout in {ROOT, *(contender.checkout for contender in contenders)}:
        build_load(checkout)
    return {system: install(system) for system in sorted({contender.system for contender in contenders})}


def trials_in(checkout: Path) -> list[tuple[str, str]]:
    """The systems and variants that its benchmarks have."""
    suites = runpy.run_path(str(checkout / "benches/systems/__init__.py"))["SUITES"]
    return [trial for trials in suites.values() for trial in trials]


def _with_sdk_of(checkout: Path) -> dict[str, str]:
    return os.environ | ({} if checkout == ROOT else {"PYTHONPATH": str(checkout / "clients/python/src")})


def measure(contenders: Sequence[Contender], repeats: int, *, tiny: bool) -> None:
    pythons = prepare(contenders)
    # They take turns, so that a slow spell of the machine falls on all alike, and none is always first.
    for repeat in range(repeats):
        for contender in reversed(contenders) if repeat % 2 else contenders:
            if repeat > 0 and (contender.is_slow or contender.failed):
                continue
            print(f"{repeat + 1}/{repeats} {contender.title}", end="", file=sys.stderr, flush=True)
            trial = ["-m", "benches.trial", contender.system, contender.variant, *(["--tiny"] * tiny)]
            start = time.monotonic()
            try:
                _trial(contender, [*pythons[contender.system], *trial])
            except subprocess.CalledProcessError:
                # It has said why. The other trials are still worth having.
                contender.failed = True
            print(f": {'failed after ' * contender.failed}{time.monotonic() - start:.0f} s", file=sys.stderr)


def _drop_from_page_cache(binary: Path) -> None:
    """A file that has just been written is cached in larger pieces, and its process then seems larger."""
    with binary.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _trial(contender: Contender, command: list[str]) -> None:
    if contender.workload == "waiting":
        _drop_from_page_cache(contender.binary or nodes.BINARY)
    start, before = time.monotonic(), _foreign_cpu_s()
    variables = _with_sdk_of(contender.checkout) | _NO_TELEMETRY
    if contender.binary:
        variables["RIPIENO_BIN"] = str(contender.binary)
    with ExitStack() as stack:
        if contender.variant.endswith("/postgres"):
            url = stack.enter_context(nodes.postgres())
            variables["BENCH_POSTGRES_URL"] = url.replace("postgres://", "postgresql://")
        output = subprocess.check_output(command, cwd=contender.checkout, env=variables, text=True)
    contender.foreign_cores.append(max(_foreign_cpu_s() - before, 0.0) / (time.monotonic() - start))
    result = json.loads(output.splitlines()[-1])
    contender.version = result["version"]
    for name, figure in result["figures"].items():
        contender.figures.setdefault(name, []).append(figure)


def _foreign_cpu_s() -> float:
    """CPU time used by all but this process and its ended descendants."""
    user, nice, system, _, _, _, _, steal = map(int, Path("/proc/stat").read_text("ascii").split()[1:9])
    return (user + nice + system + steal) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])
