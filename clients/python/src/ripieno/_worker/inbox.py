"""Carries values from any thread to an event loop, and wakes the loop once for all that have gathered."""

import asyncio
from collections import deque
from contextlib import suppress
from typing import Any


class Waker:
    """Ends futures of one loop, from any thread."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._futures: deque[asyncio.Future[None]] = deque()
        self._scheduled = False

    def wake(self, future: asyncio.Future[None]) -> None:
        self._futures.append(future)
        if not self._scheduled:
            self._scheduled = True
            # The loop may have closed, and then nobody waits.
            with suppress(RuntimeError):
                self.loop.call_soon_threadsafe(self._wake_all)

    def _wake_all(self) -> None:
        # Cleared before looking, so that whatever comes after the look is scheduled again.
        self._scheduled = False
        while self._futures:
            if not (future := self._futures.popleft()).done():
                future.set_result(None)


class Inbox:
    """Any thread puts, and one task of the waker's loop gets."""

    __slots__ = ("_values", "_waiters", "_waker")

    def __init__(self, waker: Waker) -> None:
        self._waker = waker
        self._values: deque[Any] = deque()
        self._waiters: list[asyncio.Future[None]] = []

    def put(self, value: object) -> None:
        self._values.append(value)
        while self._waiters:
            self._waker.wake(self._waiters.pop())

    async def get(self) -> Any:
        while not self._values:
            waiter = self._waker.loop.create_future()
            self._waiters.append(waiter)
            # A value that came just before the waiter was there has woken nobody.
            if not self._values:
                await waiter
        return self._values.popleft()
