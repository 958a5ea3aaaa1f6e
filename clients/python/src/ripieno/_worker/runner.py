"""Runs handlers: async ones on the worker's loop, plain ones each on a thread.

A plain decorator around an async handler is both: it is called on a thread, and the awaitable that it
returns is awaited on the loop.
"""

import asyncio
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ripieno import _loops, _tracing
from ripieno._worker import failures, places
from ripieno._worker.agent import Agent
from ripieno._worker.attempts import Attempt, Attempts
from ripieno._worker.context import Context, SyncContext
from ripieno._worker.idleness import Survey
from ripieno._worker.link import Link
from ripieno._worker.threads import Threads
from ripieno.v1.agent_pb2 import Assignment, AttemptFailure, AttemptResult, SuspensionOffer

log = logging.getLogger("ripieno")

_UNREADABLE = object()


class Runner:
    """Its public methods are for threads other than the loop's, and never wait for a handler."""

    def __init__(
        self,
        agents: Mapping[str, Agent],
        attempts: Attempts,
        link: Link,
        loop: asyncio.AbstractEventLoop,
        is_leaving: Callable[[], bool],
    ) -> None:
        self.max_payload_bytes = 0
        self.max_log_bytes = 0
        self._closed_to_calls = False
        self._draining = False
        self._agents = agents
        self._attempts = attempts
        self._link = link
        self._loop = loop
        self._is_leaving = is_leaving
        self._threads = Threads()
        self._tasks: dict[Attempt, asyncio.Task[None]] = {}
        _loops.workers.add(self._needs_loop)

    def start(self, assignments: Iterable[Assignment]) -> None:
        for_loop, threads = [], threading.enumerate()
        for attempt in self._attempts.add(assignments):
            attempt.log_bytes_left = self.max_log_bytes
            attempt.activity.earlier_threads = threads
            if self._closed_to_calls:
                attempt.activity.close()
            agent = self._agents[attempt.assignment.agent]
            if agent.is_async:
                attempt.on_loop = True
                for_loop.append((agent, attempt))
            else:
                self._threads.run(partial(self._run_plain, agent, attempt))
        if for_loop:
            self._loop.call_soon_threadsafe(self._create_tasks, for_loop)

    def cancel(self, attempt_ids: Iterable[str]) -> None:
        if cancelled := self._attempts.cancel(attempt_ids):
            self._stop(cancelled)

    def consider(self, offers: Sequence[SuspensionOffer]) -> None:
        """Suspends each of these attempts that does nothing but wait."""
        running = [
            (attempt, offer) for offer in offers if (attempt := self._attempts.running(offer.attempt_id))
        ]
        if on_loop := [each for each in running if each[0].on_loop]:
            self._loop.call_soon_threadsafe(self._suspend_idle, on_loop, self._loop)
        if plain := [each for each in running if not each[0].on_loop]:
            self._suspend_idle(plain, None)

    def prepare_drain(self) -> None:
        """From now on each handler stops at its next call, unless that is inside a step."""
        if not self._closed_to_calls:
            self._closed_to_calls = True
            for attempt in self._running():
                attempt.activity.close()
            log.info("draining, with %d attempts in hand", len(self._attempts))

    def drain(self) -> None:
        """Hands each attempt back as soon as that loses none of its work. No assignment may follow."""
        if not self._draining:
            self._draining = True
            for attempt in self._running():
                attempt.activity.drain(partial(self._release, attempt))

    def release_all(self) -> None:
        if running := self._running():
            log.warning("handing back %d attempts that did not finish within the grace period", len(running))
            for attempt in running:
                self._release(attempt)

    def close(self) -> None:
        self.cancel(self._attempts.ids())
        self._threads.close()
        _loops.workers.discard(self._needs_loop)

    def _running(self) -> list[Attempt]:
        return [attempt for each in self._attempts.ids() if (attempt := self._attempts.running(each))]

    def _suspend_idle(
        self, offers: list[tuple[Attempt, SuspensionOffer]], loop: asyncio.AbstractEventLoop | None
    ) -> None:
        survey, suspended = Survey(loop), []
        for attempt, offer in offers:
            handler = self._tasks.get(attempt) if loop else attempt.activity.thread
            if survey.is_idle(attempt, handler) and attempt.activity.stop_if_only_waiting(
                offer.waiting_requests
            ):
                self._attempts.release(attempt, offer.offer_id)
                suspended.append(attempt)
        if suspended:
            self._stop(suspended)

    def _release(self, attempt: Attempt) -> None:
        self._attempts.release(attempt, 0)
        self._stop([attempt])

    def _stop(self, attempts: list[Attempt]) -> None:
        # If the loop has closed, so have its tasks.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._cancel_tasks, attempts)
        self._link.stop(attempts)

    def _needs_loop(self, loop: asyncio.AbstractEventLoop, task_id: str) -> bool:
        return loop is self._loop and self._attempts.waits_for_loop(task_id)

    def _create_tasks(self, work: list[tuple[Agent, Attempt]]) -> None:
        for agent, attempt in work:
            if not attempt.cancelled:
                self._tasks[attempt] = self._loop.create_task(self._run_async(agent, attempt))
        if len(work) > 1:
            # Each has its first turn before this. If one blocks the loop, the session's tick sends the rest.
            self._loop.call_soon(self._attempts.hold())

    def _create_task_for(self, agent: Agent, attempt: Attempt, ctx: Context, pending: Awaitable[Any]) -> None:
        if not attempt.cancelled:
            self._tasks[attempt] = self._loop.create_task(self._run_async(agent, attempt, ctx, pending))
        elif inspect.iscoroutine(pending):
            pending.close()

    def _cancel_tasks(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            if task := self._tasks.get(attempt):
                # A task that is cancelled before its first step never reaches its `finally`.
                task.add_done_callback(partial(self._forget, attempt))
                task.cancel()

    def _forget(self, attempt: Attempt, _: object = None) -> None:
        self._tasks.pop(attempt, None)

    async def _run_async(
        self,
        agent: Agent,
        attempt: Attempt,
        ctx: Context | None = None,
        pending: Awaitable[Any] | None = None,
    ) -> None:
        # Made only now, so that in a burst of quick handlers each is freed before the next is made.
        ctx = ctx or Context(attempt, self._attempts.live, self._link)
        journal = ctx._journal
        places.current.set(journal.root)
        try:
            if pending is not None:
                output = await pending
            elif (input := self._input(agent, attempt)) is _UNREADABLE:
                return
            else:
                with _tracing.under(attempt.assignment.traceparent):
                    output = await agent.handler(ctx, input)
            await journal.abandon_waits()
            self._succeed(agent, attempt, output)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and not attempt.cancelled:
                # A loop that ends cancels all of its tasks. This lets `serve` hear of it first.
                await asyncio.sleep(0)
                if self._is_leaving():
                    return
            # Even SystemExit, or a CancelledError that the server did not cause, must get a result.
            await journal.let_steps_finish()
            self._fail(attempt, failures.raised(error, journal.failed_steps), error)
        finally:
            self._forget(attempt)
            journal.close()

    def _run_plain(self, agent: Agent, attempt: Attempt) -> None:
        journal = None
        try:
            if not attempt.cancelled and (input := self._input(agent, attempt)) is not _UNREADABLE:
                context_class = Context if agent.wraps_async else SyncContext
                ctx: Any = context_class(attempt, self._attempts.live, self._link)
                attempt.activity.thread = threading.current_thread()
                journal = ctx._journal
                places.current.set(journal.root)
                with _tracing.under(attempt.assignment.traceparent):
                    output = agent.handler(ctx, input)
                    if inspect.isawaitable(output):
                        # Without `functools.wraps`, only this shows that the handler is async. It holds
                        # `ctx` already, and has not started.
                        ctx.__class__ = Context
                        attempt.on_loop = True
                        # The task takes this thread's context variables, and so the trace.
                        self._loop.call_soon_threadsafe(self._create_task_for, agent, attempt, ctx, output)
                        return
                self._succeed(agent, attempt, output)
        except BaseException as error:
            self._fail(attempt, failures.raised(error, journal.failed_steps if journal else []), error)
        finally:
            places.current.set(None)
            if journal and not attempt.on_loop:
                journal.close()

    def _input(self, agent: Agent, attempt: Attempt) -> Any:
        try:
            return agent.decode(attempt.assignment.input_json)
        except ValueError as error:
            self._fail(attempt, failures.invalid_input(error), None)
            return _UNREADABLE

    def _succeed(self, agent: Agent, attempt: Attempt, output: object) -> None:
        try:
            encoded = agent.encode(output)
        except ValueError as error:
            self._fail(attempt, failures.invalid_output(error), error)
            return
        size, citations = len(encoded), list(attempt.citations.values())
        for citation in citations:
            size += len(citation.text.encode()) + len(citation.uri.encode())
        if size > self.max_payload_bytes:
            result = AttemptResult(attempt_id=attempt.id, oversize_bytes=size)
        else:
            result = AttemptResult(attempt_id=attempt.id, output_json=encoded.decode())
            if citations or attempt.confidence:
                result.citations.extend(citations)
                result.confidence = attempt.confidence
        self._attempts.finish(attempt, result)

    def _fail(self, attempt: Attempt, failure: AttemptFailure, error: BaseException | None) -> None:
        if attempt.cancelled:
            return
        assignment = attempt.assignment
        if error is not None:
            failure.traceback = failures.traceback_of(error)
        # The warning below is no line of the attempt's log.
        places.current.set(None)
        # A refused call can bring the news of a cancellation before the stream does.
        log.log(
            logging.DEBUG if failure.code == "stale_attempt" else logging.WARNING,
            "agent %s failed in attempt %d at step %s of task %s (%s)",
            assignment.agent,
            assignment.attempt,
            assignment.step,
            assignment.message.task_id,
            failure.code or "agent_error",
            exc_info=None if failure.fatal else error,
        )
        self._attempts.finish(attempt, AttemptResult(attempt_id=attempt.id, failure=failure))
