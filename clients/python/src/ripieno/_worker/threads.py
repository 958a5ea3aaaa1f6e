"""Threads for plain handlers.

`ThreadPoolExecutor` will not do: a cancelled handler that never returns would keep a place in it although
its slot is free, and would keep the process from exiting.
"""

import threading
from collections.abc import Callable
from queue import SimpleQueue

# Handlers that wait have no slot, so there can be far more threads for a moment than are needed later.
_MAX_IDLE = 64


class Threads:
    """Runs each job at once, on an idle thread or a new one. The server decides how many there are."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._idle = 0
        self._closed = False
        self._lock = threading.Lock()

    def run(self, job: Callable[[], None]) -> None:
        with self._lock:
            if self._idle:
                self._idle -= 1
                self._jobs.put(job)
                return
        threading.Thread(target=self._work, args=([job],), name="ripieno-handler", daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for _ in range(self._idle):
                self._jobs.put(None)
            self._idle = 0

    def _work(self, first: list[Callable[[], None]]) -> None:
        # Taken out of a list, since a thread keeps its arguments, and with them the input, for life.
        job: Callable[[], None] | None = first.pop()
        while job:
            job()
            del job
            with self._lock:
                if self._closed or self._idle >= _MAX_IDLE:
                    return
                self._idle += 1
            job = self._jobs.get()
