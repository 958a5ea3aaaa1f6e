"""Programs that run for the length of a `with` block."""

import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from scripts import SetupError

_START_SECONDS = 120
_STOP_SECONDS = 5


@dataclass(frozen=True)
class Program:
    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def check(self) -> None:
        """Raises if the program has ended."""
        if self.process.poll() is not None:
            last_words = "\n".join(self._logged().splitlines()[-10:])
            raise SetupError(f"{self.name} ended with status {self.process.returncode}:\n{last_words}")

    def wait_for(self, pattern: str) -> re.Match[str]:
        """Waits until the program has logged something that matches."""
        deadline = time.monotonic() + _START_SECONDS
        while not (match := re.search(pattern, self._logged())):
            self.check()
            if time.monotonic() > deadline:
                raise SetupError(f"{self.name} did not start in {_START_SECONDS} s; see {self.log}")
            time.sleep(0.05)
        return match

    def _logged(self) -> str:
        return self.log.read_text(encoding="utf-8", errors="replace")


@contextmanager
def running(
    name: str, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
) -> Iterator[Program]:
    """The program stays in this process group, so that whatever kills the group takes it along."""
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env)
    try:
        yield Program(name, process, log)
    finally:
        try:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_SECONDS)
        finally:
            # Also reached by a second Ctrl-C.
            process.kill()
            process.wait()


def unwind_on_signals() -> None:
    """Python's default for these signals is to die without leaving its `with` blocks."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _frame: sys.exit(128 + received))
