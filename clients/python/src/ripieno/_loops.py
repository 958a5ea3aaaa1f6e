"""Notices a blocking wait that cannot end, because it holds up the event loop that the task needs."""

import asyncio
import inspect
from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

# For each running worker, whether the given loop has to run for the given task to go on.
workers: set[Callable[[asyncio.AbstractEventLoop, str], bool]] = set()
_serving_code: set[CodeType] = set()


def running() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def starts_a_worker(function: Function) -> Function:
    """Marks a coroutine function, so that a task which has yet to start it can be recognised."""
    _serving_code.add(function.__code__)
    return function


def refuse_deadlock(task_id: str) -> None:
    """For a blocking call that has waited in vain for the task, and is about to wait again."""
    if (loop := running()) is None:
        return
    if any(needs(loop, task_id) for needs in list(workers)) or any(map(_is_unstarted, asyncio.all_tasks())):
        raise RuntimeError(
            f"`Client` is waiting for task {task_id}, and blocks the event loop that a worker needs; "
            "use `AsyncClient` with `await` here. The task is still running"
        )


def _is_unstarted(task: asyncio.Task[Any]) -> bool:
    coroutine = task.get_coro()
    return (
        inspect.iscoroutine(coroutine)
        and coroutine.cr_code in _serving_code
        and inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED
    )
