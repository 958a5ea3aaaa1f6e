"""The attempts that a worker holds, and the frames that it owes the server. Knows no connection."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable

from ripieno._worker.activity import Activity
from ripieno._worker.connection import Call
from ripieno.v1.agent_pb2 import (
    Assignment,
    AttemptResult,
    Citation,
    ConnectRequest,
    LogLines,
    Progress,
    Release,
)
from ripieno.v1.types_pb2 import CONFIDENCE_UNSPECIFIED

# With the ids below and the fields' tags, a frame stays under the protocol's 1 MiB.
_FRAME_BYTES = 768 * 1024
_ITEM_OVERHEAD_BYTES = 8
_IDS_PER_FRAME = 1024
# Live output is dropped rather than piled up behind a stalled connection.
_QUEUED_LIVE_ITEMS = 100_000

Live = Callable[[Progress | LogLines], None]


class Attempt:
    __slots__ = (
        "activity",
        "assignment",
        "calls",
        "citations",
        "confidence",
        "id",
        "log_bytes_left",
        "on_loop",
        "result",
    )

    def __init__(self, assignment: Assignment) -> None:
        self.id = assignment.attempt_id
        self.assignment = assignment
        self.activity = Activity()
        self.log_bytes_left: float = math.inf
        self.on_loop = False
        # Those of its handler that are in flight.
        self.calls: set[Call] = set()
        # By text and URI, so that each is there once and in order.
        self.citations: dict[tuple[str, str], Citation] = {}
        self.confidence = CONFIDENCE_UNSPECIFIED
        self.result: AttemptResult | None = None

    @property
    def cancelled(self) -> bool:
        """The handler's result is not wanted: the attempt was cancelled, or is handed back."""
        return self.activity.stopped

    @property
    def has_ended(self) -> bool:
        return self.activity.stopped or self.result is not None


class Outbox:
    """What is still to be sent on one stream. Any thread adds, and one at a time takes frames."""

    def __init__(self, send: Callable[[], None]) -> None:
        # Whoever has added something calls this, once it holds no lock.
        self.send = send
        self._items: deque[AttemptResult | Progress | LogLines] = deque()
        self._received: deque[Attempt] = deque()
        self._drain = False
        self._held = False

    @property
    def has_news(self) -> bool:
        return not self._held and bool(self._items or self._drain or len(self._received) >= _IDS_PER_FRAME)

    def received(self, attempts: Iterable[Attempt]) -> None:
        """These wait for the next frame, as a quick result makes them needless."""
        self._received.extend(attempts)

    def result(self, result: AttemptResult) -> None:
        self._items.append(result)

    def live(self, item: Progress | LogLines) -> None:
        if len(self._items) < _QUEUED_LIVE_ITEMS:
            self._items.append(item)

    def drain(self) -> None:
        self._drain = True
        self.flush()

    def hold(self) -> None:
        """Lets news gather until `flush`."""
        self._held = True

    def flush(self) -> None:
        self._held = False
        self.send()

    def take_frame(self) -> ConnectRequest:
        frame, size = ConnectRequest(), 0
        while self._items:
            item_size = self._items[0].ByteSize() + _ITEM_OVERHEAD_BYTES
            if size and size + item_size > _FRAME_BYTES:
                break
            size += item_size
            item = self._items.popleft()
            if isinstance(item, AttemptResult):
                frame.results.append(item)
            elif isinstance(item, LogLines):
                frame.logs.append(item)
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
        # What is logged while there is no stream. Each attempt's share is bounded.
        self._logs: list[LogLines] = []
        # Re-entrant, because the collector may close a dropped stream, and so end a drain's last call.
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._held)

    def ids(self) -> list[str]:
        with self._lock:
            return list(self._held)

    def running(self, attempt_id: str) -> Attempt | None:
        attempt = self._held.get(attempt_id)
        return None if attempt is None or attempt.has_ended else attempt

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
            for lines in self._logs:
                outbox.live(lines)
            self._logs.clear()
            for attempt in self._held.values():
                if attempt.result is not None:
                    outbox.result(attempt.result)
        outbox.send()

    def detach(self) -> None:
        with self._lock:
            self._outbox = None

    def hold(self) -> Callable[[], None]:
        """Lets results gather into one frame, until the function that it returns is called."""
        if outbox := self._outbox:
            outbox.hold()
            return outbox.flush
        return self._send

    def add(self, assignments: Iterable[Assignment]) -> list[Attempt]:
        with self._lock:
            added = [Attempt(a) for a in assignments if a.attempt_id not in self._held]
            for attempt in added:
                self._held[attempt.id] = attempt
            if self._outbox:
                self._outbox.received(added)
            return added

    def live(self, item: Progress | LogLines) -> None:
        if outbox := self._outbox:
            outbox.live(item)
        elif isinstance(item, LogLines):
            with self._lock:
                if self._outbox:
                    self._outbox.live(item)
                else:
                    self._logs.append(item)
        self._send()

    def finish(self, attempt: Attempt, result: AttemptResult) -> None:
        with self._lock:
            if not attempt.cancelled:
                attempt.result = result
                if self._outbox:
                    self._outbox.result(result)
        self._send()

    def release(self, attempt: Attempt, offer_id: int) -> None:
        """Hands it back, unless it has just finished or been cancelled."""
        with self._lock:
            attempt.activity.stopped = True
            if attempt.result is None and attempt.id in self._held:
                attempt.result = AttemptResult(attempt_id=attempt.id, release=Release(offer_id=offer_id))
                if self._outbox:
                    self._outbox.result(attempt.result)
        self._send()

    def acknowledge(self, attempt_ids: Iterable[str]) -> None:
        with self._lock:
            for attempt_id in attempt_ids:
                self._held.pop(attempt_id, None)

    def cancel(self, attempt_ids: Iterable[str]) -> list[Attempt]:
        with self._lock:
            cancelled = [attempt for i in attempt_ids if (attempt := self._held.pop(i, None))]
            for attempt in cancelled:
                attempt.activity.stopped = True
            return cancelled

    def _send(self) -> None:
        if outbox := self._outbox:
            outbox.send()
