"""Runs handlers: async ones on the worker's loop, plain ones each on a thread.

A plain decorator around an async handler is both: it is called on a thread, and the awaitable that it
returns is awaited on the loop.
"""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from ripieno import _loops, _tracing
from ripieno._worker import failures
from ripieno._worker.agent import Agent
from ripieno._worker.attempts import Attempt, Attempts
from ripieno._worker.context import Context, SyncContext
from ripieno._worker.link import Link
from ripieno._worker.threads import Threads
from ripieno.v1.agent_pb2 import Assignment, AttemptFailure, AttemptResult

log = logging.getLogger("ripieno")

_UNREADABLE = object()


class Runner:
    """Its public methods are for threads other than the loop's, and never wait for a handler."""

    def __init__(
        self, agents: Mapping[str, Agent], attempts: Attempts, link: Link, loop: asyncio.AbstractEventLoop
    ) -> None:
        self.max_payload_bytes = 0
        self._agents = agents
        self._attempts = attempts
        self._link = link
        self._loop = loop
        self._threads = Threads()
        self._tasks: dict[Attempt, asyncio.Task[None]] = {}
        _loops.workers.add(self._needs_loop)

    def start(self, assignments: Iterable[Assignment]) -> None:
        for_loop = []
        for attempt in self._attempts.add(assignments):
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
            # If the loop has closed, so have its tasks.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._cancel_tasks, cancelled)
            self._link.stop_cancelled()

    def close(self) -> None:
        self.cancel(self._attempts.ids())
        self._threads.close()
        _loops.workers.discard(self._needs_loop)

    def _needs_loop(self, loop: asyncio.AbstractEventLoop, task_id: str) -> bool:
        return loop is self._loop and self._attempts.waits_for_loop(task_id)

    def _create_tasks(self, work: list[tuple[Agent, Attempt]]) -> None:
        for agent, attempt in work:
            if not attempt.cancelled:
                self._tasks[attempt] = self._loop.create_task(self._run_async(agent, attempt))

    def _create_task_for(self, agent: Agent, attempt: Attempt, pending: Awaitable[Any]) -> None:
        if not attempt.cancelled:
            self._tasks[attempt] = self._loop.create_task(self._run_async(agent, attempt, pending))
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

    async def _run_async(self, agent: Agent, attempt: Attempt, pending: Awaitable[Any] | None = None) -> None:
        try:
            if pending is not None:
                self._succeed(agent, attempt, await pending)
            elif (input := self._input(agent, attempt)) is not _UNREADABLE:
                with _tracing.under(attempt.assignment.traceparent):
                    output = await agent.handler(Context(attempt, self._attempts.live, self._link), input)
                self._succeed(agent, attempt, output)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            # Even SystemExit, or a CancelledError that the server did not cause, must get a result.
            self._fail(attempt, failures.raised(error), error)
        finally:
            self._forget(attempt)

    def _run_plain(self, agent: Agent, attempt: Attempt) -> None:
        try:
            if not attempt.cancelled and (input := self._input(agent, attempt)) is not _UNREADABLE:
                context_class = Context if agent.wraps_async else SyncContext
                ctx: Any = context_class(attempt, self._attempts.live, self._link)
                with _tracing.under(attempt.assignment.traceparent):
                    output = agent.handler(ctx, input)
                    if inspect.isawaitable(output):
                        # Without `functools.wraps`, only this shows that the handler is async. It holds
                        # `ctx` already, and has not started.
                        ctx.__class__ = Context
                        attempt.on_loop = True
                        # The task takes this thread's context variables, and so the trace.
                        self._loop.call_soon_threadsafe(self._create_task_for, agent, attempt, output)
                        return
                self._succeed(agent, attempt, output)
        except BaseException as error:
            self._fail(attempt, failures.raised(error), error)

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
        citations = list(attempt.citations.values())
        size = len(encoded) + sum(len(each.text.encode()) + len(each.uri.encode()) for each in citations)
        if size > self.max_payload_bytes:
            result = AttemptResult(attempt_id=attempt.id, oversize_bytes=size)
        else:
            result = AttemptResult(
                attempt_id=attempt.id,
                output_json=encoded.decode(),
                citations=citations,
                confidence=attempt.confidence,
            )
        self._attempts.finish(attempt, result)

    def _fail(self, attempt: Attempt, failure: AttemptFailure, error: BaseException | None) -> None:
        if attempt.cancelled:
            return
        assignment = attempt.assignment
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
