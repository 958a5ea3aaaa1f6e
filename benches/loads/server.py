"""A server under a cap on its memory, and a thread that watches it."""

import re
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

from benches.loads.cap import Cgroup
from benches.nodes import BINARY
from benches.programs import announced, environment, free_port

_QUIET_SECONDS = 0.25
_QUIET_CORES = 0.05


class Server:
    """Keeps its address over restarts. `peak` and `cpu_seconds` are of the latest run, even a dead one.

    It is killed at `deadline`, so that a case which hangs ends too, and past `cap` if it has no `group`.
    """

    def __init__(self, folder: Path, db: str, cap: int, group: Cgroup | None, deadline: float) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"
        self.deadline = deadline
        self.peak = 0
        self._folder, self._db, self._cap, self._group = folder, db, cap, group
        self._cpu_seconds = 0.0
        self._fate = ""
        self._kills = 0

    def start(self) -> None:
        self.peak, self._cpu_seconds, self._fate = 0, 0.0, ""
        self._kills = self._group.kills() if self._group else 0
        command = [
            *(self._group.wrapper if self._group else []),
            str(BINARY),
            "serve",
            "--listen",
            self.address,
        ]
        variables = environment(RIPIENO_DB=self._db, RIPIENO_LOG="warn")
        self._child = subprocess.Popen(
            command, cwd=self._folder, env=variables, stdout=subprocess.PIPE, text=True
        )
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        announced(self._child)

    def kill(self) -> None:
        """`kill -9`."""
        self._sample()
        with self._child:
            self._child.kill()
        self._watcher.join()

    @property
    def cpu_seconds(self) -> float:
        self._sample()
        return self._cpu_seconds

    def death(self, patience: float = 0) -> str:
        """Why it has ended, or nothing if it still runs after `patience` seconds."""
        try:
            code = self._child.wait(patience)
        except subprocess.TimeoutExpired:
            return ""
        if self._group and self._group.kills() > self._kills:
            return "killed at the cap"
        return self._fate or f"exited with {code}"

    def settle(self) -> None:
        """Waits until it has done what it can by itself, which shows in its use of the CPU."""
        while True:
            before = self.cpu_seconds
            time.sleep(_QUIET_SECONDS)
            if self.cpu_seconds - before < _QUIET_CORES * _QUIET_SECONDS:
                return

    def _sample(self) -> None:
        if self._child.returncode is not None:
            return
        pid = self._child.pid
        with suppress(OSError):
            # Linux's clock of another process's CPU time, which is finer than the ticks in /proc.
            self._cpu_seconds = time.clock_gettime((~pid << 3) | 2)
            if found := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text("utf-8")):
                self.peak = max(self.peak, 1024 * int(found[1]))

    def _watch(self) -> None:
        while self._child.poll() is None:
            self._sample()
            if time.monotonic() > self.deadline:
                self._fate = "out of time"
            elif not self._group and self.peak > self._cap:
                self._fate = "killed at the cap"
            if self._fate:
                self._child.kill()
            time.sleep(0.01)
