"""One attempt's side of its step's journal. Every request of a handler passes through here.

It gives each its place, and tells the attempt's `Activity` of it.
"""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Generator, Iterator
from contextlib import aclosing, asynccontextmanager, closing, contextmanager, suppress
from typing import Any, Protocol, TypeVar

from google.protobuf.message import Message as Proto

from ripieno._endpoints import Address
from ripieno._errors import Cancelled, RipienoError
from ripieno._exchange import Exchange, run_async
from ripieno._records import Reply
from ripieno._worker import places
from ripieno._worker.activity import Kind, Work
from ripieno._worker.attempts import Attempt, Live
from ripieno._worker.places import Claim, Scope
from ripieno.v1 import journal_pb2, message_pb2, model_pb2, tool_pb2, types_pb2

T = TypeVar("T")

_POLL_S = 0.02
# A handler that still runs this long after it cancelled a wait is taken to have gone on without it.
_ABANDON_AFTER_S = 0.25
# How long a handler's failure is held back, so that steps which are running beside it can be recorded.
_FAILURE_GRACE_S = 30.0
_MAX_FAILED_STEPS = 256


class Server(Protocol):
    """Whatever answers a handler's calls: the link to a node, or a test's stand-in."""

    address: Address
    first_address: Address

    def call(self, attempt: Attempt, request: Proto) -> Any: ...

    async def call_async(self, attempt: Attempt, request: Proto) -> Any: ...

    def stream(
        self, attempt: Attempt, request: model_pb2.StreamChatRequest
    ) -> Generator[str | Reply, None, None]: ...

    def stream_async(
        self, attempt: Attempt, request: model_pb2.StreamChatRequest
    ) -> AsyncGenerator[str | Reply, None]: ...


class Journal:
    __slots__ = (
        "_abandoned",
        "_abandoning",
        "_root",
        "attempt",
        "failed_steps",
        "link",
        "live",
        "own_steps",
        "threads",
    )

    def __init__(self, attempt: Attempt, live: Live, link: Server) -> None:
        self.attempt = attempt
        self.live = live
        self.link = link
        self._root: Scope | None = Scope(self)
        # The steps that a plain handler's own thread is inside, each with the threads that it began with.
        self.own_steps: list[tuple[Scope, list[threading.Thread]]] = []
        # Bounds the plain steps that an async handler runs at once.
        self.threads: asyncio.Semaphore | None = None
        # Each with what it raised.
        self.failed_steps: list[tuple[BaseException, types_pb2.JournalPlace]] = []
        self._abandoned: list[str] = []
        self._abandoning: asyncio.Task[None] | None = None

    @property
    def root(self) -> Scope:
        return self._root or Scope(self)

    def close(self) -> None:
        """Breaks the cycle with its scope, so that a large input is freed now and not by the collector."""
        self._root = None
        self.failed_steps.clear()

    def note_failed_step(self, error: BaseException, place: types_pb2.JournalPlace) -> None:
        self.failed_steps.append((error, place))
        del self.failed_steps[:-_MAX_FAILED_STEPS]

    def scope(self) -> Scope:
        """The one that the caller is in."""
        scope = places.current.get()
        if scope is not None and scope.journal is self:
            return scope.refine() if scope.refine else scope
        # A new thread has no context. One that began during a step is that step's.
        thread = threading.current_thread()
        return next((step for step, earlier in self.own_steps[::-1] if thread not in earlier), self.root)

    def send(self, request: Proto, *, shielded: bool = False) -> Any:
        scope, claim = self._place(request)
        try:
            with self.working(_kind(request), Scope(self, shielded=True) if shielded else scope):
                response = self.link.call(self.attempt, request)
        except BaseException:
            if claim:
                claim.give_back()
            raise
        if self.attempt.cancelled:
            raise Cancelled
        return response

    def send_async(self, request: Proto) -> Coroutine[Any, Any, Any]:
        """Counts the request now, as coroutines need not start in the order in which they were made."""
        return self._send_async(request, *self._place(request))

    def start(self, exchange: Exchange[T]) -> Coroutine[Any, Any, T]:
        """`run_async`, with the first request counted now."""
        request = next(exchange)
        return self._finish(exchange, request, *self._place(request))

    def stream(self, request: model_pb2.StreamChatRequest) -> Generator[str | Reply, None, None]:
        scope, claim = self._place(request)
        assert claim
        return self._stream(request, scope, claim)

    def stream_async(self, request: model_pb2.StreamChatRequest) -> AsyncGenerator[str | Reply, None]:
        scope, claim = self._place(request)
        assert claim
        return self._stream_async(request, scope, claim)

    def begin(self, kind: Kind, scope: Scope) -> Work:
        """In a drain this is where the handler stops, once its other work has been recorded."""
        if work := self.attempt.activity.begin(kind, shielded=scope.shielded):
            return work
        while not self.attempt.has_ended:
            time.sleep(_POLL_S)
        raise Cancelled

    async def begin_async(self, kind: Kind, scope: Scope) -> Work:
        await self.abandon_waits()
        with suppress(Cancelled):
            if work := self.attempt.activity.begin(kind, shielded=scope.shielded):
                return work
        while not self.attempt.has_ended:
            await asyncio.sleep(_POLL_S)
        raise asyncio.CancelledError

    @contextmanager
    def working(self, kind: Kind = Kind.REQUEST, scope: Scope | None = None) -> Iterator[None]:
        """Unless it is waiting, the attempt is not suspended or released during the block."""
        work = self.begin(kind, scope or self.scope())
        try:
            yield
        finally:
            self.attempt.activity.end(work)

    @asynccontextmanager
    async def working_async(
        self, kind: Kind = Kind.REQUEST, scope: Scope | None = None
    ) -> AsyncIterator[None]:
        work = await self.begin_async(kind, scope or self.scope())
        try:
            yield
        finally:
            self.attempt.activity.end(work)

    async def abandon_waits(self) -> None:
        """The handler goes on, so the server is told of the waits that it has cancelled.

        That is not done at the cancellation itself, which may be part of the handler's failure, as in a
        task group. The next attempt needs those waits.
        """
        self._start_abandoning()
        if self._abandoning:
            await asyncio.shield(self._abandoning)

    async def let_steps_finish(self) -> None:
        """For a handler that has failed, and may have left steps running, as `gather` does."""
        activity, end = self.attempt.activity, time.monotonic() + _FAILURE_GRACE_S
        self._abandoned.clear()
        activity.close()
        while activity.runs_a_step() and not self.attempt.cancelled and time.monotonic() < end:
            await asyncio.sleep(_POLL_S)

    def _place(self, request: Proto) -> tuple[Scope, Claim | None]:
        scope, entry = self.scope(), places.describe(request)
        if entry is None:
            return scope, None
        entry.place.scope = scope.path
        if entry.content is None:
            return scope, None
        claim = scope.claim(entry.kind, entry.place.key, entry.content)
        entry.place.occurrence = claim.occurrence
        return scope, claim

    async def _finish(self, exchange: Exchange[T], request: Proto, scope: Scope, claim: Claim | None) -> T:
        return await run_async(exchange, self.send_async, await self._send_async(request, scope, claim))

    async def _send_async(self, request: Proto, scope: Scope, claim: Claim | None) -> Any:
        work = None
        try:
            work = await self.begin_async(_kind(request), scope)
            response = await self.link.call_async(self.attempt, request)
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and isinstance(request, journal_pb2.WaitRequest):
                if replayed := await self._cancelled_wait(request):
                    return replayed
            elif claim:
                claim.give_back()
            raise
        finally:
            if work:
                self.attempt.activity.end(work)
        if self.attempt.cancelled:
            raise asyncio.CancelledError
        return response

    def _stream(
        self, request: model_pb2.StreamChatRequest, scope: Scope, claim: Claim
    ) -> Generator[str | Reply, None, None]:
        try:
            with self.working(scope=scope), closing(self.link.stream(self.attempt, request)) as parts:
                for part in parts:
                    if isinstance(part, Reply):
                        claim.keep()
                    yield part
        finally:
            claim.give_back()

    async def _stream_async(
        self, request: model_pb2.StreamChatRequest, scope: Scope, claim: Claim
    ) -> AsyncGenerator[str | Reply, None]:
        try:
            stream = self.link.stream_async(self.attempt, request)
            async with self.working_async(scope=scope), aclosing(stream) as parts:
                async for part in parts:
                    if isinstance(part, Reply):
                        claim.keep()
                    yield part
        finally:
            claim.give_back()

    async def _cancelled_wait(self, request: journal_pb2.WaitRequest) -> journal_pb2.WaitResponse | None:
        """Returns the answer if an earlier attempt had it, and only a slow replay let a timer come first."""
        if self.attempt.has_ended or self.attempt.cancelled:
            return None
        peek = journal_pb2.WaitRequest(peek=True)
        peek.MergeFrom(request)
        try:
            response: journal_pb2.WaitResponse = await self.link.call_async(self.attempt, peek)
        except RipienoError:
            return None
        if response.output_json or response.HasField("error"):
            return response
        self._abandoned.append(request.request_id)
        asyncio.get_running_loop().call_later(_ABANDON_AFTER_S, self._start_abandoning)
        return None

    def _start_abandoning(self) -> None:
        if self._abandoned and not self._abandoning:
            self._abandoning = asyncio.ensure_future(self._abandon())

    async def _abandon(self) -> None:
        try:
            # The first yield lets `_abandoning` be set, even if the loop starts its tasks eagerly.
            await asyncio.sleep(0)
            while self._abandoned and not self.attempt.has_ended:
                request = journal_pb2.AbandonWaitRequest(request_id=self._abandoned.pop())
                # It is refused only if the attempt has ended, which the handler's own next call finds out.
                with suppress(RipienoError):
                    await self.link.call_async(self.attempt, request)
        finally:
            self._abandoning = None


def _kind(request: Proto) -> Kind:
    if isinstance(request, message_pb2.SendMessageRequest):
        return Kind.WAITING if request.wait else Kind.REQUEST
    waits = isinstance(request, (journal_pb2.WaitRequest, tool_pb2.CallToolRequest))
    return Kind.WAITING if waits else Kind.REQUEST
