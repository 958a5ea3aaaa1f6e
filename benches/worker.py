"""The worker that serves ripieno's steps in the benchmarks."""

from typing import Any

from benches.agent_loop import MAX_TOKENS, Message, assistant, digest, tool, user
from benches.workloads import MODEL, PAYLOAD, same
from ripieno import Context, Worker

worker = Worker()


@worker.agent(slots=1000)
async def echo(ctx: Context, input: Any) -> Any:
    return input


@worker.agent
async def count(ctx: Context, input: Any) -> Any:
    return len(input)


@worker.agent
async def stepper(ctx: Context, input: Any) -> Any:
    payload = PAYLOAD
    for _ in range(input):
        payload = await ctx.step("same", same, payload)
    return payload


async def _reply(ctx: Context, messages: list[Message]) -> str:
    return "".join([delta async for delta in ctx.chat_stream(MODEL, messages, max_tokens=MAX_TOKENS)])


@worker.agent(slots=1000)
async def looper(ctx: Context, input: Any) -> Any:
    messages = [user(input["question"])]
    for _ in range(input["turns"]):
        reply = await _reply(ctx, messages)
        messages += [assistant(reply), user(await ctx.step("tool", tool, reply))]
    return digest(messages)


@worker.agent(slots=2000)
async def streamer(ctx: Context, input: Any) -> Any:
    return await _reply(ctx, [user(input)])


if __name__ == "__main__":
    worker.run()
