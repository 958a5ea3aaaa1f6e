"""Erasing a task reaches every copy that the server made of its content."""

import uuid

import pytest
from harness.api import refusal
from harness.crew import Crew, failure, output
from harness.waiting import until

from ripieno import Client

crew = Crew()


@crew.agent
async def scribe(ctx, input):
    await ctx.memory.put(input["key"], input["text"], layer="knowledge")


@crew.agent
async def reader(ctx, input):
    return len((await ctx.memory.get(input, layer="knowledge")).value)


@crew.agent
async def oracle(ctx, input):
    return f"the answer is {input[::-1]}"


KNOWLEDGE = {"knowledge": {"space": "notes", "writers": ["scribe"]}}
ECHO = {"steps": {"a": {"agent": "echo", "input": "${{ input }}"}}}
CACHED = {"steps": {"a": {"agent": "oracle", "input": "${{ input }}", "cache": "1h"}}}


def using_knowledge(**step):
    return {"memory": KNOWLEDGE, "steps": {"a": step}}


@pytest.fixture(scope="module")
def node(shared_rig):
    server = shared_rig.server()
    shared_rig.enter_context(crew.serving(server))
    return server


@pytest.fixture(scope="module")
def client(node):
    with Client(node.address) as client:
        yield client


@pytest.fixture
def secret():
    return f"k{uuid.uuid4().hex}"


def finished(task):
    output(task)
    return task


def export(node):
    node.cli("audit", "verify")
    return node.cli("audit", "export").stdout


def erase(node, task, *flags):
    return node.cli("audit", "erase", task.id, *flags).stdout.splitlines()


def test_forks_and_replays_are_shown_first_and_then_erased(node, client, secret):
    task, bystander = finished(client.submit(ECHO, secret)), finished(client.submit(ECHO, "unrelated"))
    fork = finished(task.fork("a"))
    second = finished(fork.fork("a"))
    replay = task.replay("a").task

    shown = erase(node, task, "--dry-run")

    assert sorted(shown) == sorted(
        [
            f"would erase {task.id}",
            f"would erase {fork.id}, a fork of {task.id}",
            f"would erase {replay.task_id}, a replay of {task.id}",
            f"would erase {second.id}, a fork of {fork.id}",
        ]
    )
    assert output(second) == {"a": secret}
    assert erase(node, task) == [line.replace("would erase", "erased") for line in shown]
    assert secret not in export(node)
    assert output(bystander) == {"a": "unrelated"}
    assert erase(node, task) == [f"erased {task.id}"]


def test_erasing_a_fork_leaves_the_task_that_it_came_from(node, client, secret):
    task = finished(client.submit(ECHO, secret))
    fork = finished(task.fork("a"))

    assert erase(node, fork) == [f"erased {fork.id}"]
    assert output(task) == {"a": secret}


def test_a_task_that_took_an_output_from_the_cache_is_erased(node, client, secret):
    first, second = (finished(client.submit(CACHED, secret)) for _ in range(2))

    assert f"erased {second.id}, which took a cached output from {first.id}" in erase(node, first)
    assert secret[::-1] not in export(node)


def test_knowledge_is_erased_with_the_tasks_that_read_it(node, client, secret):
    key, other = secret[:9], f"{secret[:9]}_other"
    write = using_knowledge(agent="scribe", input="${{ input }}")
    finished(client.submit(write, {"key": other, "text": "kept"}))
    task = finished(client.submit(write, {"key": key, "text": secret}))
    by_agent = finished(client.submit(using_knowledge(agent="reader", input=key)))
    passed_on = {"key": f"{key}_copy", "text": f"${{{{ memory.knowledge.{key} }}}}"}
    by_expression = finished(client.submit(using_knowledge(agent="scribe", input=passed_on)))

    lines = erase(node, task)

    assert sorted(lines[1:]) == sorted(
        [
            f"erased {by_agent.id}, which read knowledge from {task.id}",
            f"erased {by_expression.id}, which read knowledge from {task.id}",
            f'erased version 1 of "{key}" in the space notes, written by {task.id}',
            f'erased version 1 of "{key}_copy" in the space notes, written by {by_expression.id}',
        ]
    )
    assert secret not in export(node) + node.cli("memory", "list", key, "--space", "notes").stdout
    peek = using_knowledge(value=f"${{{{ memory.knowledge.{key} | default('gone') }}}}")
    assert client.run(peek) == {"a": "gone"}
    assert client.knowledge("notes").get(other).value == "kept"


QUOTING = {
    "a value": lambda expression: {"value": expression},
    "an input": lambda expression: {"agent": "echo", "input": expression},
    "when": lambda expression: {"value": 1, "when": expression},
    "until": lambda expression: {"value": 1, "repeat": {"until": expression, "max": 1}},
    "finish": lambda expression: {"value": 1, "finish": {"output": expression}},
    "a group's output": lambda expression: {"steps": {"b": {"value": 1}}, "output": expression},
}


@pytest.mark.parametrize("place", QUOTING)
def test_a_task_whose_error_quotes_knowledge_is_erased_with_it(node, client, secret, place):
    key = secret[:9]
    task = finished(client.submit(using_knowledge(agent="scribe", input={"key": key, "text": secret})))
    failed = client.submit(using_knowledge(**QUOTING[place](f"${{{{ memory.knowledge.{key} | int }}}}")))
    assert secret in failure(failed).message

    assert f"erased {failed.id}, which read knowledge from {task.id}" in erase(node, task)
    assert secret not in export(node)


def test_nothing_is_erased_while_a_copy_is_still_running(node, client, secret):
    task = finished(client.submit(ECHO, secret))
    fork = task.fork("a", plan={"steps": {"a": {"agent": "absent"}}})

    error = refusal(node.api.EraseTask, task_id=task.id)

    assert error.reason == "FAILED_PRECONDITION" and fork.id in error.message
    assert output(task) == {"a": secret}
    fork.cancel()
    erase(node, task)
    assert secret not in export(node)


def test_more_copies_than_allowed_are_not_erased(node, client, secret):
    task = finished(client.submit(ECHO, secret))
    forks = [finished(task.fork("a")) for _ in range(2)]

    assert "--max-copies 2" in node.cli("audit", "erase", task.id, "--max-copies", "1", code=2).stderr
    assert [output(each) for each in (task, *forks)] == [{"a": secret}] * 3


def test_an_erased_task_cannot_be_rated(node, client):
    task = finished(client.submit(ECHO, 1))
    erase(node, task)

    assert refusal(node.api.RateTask, task_id=task.id, score=3).reason == "ERASED"


def test_what_a_pruned_task_wrote_to_knowledge_can_still_be_erased(server, secret):
    with crew.serving(server), Client(server.address) as client:
        write = using_knowledge(agent="scribe", input="${{ input }}")
        task = finished(client.submit(write, {"key": "k", "text": secret}))
        until(lambda: "pruned 1" in server.cli("audit", "prune", "--older-than", "1ms").stdout)
        assert client.knowledge("notes").get("k").value == secret

        erase(server, task)

        assert client.knowledge("notes").get("k").value is None
        assert refusal(server.api.EraseTask, task_id=task.id).reason == "PRUNED"
