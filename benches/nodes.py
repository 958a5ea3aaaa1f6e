"""ripieno's server with its default settings, and the workloads' plans on it."""

import asyncio
import importlib
import json
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from benches.programs import LOAD, ROOT, announced, environment, process
from benches.workloads import MODEL, PAYLOAD, Sizes
from ripieno import AsyncClient

BINARY = Path(os.environ.get("RIPIENO_BIN") or ROOT / "target/release/ripieno").resolve()

_ROUND_TRIP_SECONDS = 0.002

_EACH = {"for_each": "${{ input.items }}", "agent": "echo", "input": "${{ input.payload }}"}
_FAN_OUT = {
    "name": "fan_out",
    "steps": {"each": _EACH, "join": {"agent": "count", "input": "${{ steps.each.output }}"}},
    "output": "${{ steps.join.output }}",
}
# The results of 100,000 steps are more than an agent's input may be, so the server counts them.
_WIDE = {"name": "wide", "steps": {"each": _EACH}, "output": "${{ steps.each.output | length }}"}
_WAITING = {"name": "waiting", "steps": {"sign": {"approval": "Send it?", "input": "${{ input.payload }}"}}}


def _handler_plan(name: str, agent: str) -> dict[str, object]:
    step = {"agent": agent, "input": "${{ input }}", "retries": 0}
    return {"name": name, "steps": {"run": step}, "output": "${{ steps.run.output }}"}


_HANDLERS = [
    _handler_plan("steps", "stepper"),
    _handler_plan("agent_loop", "looper"),
    _handler_plan("stream", "streamer"),
]


def _chain_plan(length: int) -> dict[str, object]:
    steps, last = {}, "${{ input.payload }}"
    for index in range(length):
        steps[f"s{index}"] = {"agent": "echo", "input": last}
        last = "${{ " + f"steps.s{index}.output" + " }}"
    return {"name": f"chain_{length}", "steps": steps, "output": last}


@dataclass
class Node:
    url: str
    pid: int
    folder: Path

    def cli(self, *arguments: str | Path) -> str:
        return subprocess.check_output(
            [BINARY, *arguments], env=environment(RIPIENO_SERVER=self.url), text=True
        )

    def store_plans(self, sizes: Sizes) -> None:
        for plan in (_FAN_OUT, _WIDE, _WAITING, *_HANDLERS, *map(_chain_plan, sizes.chain_lengths)):
            (self.folder / "plan.json").write_text(json.dumps(plan), "utf-8")
            self.cli("plan", "put", self.folder / "plan.json")


def configure_model(folder: Path, provider_url: str) -> None:
    """For the nodes that are started in this folder."""
    config = f"""
        providers.mock = {{ base_url = "{provider_url}" }}
        models.{MODEL} = {{ provider = "mock", usd_per_mtok = {{ input = 0.15, output = 0.6 }} }}
    """
    (folder / "ripieno.toml").write_text(config, "utf-8")


def version() -> str:
    return subprocess.check_output([BINARY, "--version"], text=True).split()[-1]


@contextmanager
def node(folder: Path, db: str = "ripieno.db") -> Iterator[Node]:
    with process(
        [BINARY, "serve", "--listen", "127.0.0.1:0"], folder, RIPIENO_DB=db, RIPIENO_LOG="warn"
    ) as child:
        yield Node(announced(child), child.pid, folder)


@contextmanager
def postgres() -> Iterator[str]:
    sys.path.append(str(ROOT / "tests"))
    # The tests run PostgreSQL without fsync, which would flatter it here.
    with importlib.import_module("harness.postgres").Postgres({"fsync": "on"}) as instance:
        yield instance.url()


@contextmanager
def distant_postgres() -> Iterator[str]:
    """As far away as a managed database is."""
    with postgres() as url:
        address = urlsplit(url).netloc.rpartition("@")[2]
        with process([LOAD, "delay", "-urls", address, "-seconds", str(_ROUND_TRIP_SECONDS)]) as proxy:
            yield url.replace(address, announced(proxy))


@dataclass
class PythonDriver:
    client: AsyncClient
    worker_pid: int
    fan: str

    async def chain(self, steps: int) -> str:
        return str(await self.client.run(f"chain_{steps}", {"payload": PAYLOAD}))

    async def fan_out(self, steps: int) -> int:
        return int(await self.client.run(self.fan, {"items": [*range(steps)], "payload": PAYLOAD}))

    async def handler_steps(self, steps: int) -> str:
        return str(await self.client.run("steps", steps))

    async def agent(self, question: str, turns: int) -> str:
        return str(await self.client.run("agent_loop", {"question": question, "turns": turns}))


@asynccontextmanager
async def in_python(
    folder: Path, sizes: Sizes, fan: str = "fan_out", db: str = "ripieno.db"
) -> AsyncIterator[PythonDriver]:
    program = [sys.executable, "-m", "benches.worker"]
    with node(folder, db) as server, process(program, RIPIENO_SERVER=server.url) as worker:
        server.store_plans(sizes)
        while "echo" not in server.cli("--json", "agent", "list"):
            await asyncio.sleep(0.05)
        async with AsyncClient(server.url, key="") as client:
            yield PythonDriver(client, worker.pid, fan)
