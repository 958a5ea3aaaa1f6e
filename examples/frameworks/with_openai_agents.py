"""An agent of the OpenAI Agents SDK as the agent `headliner`."""

from openai import AsyncOpenAI

from agents import Agent, OpenAIResponsesModel, RunConfig, Runner
from ripieno import Context, Worker, async_http_client

model = OpenAIResponsesModel("small", AsyncOpenAI(api_key="unused", http_client=async_http_client()))
agent = Agent("headliner", instructions="Write a headline.", model=model)
worker = Worker()


@worker.agent(slots=4)
async def headliner(ctx: Context, input: str) -> str:
    run = Runner.run_streamed(agent, input, run_config=RunConfig(tracing_disabled=True))
    async for event in run.stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            ctx.stream(event.data.delta)
    return str(run.final_output)


worker.run()
