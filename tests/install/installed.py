"""A user's test, which is run outside the checkout with only the wheels and pytest installed."""

from ripieno import Context, Worker

worker = Worker()


@worker.agent
async def shout(ctx: Context, input: str) -> str:
    return input.upper()


PLAN = {
    "agents": {"writer": {"model": "any", "prompt": "Greet."}},
    "steps": {
        "write": {"agent": "writer", "input": "${{ input }}"},
        "shout": {"agent": "shout", "input": "${{ steps.write.output }}"},
    },
    "output": "${{ steps.shout.output }}",
}


def test_a_plan_runs_on_the_installed_server(ripieno_server):
    server = ripieno_server(replies=["hello, 世界"], worker=worker)

    assert server.client.run(PLAN, "the world", timeout=60) == "HELLO, 世界"
    assert [request.text for request in server.requests] == ["the world"]
