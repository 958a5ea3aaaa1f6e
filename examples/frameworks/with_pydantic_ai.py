"""A Pydantic AI agent as the agent `summarizer`."""

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from ripieno import Context, Worker, async_http_client

provider = OpenAIProvider(api_key="unused", http_client=async_http_client())
agent = Agent(OpenAIChatModel("small", provider=provider), instructions="Sum it up in one sentence.")
worker = Worker()


@worker.agent(slots=4)
async def summarizer(ctx: Context, input: str) -> str:
    async with agent.run_stream(input) as run:
        async for delta in run.stream_text(delta=True):
            ctx.stream(delta)
        return await run.get_output()


worker.run()
