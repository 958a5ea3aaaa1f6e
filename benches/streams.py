"""Many streamed model calls at once in one Python worker, each in a task of its own."""

import asyncio
import re
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

from benches import agent_loop, nodes
from benches.programs import streaming_provider
from benches.workloads import Sizes
from ripieno import AsyncClient, AsyncTask, TaskFailed

_SUBMITTERS = 32
_CHUNKS_A_SECOND = 50
# How long the provider holds the first streams open for the last, and how long all of them may take.
_GATHER_S = 30
_LIMIT_S = 60


async def measure(folder: Path, sizes: Sizes) -> dict[str, float]:
    with streaming_provider("-tasks", sizes.streams, "-seconds", _GATHER_S, "-rate", _CHUNKS_A_SECOND) as url:
        nodes.configure_model(folder, url)
        async with nodes.in_python(folder, sizes) as driver:
            finished = await _finished(driver.client, sizes.streams)
            status = Path(f"/proc/{driver.worker_pid}/status").read_text("utf-8")
        with urlopen(f"{url}/most", timeout=10) as reply:
            at_once = int(reply.read())
    return {
        "streams open at once": 100 * at_once / sizes.streams,
        "streams finished": 100 * finished / sizes.streams,
        "worker's peak memory": int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024 / 1e6,
    }


async def _finished(client: AsyncClient, count: int) -> int:
    """How many gave the right reply in time, at their first attempt."""
    questions = map(agent_loop.question, range(count))
    tasks: dict[str, AsyncTask] = {}

    async def submit() -> None:
        for asked in questions:
            tasks[asked] = await client.submit("stream", asked)

    async def run() -> None:
        await asyncio.gather(*(submit() for _ in range(_SUBMITTERS)))
        for task in tasks.values():
            with suppress(TaskFailed):
                await task.result()

    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(run(), _LIMIT_S)
    right = 0
    for asked, task in tasks.items():
        if await task.status() == "succeeded":
            right += await task.result() == agent_loop.reply_to([agent_loop.user(asked)])
    return right
