"""Functions under `@worker.tool`, called through a real server."""

import threading
from typing import Annotated

from harness.crew import Desk, output, question
from harness.provider import Answer
from harness.waiting import PATIENCE
from pydantic import Field

from ripieno import Client, Context, Worker

PLAN = """
    agents: {clerk: {model: small, tools: [price, refund]}}
    steps: {a: {agent: clerk, input: go}}
    output: ${{ steps.a.output }}
"""


def test_a_prompt_agent_calls_a_plain_tool_and_an_async_one_under_confirm(rig, provider):
    server = rig.server(provider.config())
    worker, keys = Worker(server.address, "", grace=0), []

    @worker.tool
    def price(item: Annotated[str, Field(description="Its name")], count: int = 2) -> int:
        """In cents."""
        return 250 * count

    @worker.tool(confirm=True)
    async def refund(ctx: Context, cents: int) -> dict:
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise ConnectionError("the bank is away")
        return {"cents": cents, "to": ctx.message.metadata["customer"]}

    calls = [{"name": "price", "arguments": {"item": "tea"}}, {"name": "refund", "arguments": {"cents": 500}}]
    provider.script(Answer("", tool_calls=calls), Answer("done"))
    thread = threading.Thread(target=worker.run, daemon=True)
    thread.start()
    try:
        with Client(server.address) as client:
            task = Desk(server, client).start(PLAN, metadata={"customer": "c7"})
            asked = question(task)
            assert keys == []
            task.approve(asked, {"cents": 400})
            assert output(task) == "done"
    finally:
        worker.drain()
        thread.join(PATIENCE)

    body = provider.calls[-1].body
    offered = body["tools"][0]["function"]
    assert (offered["description"], offered["parameters"]["required"]) == ("In cents.", ["item"])
    assert offered["parameters"]["properties"]["item"]["description"] == "Its name"
    assert [each["content"] for each in body["messages"][-2:]] == ["500", '{"cents":400,"to":"c7"}']
    assert len(keys) == 2 and keys[0] == keys[1]
