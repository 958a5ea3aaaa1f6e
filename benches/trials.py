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

_ROOT = Path(__file__).resolve().parents[1]
_NO_TELEMETRY = {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}


@dataclass
class Contender:
    """One variant of one system, and its figures so far."""

    system: str
    variant: str
    version: str = ""
    repeats: list[dict[str, float]] = field(default_factory=list)
    foreign_cores: list[float] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"{self.system} {self.version}, {self.variant}"

    def figures(self, workload: str) -> list[float]:
        return [repeat[workload] for repeat in self.repeats]

    def median(self, workload: str) -> float:
        return statistics.median(self.figures(workload))


def measure(contenders: Sequence[Contender], workloads: Sequence[str], repeats: int, *, tiny: bool) -> None:
    pythons = {contender.system: _python_for(contender.system) for contender in contenders}
    # They take turns, so that a slow spell of the machine falls on all alike.
    for repeat in range(1, repeats + 1):
        for contender in contenders:
            print(f"{repeat}/{repeats} {contender.system}, {contender.variant}", file=sys.stderr)
            command = [pythons[contender.system], "-m", "benches.trial", contender.system, contender.variant]
            _trial(contender, [*command, *workloads, *(["--tiny"] if tiny else [])])


def _trial(contender: Contender, command: list[str]) -> None:
    start, before = time.monotonic(), _foreign_cpu_s()
    output = subprocess.check_output(command, cwd=_ROOT, env=os.environ | _NO_TELEMETRY, text=True)
    after = _foreign_cpu_s()
    if before is not None and after is not None:
        contender.foreign_cores.append(max(after - before, 0.0) / (time.monotonic() - start))
    result = json.loads(output.splitlines()[-1])
    contender.version = result["version"]
    contender.repeats.append(result["figures"])


def _foreign_cpu_s() -> float | None:
    """CPU time used by all but this process and its ended descendants. Only Linux tells."""
    stat = Path("/proc/stat")
    if not stat.exists():
        return None
    user, nice, system, _, _, _, _, steal = map(int, stat.read_text("ascii").split()[1:9])
    return (user + nice + system + steal) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def _python_for(system: str) -> str:
    """A peer gets an environment of its own, where its packages cannot disturb the project's."""
    requirements = _ROOT / "benches/systems" / f"{system}.txt"
    if not requirements.exists():
        return sys.executable
    venv = _ROOT / ".local" / f"bench-{system}"
    python, installed = str(venv / "bin/python"), venv / "requirements.txt"
    if not installed.exists() or installed.read_bytes() != requirements.read_bytes():
        print(f"installing {system} into {venv}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", requirements], check=True)
        installed.write_bytes(requirements.read_bytes())
    return python
