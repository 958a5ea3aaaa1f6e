"""What the figures are held to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benches.trials import Contender
from benches.workloads import UNITS, is_rate


@dataclass(frozen=True)
class Rival:
    """ripieno's `variant` should be `times` as fast as `other`: a system's best variant, or ripieno's own."""

    title: str
    variant: str
    figure: str
    other: str
    times: float


RIVALS = [
    Rival("chain, against Restate", "python", "chain", "restate", 10),
    Rival("chain, against LangGraph", "python", "chain", "langgraph", 2),
    Rival("pipeline, against Restate", "python", "pipeline", "restate", 20),
    Rival("pipeline, against AutoGen", "python", "pipeline", "autogen", 3),
    Rival("fan-out, against Restate", "python", "fan-out", "restate", 10),
    Rival("gateway latency, against LiteLLM", "gateway", "added latency", "litellm", 15),
    Rival("gateway requests, against LiteLLM", "gateway", "requests", "litellm", 40),
    Rival("pipeline in Go, against the floor", "go", "pipeline", "floor", 1 / 3),
    Rival("PostgreSQL, against SQLite", "postgres-1", "pipeline", "go", 1 / 3),
    Rival("three nodes, against one", "postgres-3", "pipeline", "postgres-1", 0.7),
]

# The most that a figure may be: by itself, or divided by another.
CEILINGS = [
    ("fan-out of 100,000", "fan-out of 10,000", 12),
    ("pipeline, small store", "pipeline, large store", 1.5),
    ("start-up, large store", "start-up, small store", 1.5),
    ("listing, large store", "listing, small store", 1.5),
    ("p99 to a watcher", "", 50),
    ("memory, idle", "", 40),
    ("memory, waiting", "", 150),
    ("memory, last minute", "memory, second minute", 1.1),
    ("disk", "", 3),
]


def speedups(contenders: Sequence[Contender]) -> Iterator[tuple[Rival, float]]:
    for rival in RIVALS:
        ours = [each.median(rival.figure) for each in contenders if each.variant == rival.variant]
        theirs = [
            each.median(rival.figure) for each in contenders if rival.other in (each.system, each.variant)
        ]
        if ours and theirs:
            yield rival, ours[0] / max(theirs) if is_rate(rival.figure) else min(theirs) / ours[0]


def bounded(contenders: Sequence[Contender]) -> Iterator[tuple[str, float, float]]:
    """A title, the figure and its ceiling."""
    for figure, base, most in CEILINGS:
        for each in contenders:
            if figure in each.figures and base:
                yield f"{figure} ÷ {base}", each.median(figure) / each.median(base), most
            elif figure in each.figures:
                yield f"{figure}, {UNITS[figure]}", each.median(figure), most
