"""What the figures are held to."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benches.systems import OWN
from benches.trials import Contender
from benches.workloads import UNITS, is_rate


@dataclass(frozen=True)
class Rival:
    """ripieno should do `times` as well as `other`: a system, a workload of its own, or the best peer."""

    title: str
    workload: str
    figure: str
    times: float
    other: str = ""


RIVALS = [
    Rival("agent loop, against the best peer", "agent-loop", "agent loop", 5),
    Rival("its disk, against the best peer", "agent-loop", "agent loop's disk", 5),
    Rival("ctx.step, against Restate", "steps", "step in a handler", 3, "restate"),
    Rival("chain, against Restate", "python", "chain", 10, "restate"),
    Rival("pipeline, against Restate", "python", "pipeline", 30, "restate"),
    Rival("fan-out, against Restate", "python", "fan-out", 20, "restate"),
    Rival("pipeline in Go, against the floor", "go", "pipeline", 0.3, "floor"),
    Rival("PostgreSQL, against River", "postgres-1", "pipeline", 3, "river"),
    Rival("three nodes, against one", "postgres-3", "pipeline", 0.7, "postgres-1"),
    Rival("gateway latency, against TensorZero", "gateway", "added latency", 1 / 2, "tensorzero"),
    Rival("gateway requests, against TensorZero", "gateway", "requests", 1.5, "tensorzero"),
]

# The least that a rate may be, and the most that another figure may be: by itself, or divided by a second.
BOUNDS = [
    ("streams open at once", "", 100),
    ("streams finished", "", 100),
    ("worker's peak memory", "", 300),
    ("disk beyond payloads", "", 1),
    ("fan-out of 100,000", "fan-out of 10,000", 12),
    ("pipeline, small store", "pipeline, large store", 1.5),
    ("start-up, large store", "start-up, small store", 1.5),
    ("listing, large store", "listing, small store", 1.5),
    ("p99 to a watcher", "", 50),
    ("memory, idle", "", 40),
    ("memory, waiting", "", 150),
    ("memory, last minute", "memory, second minute", 1.1),
]


def ratio(figure: float, base: float) -> float:
    if figure == base:
        return 1
    return figure / base if base else math.inf


def advantage(ours: Contender, theirs: Contender, figure: str) -> float:
    """How many times as fast, or as small, ours is."""
    mine, other = ours.median(figure), theirs.median(figure)
    return ratio(mine, other) if is_rate(figure) else ratio(other, mine)


def best(contenders: Sequence[Contender], figure: str) -> Contender | None:
    pick = max if is_rate(figure) else min
    measured = [each for each in contenders if figure in each.figures]
    return pick(measured, key=lambda each: each.median(figure), default=None)


def peers(contenders: Sequence[Contender], workload: str) -> list[Contender]:
    return [each for each in contenders if each.workload == workload and each.system not in (*OWN, "floor")]


def _others(contenders: Sequence[Contender], rival: Rival) -> list[Contender]:
    if not rival.other:
        return peers(contenders, rival.workload)
    wanted = [(rival.other, rival.workload), ("ripieno", rival.other)]
    return [each for each in contenders if (each.system, each.workload) in wanted]


def speedups(contenders: Sequence[Contender]) -> Iterator[tuple[Rival, float]]:
    for rival in RIVALS:
        own = [each for each in contenders if each.system in OWN and each.workload == rival.workload]
        ours, theirs = best(own, rival.figure), best(_others(contenders, rival), rival.figure)
        if ours and theirs:
            yield rival, advantage(ours, theirs, rival.figure)


def bounded(contenders: Sequence[Contender]) -> Iterator[tuple[str, float, float, bool]]:
    """A title, the figure, its bound, and whether that is the least that it may be."""
    for figure, base, bound in BOUNDS:
        for each in contenders:
            if figure in each.figures and base:
                yield f"{figure} ÷ {base}", ratio(each.median(figure), each.median(base)), bound, False
            elif figure in each.figures:
                yield f"{figure}, {UNITS[figure]}", each.median(figure), bound, is_rate(figure)
