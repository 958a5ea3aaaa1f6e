"""Looks for work that a waiting handler has beside its waits, which the server cannot see.

What is not known to be idle counts as work. A mistake that way only keeps the handler in memory.
"""

import asyncio
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any
from weakref import WeakSet

from ripieno._worker import places
from ripieno._worker.activity import Activity
from ripieno._worker.attempts import Attempt


@contextmanager
def tracking_tasks(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Notes each task that a handler starts. Before Python 3.12 a task does not show its context."""
    previous: Any = loop.get_task_factory()

    def create(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        if previous:
            task = previous(loop, coroutine, **options)
        else:
            task = asyncio.Task(coroutine, loop=loop, **options)
        context = options.get("context")
        if scope := (places.current.get() if context is None else context.get(places.current)):
            activity = scope.journal.attempt.activity
            if activity.tasks is None:
                activity.tasks = WeakSet()
            activity.tasks.add(task)
        return task

    loop.set_task_factory(create)
    try:
        yield
    finally:
        if loop.get_task_factory() is create:
            loop.set_task_factory(previous)


class Survey:
    """What the process is doing now, for any number of attempts. With a loop, use it on that loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        frames = sys._current_frames()
        self._working_threads = [
            thread for thread in threading.enumerate() if _is_working(thread, frames.get(thread.ident or 0))
        ]
        # A timer, such as that of `asyncio.timeout`, would never fire in a handler that was suspended.
        timers = [timer for timer in getattr(loop, "_scheduled", ()) if not timer.cancelled()]
        scopes = (getattr(timer, "_context", {}).get(places.current) for timer in timers)
        self._with_timers = {scope.journal.attempt for scope in scopes if scope}

    def is_idle(self, attempt: Attempt, handler: object) -> bool:
        """`handler` is the attempt's own task or thread."""
        activity = attempt.activity
        waiters = activity.waiters()
        if attempt in self._with_timers or self._has_working_thread(activity, waiters):
            return False
        if not isinstance(handler, asyncio.Task):
            return handler in waiters
        tasks = {task for task in (handler, *(activity.tasks or ())) if not task.done()}
        return all(_is_blocked(task) and (task in waiters or _joins(task, tasks)) for task in tasks)

    def _has_working_thread(self, activity: Activity, waiters: set[object]) -> bool:
        return any(
            each not in waiters and each not in activity.earlier_threads for each in self._working_threads
        )


def _is_working(thread: threading.Thread, frame: FrameType | None) -> bool:
    """Whether it may be at work for some handler."""
    if frame is None or thread.name.startswith("ripieno-"):
        return False
    if _where(frame) == ("concurrent.futures.thread", "_worker"):
        return False
    outermost = ""
    while frame:
        module, _ = _where(frame)
        outermost = outermost if module == "threading" else module
        frame = frame.f_back
    return outermost.partition(".")[0] != "grpc"


def _is_blocked(task: asyncio.Task[Any]) -> bool:
    awaited = getattr(task, "_fut_waiter", None)
    return awaited is not None and not awaited.done()


def _joins(task: asyncio.Task[Any], tasks: set[asyncio.Task[Any]]) -> bool:
    """Whether it only waits for others among `tasks`."""
    awaited = [getattr(task, "_fut_waiter", None)]
    for frame in _frames(task):
        module, function = _where(frame)
        if module == "asyncio.taskgroups":
            return True
        if module == "asyncio.tasks" and frame.f_locals.get("timeout") is not None:
            return False
        if (module, function) == ("asyncio.tasks", "_wait"):
            awaited = list(frame.f_locals.get("fs", awaited))
        elif (module, function) == ("asyncio.tasks", "_wait_for_one"):
            # `as_completed`, which shows what it waits for only from Python 3.13.
            awaited = list(getattr(frame.f_locals.get("self"), "_todo", ()))
    return all(_is_among(future, tasks) for future in awaited)


def _is_among(future: Any, tasks: set[asyncio.Task[Any]]) -> bool:
    if (gathered := getattr(future, "_children", None)) is not None:
        return all(_is_among(child, tasks) for child in gathered)
    return future in tasks or future.done()


def _frames(task: asyncio.Task[Any]) -> Iterator[FrameType]:
    coroutine: Any = task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await


def _where(frame: FrameType) -> tuple[str, str]:
    return frame.f_globals.get("__name__", ""), frame.f_code.co_name
