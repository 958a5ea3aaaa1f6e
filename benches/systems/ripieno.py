"""ripieno in every workload but those of scale."""

from contextlib import ExitStack
from pathlib import Path

from benches import agent_loop, nodes, streams, workloads
from benches.programs import gateway_figures, load, provider, sqlite_bytes, streaming_provider
from benches.workloads import PAYLOAD, PIPELINE_STEPS, Sizes

version = nodes.version


async def trial(folder: Path, variant: str, sizes: Sizes) -> dict[str, float]:
    if variant == "python":
        async with nodes.in_python(folder, sizes) as driver:
            return await workloads.steps(driver, sizes)
    if variant == "steps":
        async with nodes.in_python(folder, sizes) as driver:
            return await workloads.handler_steps(driver.handler_steps, sizes)
    if variant == "postgres-far":
        with nodes.distant_postgres() as db:
            async with nodes.in_python(folder, sizes, db=db) as driver:
                return {"chain": await workloads.in_a_row(driver.chain, sizes.chain_steps)}
    if variant == "agent-loop":
        return await _agent_loop(folder, sizes)
    if variant == "streams":
        return await streams.measure(folder, sizes)
    if variant == "gateway":
        return _gateway(folder, sizes)
    if variant == "go":
        return _in_go(folder, sizes)
    return _on_postgres(folder, int(variant.removeprefix("postgres-")), sizes)


async def _agent_loop(folder: Path, sizes: Sizes) -> dict[str, float]:
    with streaming_provider() as url:
        nodes.configure_model(folder, url)
        async with nodes.in_python(folder, sizes) as driver:
            return await agent_loop.measure(driver.agent, sizes, lambda: sqlite_bytes(folder / "ripieno.db"))


def _in_go(folder: Path, sizes: Sizes) -> dict[str, float]:
    with nodes.node(folder) as server:
        server.store_plans(sizes)
        before = sqlite_bytes(folder / "ripieno.db")
        timed = load("pipeline", "-urls", server.url, "-tasks", sizes.compiled_tasks)
        for_a_task = (sqlite_bytes(folder / "ripieno.db") - before) / timed["tasks"]
    # A task's steps all carry the same payload, so only one copy of it is taken off.
    beyond = (for_a_task - len(PAYLOAD)) / PIPELINE_STEPS / 1000
    return {"pipeline": timed["rate"], "disk beyond payloads": beyond}


def _on_postgres(folder: Path, count: int, sizes: Sizes) -> dict[str, float]:
    with nodes.postgres() as db, ExitStack() as stack:
        servers = [stack.enter_context(nodes.node(folder, db)) for _ in range(count)]
        servers[0].store_plans(sizes)
        urls = ",".join(server.url for server in servers)
        return {"pipeline": load("pipeline", "-urls", urls, "-tasks", sizes.compiled_tasks)["rate"]}


def _gateway(folder: Path, sizes: Sizes) -> dict[str, float]:
    with provider() as direct:
        nodes.configure_model(folder, direct)
        with nodes.node(folder) as server:
            server.cli("budget", "set", "key:anonymous", "--usd", "1000")
            return gateway_figures(direct, f"{server.url}/v1", sizes)
