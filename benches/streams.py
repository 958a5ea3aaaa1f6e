"""Many streamed model calls at once in one Python worker, each in a task of its own."""

import asyncio
import re
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

from benches import agent_loop, nodes
from benches.programs import streaming_provider
from benches.workloads import Sizes
from ripieno import AsyncClient, TaskFailed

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
    questions, right = map(agent_loop.question, range(count)), 0

    async def lane() -> None:
        nonlocal right
        tasks = [(asked, await client.submit("stream", asked)) for asked in questions]
        for asked, task in tasks:
            # A task that failed is part of the result.
            with suppress(TaskFailed):
                output = await task.result()
                right += output == agent_loop.reply_to([agent_loop.user(asked)])

    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(asyncio.gather(*(lane() for _ in range(_SUBMITTERS))), _LIMIT_S)
    return right
