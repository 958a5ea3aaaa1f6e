"""Calls that tell a function of each response, so that no thread has to wait for one.

grpcio's blocking API takes a thread for each stream that is read and another for each that is written, and
every message passes between them. Its asyncio API stops when a handler blocks the loop, and its poller can
crash a forked child. So this file, and no other, uses the layer under both. That layer is not public, and
the tests run it on the oldest and the newest grpcio.
"""

import itertools
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.protobuf.message import Message as Proto
from grpc._cython import cygrpc  # type: ignore[attr-defined]

from ripieno import _exchange
from ripieno._endpoints import Address, Endpoints, Metadata
from ripieno._retry import Ending

_Done = Callable[[Any], None]

_STATUSES = {status.value[0]: status for status in grpc.StatusCode}


class Connection:
    """A channel to one node, and the one thread that hears of all its calls. Safe between threads."""

    def __init__(self, endpoints: Endpoints, address: Address) -> None:
        self.address = address
        self._channel = endpoints.channel(address)
        core: Any = self._channel
        # Tracing libraries add wrappers of their own.
        while not isinstance(core, cygrpc.Channel):
            core = core._channel
        self._core = core
        # Has True for each batch of operations that is under way, and at the end False.
        self._due: SimpleQueue[bool] = SimpleQueue()
        # With GRPC_ENABLE_FORK_SUPPORT set, a fork waits until such threads have paused.
        thread = cygrpc.ForkManagedThread(target=self._listen)
        thread.setDaemon(True)
        thread.start()

    def close(self) -> None:
        """Fails its calls. Not for the connection's own thread."""
        self._channel.close()
        self._due.put(False)

    def begin(self, path: str, metadata: Metadata, *batches: tuple[tuple[Any, ...], _Done]) -> Any:
        """Starts a call. Each batch is its operations, and a function that gets their event on the thread."""
        call = self._core.integrated_call(0, path.encode(), None, None, metadata, None, batches)
        for _ in batches:
            self._due.put(True)
        return call

    def operate(self, call: Any, operation: Any, done: _Done) -> bool:
        """As `begin`, for a later batch. False if the call is over."""
        if not call.operate((operation,), done):
            return False
        self._due.put(True)
        return True

    def _listen(self) -> None:
        threading.current_thread().name = "ripieno-connection"
        # It polls only while an event is due, as closing the channel frees the queue that it polls.
        while self._wait_until_due():
            event = self._core.next_call_event()
            while event.completion_type == cygrpc.CompletionType.queue_timeout:
                cygrpc.block_if_fork_in_progress()
                event = self._core.next_call_event()
            event.tag(event)
            del event

    def _wait_until_due(self) -> bool:
        # Between these two the thread counts as paused.
        cygrpc.enter_user_request_generator()
        is_due = self._due.get()
        cygrpc.return_from_user_request_generator()
        return is_due


class Call:
    """`deliver` gets each response, and then None. After a unary call's response it gets nothing more.

    It must neither block nor raise.
    """

    __slots__ = ("_connection", "_core", "_deliver", "_ended_halves", "_parse", "_status", "address")

    def __init__(self, connection: Connection, deliver: Callable[[Any], None]) -> None:
        self.address = connection.address
        self._connection = connection
        self._deliver = deliver
        self._status: Any = None
        # A stream's status and the end of its responses come in either order.
        self._ended_halves = itertools.count(1)

    def start(self, request: Proto, metadata: Metadata) -> None:
        """Sends the only request of the method that takes it."""
        route = _exchange.route(request.DESCRIPTOR)
        self._parse = route.parse
        operations: tuple[Any, ...] = (
            cygrpc.SendInitialMetadataOperation(metadata, 0),
            cygrpc.SendMessageOperation(request.SerializeToString(), 0),
            cygrpc.SendCloseFromClientOperation(0),
        )
        if route.streams:
            operations += _until_the_end()
            self._core = self._connection.begin(route.path, metadata, (operations, self._closed))
            self._read()
        else:
            operations += (cygrpc.ReceiveMessageOperation(0), *_until_the_end())
            self._core = self._connection.begin(route.path, metadata, (operations, self._answered))

    def start_duplex(self, first: Proto, metadata: Metadata, sent: Callable[[bool], None]) -> None:
        """Opens the stream that takes such requests, and does `send` with the first."""
        route = _exchange.route(first.DESCRIPTOR)
        self._parse = route.parse
        opening = (
            cygrpc.SendInitialMetadataOperation(metadata, 0),
            cygrpc.SendMessageOperation(first.SerializeToString(), 0),
        )
        batches = (opening, lambda event: sent(event.success)), (_until_the_end(), self._closed)
        self._core = self._connection.begin(route.path, metadata, *batches)
        self._read()

    def send(self, request: Proto, sent: Callable[[bool], None]) -> None:
        """The next may follow once `sent` has been called with True."""
        operation = cygrpc.SendMessageOperation(request.SerializeToString(), 0)
        self._connection.operate(self._core, operation, lambda event: sent(event.success))

    def cancel(self) -> None:
        if self._status is None:
            self._core.cancel(cygrpc.StatusCode.cancelled, "the call was cancelled")

    def ending(self) -> Ending | None:
        """How it failed, once `deliver` has had None. None if the server ended it with OK."""
        status = _STATUSES.get(self._status.code(), grpc.StatusCode.UNKNOWN)
        if status is grpc.StatusCode.OK:
            return None
        trailers = self._status.trailing_metadata() or ()
        return Ending.read(status, self._status.details(), trailers, self.address)

    def _answered(self, event: Any) -> None:
        *_, received, _, self._status = event.batch_operations
        succeeded = self._status.code() == cygrpc.StatusCode.ok
        self._deliver(self._response(received.message()) if succeeded else None)

    def _read(self) -> None:
        if not self._connection.operate(self._core, cygrpc.ReceiveMessageOperation(0), self._received):
            self._end_half()

    def _received(self, event: Any) -> None:
        if (response := self._response(event.batch_operations[0].message())) is None:
            self._end_half()
        else:
            self._deliver(response)
            self._read()

    def _response(self, data: bytes | None) -> Proto | None:
        try:
            return None if data is None else self._parse(data)
        except DecodeError:
            if self._status is None:
                self._core.cancel(cygrpc.StatusCode.internal, "a response could not be read")
            return None

    def _closed(self, event: Any) -> None:
        self._status = event.batch_operations[-1]
        self._end_half()

    def _end_half(self) -> None:
        if next(self._ended_halves) == 2:
            self._deliver(None)


def _until_the_end() -> tuple[Any, Any]:
    return cygrpc.ReceiveInitialMetadataOperation(0), cygrpc.ReceiveStatusOnClientOperation(0)
