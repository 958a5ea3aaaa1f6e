"""A message starts each subscriber once, with the rights of whoever published it."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import pytest
from files import helpers as files
from harness.api import pb, refusal
from harness.server import output_of
from harness.waiting import until
from security.cast import WITH_KEYS, create_key

from triggers.helpers import at_least, publish, put, started, tasks, triggers

ORDERS = {"topic": "orders"}
RELAY = {"steps": {"a": {"agent": "relay"}}}


def test_a_message_starts_the_plans_whose_condition_holds(server):
    put(server, "all", ORDERS, ORDERS)
    put(server, "large", {**ORDERS, "when": "${{ input.total > 100 }}", "input": "${{ input.total }}"})
    put(server, "other", {"topic": "returns"})

    small, large = (started(publish(server, "orders", {"total": total})) for total in (5, 500))

    assert (list(small), list(large)) == (["all"], ["all", "large"])
    assert [output_of(server.wait(task)) for task in large.values()] == [{"total": 500}, 500]
    assert [len(tasks(server, plan)) for plan in ("all", "large", "other")] == [2, 1, 0]
    assert triggers(server, "large")[0].last_task_id == large["large"]


def test_the_same_id_counts_once_whatever_its_value_and_after_pruning(server):
    put(server, "all", ORDERS)
    put(server, "large", {**ORDERS, "when": "${{ input > 100 }}"})
    first = publish(server, "orders", 5, id="订单 1")
    server.wait(started(first)["all"])
    server.api.PruneTasks(older_than={})

    again = publish(server, "orders", 500, id="订单 1")

    assert (first.duplicate, again.duplicate, started(again)) == (False, True, started(first))
    assert tasks(server, "all") == tasks(server, "large") == []


def test_a_subscriber_that_cannot_start_is_reported_and_holds_up_no_other(server):
    put(server, "broken", {**ORDERS, "when": "${{ input.total > 1 }}"})
    put(server, "paused", ORDERS)
    put(server, "strict", ORDERS, input_schema={"type": "array"})
    put(server, "willing", ORDERS)
    server.api.PauseTriggers(plan="paused")

    response = publish(server, "orders", {"name": "private words"})

    assert {each.plan: each.error.code for each in response.deliveries} == {
        "broken": "expression_error",
        "paused": "failed_precondition",
        "strict": "invalid_input",
        "willing": "",
    }
    reasons = [each.last_skip_reason for each in server.api.ListTriggers().triggers]
    assert reasons == ["expression_error", "paused", "invalid_input", ""]
    printed = server.cli("publish", "orders")
    assert printed.stdout.startswith("willing:") and 'plan "strict" was not started' in printed.stderr
    server.api.PauseTriggers(plan="willing")
    assert 'plan "willing" was not started' in server.cli("publish", "orders", code=1).stderr


def test_the_command_line_and_http_name_the_same_message(server):
    put(server, "all", ORDERS)
    url, value = f"{server.url}/v1/topics/orders", '{"total":12345678901234567890.10}'

    task_id = server.cli("publish", "orders", "--value", value, "--id", "m1").stdout.strip()

    assert server.wait(task_id).output_json == value
    same = {"deliveries": [{"plan": "all", "taskId": task_id}], "duplicate": True}
    assert httpx.post(url, params={"id": "m1"}, content=value).json() == same
    assert httpx.post(url, headers={"idempotency-key": "m1"}, content=value).json() == same
    assert httpx.post(f"{url}?id=", headers={"idempotency-key": "m1"}, content=value).json() == same
    assert "published before" in server.cli("publish", "orders", "--id", "m1").stderr
    fresh = [httpx.post(url, json=[1]).json()["deliveries"][0]["taskId"] for _ in range(2)]
    assert len(set(fresh)) == 2 and output_of(server.wait(fresh[0])) == [1]
    assert "no plan subscribes" in server.cli("publish", "nobody").stderr
    for bad in [
        httpx.post(url, content="{"),
        httpx.post(f"{url}%20", json=1),
        httpx.post(f"{url}?i=1", json=1),
        httpx.post(f"{url}?id=%B6%A9", json=1),
    ]:
        assert (bad.status_code, bad.json()["error"]["code"]) == (400, "invalid_argument")


def test_a_large_message_runs_and_counts_for_each_task_that_it_starts(rig):
    server = rig.server("[limits]\npayload_bytes = 5_000_000")
    for name in "ab":
        put(server, name, ORDERS)

    assert "payload_bytes" in refusal(publish, server, "orders", "x" * 3_000_000).message
    assert tasks(server, "a") == []
    for task_id in started(publish(server, "orders", "y" * 2_000_000)).values():
        assert output_of(server.wait(task_id)) == "y" * 2_000_000


def test_a_crash_leaves_all_of_a_messages_tasks_or_none_and_sending_it_again_adds_none(rig):
    nodes = [rig.server() for _ in range(2 if rig.store.kind == "postgres" else 1)]
    plans, count = ["a", "b", "c"], 60
    for plan in plans:
        put(nodes[0], plan, ORDERS)

    def send(node):
        with contextlib.suppress(grpc.RpcError):
            for number in range(count):
                publish(node, "orders", number, id=str(number))

    def inputs(plan):
        return sorted(json.loads(task.input.json) for task in tasks(nodes[-1], plan))

    with ThreadPoolExecutor() as pool:
        senders = [pool.submit(send, node) for node in nodes * 2]
        at_least(5, nodes[0], "a")
        nodes[0].kill()
    assert [sender.result() for sender in senders]
    nodes[0].start()

    assert inputs("a") == inputs("b") == inputs("c")
    send(nodes[0])
    assert [inputs(plan) for plan in plans] == [list(range(count))] * 3
    until(lambda: all(task.status == pb.TASK_STATUS_SUCCEEDED for task in tasks(nodes[0], "c")))


def test_the_publisher_owns_and_pays_for_the_tasks_and_its_ids_are_its_own(rig, provider):
    server = rig.server(provider.config(), env=WITH_KEYS)
    rich, poor = (create_key(server, name, "client") for name in ("rich", "poor"))
    server.api.SetBudget(scope="key:poor", limit={"calls": 0})
    agents = {"clerk": {"model": "small", "max_tokens": 8}}
    put(server, "answer", ORDERS, body={"steps": {"a": {"agent": "clerk", "input": "hi"}}}, agents=agents)

    paid, unpaid = (started(publish(server, "orders", 1, id="1", key=key))["answer"] for key in (rich, poor))

    assert (server.wait(paid).owner, server.wait(paid).spent.calls) == ("rich", 1)
    assert (server.wait(unpaid).owner, server.wait(unpaid).error.code) == ("poor", "budget_exhausted")
    assert refusal(server.api.GetTask, task_id=paid, key=poor).reason == "NOT_FOUND"


def test_an_attempt_publishes_for_its_tasks_owner_while_both_hold(rig):
    server = rig.server(env=WITH_KEYS)
    client, worker = create_key(server, "app", "client"), rig.raw_worker(server, ["relay"])
    put(server, "all", ORDERS)
    source = server.submit(RELAY, metadata={"customer": "ada"}, key=client)
    attempt = worker.take()

    task = server.wait(started(publish(server, "orders", 1, id="1", key=attempt.api_key))["all"])

    assert (task.owner, dict(task.metadata)) == ("app", {"customer": "ada"})
    assert task.task_id in server.event(source, "topic.published").detail_json
    assert not publish(server, "orders", 1, id="1", key=client).duplicate
    server.api.RevokeKey(name="app")
    assert "revoked" in refusal(publish, server, "orders", 2, key=attempt.api_key).message
    worker.succeed(attempt)
    server.wait(source)
    assert refusal(publish, server, "orders", 3, key=attempt.api_key).reason == "STALE_ATTEMPT"

    (copy,) = server.api.EraseTask(task_id=source).copies
    assert (copy.task_id, copy.kind) == (task.task_id, pb.COPY_KIND_MESSAGE)


def test_an_attempts_message_keeps_its_user_and_so_that_users_budget(rig, provider):
    server = rig.server(provider.config())
    worker = rig.raw_worker(server, ["relay"])
    server.api.SetBudget(scope="user:ada", limit={"calls": 0})
    agents = {"clerk": {"model": "small", "max_tokens": 8}}
    put(server, "answer", ORDERS, body={"steps": {"a": {"agent": "clerk", "input": "hi"}}}, agents=agents)
    server.submit(RELAY, user="ada", conversation="chat")

    task = server.wait(started(publish(server, "orders", 1, key=worker.take().api_key))["answer"])

    assert (task.user, task.conversation, task.error.code) == ("ada", "", "budget_exhausted")


def test_a_message_passes_on_only_the_files_that_its_publisher_has(rig):
    server = rig.server(env=WITH_KEYS)
    ada, bob = (create_key(server, name, "client") for name in ("ada", "bob"))
    worker = rig.raw_worker(server, {"relay": {"slots": 8}})
    for name in "ab":
        put(server, name, ORDERS, body=RELAY)
    upload = files.put(server, b"uploaded", key=ada)

    assert not started(publish(server, "orders", upload, key=bob))
    publish(server, "orders", upload, key=ada)

    first, second = worker.take().api_key, worker.take().api_key
    assert [files.get(server, upload, key=key) for key in (first, second)] == [b"uploaded"] * 2
    own, others = (files.put(server, key.encode(), key=key) for key in (first, second))
    publish(server, "orders", [own, others], key=first)
    third = worker.take().api_key
    assert files.get(server, own, key=third) == first.encode()
    assert files.is_missing(server, others, key=third)


@pytest.mark.parametrize(("keys", "most"), [({}, 12), ({"max_hops": 3}, 3)])
def test_a_circle_of_topics_stops_at_max_hops(rig, server, keys, most):
    worker = rig.raw_worker(server, ["relay"])
    for name in ("ping", "pong"):
        put(server, name, {"topic": name}, body=RELAY, **keys)
    publish(server, "ping", 0)

    for hop in range(most):
        attempt = worker.take()
        publish(server, ["pong", "ping"][hop % 2], hop, key=attempt.api_key)
        worker.succeed(attempt)

    last = worker.take().api_key
    refused = refusal(publish, server, "ping", 0, key=last)
    assert refused.reason == "BOUND_REACHED" and f"max_hops ({most})" in refused.message
    assert not publish(server, "nobody", 0, key=last).deliveries
    assert len(tasks(server, "ping") + tasks(server, "pong")) == most + 1
