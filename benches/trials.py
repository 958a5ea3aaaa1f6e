"""Runs trials, each in its system's Python environment, and notes what else the machine was doing."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benches.programs import RESTATE, ROOT, build_load
from scripts.environments import python_with

_TRIED_ONCE = ("store", "waiting", "soak")
_NO_TELEMETRY = {
    "AUTOGEN_DISABLE_RUNTIME_TRACING": "true",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
}
# Restate asks GitHub for its newest release whatever it is told, so it gets a network with only loopback.
_CUT_OFF = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@dataclass
class Contender:
    """One variant of one system, and its figures so far."""

    system: str
    variant: str
    # Another build of ripieno, in place of the one under test.
    binary: Path | None = None
    version: str = ""
    figures: dict[str, list[float]] = field(default_factory=dict)
    foreign_cores: list[float] = field(default_factory=list)

    def median(self, figure: str) -> float:
        return statistics.median(self.figures[figure])


def measure(contenders: Sequence[Contender], repeats: int, *, tiny: bool) -> None:
    build_load()
    pythons = {system: _python_for(system) for system in {contender.system for contender in contenders}}
    # They take turns, so that a slow spell of the machine falls on all alike, and none is always first.
    for repeat in range(repeats):
        for contender in reversed(contenders) if repeat % 2 else contenders:
            if repeat == 0 or contender.variant not in _TRIED_ONCE:
                title = f"{contender.system}, {contender.variant}{', baseline' * bool(contender.binary)}"
                print(f"{repeat + 1}/{repeats} {title}", file=sys.stderr)
                trial = ["-m", "benches.trial", contender.system, contender.variant, *(["--tiny"] * tiny)]
                _trial(contender, [*pythons[contender.system], *trial])


def _trial(contender: Contender, command: list[str]) -> None:
    start, before = time.monotonic(), _foreign_cpu_s()
    binary = {"RIPIENO_BIN": str(contender.binary)} if contender.binary else {}
    output = subprocess.check_output(command, cwd=ROOT, env=os.environ | _NO_TELEMETRY | binary, text=True)
    contender.foreign_cores.append(max(_foreign_cpu_s() - before, 0.0) / (time.monotonic() - start))
    result = json.loads(output.splitlines()[-1])
    contender.version = result["version"]
    for name, figure in result["figures"].items():
        contender.figures.setdefault(name, []).append(figure)


def _foreign_cpu_s() -> float:
    """CPU time used by all but this process and its ended descendants."""
    user, nice, system, _, _, _, _, steal = map(int, Path("/proc/stat").read_text("ascii").split()[1:9])
    return (user + nice + system + steal) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def _python_for(system: str) -> list[str]:
    """Installs a peer, and returns the command for Python in its environment."""
    requirements = ROOT / "benches/systems" / f"{system}.txt"
    python = str(python_with(requirements)) if requirements.exists() else sys.executable
    if system != "restate":
        return [python]
    npm = ["npm", "install", "--silent", "--ignore-scripts", "--no-audit", "--prefix", str(RESTATE)]
    subprocess.run([*npm, "@restatedev/restate-server@1.8.1"], check=True)
    return [*_CUT_OFF, python]
