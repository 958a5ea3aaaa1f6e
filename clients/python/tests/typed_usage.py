"""Checked by mypy, never run. Under `strict`, a needless `type: ignore` is an error too."""

from dataclasses import dataclass

from pydantic import BaseModel

from ripieno import AsyncClient, Client, Context, SyncContext, Worker
from ripieno.patterns import Issue, Review, ReviewRequest
from ripieno.testing import FakeContext, FakeSyncContext

worker = Worker()


class Article(BaseModel):
    text: str


@dataclass
class Summary:
    text: str


@worker.agent(slots=8, timeout="30s")
async def summarizer(ctx: Context, input: Article) -> Summary:
    ctx.progress("reading", 0.1)
    reply = await ctx.chat("small", [{"role": "user", "content": input.text}], max_tokens=200)
    async for delta in ctx.chat_stream("small", []):
        ctx.stream(delta)
    return Summary(reply.text)


@worker.agent
def plain(ctx: SyncContext, input: Article) -> str:
    return ctx.chat("small", []).text + "".join(ctx.chat_stream("small", []))


@worker.agent("no-context")  # type: ignore[type-var]
async def no_context(input: Article) -> str:
    return input.text


@worker.agent()  # type: ignore[type-var]
def cannot_await(ctx: Context, input: Article) -> str:
    return input.text


async def handlers_keep_their_types(ctx: Context) -> Summary:
    await summarizer(ctx, "text")  # type: ignore[arg-type]
    return await summarizer(ctx, Article(text="text"))


def blocking(client: Client) -> list[int]:
    task = client.submit("plan.yaml", Article(text="text"), metadata={"user": "ada"})
    return [task.spent().tokens, *(event.sequence for event in task.events())]


async def asynchronous(client: AsyncClient) -> list[str]:
    task = await client.submit({"steps": {}})
    return [await task.status(), *[event.type async for event in task.events()]]


@worker.agent(delegates=["summarizer"])
async def critic(ctx: Context, input: ReviewRequest[Article, Summary]) -> Review:
    _, version = await ctx.memory.get("drafts", layer="project")
    await ctx.memory.put("drafts", input.output, layer="other", if_version=version)  # type: ignore[arg-type]
    await ctx.send("summarizer", input.input, priority="high")
    return Review([Issue(item="length", detail=input.output.text)])


async def fakes_are_contexts() -> str:
    article = Article(text="text")
    return (await summarizer(FakeContext(), article)).text + plain(FakeSyncContext(), article)


async def shorten(text: str, *, words: int) -> Summary:
    return Summary(text[:words])


async def steps_keep_their_types(ctx: Context, plain: SyncContext) -> list[str]:
    await ctx.step("shorten", shorten, 1, words=2)  # type: ignore[arg-type]
    first, second = await ctx.step("a", shorten, "text", words=2), plain.step("b", shorten, "text", words=2)
    return [first.text, second.text, await ctx.step("c", str.upper, "text"), ctx.step.upper()]
