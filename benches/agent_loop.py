"""The agent loop, the same for every system. Runs in peers' environments, so it needs only the stdlib.

A turn is a streamed model call on all messages so far, and then a tool step on the reply. Each text follows
from the one before it, so an agent's output is right only if all of them were.
"""

import asyncio
import functools
import hashlib
import random
import time
from collections.abc import Awaitable, Callable

from benches.workloads import Sizes, seconds
from scripts.prose import prose

MAX_TOKENS = 200
_REPLY_BYTES = 400
_RESULT_BYTES = 1600
_WARM_AGENTS = 8

Message = dict[str, str]
# Runs one durable agent on a question for a number of turns, and gives the `digest` of its messages.
Agent = Callable[[str, int], Awaitable[str]]


def user(text: str) -> Message:
    return {"role": "user", "content": text}


def assistant(text: str) -> Message:
    return {"role": "assistant", "content": text}


@functools.cache
def _sentences() -> list[str]:
    return prose(1_000_000).split(". ")


def look_up(query: str) -> str:
    """The tool. It draws ready sentences, so that it takes almost no time."""
    dice, text = random.Random(query), ""
    while len(text) < _RESULT_BYTES:
        text += dice.choice(_sentences()) + ". "
    return text[:_RESULT_BYTES]


async def tool(query: str) -> str:
    return look_up(query)


def question(number: int) -> str:
    return look_up(str(number))[:_REPLY_BYTES]


def reply_to(messages: list[Message]) -> str:
    """What the provider in load/talk.go answers."""
    return f"{len(messages)} {messages[-1]['content'][::-1]}"[:_REPLY_BYTES]


def digest(messages: list[Message]) -> str:
    return hashlib.sha256("".join(message["content"] for message in messages).encode()).hexdigest()


def _expected(asked: str, turns: int) -> str:
    messages = [user(asked)]
    for _ in range(turns):
        reply = reply_to(messages)
        messages += [assistant(reply), user(look_up(reply))]
    return digest(messages)


async def _all_at_once(agent: Agent, numbers: range, turns: int) -> float:
    outputs = {asked: _expected(asked, turns) for asked in map(question, numbers)}
    start = time.perf_counter()
    await asyncio.gather(*(seconds(agent(asked, turns), output) for asked, output in outputs.items()))
    return len(outputs) * turns / (time.perf_counter() - start)


async def measure(agent: Agent, sizes: Sizes, stored_bytes: Callable[[], int]) -> dict[str, float]:
    await _all_at_once(agent, range(-_WARM_AGENTS, 0), 2)
    before = stored_bytes()
    rate = await _all_at_once(agent, range(sizes.agents), sizes.turns)
    return {"agent loop": rate, "agent loop's disk": (stored_bytes() - before) / 1e6}
