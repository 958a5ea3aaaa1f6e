"""The peers' streamed model call.

It uses aiohttp alone. OpenAI's SDK builds an object for each chunk, and the agent loop would measure that.
"""

import functools
import json

import aiohttp

from benches.agent_loop import MAX_TOKENS, Message
from benches.workloads import MODEL


@functools.cache
def session() -> aiohttp.ClientSession:
    """The one session of this process, with no limit on its connections."""
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True)


async def streamed_reply(base_url: str, messages: list[Message]) -> str:
    request = {"model": MODEL, "messages": messages, "max_tokens": MAX_TOKENS, "stream": True}
    deltas = []
    async with session().post(f"{base_url}/chat/completions", json=request) as response:
        async for line in response.content:
            if line.startswith(b"data: {"):
                for choice in json.loads(line.removeprefix(b"data: "))["choices"]:
                    deltas.append(choice["delta"].get("content", ""))
    return "".join(deltas)
