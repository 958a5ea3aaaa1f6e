"""An AgentScope agent as the agent `translator`."""

from agentscope.agent import Agent
from agentscope.credential import OpenAICredential
from agentscope.event import TextBlockDeltaEvent
from agentscope.message import UserMsg
from agentscope.model import OpenAIChatModel

from ripieno import Context, Worker, async_http_client

credential = OpenAICredential(api_key="unused")
model = OpenAIChatModel(credential, "small", client_kwargs={"http_client": async_http_client()})
worker = Worker()


@worker.agent(slots=4)
async def translator(ctx: Context, input: str) -> str:
    agent, text = Agent("translator", "Translate into Chinese.", model), ""
    async for event in agent.reply_stream(UserMsg("user", input)):
        if isinstance(event, TextBlockDeltaEvent):
            ctx.stream(event.delta)
            text += event.delta
    return text


worker.run()
