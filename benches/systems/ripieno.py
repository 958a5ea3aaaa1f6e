"""ripieno with its default settings: each node a process, with a Python worker and a client of its own.

sqlite: one node. postgres-N: N nodes on a PostgreSQL started for the trial.
"""

import asyncio
import importlib
import itertools
import json
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path

from benches.workloads import PAYLOAD, Driver, Sizes
from ripieno import AsyncClient

_ROOT = Path(__file__).resolve().parents[2]
_BINARY = Path(os.environ.get("RIPIENO_BIN") or _ROOT / "target/release/ripieno").resolve()

_FAN_OUT = {
    "name": "fan_out",
    "steps": {
        "each": {"for_each": "${{ input.items }}", "agent": "echo", "input": "${{ input.payload }}"},
        "join": {"agent": "count", "input": "${{ steps.each.output }}"},
    },
    "output": "${{ steps.join.output }}",
}


def _chain_plan(length: int) -> dict[str, object]:
    steps, last = {}, "${{ input.payload }}"
    for index in range(length):
        steps[f"s{index}"] = {"agent": "echo", "input": last}
        last = "${{ " + f"steps.s{index}.output" + " }}"
    return {"name": f"chain_{length}", "steps": steps, "output": last}


class _Clients:
    def __init__(self, clients: list[AsyncClient]) -> None:
        self._clients = itertools.cycle(clients)

    async def chain(self, steps: int) -> str:
        return str(await next(self._clients).run(f"chain_{steps}", {"payload": PAYLOAD}))

    async def fan_out(self, steps: int) -> int:
        return int(await next(self._clients).run("fan_out", {"items": [*range(steps)], "payload": PAYLOAD}))


def version() -> str:
    return subprocess.check_output([_BINARY, "--version"], text=True).split()[-1]


@asynccontextmanager
async def start(folder: Path, variant: str, sizes: Sizes) -> AsyncIterator[Driver]:
    store, _, nodes = variant.partition("-")
    async with AsyncExitStack() as stack:
        db = stack.enter_context(_postgres()) if store == "postgres" else str(folder / "ripieno.db")
        urls = [stack.enter_context(_node(folder, db)) for _ in range(int(nodes or 1))]
        for plan in (_FAN_OUT, *map(_chain_plan, sizes.chain_lengths)):
            (folder / "plan.json").write_text(json.dumps(plan), "utf-8")
            _cli(urls[0], "plan", "put", folder / "plan.json")
        worker = [sys.executable, "-m", "benches.systems.ripieno_worker"]
        for url in urls:
            stack.enter_context(_process(worker, _ROOT, RIPIENO_SERVER=url))
        await _until_connected(urls[0], len(urls))
        yield _Clients([await stack.enter_async_context(AsyncClient(url, key="")) for url in urls])


async def _until_connected(url: str, workers: int) -> None:
    while True:
        agents = [json.loads(line) for line in _cli(url, "--json", "agent", "list").splitlines()]
        if agents and all(len(agent.get("workers", ())) == workers for agent in agents):
            return
        await asyncio.sleep(0.05)


def _cli(url: str, *arguments: str | Path) -> str:
    return subprocess.check_output([_BINARY, *arguments], env=_environment(RIPIENO_SERVER=url), text=True)


def _environment(**variables: str) -> dict[str, str]:
    """Without the user's own server, keys and database."""
    return {name: value for name, value in os.environ.items() if not name.startswith("RIPIENO_")} | variables


@contextmanager
def _process(command: list[str], folder: Path, **variables: str) -> Iterator[subprocess.Popen[str]]:
    environment = _environment(**variables)
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def _node(folder: Path, db: str) -> Iterator[str]:
    command = [str(_BINARY), "serve", "--listen", "127.0.0.1:0"]
    with _process(command, folder, RIPIENO_DB=db, RIPIENO_LOG="warn") as process:
        assert process.stdout is not None
        line = process.stdout.readline()
        if not line.startswith("listening on "):
            raise RuntimeError(f"{_BINARY} did not start")
        yield line.split()[-1]


@contextmanager
def _postgres() -> Iterator[str]:
    sys.path.append(str(_ROOT / "tests"))
    # The tests run PostgreSQL without fsync, which would flatter it here.
    with importlib.import_module("harness.postgres").Postgres({"fsync": "on"}) as postgres:
        yield postgres.url()
