"""An AgentScope agent as the agent `translator`."""

from agentscope.agent import Agent
from agentscope.credential import OpenAICredential
from agentscope.event import TextBlockDeltaEvent
from agentscope.message import UserMsg
from agentscope.model import OpenAIChatModel

from ripieno import Context, Worker

worker = Worker()


@worker.agent(slots=4)
async def translator(ctx: Context, input: str) -> str:
    credential = OpenAICredential(base_url=ctx.base_url, api_key=ctx.api_key)
    model = OpenAIChatModel(credential, "small")
    text = ""
    async for event in Agent("translator", "Translate into Chinese.", model).reply_stream(
        UserMsg("user", input)
    ):
        if isinstance(event, TextBlockDeltaEvent):
            ctx.stream(event.delta)
            text += event.delta
    return text


worker.run()
