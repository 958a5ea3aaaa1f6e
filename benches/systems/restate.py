"""Restate's server with a Python service on hypercorn.

A plan's step is a call that the server dispatches, and a handler's own step is a `ctx.run`.
Run as a program, this is that service.
"""

import asyncio
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import hypercorn.asyncio
import restate

from benches import agent_loop, workloads
from benches.agent_loop import assistant, digest, user
from benches.programs import RESTATE, free_port, persist, process, streaming_provider
from benches.systems import _model
from benches.workloads import PAYLOAD, Sizes

_agents, _plans = restate.Service("agents"), restate.Service("plans")


@_agents.handler()
async def echo(ctx: restate.Context, payload: str) -> str:
    return payload


@_plans.handler()
async def chain(ctx: restate.Context, steps: int) -> str:
    payload = PAYLOAD
    for _ in range(steps):
        payload = await ctx.service_call(echo, payload)
    return payload


@_plans.handler()
async def fan_out(ctx: restate.Context, steps: int) -> int:
    calls = [ctx.service_call(echo, PAYLOAD) for _ in range(steps)]
    return len([await call for call in calls])


@_plans.handler()
async def steps(ctx: restate.Context, count: int) -> str:
    payload = PAYLOAD
    for _ in range(count):
        payload = await ctx.run_typed("same", workloads.same, payload=payload)
    return payload


@_plans.handler()
async def agent(ctx: restate.Context, order: dict[str, Any]) -> str:
    messages = [user(order["question"])]
    for _ in range(order["turns"]):
        reply = await ctx.run_typed("model", _model.streamed_reply, base_url=order["url"], messages=messages)
        messages += [assistant(reply), user(await ctx.run_typed("tool", agent_loop.tool, query=reply))]
    return digest(messages)


@dataclass
class _Ingress:
    http: aiohttp.ClientSession
    port: int

    async def post(self, path: str, body: object) -> Any:
        async with self.http.post(f"http://127.0.0.1:{self.port}/{path}", json=body) as response:
            return await response.json()

    async def chain(self, steps: int) -> str:
        return str(await self.post("plans/chain", steps))

    async def fan_out(self, steps: int) -> int:
        return int(await self.post("plans/fan_out", steps))

    async def steps(self, count: int) -> str:
        return str(await self.post("plans/steps", count))

    async def agent(self, url: str, question: str, turns: int) -> str:
        return str(await self.post("plans/agent", {"url": url, "question": question, "turns": turns}))


def _server() -> Path:
    return next(RESTATE.glob("node_modules/@restatedev/restate-server-*/bin/restate-server"))


def version() -> str:
    return subprocess.check_output([_server(), "--version"], text=True).split()[1]


async def trial(folder: Path, variant: str, sizes: Sizes) -> dict[str, float]:
    admin, ingress, service = free_port(), free_port(), free_port()
    flags = f"--no-logo --log-filter error --listen-mode tcp --bind-ip 127.0.0.1 --bind-port {free_port()}"
    with (
        process(
            [_server(), *flags.split(), "--advertised-host", "127.0.0.1", "--base-dir", folder],
            heard=False,
            RESTATE_DISABLE_TELEMETRY="true",
            RESTATE_ADMIN__BIND_ADDRESS=f"127.0.0.1:{admin}",
            RESTATE_INGRESS__BIND_ADDRESS=f"127.0.0.1:{ingress}",
        ),
        process([sys.executable, "-m", __name__, str(service)]),
    ):
        async with _model.session() as http:
            driver, deployment = _Ingress(http, ingress), {"uri": f"http://127.0.0.1:{service}"}
            await persist(lambda: _Ingress(http, admin).post("deployments", deployment))
            await persist(lambda: driver.chain(1))
            # Each partition is slow on its first call.
            await asyncio.gather(*(driver.chain(1) for _ in range(100)))
            return await _measure(driver, folder, variant, sizes)


async def _measure(driver: _Ingress, folder: Path, workload: str, sizes: Sizes) -> dict[str, float]:
    if workload == "python":
        return await workloads.steps(driver, sizes)
    if workload == "steps":
        return await workloads.handler_steps(driver.steps, sizes)
    with streaming_provider() as url:
        return await agent_loop.measure(partial(driver.agent, url), sizes, partial(_stored_bytes, folder))


def _stored_bytes(folder: Path) -> int:
    """Its log, and what it has flushed of the tables that it makes from that."""
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


if __name__ == "__main__":
    # By default hypercorn would close its connection every thousand calls.
    unlimited = dict.fromkeys(["h2_max_concurrent_streams", "keep_alive_max_requests"], 2**31 - 1)
    config = hypercorn.Config.from_mapping(bind=f"127.0.0.1:{sys.argv[1]}", loglevel="ERROR", **unlimited)
    asyncio.run(hypercorn.asyncio.serve(restate.app([_agents, _plans]), config))
