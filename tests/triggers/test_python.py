"""Topics and triggers from the Python SDK."""

import asyncio
import json
from datetime import timedelta

import pytest
from harness.crew import Crew

import ripieno
from ripieno.testing import FakeContext, FakeSyncContext
from triggers.helpers import put, tasks

ORDERS = {"topic": "orders"}


async def flaky_async(ctx, input):
    await ctx.step("first", ctx.publish, "orders", "same")
    await asyncio.gather(ctx.publish("orders", "same"), ctx.publish("orders", "same"))
    await ctx.publish("orders", f"attempt {ctx.attempt}", key="named")
    if ctx.attempt == 1:
        raise RuntimeError("once more")
    return (await ctx.publish("orders", "same")).duplicate


def flaky_plain(ctx, input):
    ctx.step("first", lambda: ctx.publish("orders", "same").tasks)
    for _ in range(2):
        ctx.publish("orders", "same")
    ctx.publish("orders", f"attempt {ctx.attempt}", key="named")
    if ctx.attempt == 1:
        raise RuntimeError("once more")
    return ctx.publish("orders", "same").duplicate


@pytest.mark.parametrize("handler", [flaky_async, flaky_plain])
def test_a_handler_that_is_retried_publishes_each_message_once(server, handler):
    put(server, "all", ORDERS)
    crew = Crew()
    crew.agent(handler, name="flaky")

    with crew.serving(server):
        outputs = [server.output("steps: {a: {agent: flaky, backoff: 1ms}}") for _ in range(2)]

    assert outputs == [{"a": False}] * 2
    inputs = sorted(json.loads(task.input.json) for task in tasks(server, "all"))
    assert inputs == ["attempt 1"] * 2 + ["same"] * 8


@pytest.mark.stores("sqlite")
def test_both_clients_publish_list_and_pause(server):
    put(server, "all", ORDERS, {"every": "1000d"})

    async def from_asyncio():
        async with ripieno.AsyncClient(server.address) as client:
            await client.pause_triggers("all")
            refused, listed = await client.publish("orders"), await client.triggers()
            await client.resume_triggers("all")
            return refused, listed

    refused, listed = asyncio.run(from_asyncio())

    assert (refused.tasks, refused.errors["all"].code) == ({}, "failed_precondition")
    assert [(each.paused, each.next_run_time) for each in listed] == [(True, None)] * 2
    with ripieno.Client(server.address) as client:
        first, again = (client.publish("orders", [1], id="m") for _ in range(2))
        assert (client.task(first.tasks["all"]).result(), again.duplicate) == ([1], True)
        topic, schedule = client.triggers()
        assert (topic.last_task_id, schedule.every) == (first.tasks["all"], timedelta(days=1000))
        assert schedule.next_run_time > topic.last_run_time
        client.pause_triggers("all")
        client.resume_triggers("all")
        with pytest.raises(ripieno.NotFound):
            client.pause_triggers("absent")


def test_a_fake_context_records_what_is_published():
    plain, waiting = FakeSyncContext(), FakeContext()

    plain.publish("orders", {"total": 1})
    asyncio.run(waiting.publish("orders"))

    assert (plain.seen.published, waiting.seen.published) == ([("orders", {"total": 1})], [("orders", {})])
