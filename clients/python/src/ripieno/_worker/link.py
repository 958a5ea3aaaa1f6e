"""Handlers' calls, sent to the node that the worker is connected to."""

import asyncio
import math
import threading
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from queue import SimpleQueue
from typing import Any

from google.protobuf.message import Message as Proto

from ripieno import _convert
from ripieno._endpoints import Address, Endpoints, bearer
from ripieno._errors import Cancelled, Unavailable
from ripieno._records import Reply
from ripieno._retry import RETRY_FOR_S, Retries
from ripieno._worker.attempts import Attempt
from ripieno._worker.connection import Call, Connection
from ripieno._worker.inbox import Inbox, Waker
from ripieno.v1 import model_pb2


class Link:
    """The connections for handlers' calls. Safe between threads.

    They are not the stream's connection, as a node that is stopping ends its streams and lets these finish.
    """

    def __init__(self, endpoints: Endpoints, loop: asyncio.AbstractEventLoop) -> None:
        self.address = self.first_address = endpoints.addresses[0]
        self.endpoints = endpoints
        self._waker = Waker(loop)
        self._connections: dict[Address, Connection] = {}
        self._silent: set[Address] = set()
        self._closed = False
        # Re-entrant, because the collector may close a dropped stream while the lock is held.
        self._lock = threading.RLock()

    def stop(self, attempts: Iterable[Attempt]) -> None:
        """Ends the calls of attempts that are cancelled."""
        with self._lock:
            for attempt in attempts:
                for call in list(attempt.calls):
                    call.cancel()

    def suspect(self, silent: Address) -> None:
        """Its calls are left alone until there is somewhere to send them again."""
        with self._lock:
            self._silent.add(silent)

    def move_to(self, address: Address) -> None:
        """Also ends the calls on silent nodes, which would wait for ever, so that they come here."""
        with self._lock:
            self.address = address
            stale = [self._connections.pop(silent) for silent in self._silent if silent in self._connections]
            self._silent.clear()
        for connection in stale:
            connection.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            connections, self._connections = self._connections, {}
        for connection in connections.values():
            connection.close()

    def call(self, attempt: Attempt, request: Proto) -> Any:
        retries = _retries(request)
        while True:
            inbox: SimpleQueue[Any] = SimpleQueue()
            call = self._start(attempt, request, inbox.put, Cancelled)
            try:
                if (response := inbox.get()) is not None:
                    return response
            finally:
                _end(attempt, call)
            time.sleep(_delay_after(call, attempt, retries, Cancelled))

    async def call_async(self, attempt: Attempt, request: Proto) -> Any:
        retries = _retries(request)
        while True:
            inbox = self._inbox()
            call = self._start(attempt, request, inbox.put, asyncio.CancelledError)
            try:
                if (response := await inbox.get()) is not None:
                    return response
            finally:
                _end(attempt, call)
            await asyncio.sleep(_delay_after(call, attempt, retries, asyncio.CancelledError))

    def stream(
        self, attempt: Attempt, request: model_pb2.StreamChatRequest
    ) -> Generator[str | Reply, None, None]:
        retries = Retries(1, RETRY_FOR_S)
        while True:
            inbox: SimpleQueue[Any] = SimpleQueue()
            call, started = self._start(attempt, request, inbox.put, Cancelled), False
            try:
                # This passes over kinds of part that later releases add.
                while (response := inbox.get()) is not None and not attempt.cancelled:
                    if delta := response.delta:
                        started = True
                        yield delta
                    elif response.HasField("reply"):
                        yield _convert.reply(response.reply)
                        return
            finally:
                _end(attempt, call)
            time.sleep(_delay_after(call, attempt, retries, Cancelled, started))

    async def stream_async(
        self, attempt: Attempt, request: model_pb2.StreamChatRequest
    ) -> AsyncGenerator[str | Reply, None]:
        retries = Retries(1, RETRY_FOR_S)
        while True:
            inbox = self._inbox()
            call, started = self._start(attempt, request, inbox.put, asyncio.CancelledError), False
            try:
                while (response := await inbox.get()) is not None:
                    if delta := response.delta:
                        started = True
                        yield delta
                    elif response.HasField("reply"):
                        yield _convert.reply(response.reply)
                        return
            finally:
                _end(attempt, call)
            await asyncio.sleep(_delay_after(call, attempt, retries, asyncio.CancelledError, started))

    def _inbox(self) -> Inbox:
        loop = asyncio.get_running_loop()
        return Inbox(self._waker if loop is self._waker.loop else Waker(loop))

    def _start(
        self, attempt: Attempt, request: Proto, deliver: Callable[[Any], None], cancelled: type[BaseException]
    ) -> Call:
        """Starts a call that is cancelled with its attempt, with its node, or by `_end`."""
        with self._lock:
            if attempt.cancelled or self._closed:
                raise cancelled
            if (connection := self._connections.get(self.address)) is None:
                connection = self._connections[self.address] = Connection(self.endpoints, self.address)
            call = Call(connection, deliver)
            call.start(request, bearer(attempt.assignment.api_key))
            attempt.calls.add(call)
        return call


def _end(attempt: Attempt, call: Call) -> None:
    call.cancel()
    attempt.calls.discard(call)


def _retries(request: Proto) -> Retries:
    """A model call may cost money each time. The others are safe to repeat while the attempt lives."""
    is_chat = isinstance(request, model_pb2.ChatRequest)
    return Retries(1, RETRY_FOR_S if is_chat else math.inf, remembered=True)


def _delay_after(
    call: Call, attempt: Attempt, retries: Retries, cancelled: type[BaseException], started: bool = False
) -> float:
    """For a call that has ended without its answer. Raises unless it is to be sent again."""
    if attempt.cancelled:
        raise cancelled
    if (ending := call.ending()) is None:
        raise Unavailable("unavailable", f"{call.address} ended the call without a reply")
    if started:
        # Another call would repeat text that the handler already has.
        raise ending.error
    return retries.delay_after(ending)
