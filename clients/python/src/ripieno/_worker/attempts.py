"""The attempts that a worker holds, and the frames that it owes the server. Knows no connection."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator

from ripieno.v1.agent_pb2 import Assignment, AttemptResult, Citation, ConnectRequest, Progress
from ripieno.v1.types_pb2 import CONFIDENCE_UNSPECIFIED

# With the ids below and the fields' tags, a frame stays under the protocol's 1 MiB.
_FRAME_BYTES = 768 * 1024
_ITEM_OVERHEAD_BYTES = 8
_IDS_PER_FRAME = 1024
# Live output is dropped rather than piled up behind a stalled connection.
_QUEUED_LIVE_ITEMS = 100_000


class Attempt:
    __slots__ = ("assignment", "cancelled", "citations", "confidence", "id", "on_loop", "result")

    def __init__(self, assignment: Assignment) -> None:
        self.id = assignment.attempt_id
        self.assignment = assignment
        self.cancelled = False
        self.on_loop = False
        # By text and URI, so that each is there once and in order.
        self.citations: dict[tuple[str, str], Citation] = {}
        self.confidence = CONFIDENCE_UNSPECIFIED
        self.result: AttemptResult | None = None


class Outbox:
    """What is still to be sent on one stream. Any thread adds, and one takes frames."""

    def __init__(self) -> None:
        # Not a SimpleQueue: in some releases its `get` waits for ever if the timeout passes at the
        # wrong moment, which would stop the heartbeats.
        self._items: deque[AttemptResult | Progress] = deque()
        self._stirred = threading.Event()
        self._received: deque[Attempt] = deque()
        self._drain = False
        self._closed = False

    def received(self, attempts: Iterable[Attempt]) -> None:
        """These wait for the next frame, as a quick result makes them needless."""
        self._received.extend(attempts)

    def result(self, result: AttemptResult) -> None:
        self._items.append(result)
        self._stir()

    def live(self, progress: Progress) -> None:
        if len(self._items) < _QUEUED_LIVE_ITEMS:
            self._items.append(progress)
            self._stir()

    def drain(self) -> None:
        self._drain = True
        self._stir()

    def close(self) -> None:
        self._closed = True
        self._stir()

    def frames(self, heartbeat_s: float) -> Iterator[ConnectRequest]:
        """Yields all that has gathered as soon as there is any, and else a frame each `heartbeat_s`."""
        while True:
            # Cleared before looking, so that whatever comes after the look ends the wait.
            self._stirred.clear()
            if not (self._items or self._drain or self._closed or len(self._received) >= _IDS_PER_FRAME):
                self._stirred.wait(heartbeat_s)
            if self._closed:
                return
            yield self._frame()

    def _stir(self) -> None:
        if not self._stirred.is_set():
            self._stirred.set()

    def _frame(self) -> ConnectRequest:
        frame, size = ConnectRequest(), 0
        while self._items:
            item_size = self._items[0].ByteSize() + _ITEM_OVERHEAD_BYTES
            if size and size + item_size > _FRAME_BYTES:
                break
            size += item_size
            item = self._items.popleft()
            if isinstance(item, AttemptResult):
                frame.results.append(item)
            else:
                frame.progress.append(item)
        for _ in range(min(len(self._received), _IDS_PER_FRAME)):
            attempt = self._received.popleft()
            if attempt.result is None:
                frame.received_attempt_ids.append(attempt.id)
        if self._drain:
            frame.drain, self._drain = True, False
        return frame


class Attempts:
    """Holds each attempt from its assignment until it is acknowledged or cancelled. Safe between threads."""

    def __init__(self) -> None:
        self._held: dict[str, Attempt] = {}
        self._outbox: Outbox | None = None
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._held)

    def ids(self) -> list[str]:
        with self._lock:
            return list(self._held)

    def running_with_timeout_under(self, seconds: float) -> list[str]:
        with self._lock:
            running = (
                (each.id, each.assignment.message) for each in self._held.values() if each.result is None
            )
            return [
                attempt_id
                for attempt_id, message in running
                if message.HasField("deadline")
                and message.deadline.ToMilliseconds() - message.time.ToMilliseconds() < 1000 * seconds
            ]

    def waits_for_loop(self, task_id: str) -> bool:
        """Whether an async handler of this task has yet to finish."""
        with self._lock:
            unfinished = (each for each in self._held.values() if each.on_loop and each.result is None)
            return any(each.assignment.message.task_id == task_id for each in unfinished)

    def attach(self, outbox: Outbox) -> None:
        """Sends through `outbox` from now on, beginning with every result that is unacknowledged."""
        with self._lock:
            self._outbox = outbox
            outbox.received(self._held.values())
            for attempt in self._held.values():
                if attempt.result is not None:
                    outbox.result(attempt.result)

    def detach(self) -> None:
        with self._lock:
            self._outbox = None

    def add(self, assignments: Iterable[Assignment]) -> list[Attempt]:
        with self._lock:
            added = [Attempt(a) for a in assignments if a.attempt_id not in self._held]
            for attempt in added:
                self._held[attempt.id] = attempt
            if self._outbox:
                self._outbox.received(added)
            return added

    def live(self, progress: Progress) -> None:
        if outbox := self._outbox:
            outbox.live(progress)

    def finish(self, attempt: Attempt, result: AttemptResult) -> None:
        with self._lock:
            if not attempt.cancelled:
                attempt.result = result
                if self._outbox:
                    self._outbox.result(result)

    def acknowledge(self, attempt_ids: Iterable[str]) -> None:
        with self._lock:
            for attempt_id in attempt_ids:
                self._held.pop(attempt_id, None)

    def cancel(self, attempt_ids: Iterable[str]) -> list[Attempt]:
        with self._lock:
            cancelled = [attempt for i in attempt_ids if (attempt := self._held.pop(i, None))]
            for attempt in cancelled:
                attempt.cancelled = True
            return cancelled
