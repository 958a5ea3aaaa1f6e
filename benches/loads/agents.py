"""The worker that serves the cases' steps."""

import asyncio
import functools
from collections import Counter
from pathlib import Path
from typing import Any

from ripieno import Context, Worker
from scripts.prose import prose, shuffled

TURN_BYTES = 2000
MEGABYTE = 1_000_000

worker = Worker()
_served: Counter[str] = Counter()
_waiters = {"begun": 0, "here": 0}


def turn(number: int) -> str:
    return prose(TURN_BYTES, number)


@functools.cache
def _megabyte() -> str:
    return prose(MEGABYTE)


def megabyte(number: int) -> str:
    return shuffled(_megabyte(), number)


@worker.agent(slots=1000, version="1")
async def echo(ctx: Context, input: Any) -> Any:
    return input


@worker.agent(slots=8)
async def reader(ctx: Context, input: Any) -> Any:
    return [input["question"], len(input["doc"])]


@worker.agent(slots=4)
async def writer(ctx: Context, input: Any) -> Any:
    return megabyte(input)


@worker.agent
async def talker(ctx: Context, input: Any) -> Any:
    messages = []
    for number in range(input):
        messages.append({"role": "user", "content": turn(number)})
        await ctx.chat("small", messages)
    return len(messages)


async def debater(ctx: Context, input: Any) -> Any:
    return turn(2 * input["round"] + (ctx.message.receiver == "against"))


async def scribe(ctx: Context, input: Any) -> Any:
    count = len(input["board"])
    return {f"note{count:05}": turn(count)} if count < input["goal"] else None


for _name, _handler in {"favour": debater, "against": debater, "left": scribe, "right": scribe}.items():
    worker.agent(name=_name)(_handler)


@worker.agent
async def judge(ctx: Context, input: Any) -> Any:
    return {"converged": input["final"], "verdict": "done"}


@worker.agent
async def extender(ctx: Context, input: Any) -> Any:
    return [*input, turn(len(input))]


@worker.agent
async def keeper(ctx: Context, input: Any) -> Any:
    for _ in range(input):
        notes, _ = await ctx.memory.update("notes", lambda old: [*(old or []), turn(len(old or []))])
    return len(notes)


@worker.agent
async def filler(ctx: Context, input: Any) -> Any:
    for first in range(0, input, 100):
        numbers = range(first, min(first + 100, input))
        await asyncio.gather(*(ctx.memory.put(f"k{number}", number) for number in numbers))


@worker.agent(slots=8)
async def busy(ctx: Context, input: Any) -> Any:
    await asyncio.sleep(input)
    _served[ctx.step] += 1


@worker.agent
async def tally(ctx: Context, input: Any) -> Any:
    """How many steps of each name `busy` has served."""
    return dict(_served)


@worker.agent(slots=100)
async def waiter(ctx: Context, input: Any) -> Any:
    _waiters["begun"] += ctx.attempt == 1
    _waiters["here"] += 1
    try:
        return await ctx.wait("go")
    finally:
        _waiters["here"] -= 1


@worker.agent
async def census(ctx: Context, input: Any) -> Any:
    """How many tasks `waiter` has begun, how many of them are in this process, and its peak in bytes."""
    # Not `getrusage`, whose peak starts from that of the parent process.
    kilobytes = Path("/proc/self/status").read_text("utf-8").partition("VmHWM:")[2].split()[0]
    return {**_waiters, "peak": 1024 * int(kilobytes)}


@worker.agent(timeout=3600)
async def journaler(ctx: Context, input: Any) -> Any:
    """Makes `count` entries, fails, and is given them all again. Returns how many effects there were."""
    for number in range(input["count"]):
        if input["kind"] == "step":
            await ctx.step("count", _count_entry)
        else:
            await ctx.call("entry-counter", number)
    if ctx.attempt == 1:
        raise Replay
    return _served["entries"]


class Replay(Exception):
    """Ends an attempt, so that the next replays its journal."""


async def _count_entry() -> None:
    _served["entries"] += 1


@worker.agent(name="entry-counter")
async def entry_counter(ctx: Context, input: Any) -> None:
    await _count_entry()


if __name__ == "__main__":
    worker.run()
