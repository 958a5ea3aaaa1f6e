"""`ctx.step`: runs a function once, and gives later attempts its recorded result."""

import asyncio
import contextvars
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar, overload

from typing_extensions import Self

from ripieno._errors import Cancelled
from ripieno._worker import places, step_failures
from ripieno._worker.activity import Kind
from ripieno._worker.agent import is_async
from ripieno._worker.journal import Journal
from ripieno._worker.results import Result
from ripieno._worker.threads import Threads
from ripieno.v1.journal_pb2 import GetResultRequest, RecordResultRequest

P = ParamSpec("P")
T = TypeVar("T")

_THREADS_PER_ATTEMPT = 64
_CANCEL_WITHIN_S = 5.0

# Not the loop's executor, which has only a few threads, and which the interpreter waits for.
_threads = Threads()


class _StepName(str):
    """`ctx.step` is the name of the attempt's step, and can also be called."""

    _journal: Journal

    def __new__(cls, journal: Journal) -> Self:
        name = super().__new__(cls, journal.attempt.assignment.step)
        name._journal = journal
        return name

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


class AsyncStep(_StepName):
    @overload
    def __call__(
        self, name: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...

    @overload
    def __call__(
        self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...

    def __call__(self, name: str, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Runs `fn(*args, **kwargs)` and records its result, unless an earlier attempt has.

        A plain function runs on a thread.
        """
        return _Step(self._journal, name, fn, args, kwargs).run_async()


class SyncStep(_StepName):
    @overload
    def __call__(
        self, name: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...

    @overload
    def __call__(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...

    def __call__(self, name: str, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Runs `fn(*args, **kwargs)` and records its result, unless an earlier attempt has.

        An async function runs on an event loop of its own.
        """
        return _Step(self._journal, name, fn, args, kwargs).run()


class _Step:
    """One call of `ctx.step`. Whatever can be refused is refused here, before the function has any effect."""

    def __init__(
        self, journal: Journal, name: str, fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"a step's name must be text that is not empty, not {name!r}")
        if not callable(fn):
            if inspect.iscoroutine(fn):
                fn.close()
            raise TypeError(
                f"step {name!r} takes a function and its arguments, as in `ctx.step({name!r}, fn, x)`, "
                f"not a {type(fn).__name__}"
            )
        self._journal = journal
        self._fn = partial(fn, *args, **kwargs)
        self._result = Result(name, fn)
        self._outer = journal.scope()
        claim = self._outer.claim("result", name)
        self._place = claim.place
        self._inner = self._outer.child(name, claim.occurrence)

    def run(self) -> Any:
        journal, attempt = self._journal, self._journal.attempt
        with journal.working(Kind.STEP, self._outer):
            if attempt.assignment.has_results:
                recorded = journal.link.call(attempt, GetResultRequest(place=self._place))
                if recorded.failed:
                    self._fail_again(recorded.value_json)
                elif recorded.value_json:
                    return self._result.replayed(recorded.value_json)
            try:
                with self._inside(), self._with_new_threads():
                    value = self._fn()
                    if inspect.isawaitable(value):
                        value = asyncio.run(_awaited(value))
            except Exception as error:
                if request := self._failed(error, step_failures.describe(error)):
                    journal.link.call(attempt, request)
                raise
            text, value = self._result.first(value)
            journal.link.call(attempt, RecordResultRequest(place=self._place, value_json=text))
        if attempt.cancelled:
            raise Cancelled
        return value

    async def run_async(self) -> Any:
        journal, attempt = self._journal, self._journal.attempt
        async with journal.working_async(Kind.STEP, self._outer):
            if attempt.assignment.has_results:
                recorded = await journal.link.call_async(attempt, GetResultRequest(place=self._place))
                if recorded.failed:
                    # The handler is to cancel it again. If it does not, its code has changed.
                    await asyncio.sleep(2 * self._fail_again(recorded.value_json).after_s + _CANCEL_WITHIN_S)
                elif recorded.value_json:
                    return self._result.replayed(recorded.value_json)
            began = time.monotonic()
            try:
                with self._inside():
                    value = self._fn() if is_async(self._fn) else await self._on_thread()
                    if inspect.isawaitable(value):
                        value = await value
            except (Exception, asyncio.CancelledError) as error:
                if isinstance(error, Exception):
                    text = step_failures.describe(error)
                else:
                    text = step_failures.describe_cancellation(time.monotonic() - began)
                if request := self._failed(error, text):
                    await journal.link.call_async(attempt, request)
                raise
            text, value = self._result.first(value)
            await journal.abandon_waits()
            await journal.link.call_async(attempt, RecordResultRequest(place=self._place, value_json=text))
        if attempt.cancelled:
            raise asyncio.CancelledError
        return value

    def _failed(self, error: BaseException, text: str) -> RecordResultRequest | None:
        """None if the attempt has ended, as that is no failure of the step's."""
        if self._journal.attempt.has_ended or self._journal.attempt.cancelled:
            return None
        self._journal.note_failed_step(error, self._place)
        return RecordResultRequest(place=self._place, value_json=text, failed=True)

    def _fail_again(self, text: str) -> step_failures.Cancellation:
        """Raises what the step raised, unless it was cancelled."""
        failure = step_failures.rebuild(text)
        if isinstance(failure, Exception):
            self._journal.note_failed_step(failure, self._place)
            raise failure
        return failure

    @contextmanager
    def _inside(self) -> Iterator[None]:
        token = places.current.set(self._inner)
        try:
            yield
        finally:
            # A task that the function leaves behind must not hold up a drain.
            self._inner.shielded = self._outer.shielded
            # The collector closes a dropped coroutine in another context.
            with suppress(ValueError):
                places.current.reset(token)

    @contextmanager
    def _with_new_threads(self) -> Iterator[None]:
        if threading.current_thread() is not self._journal.attempt.activity.thread:
            yield
            return
        self._journal.own_steps.append((self._inner, threading.enumerate()))
        try:
            yield
        finally:
            self._journal.own_steps.pop()

    async def _on_thread(self) -> Any:
        journal, context = self._journal, contextvars.copy_context()
        future: Future[Any] = Future()

        def job() -> None:
            if not future.set_running_or_notify_cancel():
                return
            try:
                # The thread goes on if the await is cancelled, and is at work until it ends.
                with journal.working(Kind.STEP, self._inner):
                    value = context.run(self._fn)
            except BaseException as error:
                future.set_exception(_for_a_coroutine(error))
            else:
                future.set_result(value)

        journal.threads = journal.threads or asyncio.Semaphore(_THREADS_PER_ATTEMPT)
        async with journal.threads:
            _threads.run(job)
            return await asyncio.wrap_future(future)


async def _awaited(pending: Awaitable[T]) -> T:
    return await pending


def _for_a_coroutine(error: BaseException) -> BaseException:
    if isinstance(error, Cancelled):
        return asyncio.CancelledError()
    if isinstance(error, StopIteration):
        # An asyncio future refuses it, and would never end.
        wrapped = RuntimeError("the step's function raised StopIteration")
        wrapped.__cause__ = error
        return wrapped
    return error
