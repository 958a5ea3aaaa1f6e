"""Each limit on what a caller sends takes its last allowed value, and refuses the next by name."""

import json
import re

import grpc
import pytest
from harness.api import Refusal, pb, refusal
from harness.environment import ROOT
from harness.provider import Answer
from harness.waiting import until

from security import web
from security.caps import MIB, capped_server, unharmed
from security.cast import INSTANT, begin_attempt, one_step

pytestmark = pytest.mark.stores("sqlite")


def text_of(size):
    """A string whose JSON has `size` bytes, and far fewer characters."""
    return "好" * ((size - 2) // 3) + "x" * ((size - 2) % 3)


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def plan_of_size(rig, server, size):
    return server.run(f"{INSTANT}\n#".ljust(size, "x"))


def plan_of_depth(rig, server, depth):
    step = {"value": 1}
    for level in range(depth):
        step = {"steps": {f"level_{level}": step}}
    return server.run({"name": "deep", **step})


def plan_with_nesting(rig, server, depth):
    # The plan, its steps and the step are three levels.
    return server.run(one_step(value=nested(depth - 3)))


def task_input(make):
    return lambda rig, server, amount: server.run(INSTANT, make(amount))


def agent_output(make):
    def run(rig, server, amount):
        worker = rig.raw_worker(server)
        task_id = server.submit({**one_step(agent="echo"), "output": 1})
        worker.succeed(worker.take(), make(amount))
        worker.close()
        return server.wait(task_id)

    return run


def agent_input(rig, server, size):
    plan = one_step(agent="absent", input=["${{ input }}"])
    return once_queued(server, server.submit(plan, text_of(size - 2)))


def for_each(rig, server, count):
    plan = one_step(agent="absent", for_each="${{ input }}", concurrency=1)
    return once_queued(server, server.submit(plan, [0] * count))


def once_queued(server, task_id):
    """The task once it has failed, or has got as far as it can without a worker."""
    until(lambda: server.task(task_id).status != pb.TASK_STATUS_RUNNING)
    return server.task(task_id)


def computed_value(rig, server, size):
    plan = {**one_step(value=["${{ input }}"]), "output": 1}
    return server.run(plan, text_of(size - 2))


def joined_outputs(rig, server, size):
    plan = {**one_step(value="${{ item }}", for_each=["${{ input[0] }}", "${{ input[1] }}"]), "output": 1}
    return server.run(plan, [text_of(size // 2), text_of(size - size // 2 - 3)])


def outputs_together(rig, server, size):
    # The task's output repeats a step's, so it does not count again.
    steps = {"a": {"value": "${{ input[0] }}"}, "b": {"value": "${{ input[1] }}"}}
    plan = {"name": "two", "steps": steps, "output": "${{ steps.a.output }}"}
    return server.run(plan, [text_of(size // 3), text_of(size - size // 3)])


def attempts(rig, server, count):
    worker = rig.raw_worker(server)
    task_id = server.submit(one_step(agent="echo", retries=100, backoff="1ms"))
    for number in range(1, count + 1):
        until(lambda: len(worker.assignments) >= number or server.task(task_id).error.code)  # noqa: B023
        if len(worker.assignments) >= number:
            (worker.succeed if number == count else worker.fail)(worker.take())
    worker.close()
    return server.wait(task_id)


def steps(rig, server, count):
    return server.run({"name": "many", "steps": {f"step_{n}": {"value": n} for n in range(count)}})


def one_file(rig, server, size):
    return server.run(INSTANT, {"$file": server.api.WriteFile(data=bytes(size), last=True).file.id})


def files_together(rig, server, size):
    worker, assignment = begin_attempt(rig, server, f"writer_{size}")
    for part in (size // 3, size - size // 3):
        server.api.WriteFile(data=bytes(part), last=True, key=assignment.api_key)
    worker.succeed(assignment)
    return server.wait(assignment.message.task_id)


# For each limit: a small setting, and the ways to use a given amount of it.
CASES = {
    "plan_bytes": (2000, {"text": plan_of_size}),
    "plan_depth": (3, {"groups": plan_of_depth}),
    "payload_bytes": (
        5000,
        {
            "task input": task_input(text_of),
            "agent input": agent_input,
            "agent output": agent_output(text_of),
        },
    ),
    "payload_depth": (
        12,
        {"plan": plan_with_nesting, "task input": task_input(nested), "agent output": agent_output(nested)},
    ),
    "value_bytes": (3000, {"value": computed_value, "for_each": joined_outputs}),
    "for_each_elements": (7, {"list": for_each}),
    "task_attempts": (4, {"retries": attempts}),
    "task_steps": (9, {"steps": steps}),
    "file_bytes": (3000, {"upload": one_file}),
    "task_file_bytes": (30_000, {"attempt": files_together}),
    "task_bytes": (3000, {"outputs": outputs_together}),
}

# Those that a test can reach in a moment.
DEFAULTS = {
    "plan_bytes": MIB,
    "plan_depth": 16,
    "payload_bytes": 16 * MIB,
    "payload_depth": 100,
    "for_each_elements": 100_000,
}


def ways(limits):
    return pytest.mark.parametrize(
        ("limit", "way"), [(name, way) for name in limits for way in CASES[name][1]]
    )


def assert_boundary(rig, server, limit, way, value):
    def error_of(amount):
        try:
            error = CASES[limit][1][way](rig, server, amount).error
        except grpc.RpcError as failure:
            refused = Refusal.of(failure)
            assert (refused.code, refused.retry_delay) == ("INVALID_ARGUMENT", None), refused
            return refused.reason.lower(), refused.message
        return error.code, error.message

    with unharmed(server):
        assert error_of(value) == ("", "")
        code, message = error_of(value + 1)
    assert code == "limit_exceeded"
    assert f"limits.{limit}" in message
    assert str(value) in message


@pytest.fixture(scope="module")
def default_server(shared_rig):
    return capped_server(shared_rig)


def test_every_limit_in_the_manual_is_tested():
    section = (ROOT / "docs/configuration.md").read_text().split("## `[limits]`")[1].split("\n## ")[0]
    in_test_overload = {"connections", "open_streams", "queued_commands", "requests_per_second"}
    elsewhere = {
        "expression_fuel",
        "builtin_attempts",
        "unread_signals",
        "attempt_log_bytes",
        "token_requests_per_minute",
        *in_test_overload,
    }
    assert set(re.findall(r"^\| `(\w+)`", section, re.M)) == {*CASES, *elsewhere}


@ways(CASES)
def test_a_configured_limit_takes_its_value_and_refuses_one_more(rig, limit, way):
    value = CASES[limit][0]
    assert_boundary(rig, capped_server(rig, {limit: value}), limit, way, value)


@ways(DEFAULTS)
def test_a_default_limit_takes_its_value_and_refuses_one_more(rig, default_server, limit, way):
    assert_boundary(rig, default_server, limit, way, DEFAULTS[limit])


@pytest.mark.parametrize(("limits", "fuel"), [({}, 1_000_000), ({"expression_fuel": 5000}, 5000)])
def test_expression_fuel_pays_for_64_bytes_a_unit(rig, limits, fuel):
    plan = one_step(value="${{ ('x' * input) is string }}")
    with unharmed(capped_server(rig, limits)) as server:
        assert server.output(plan, fuel * 63) == {"a": True}
        error = server.run(plan, fuel * 65).error
    assert error.code == "limit_exceeded"
    assert "limits.expression_fuel" in error.message


def test_aliases_may_expand_a_plan_to_four_times_plan_bytes(rig):
    def plan(copies):
        return f"name: t\nsteps: {{a: {{value: [&a {'x' * 1000}{', *a' * (copies - 1)}]}}}}"

    with unharmed(capped_server(rig, {"plan_bytes": 2050})) as server:
        assert len(server.output(plan(8))["a"]) == 8
        assert "limits.plan_bytes" in refusal(server.submit, plan(9)).message


def test_payload_bytes_bounds_a_model_request(rig, provider):
    def body(size):
        return json.dumps(web.CHAT_BODY).replace("hello", "x" * (size - len(json.dumps(web.CHAT_BODY)) + 5))

    def post(content):
        return web.fetch(
            server, "POST", "/v1/chat/completions", content, {"content-type": "application/json"}
        )

    with unharmed(capped_server(rig, {"payload_bytes": 5000}, provider.config())) as server:
        assert post(body(5000)).status == 200
        # An iterator is sent in chunks, with no length declared.
        for reply in [post(body(5001)), post(iter([body(5001).encode()]))]:
            assert (reply.status, reply.code) == (413, "limit_exceeded")
            assert b"limits.payload_bytes" in reply.body
        messages = json.dumps([{"role": "user", "content": "x" * 5000}])
        refused = refusal(server.api.Chat, conversation={"model": "small", "messages_json": messages})
        assert "limits.payload_bytes" in refused.message
    assert len(provider.calls) == 1


def test_payload_bytes_bounds_a_model_reply(rig, provider):
    provider.script(Answer("x" * 4000), Answer("x" * 5001), Answer(["x" * 1000] * 6))
    with unharmed(capped_server(rig, {"payload_bytes": 5000}, provider.config())) as server:
        assert web.chat(server).status == 200
        assert b"limits.payload_bytes" in web.chat(server).body
        assert b"limits.payload_bytes" in web.chat(server, stream=True).body


def test_metadata_takes_4_kib_and_no_more(default_server):
    room = 4096 - len('{"k":""}')
    assert default_server.submit(INSTANT, metadata={"k": "x" * room})
    assert "metadata" in refusal(default_server.submit, INSTANT, metadata={"k": "x" * (room + 1)}).message


def test_a_failure_keeps_the_start_of_a_huge_message(rig, default_server):
    with unharmed(default_server) as server:
        worker, assignment = begin_attempt(rig, server, "loud")
        worker.fail(assignment, "好" * MIB, fatal=True)
        message = server.wait(assignment.message.task_id).error.message
    assert "好" * 100 in message
    assert len(message.encode()) < 17 * 1024
