"""ripieno in the workloads that it shares with a peer."""

from contextlib import ExitStack
from pathlib import Path

from benches import agent_loop, nodes, streams, workloads
from benches.programs import gateway_figures, load, provider, sqlite_bytes, streaming_provider
from benches.workloads import Sizes

version = nodes.version


async def trial(folder: Path, variant: str, sizes: Sizes) -> dict[str, float]:
    if variant == "python":
        async with nodes.in_python(folder, sizes) as driver:
            return await workloads.steps(driver, sizes)
    if variant == "steps":
        async with nodes.in_python(folder, sizes) as driver:
            return await workloads.handler_steps(driver.handler_steps, sizes)
    if variant == "agent-loop":
        return await _agent_loop(folder, sizes)
    if variant == "streams":
        return await streams.measure(folder, sizes)
    return _gateway(folder, sizes) if variant == "gateway" else _in_go(folder, variant, sizes)


async def _agent_loop(folder: Path, sizes: Sizes) -> dict[str, float]:
    with streaming_provider() as url:
        nodes.configure_model(folder, url)
        async with nodes.in_python(folder, sizes) as driver:
            return await agent_loop.measure(driver.agent, sizes, lambda: sqlite_bytes(folder / "ripieno.db"))


def _in_go(folder: Path, variant: str, sizes: Sizes) -> dict[str, float]:
    store, _, count = variant.partition("-")
    with ExitStack() as stack:
        db = stack.enter_context(nodes.postgres()) if store == "postgres" else "ripieno.db"
        servers = [stack.enter_context(nodes.node(folder, db)) for _ in range(int(count or 1))]
        servers[0].store_plans(sizes)
        urls = ",".join(server.url for server in servers)
        return {"pipeline": load("pipeline", "-urls", urls, "-tasks", sizes.compiled_tasks)["rate"]}


def _gateway(folder: Path, sizes: Sizes) -> dict[str, float]:
    with provider() as direct:
        nodes.configure_model(folder, direct)
        with nodes.node(folder) as server:
            server.cli("budget", "set", "key:anonymous", "--usd", "1000")
            return gateway_figures(direct, f"{server.url}/v1", sizes)
