"""Conversations and users, from Python's clients."""

import json
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from harness.crew import Crew
from harness.environment import CLOSED_ADDRESS
from harness.waiting import until

import ripieno
from ripieno import TextEvent

pytestmark = pytest.mark.stores("sqlite")

crew = Crew()


@crew.agent
async def counter(ctx, input):
    shared = await ctx.memory.update("n", lambda n: (n or 0) + 1, layer="conversation")
    own = await ctx.memory.update("n", lambda n: (n or 0) + 2, layer="private")
    return [shared.value, own.value]


@crew.agent
async def speaker(ctx, input):
    ctx.stream("你好")
    await crew.gate(input)
    return "你好!"


COUNT = {"name": "count", "steps": {"a": {"agent": "counter"}}, "output": "${{ steps.a.output }}"}
ASKING = {
    "name": "asking",
    "steps": {"order": {"question": "Which order?"}},
    "output": "${{ task.user }} has ${{ steps.order.output }}",
}


@pytest.fixture(scope="module")
def node(shared_rig):
    server = shared_rig.server(env={"RIPIENO_ADMIN_KEY": "admin-key-8a1c5e9b3d7f2046a8c1e5b9"})
    shared_rig.enter_context(crew.serving(server))
    return server


def fresh():
    return f"安{uuid.uuid4().hex}"


def test_turns_share_memory_and_are_found_and_forgotten(node, connect):
    client, talk, aside, user = connect(node), fresh(), fresh(), fresh()
    first = client.submit(COUNT, "one", conversation=talk, user=user, metadata={"said": talk})
    assert client.run(COUNT, "two", conversation=talk, user=user, task_id=talk) == [2, 4]
    assert client.run(COUNT, "three", conversation=aside, user=user) == [1, 2]

    def listed(**filters):
        return [task.task_id for task in client.tasks(**filters)]

    assert listed(conversation=talk) == listed(user=user, plan="count")[1:] == [talk, first.id]
    assert listed(metadata={"said": talk}) == [first.id]
    assert listed(user=user, status="failed") == []
    assert (first.info().conversation, first.info().user) == (talk, user)
    assert [(turn.input, turn.output) for turn in client.turns(talk)] == [("two", [2, 4]), ("one", [1, 2])]
    info = client.conversation(talk)
    assert (info.owner, info.plan_name, info.turns) == ("admin", "count", 2)
    assert list(client.conversations())[1] == info
    assert client.set_budget(f"user:{user}", usd=1).owner == "admin"

    assert client.erase_user(user, dry_run=True).tasks == 3
    assert client.erase_conversation(aside).tasks == 1
    with pytest.raises(ripieno.NotFound):
        client.erase_user(user, owner="another")
    assert client.erase_user(user).tasks == 2
    assert listed(user=user) == list(client.turns(talk)) == []


def test_the_next_message_answers_the_turn_that_asked(node, connect):
    client, names = connect(node), {"conversation": fresh(), "user": "ann"}

    def ask():
        task = client.submit(ASKING, "Hello", **names)
        until(lambda: next(client.turns(names["conversation"])).question == "Which order?")
        return task.id

    assert ask() == client.submit(ASKING, "A17", **names).id
    ask()
    assert client.run(ASKING, "B4", **names) == "ann has B4"


def test_a_message_that_overlaps_is_a_conflict_even_after_a_dead_node(node):
    plan = {"conversation": {"overlap": "reject"}, "steps": {"a": {"wait": "never"}}}
    talk = fresh()
    node.submit(plan, conversation=talk)
    with ripieno.Client([CLOSED_ADDRESS, node.address], node.key) as client, pytest.raises(ripieno.Conflict):
        client.submit(plan, conversation=talk)


def test_a_token_speaks_for_its_user(node, connect):
    client, talk = connect(node), fresh()
    client.put_plan(COUNT)
    made = client.conversation_token(talk, "count", user="bo", expires_in="2h")

    assert timedelta(hours=1) < made.expire_time - datetime.now(UTC) <= timedelta(hours=2)
    assert made.token not in repr(made)
    turn = node.connect(made.token).SubmitTurn(input_json="1").turn
    assert [task.task_id for task in client.tasks(conversation=talk, user="bo")] == [turn.task_id]


def test_an_empty_name_is_not_taken_for_none(node, connect):
    client = connect(node)
    for call in (
        lambda: client.run(COUNT, user=""),
        lambda: client.submit(COUNT, conversation=""),
        lambda: client.tasks(user=""),
        lambda: client.conversation_token("c", "count", user=""),
    ):
        with pytest.raises(ValueError, match="is empty"):
            call()


def test_a_reply_is_followed_through_a_question_and_broken_connections(node, connect, shared_rig):
    proxy, gate = shared_rig.proxy(node), fresh()
    steps = {
        "order": {"question": "Which order?", "output_schema": {"type": "string"}},
        "reply": {"agent": "speaker", "input": "${{ steps.order.output }}"},
    }
    task_id = node.submit({"steps": steps, "output": "${{ steps.reply.output }}"})
    events = connect(proxy, node.key).task(task_id).text()

    asked = next(events)
    assert (asked.type, asked.question, asked.schema) == ("waiting", "Which order?", {"type": "string"})
    node.api.AnswerQuestion(task_id=task_id, approval_id=asked.question_id, value_json=json.dumps(gate))
    next(event for event in events if event.text == "你好" and not event.question)
    proxy.cut()
    assert [next(events), next(events)] == [TextEvent("reset"), TextEvent("delta", "你好", "你好")]
    crew.open(gate)
    assert list(events) == [TextEvent("delta", "!", "你好!"), TextEvent("done", text="你好!")]


def test_the_text_of_a_task_that_fails_raises(node, connect):
    with pytest.raises(ripieno.TaskFailed, match="out of order"):
        list(connect(node).submit({"steps": {"a": {"agent": "broken"}}}).text())
