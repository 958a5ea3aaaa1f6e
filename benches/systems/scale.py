"""ripieno beside itself at another size."""

import statistics
import time
from pathlib import Path
from urllib.request import urlopen

import psutil
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from benches import nodes, workloads
from benches.programs import LOAD, load, process
from benches.workloads import PIPELINE_STEPS, Sizes

version = nodes.version


async def trial(folder: Path, variant: str, sizes: Sizes) -> dict[str, float]:
    if variant == "fan-out":
        async with nodes.in_python(folder, sizes, "wide") as driver:
            return {
                f"fan-out of {steps:,}": await workloads.fan_out(driver, steps // sizes.shrink)
                for steps in (10_000, 100_000)
            }
    if variant == "store":
        return _store(folder, sizes)
    with nodes.node(folder) as server:
        server.store_plans(sizes)
        return {"crowd": _crowd, "waiting": _waiting, "soak": _soak}[variant](server, sizes)


def _store(folder: Path, sizes: Sizes) -> dict[str, float]:
    figures: dict[str, float] = {}
    stored = 0
    for name, steps in (("small", 100_000), ("large", 1_000_000)):
        with nodes.node(folder) as server:
            server.store_plans(sizes)
            missing = max(1, steps // sizes.shrink // PIPELINE_STEPS - stored)
            stored += int(load("pipeline", "-urls", server.url, "-tasks", missing)["tasks"])
        starts = []
        for _ in range(5):
            began = time.perf_counter()
            with nodes.node(folder):
                starts.append(1000 * (time.perf_counter() - began))
        with nodes.node(folder) as server:
            listing = load("listing", "-urls", server.url)["median"]
            timed = load("pipeline", "-urls", server.url, "-tasks", sizes.compiled_tasks)
        stored += int(timed["tasks"])
        found = {"start-up": statistics.median(starts), "listing": listing, "pipeline": timed["rate"]}
        figures |= {f"{what}, {name} store": figure for what, figure in found.items()}
    return figures


def _crowd(server: nodes.Node, sizes: Sizes) -> dict[str, float]:
    seen = load(
        "crowd", "-urls", server.url, "-lanes", 1000 // sizes.shrink, "-seconds", max(5, 15 // sizes.shrink)
    )
    return {"p99 to a watcher": seen["p99"], "rate in the crowd": seen["rate"]}


def _megabytes(server: nodes.Node) -> float:
    return float(psutil.Process(server.pid).memory_info().rss / 1e6)


def _waiting(server: nodes.Node, sizes: Sizes) -> dict[str, float]:
    idle = _megabytes(server)
    load("submit", "-urls", server.url, "-tasks", 100_000 // sizes.shrink)
    return {"memory, idle": idle, "memory, waiting": _megabytes(server)}


def _steps_done(server: nodes.Node) -> float:
    with urlopen(f"{server.url}/metrics", timeout=10) as reply:
        families = text_string_to_metric_families(reply.read().decode())  # type: ignore[no-untyped-call]
    samples = [sample for family in families if family.name == "ripieno_tasks" for sample in family.samples]
    return PIPELINE_STEPS * sum(each.value for each in samples if each.labels["status"] == "succeeded")


def _minute(server: nodes.Node, sizes: Sizes) -> tuple[list[float], float]:
    """The memory at each second, and the steps a second: an idle server's memory would be flat too."""
    samples, began, before = [], time.perf_counter(), _steps_done(server)
    for _ in range(60):
        time.sleep(1 / sizes.shrink)
        samples.append(_megabytes(server))
    return samples, (_steps_done(server) - before) / (time.perf_counter() - began)


def _soak(server: nodes.Node, sizes: Sizes) -> dict[str, float]:
    # At full speed it would write tens of gigabytes.
    with process([LOAD, "pipeline", "-urls", server.url, "-tasks", "1000000000", "-rate", "500"]) as child:
        memory, rates = zip(*(_minute(server, sizes) for _ in range(10)), strict=True)
        if child.poll() is not None:
            raise RuntimeError("the load ended early")
    return {
        "memory, second minute": statistics.median(memory[1]),
        "memory, last minute": statistics.median(memory[-1]),
        "memory, highest": max(map(max, memory)),
        "rate, slowest minute": min(rates),
    }
