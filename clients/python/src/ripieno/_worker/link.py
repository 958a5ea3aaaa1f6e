"""Handlers' calls, sent to the node that the worker is connected to.

Async handlers use blocking channels too, so that any thread can cancel a call.
"""

import asyncio
import math
import threading
import time
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import grpc
from google.protobuf.message import Message as Proto

from ripieno import _convert, _exchange
from ripieno._endpoints import Address, Endpoints, Metadata, bearer
from ripieno._errors import Cancelled, Unavailable
from ripieno._records import Reply
from ripieno._retry import RETRY_FOR_S, Ending, Retries
from ripieno._worker.attempts import Attempt
from ripieno.v1 import model_pb2, model_pb2_grpc


class Link:
    """The channels for handlers' calls, and the calls in flight on them.

    They are not the stream's channel, as a node that is stopping ends its streams and lets these finish.
    """

    def __init__(self, endpoints: Endpoints) -> None:
        self.address = self.first_address = endpoints.addresses[0]
        self.endpoints = endpoints
        self._channels: dict[Address, grpc.Channel] = {}
        self._silent: set[Address] = set()
        self._in_flight: dict[Attempt, set[Any]] = {}
        # Re-entrant, because the collector may close a dropped stream while the lock is held.
        self._lock = threading.RLock()

    @contextmanager
    def _send(self, attempt: Attempt, request: Proto) -> Iterator[tuple[Any, Address]]:
        """Starts a call that is cancelled with its attempt, with its node, or on leaving the block."""
        with self._lock:
            if attempt.cancelled:
                raise Cancelled
            address = self.address
            if address not in self._channels:
                self._channels[address] = self.endpoints.channel(address)
            call = _start(self._channels[address], request, bearer(attempt.assignment.api_key))
            self._in_flight.setdefault(attempt, set()).add(call)
        try:
            yield call, address
        finally:
            call.cancel()
            with self._lock:
                self._in_flight[attempt].discard(call)
                if not self._in_flight[attempt]:
                    del self._in_flight[attempt]

    def stop(self, attempts: Iterable[Attempt]) -> None:
        """Ends the calls of attempts that are cancelled."""
        with self._lock:
            for attempt in attempts:
                for call in list(self._in_flight.get(attempt, ())):
                    call.cancel()

    def suspect(self, silent: Address) -> None:
        """Its calls are left alone until there is somewhere to send them again."""
        with self._lock:
            self._silent.add(silent)

    def move_to(self, address: Address) -> None:
        """Also ends the calls on silent nodes, which would wait for ever, so that they come here."""
        with self._lock:
            self.address = address
            stale = [self._channels.pop(silent) for silent in self._silent if silent in self._channels]
            self._silent.clear()
        for channel in stale:
            channel.close()

    def close(self) -> None:
        with self._lock:
            channels, self._channels = self._channels, {}
        for channel in channels.values():
            channel.close()

    def call(self, attempt: Attempt, request: Proto) -> Any:
        retries = _retries(request)
        while True:
            with self._send(attempt, request) as (call, address):
                if call.code() is grpc.StatusCode.OK:
                    return call.result()
            _raise_if_cancelled(attempt)
            time.sleep(retries.delay_after(Ending.of(call, address)))

    async def call_async(self, attempt: Attempt, request: Proto) -> Any:
        retries = _retries(request)
        with _as_asyncio_cancellation():
            while True:
                with self._send(attempt, request) as (call, address):
                    ended = _Inbox()
                    call.add_done_callback(ended.put)
                    await ended.get()
                    if call.code() is grpc.StatusCode.OK:
                        return call.result()
                _raise_if_cancelled(attempt)
                await asyncio.sleep(retries.delay_after(Ending.of(call, address)))

    def stream(
        self, attempt: Attempt, conversation: model_pb2.Conversation
    ) -> Generator[str | Reply, None, None]:
        request, retries = model_pb2.StreamChatRequest(conversation=conversation), Retries(1, RETRY_FOR_S)
        while True:
            started = False
            with self._send(attempt, request) as (call, address):
                for response in _responses(call):
                    _raise_if_cancelled(attempt)
                    if response.HasField("reply"):
                        yield _convert.reply(response.reply)
                        return
                    started = True
                    yield response.delta
            _raise_if_cancelled(attempt)
            time.sleep(_delay_after_stream(retries, call, address, started))

    async def stream_async(
        self, attempt: Attempt, conversation: model_pb2.Conversation
    ) -> AsyncGenerator[str | Reply, None]:
        request, retries = model_pb2.StreamChatRequest(conversation=conversation), Retries(1, RETRY_FOR_S)
        with _as_asyncio_cancellation():
            while True:
                started = False
                with self._send(attempt, request) as (call, address):
                    inbox = _Inbox()
                    threading.Thread(
                        target=_pump, args=(call, inbox), name="ripieno-chat", daemon=True
                    ).start()
                    while (response := await inbox.get()) is not None:
                        if response.HasField("reply"):
                            yield _convert.reply(response.reply)
                            return
                        started = True
                        yield response.delta
                _raise_if_cancelled(attempt)
                await asyncio.sleep(_delay_after_stream(retries, call, address, started))


def _start(channel: grpc.Channel, request: Proto, metadata: Metadata) -> Any:
    if isinstance(request, model_pb2.StreamChatRequest):
        return model_pb2_grpc.ModelServiceStub(channel).StreamChat(request, metadata=metadata)
    return _exchange.method(channel, request).future(request, metadata=metadata)


def _retries(request: Proto) -> Retries:
    """A model call may cost money each time. The others are safe to repeat while the attempt lives."""
    is_chat = isinstance(request, model_pb2.ChatRequest)
    return Retries(1, RETRY_FOR_S if is_chat else math.inf, remembered=True)


class _Inbox:
    """Carries values from any thread to the running loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._queue: asyncio.Queue[Any] = asyncio.Queue()

    def put(self, value: object) -> None:
        # The loop may have closed, and then nobody waits.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._queue.put_nowait, value)

    async def get(self) -> Any:
        return await self._queue.get()


def _responses(call: Iterator[model_pb2.StreamChatResponse]) -> Iterator[model_pb2.StreamChatResponse]:
    """Stops at an error, which the call itself keeps. Passes over kinds of part added by later releases."""
    with suppress(grpc.RpcError):
        for response in call:
            if response.WhichOneof("part"):
                yield response


def _pump(call: Iterator[model_pb2.StreamChatResponse], inbox: _Inbox) -> None:
    try:
        for response in _responses(call):
            inbox.put(response)
    finally:
        inbox.put(None)


def _delay_after_stream(retries: Retries, call: Any, address: Address, started: bool) -> float:
    if call.code() is grpc.StatusCode.OK:
        raise Unavailable("unavailable", f"{address} ended the stream without the model's reply")
    ending = Ending.of(call, address)
    if started:
        # Another call would repeat text that the handler already has.
        raise ending.error
    return retries.delay_after(ending)


def _raise_if_cancelled(attempt: Attempt) -> None:
    if attempt.cancelled:
        raise Cancelled


@contextmanager
def _as_asyncio_cancellation() -> Iterator[None]:
    try:
        yield
    except Cancelled:
        raise asyncio.CancelledError from None
