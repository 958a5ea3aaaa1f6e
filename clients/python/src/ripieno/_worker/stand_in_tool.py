"""Lets a real tool answer a handler that is under test, for `ripieno.testing`."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic import ValidationError

from ripieno import _json
from ripieno._errors import RipienoError
from ripieno._worker import tool


def answering(function: Callable[..., Any], context: Callable[[bool], object]) -> Callable[[Any], Any]:
    """`context` gives the tool's own context, and is told whether the tool is async."""
    agent = tool.as_agent(function, name=getattr(function, "__name__", "tool").strip("<>"))

    def answer(arguments: Any) -> Any:
        try:
            input = agent.decode(_json.encode(arguments, "arguments").decode())
        except ValidationError as error:
            raise RipienoError("invalid_argument", str(error)) from None
        output = agent.handler(context(agent.wraps_async), input)
        if inspect.isawaitable(output):
            # The caller's event loop is waiting for this very answer.
            with ThreadPoolExecutor(1) as thread:
                output = thread.submit(asyncio.run, _awaited(output)).result()
        return _json.decode(agent.encode(output).decode())

    return answer


async def _awaited(pending: Awaitable[Any]) -> Any:
    return await pending
