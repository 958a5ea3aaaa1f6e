"""The workloads, the same for every system. Runs in peers' environments, so it needs only the stdlib."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

PAYLOAD = "x" * 200

_CHAIN_RUNS = 5
_PIPELINE_STEPS = 3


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

    @property
    def chain_lengths(self) -> set[int]:
        """Every length that `Driver.chain` will be asked for, so that plans can be prepared untimed."""
        return {self.chain_steps, _PIPELINE_STEPS}


TINY = Sizes(chain_steps=2, pipeline_tasks=12, pipeline_in_flight=4, fan_out_steps=10)


@dataclass(frozen=True)
class Workload:
    unit: str
    more_is_better: bool
    measure: Callable[[Driver, Sizes], Awaitable[float]]


async def _seconds(task: Awaitable[object], expected: object) -> float:
    start = time.perf_counter()
    output = await task
    elapsed = time.perf_counter() - start
    if output != expected:
        raise RuntimeError(f"a task gave {output!r} in place of {expected!r}")
    return elapsed


async def _chain(driver: Driver, sizes: Sizes) -> float:
    await driver.chain(sizes.chain_steps)
    runs = [await _seconds(driver.chain(sizes.chain_steps), PAYLOAD) for _ in range(_CHAIN_RUNS)]
    return statistics.median(runs) / sizes.chain_steps * 1000


async def _pipeline(driver: Driver, sizes: Sizes) -> float:
    await asyncio.gather(*(driver.chain(_PIPELINE_STEPS) for _ in range(sizes.pipeline_in_flight)))
    tasks = iter(range(sizes.pipeline_tasks))

    async def lane() -> None:
        for _ in tasks:
            await _seconds(driver.chain(_PIPELINE_STEPS), PAYLOAD)

    start = time.perf_counter()
    await asyncio.gather(*(lane() for _ in range(sizes.pipeline_in_flight)))
    return sizes.pipeline_tasks * _PIPELINE_STEPS / (time.perf_counter() - start)


async def _fan_out(driver: Driver, sizes: Sizes) -> float:
    await driver.fan_out(2)
    return await _seconds(driver.fan_out(sizes.fan_out_steps), sizes.fan_out_steps)


WORKLOADS = {
    "chain": Workload("ms/step", False, _chain),
    "pipeline": Workload("steps/s", True, _pipeline),
    "fan-out": Workload("s", False, _fan_out),
}
