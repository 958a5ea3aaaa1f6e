"""A server with the local judge."""

import argparse
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from benches import nodes
from benches.accuracy.marking import Case, Checked, check
from benches.programs import process


@dataclass
class Judge:
    url: str
    pid: int
    seconds: float = 0
    sentences: int = 0

    def check(self, cases: Sequence[Case]) -> list[Checked]:
        before = self._cpu_seconds()
        results = check(self.url, cases, judge="judge")
        self.seconds += self._cpu_seconds() - before
        self.sentences += sum(each.sentences for each in results)
        return results

    def _cpu_seconds(self) -> float:
        times = psutil.Process(self.pid).cpu_times()
        return float(times.user + times.system)

    def cost(self) -> str:
        return f"{self.seconds / self.sentences:.3f} s of CPU a sentence, over {self.sentences} sentences"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--python", help="an interpreter with the extra `judge`. Without it, there is no judge"
    )
    parser.add_argument("--model", help="in place of the judge's default")


@contextmanager
def serve(arguments: argparse.Namespace) -> Iterator[tuple[nodes.Node, Judge | None]]:
    with tempfile.TemporaryDirectory() as folder, nodes.node(Path(folder)) as server:
        if not arguments.python:
            yield server, None
            return
        command = [arguments.python, "-m", "ripieno.judge"]
        command += ["--model", arguments.model] if arguments.model else []
        with process(command, RIPIENO_SERVER=server.url, OMP_NUM_THREADS="1") as child:
            while '"judge"' not in server.cli("--json", "agent", "list"):
                if child.poll() is not None:
                    raise RuntimeError("the judge did not start")
                time.sleep(0.5)
            yield server, Judge(server.url, child.pid)
