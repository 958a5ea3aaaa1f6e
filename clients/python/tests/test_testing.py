import asyncio
from dataclasses import dataclass

import pytest

from ripieno import BudgetExhausted, CallFailed, Conflict, Fatal, InvalidArgument, PermissionDenied
from ripieno.testing import Chat, FakeContext, FakeSyncContext, Sent

HELLO = [{"role": "user", "content": "hello"}]


@dataclass
class Order:
    id: int


def refuse(input):
    raise Fatal(f"no order {input['id']}")


def test_an_async_handler_runs_with_no_server():
    async def handler(ctx, input):
        ctx.progress("reading", 0.5)
        found = await ctx.call("lookup", input, priority="high")
        await ctx.broadcast(["a", "b"], found, reply_to=ctx.message.message_id)
        await ctx.memory.update("orders", lambda orders: [*orders, found], layer="project")
        async for delta in ctx.chat_stream("small", HELLO, max_tokens=9):
            ctx.stream(delta)
        ctx.cite("7", "input:")
        ctx.cite("7", "input:")
        ctx.confidence("quoted")
        return await ctx.tool("time.now"), (await ctx.chat("small", HELLO)).text

    ctx = FakeContext(
        agents={"lookup": lambda input: input["id"] + 1},
        tools={"time.now": lambda arguments: "noon"},
        replies=["你好", "bye"],
        memory={"project": {"orders": [1]}},
    )
    assert asyncio.run(handler(ctx, Order(7))) == ("noon", "bye")
    seen = ctx.seen
    assert seen.messages == [
        Sent("lookup", {"id": 7}, wait=True, priority="high"),
        Sent("a", 8, reply_to="task/1"),
        Sent("b", 8, reply_to="task/1"),
    ]
    assert seen.memory == {"working": {}, "project": {"orders": [1, 8]}, "knowledge": {}}
    assert seen.chats == [Chat("small", HELLO, {"max_tokens": 9}), Chat("small", HELLO, {})]
    assert (seen.progress, seen.streamed) == ([("reading", 0.5)], "你好")
    assert (seen.tool_calls, seen.citations, seen.confidence) == (
        [("time.now", {})],
        [("7", "input:")],
        "quoted",
    )


def test_a_context_carries_what_the_test_gives_it():
    feedback = {"output": 1, "issues": [{"item": "size", "detail": "too small"}]}
    ctx = FakeSyncContext(attempt=2, feedback=feedback, metadata={"user": "ada"}, tools={"a.b": str})
    assert (ctx.attempt, ctx.feedback, ctx.message.metadata) == (2, feedback, {"user": "ada"})
    assert ctx.idempotency_key == FakeSyncContext().idempotency_key != FakeContext(step="b").idempotency_key
    assert [tool.name for tool in ctx.tools()] == ["a.b"]


def test_a_stand_in_that_raises_fails_the_call():
    ctx = FakeSyncContext(agents={"lookup": refuse}, replies=[BudgetExhausted("budget_exhausted", "spent")])
    with pytest.raises(CallFailed, match="agent_error: no order 7") as caught:
        ctx.call("lookup", Order(7))
    assert caught.value.step == "step:call[0]"
    with pytest.raises(BudgetExhausted):
        ctx.chat("small", HELLO)


def test_what_the_test_did_not_foresee_fails_it():
    ctx = FakeSyncContext()
    with pytest.raises(AssertionError, match="'lookup', which is not among `agents`"):
        ctx.call("lookup")
    with pytest.raises(AssertionError, match=r"'a\.b', which is not among `tools`"):
        ctx.tool("a.b")
    with pytest.raises(AssertionError, match="nothing for model call 1"):
        ctx.chat("small", HELLO)


def test_memory_has_versions_and_null_is_a_value():
    memory = FakeSyncContext().memory
    assert memory.get("k") == (None, 0)
    assert memory.put("k", None, if_version=0) == 1
    assert memory.get("k") == (None, 1)
    with pytest.raises(Conflict):
        memory.put("k", 2, if_version=0)
    memory.delete("k")
    assert memory.get("k") == (None, 0)
    assert memory.put("k", 3, if_version=0) == 3
    with pytest.raises(PermissionDenied):
        memory.history("k")


def test_knowledge_is_searched_listed_and_imported(tmp_path):
    memory = FakeSyncContext(
        memory={"knowledge": {"a/1": "Green tea.\n\nBlack tea is strong.", "b": "绿茶"}}
    ).memory
    (tmp_path / "2.md").write_text("Coffee")

    assert [hit.text for hit in memory.search("strong tea")] == ["Black tea is strong.", "Green tea."]
    assert [hit.key for hit in memory.search("茶")] == ["b"]
    assert [memory.import_files(tmp_path, prefix="a/")[0].unchanged for _ in range(2)] == [False, True]
    assert [entry.key for entry in memory.entries(prefix="a/", layer="knowledge")] == ["a/1", "a/2.md"]


def test_an_update_starts_over_when_someone_writes_between():
    memory, given = FakeSyncContext().memory, []

    def add_one(count):
        given.append(count)
        if count is None:
            memory.put("count", 10)
        return (count or 0) + 1

    assert memory.update("count", add_one) == (11, 2)
    assert given == [None, 10]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (
            lambda ctx: ctx.send("a", priority="urgent"),
            "`priority` is one of low, normal, high, not 'urgent'",
        ),
        (lambda ctx: ctx.memory.get("k", layer="shared"), "`layer` is one of working, project, knowledge"),
        (lambda ctx: ctx.confidence(0.9), "`level` is one of quoted, inferred, unsupported, not 0.9"),
        (lambda ctx: ctx.broadcast("abc", 1), "`agents` is a list of names"),
    ],
)
def test_a_wrong_argument_is_named(misuse, message):
    with pytest.raises((ValueError, TypeError), match=message):
        misuse(FakeSyncContext())


def test_the_citation_past_the_limit_is_refused():
    ctx = FakeSyncContext()
    for number in range(1000):
        ctx.cite(str(number), "input:")
    with pytest.raises(InvalidArgument, match="at most 1000 citations"):
        ctx.cite("more", "input:")


def test_a_tools_result_can_be_read_as_content_blocks():
    ctx = FakeSyncContext(tools={"a.echo": lambda arguments: arguments["result"]})

    def blocks(result):
        return ctx.tool("a.echo", {"result": result}, content=True)

    assert blocks("noon") == [{"type": "text", "text": "noon"}]
    assert blocks({"n": 1}) == [{"type": "text", "text": '{"n":1}'}]
    assert blocks([{"type": "image"}]) == [{"type": "image"}]


def test_one_turns_memory_can_be_given_to_the_next():
    def count(ctx):
        ctx.memory.update("turns", lambda turns: (turns or 0) + 1, layer="conversation")
        ctx.memory.put("note", ctx.memory.get("note", layer="private").version, layer="private")
        return ctx.seen.memory

    after = count(FakeSyncContext(memory=count(FakeSyncContext())))
    assert (after["conversation"], after["private"]) == ({"turns": 2}, {"note": 1})
