"""The workloads, the same for every system. Runs in peers' environments, so it needs only the stdlib."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

PAYLOAD = "x" * 200
MODEL = "gpt-4o-mini"

UNITS = {
    "chain": "ms a step",
    "pipeline": "steps/s",
    "fan-out": "s",
    "agent loop": "turns/s",
    "agent loop's disk": "MB",
    "step in a handler": "ms",
    "streams open at once": "%",
    "streams finished": "%",
    "worker's peak memory": "MB",
    "added latency": "ms",
    "requests": "a second",
    "fan-out of 10,000": "s",
    "fan-out of 100,000": "s",
    **{f"pipeline, {size} store": "steps/s" for size in ("small", "large")},
    **{f"{what}, {size} store": "ms" for what in ("start-up", "listing") for size in ("small", "large")},
    "disk beyond payloads": "KB a step",
    "p99 to a watcher": "ms",
    "rate in the crowd": "steps/s",
    **{f"memory, {when}": "MB" for when in ("idle", "waiting", "second minute", "last minute", "highest")},
    "rate, slowest minute": "steps/s",
}

_CHAIN_RUNS = 5
PIPELINE_STEPS = 3


def is_rate(figure: str) -> bool:
    """Whether more of it is better."""
    return UNITS[figure] in ("steps/s", "turns/s", "a second", "%")


class Driver(Protocol):
    """A running system. Each call runs one durable task, from its submission to its output."""

    async def chain(self, steps: int) -> str:
        """Passes PAYLOAD through this many steps in a row, and returns what comes out."""

    async def fan_out(self, steps: int) -> int:
        """Runs this many steps on PAYLOAD at once, then one that counts their results."""


@dataclass(frozen=True)
class Sizes:
    chain_steps: int = 10
    pipeline_tasks: int = 500
    pipeline_in_flight: int = 64
    fan_out_steps: int = 1000
    handler_steps: int = 200
    agents: int = 200
    turns: int = 20
    streams: int = 2000
    # Compiled clients would be through the pipeline's usual tasks before they were warm.
    compiled_tasks: int = 10_000
    gateway_seconds: float = 2
    # The scale suite's sizes are divided by this.
    shrink: int = 1

    @property
    def chain_lengths(self) -> set[int]:
        """Every length that `Driver.chain` will be asked for, so that plans can be prepared untimed."""
        return {self.chain_steps, PIPELINE_STEPS}


TINY = Sizes(
    2, 12, 4, 10, 3, agents=3, turns=2, streams=5, compiled_tasks=50, gateway_seconds=0.1, shrink=200
)


async def seconds(task: Awaitable[object], expected: object) -> float:
    start = time.perf_counter()
    output = await task
    elapsed = time.perf_counter() - start
    if output != expected:
        raise RuntimeError(f"a task gave {output!r} in place of {expected!r}")
    return elapsed


async def in_a_row(task: Callable[[int], Awaitable[str]], steps: int) -> float:
    """Milliseconds for each step of a task that passes PAYLOAD through that many."""
    await task(steps)
    runs = [await seconds(task(steps), PAYLOAD) for _ in range(_CHAIN_RUNS)]
    return statistics.median(runs) / steps * 1000


async def same(payload: str) -> str:
    """What a handler's step runs."""
    return payload


async def handler_steps(task: Callable[[int], Awaitable[str]], sizes: Sizes) -> dict[str, float]:
    """`task` is one handler, which records that many steps of its own."""
    return {"step in a handler": await in_a_row(task, sizes.handler_steps)}


async def _pipeline(driver: Driver, sizes: Sizes) -> float:
    await asyncio.gather(*(driver.chain(PIPELINE_STEPS) for _ in range(sizes.pipeline_in_flight)))
    tasks = iter(range(sizes.pipeline_tasks))

    async def lane() -> None:
        for _ in tasks:
            await seconds(driver.chain(PIPELINE_STEPS), PAYLOAD)

    start = time.perf_counter()
    await asyncio.gather(*(lane() for _ in range(sizes.pipeline_in_flight)))
    return sizes.pipeline_tasks * PIPELINE_STEPS / (time.perf_counter() - start)


async def fan_out(driver: Driver, steps: int) -> float:
    await driver.fan_out(2)
    return await seconds(driver.fan_out(steps), steps)


async def steps(driver: Driver, sizes: Sizes) -> dict[str, float]:
    return {
        "chain": await in_a_row(driver.chain, sizes.chain_steps),
        "pipeline": await _pipeline(driver, sizes),
        "fan-out": await fan_out(driver, sizes.fan_out_steps),
    }
