"""A cached output is reused only if all that its agents could have seen is the same."""

import json
import uuid

import pytest
from harness.crew import Crew, output
from harness.provider import Answer
from harness.waiting import until

crew = Crew()


@pytest.fixture
def unique():
    return uuid.uuid4().hex


@crew.agent
async def greeter(ctx, input):
    return f"Hello, {ctx.message.metadata.get('user')}"


@crew.agent
async def reader(ctx, input):
    await crew.gate(input["gate"])
    return (await ctx.memory.get("name", layer=input["layer"])).value


@crew.agent
async def asker(ctx, input):
    return await ctx.call(input["agent"], input)


@crew.agent
async def writer(ctx, input):
    await ctx.memory.put("name", input)


def cached(agent, cache="1h", **keys):
    step = {"agent": agent, "input": "${{ input }}", "cache": cache}
    return {"steps": {"a": step}, "output": "${{ steps.a.output }}", **keys}


def test_tasks_with_other_metadata_do_not_share_an_output(node, unique):
    ada, bob, again = (
        node.run(cached("greeter"), unique, metadata={"user": it}) for it in ("ada", "bob", "ada")
    )

    assert [json.loads(task.output_json) for task in (ada, bob, again)] == [
        "Hello, ada",
        "Hello, bob",
        "Hello, ada",
    ]
    assert crew.runs(again.task_id) == []


def test_a_shared_cache_goes_by_the_input_alone(node, unique):
    shared = cached("greeter", {"for": "1h", "shared": True})

    assert node.output(shared, unique, metadata={"user": "ada"}) == "Hello, ada"
    assert node.output(shared, unique, metadata={"user": "bob"}) == "Hello, ada"
    assert node.output(cached("greeter"), unique) == "Hello, None"


@pytest.mark.parametrize("agent", ["reader", "asker"])
@pytest.mark.parametrize("first", ["ada", None])
def test_an_output_is_not_reused_if_an_agent_read_memory_or_found_it_empty(desk, node, unique, agent, first):
    input = {"gate": unique, "layer": "working", "agent": "reader"}
    for name in (first, "bob"):
        crew.close(unique)
        task = desk.client.task(node.submit(cached(agent), input))
        if name:
            task.memory.put("name", name)
        crew.open(unique)

        assert output(task) == name


def test_a_change_to_knowledge_is_seen(desk, node, unique):
    plan = cached("reader", memory={"knowledge": {"space": f"s{unique}"}})
    crew.open(unique)
    for price in (3, 4):
        desk.client.knowledge(f"s{unique}").put("name", price)

        assert node.output(plan, {"gate": unique, "layer": "knowledge"}) == price


def test_a_shared_cache_keeps_nothing_that_was_made_from_knowledge(desk, node, unique):
    def run(space):
        plan = cached("reader", {"for": "1h", "shared": True}, memory={"knowledge": {"space": space}})
        return node.output(plan, {"gate": unique, "layer": "knowledge"})

    crew.open(unique)
    notes = desk.client.knowledge(f"s{unique}")
    notes.put("name", "ada")

    assert (run(f"s{unique}"), run(f"other{unique}")) == ("ada", None)
    notes.delete("name")
    assert run(f"s{unique}") is None


def test_a_step_that_writes_memory_writes_it_in_every_task(node, unique):
    plan = cached("writer")
    plan["steps"]["b"] = {"after": "a", "value": "${{ memory.working.name }}"}
    plan["output"] = "${{ steps.b.output }}"

    assert [node.output(plan, unique) for _ in range(2)] == [unique, unique]


def test_later_rounds_that_read_the_task_are_not_reused(node):
    step = {
        "agent": "echo",
        "input": "${{ task.id if round > 1 else 0 }}",
        "repeat": {"max": 2},
        "cache": "1h",
    }
    tasks = [node.run({"steps": {"a": step}}) for _ in range(2)]

    assert [json.loads(task.output_json)["a"] for task in tasks] == [task.task_id for task in tasks]


def test_twins_that_cannot_share_their_output_do_not_wait_for_each_other(node, unique):
    input = {"gate": unique, "layer": "working"}
    crew.open(unique)
    node.run(cached("reader"), input)
    crew.close(unique)

    tasks = [node.submit(cached("reader"), input) for _ in range(3)]

    until(lambda: all(map(crew.runs, tasks)), "all three to run at once")
    crew.open(unique)


def test_a_change_to_a_delegates_prompt_is_seen(node, models, unique):
    def run(prompt):
        plan = cached("asker", agents={"helper": {"model": "small", "prompt": prompt}})
        return node.output(plan, {"agent": "helper", "id": unique})

    models.script(Answer("first"), Answer("second"))

    assert [run("Be brief."), run("Be brief."), run("Be kind.")] == ["first", "first", "second"]


def test_an_agent_without_a_version_is_not_answered_for_by_its_last_deploy(node, shared_rig):
    for code in ("old", "new"):
        worker = shared_rig.raw_worker(node, ["redeployed"])
        task_id = node.submit(cached("redeployed"))
        worker.succeed(worker.take(), code)

        assert json.loads(node.wait(task_id).output_json) == node.output(cached("redeployed")) == code
        worker.close()
        until(lambda: "redeployed" not in node.agents())
