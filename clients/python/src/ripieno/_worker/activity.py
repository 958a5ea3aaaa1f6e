"""What one attempt has under way, and so when it can be stopped without losing any work. No I/O."""

import asyncio
import enum
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from ripieno._errors import Cancelled

# One for all attempts, as it is held only briefly. Re-entrant, because the collector may close a dropped
# stream while it is held.
_lock = threading.RLock()


class Kind(enum.Enum):
    # A wait or a child step, which a later attempt can join.
    WAITING = enum.auto()
    REQUEST = enum.auto()
    STEP = enum.auto()


class Work:
    """One request or `ctx.step`, and the task or thread that began it."""

    __slots__ = ("kind", "owner")

    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        try:
            self.owner: object = asyncio.current_task() or threading.current_thread()
        except RuntimeError:
            self.owner = threading.current_thread()


class Activity:
    """Safe between threads."""

    __slots__ = (
        "_busy",
        "_closed",
        "_has_parked",
        "_release",
        "_waiting",
        "earlier_threads",
        "stopped",
        "tasks",
        "thread",
    )

    def __init__(self) -> None:
        # The attempt was cancelled, or is being handed back.
        self.stopped = False
        # That of a plain handler.
        self.thread: threading.Thread | None = None
        # Those that the handler has started. Only for the worker's loop.
        self.tasks: WeakSet[asyncio.Task[Any]] | None = None
        # Those that it cannot have started.
        self.earlier_threads: list[threading.Thread] = []
        self._waiting: set[Work] = set()
        self._busy: set[Work] = set()
        self._closed = False
        self._has_parked = False
        self._release: Callable[[], None] | None = None

    def begin(self, kind: Kind, *, shielded: bool) -> Work | None:
        """None means that the attempt is about to end, and that the caller is to wait for that."""
        work = Work(kind)
        with _lock:
            if self.stopped:
                raise Cancelled
            # Whoever reads a model's stream has to get to its end.
            admitted = not self._closed or shielded or any(each.owner is work.owner for each in [*self._busy])
            if admitted:
                (self._waiting if kind is Kind.WAITING else self._busy).add(work)
            else:
                self._has_parked = True
        self._release_if_due()
        return work if admitted else None

    def end(self, work: Work) -> None:
        with _lock:
            self._waiting.discard(work)
            self._busy.discard(work)
        self._release_if_due()

    def close(self) -> None:
        """Begins nothing more, except inside the steps that are running."""
        self._closed = True

    def drain(self, release: Callable[[], None]) -> None:
        """Closes it, and calls `release` once the handler can do nothing but wait."""
        self._release = release
        self.close()
        self._release_if_due()

    def runs_a_step(self) -> bool:
        with _lock:
            return any(work.kind is Kind.STEP for work in [*self._busy])

    def waiters(self) -> set[object]:
        """The tasks and threads that are in a request that waits."""
        with _lock:
            return {work.owner for work in [*self._waiting]}

    def stop_if_only_waiting(self, requests: int) -> bool:
        with _lock:
            if self.stopped or self._busy or len(self._waiting) != requests:
                return False
            self.stopped = True
            return True

    def _release_if_due(self) -> None:
        if self._release is None:
            return
        with _lock:
            if self.stopped or self._busy or not (self._waiting or self._has_parked):
                return
            self.stopped = True
        self._release()
