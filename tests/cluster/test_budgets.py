"""Budgets and rates hold over all nodes together."""

import json
from collections import Counter

import pytest
from harness.api import Refusal, pb, refusal
from harness.provider import Answer, Gate
from harness.waiting import until

from tests.cluster.cases import ONE_STEP, assert_log_verifies

pytestmark = pytest.mark.stores("postgres")


def chat(node, attempt, text="hello", **options):
    messages = json.dumps([{"role": "user", "content": text}])
    conversation = {"model": "small", "messages_json": messages, "max_tokens": 100}
    return node.api.Chat(conversation=conversation, key=attempt.api_key, **options)


def start(rig, config, plan=ONE_STEP):
    """Two nodes, and an attempt that runs on the first."""
    nodes = [rig.server(config) for _ in range(2)]
    worker = rig.raw_worker(nodes[0])
    nodes[0].submit(plan)
    return nodes, worker.take()


def outcomes(calls):
    return Counter(
        Refusal.of(call).reason or call.code().name if call.exception() else "OK" for call in calls
    )


def budget(node):
    return next(each for each in node.api.ListBudgets().budgets if each.scope == "agent:echo")


FUNDS_FOR_FIVE = {
    "task": ("", ONE_STEP + "budget: {calls: 5}"),
    "agent": ("[agents.echo]\nbudget = { calls = 5 }", ONE_STEP),
}


@pytest.mark.parametrize("scope", FUNDS_FOR_FIVE)
def test_fifty_calls_over_two_nodes_against_funds_for_five_send_five(rig, provider, scope):
    config, plan = FUNDS_FOR_FIVE[scope]
    nodes, attempt = start(rig, provider.config() + config, plan)

    calls = [chat(nodes[index % 2], attempt, str(index), future=True) for index in range(50)]

    assert outcomes(calls) == {"OK": 5, "BUDGET_EXHAUSTED": 45}
    assert len(provider.calls) == 5
    for node in nodes:
        assert (budget(node).spent.calls, budget(node).spent.tokens, budget(node).held) == (
            5,
            75,
            pb.Amount(),
        )


@pytest.mark.parametrize("scope", FUNDS_FOR_FIVE)
def test_a_node_killed_in_mid_call_leaks_no_hold_and_frees_no_funds(rig, provider, scope):
    config, plan = FUNDS_FOR_FIVE[scope]
    gate = Gate()
    provider.answer = Answer(gate=gate)
    (survivor, victim), attempt = start(rig, '[server]\nlease = "2s"' + provider.config() + config, plan)
    task_id = attempt.message.task_id
    doomed = [chat(victim, attempt, f"early {index}", future=True) for index in range(2)]
    until(lambda: provider.in_flight == 2)
    others = [chat(survivor, attempt, f"here {index}", future=True) for index in range(25)]
    doomed += [chat(victim, attempt, f"there {index}", future=True) for index in range(23)]
    until(lambda: provider.in_flight == 5)

    victim.kill()
    gate.open()

    assert outcomes(doomed) == {"UNAVAILABLE": 25}
    answered = outcomes(others)["OK"]
    assert outcomes(others)["BUDGET_EXHAUSTED"] == 25 - answered
    until(lambda: budget(survivor).held == pb.Amount())
    assert len(provider.calls) == 5
    survivor.api.CancelTask(task_id=task_id)
    ended = [event.call for event in survivor.events(task_id, "call.ended")]
    estimates = [call for call in ended if call.estimated]
    assert (len(ended), len(estimates)) == (5, 5 - answered)
    assert all(call.charge == call.hold for call in estimates)
    task = survivor.task(task_id)
    assert task.held == pb.Amount()
    assert task.spent == budget(survivor).spent
    assert task.spent.tokens == 15 * answered + sum(call.hold.tokens for call in estimates)
    assert_log_verifies(survivor)


def test_a_call_that_waits_for_a_hold_on_another_node_goes_on_when_it_is_settled(rig, provider):
    gate = Gate()
    provider.script(Answer(gate=gate))
    # Room for one hold and one charge, but not for two holds.
    nodes, attempt = start(rig, provider.config(), ONE_STEP + "budget: {tokens: 300}")
    first = chat(nodes[0], attempt, future=True)
    until(lambda: provider.in_flight)
    second = chat(nodes[1], attempt, future=True)

    assert refusal(chat, nodes[1], attempt, timeout=1).code == "DEADLINE_EXCEEDED"
    gate.open()

    assert outcomes([first, second]) == {"OK": 2}
    assert provider.peak == 1


def test_a_budget_set_on_one_node_binds_the_next_call_on_another(rig, provider):
    nodes, attempt = start(rig, provider.config())
    chat(nodes[1], attempt)

    nodes[0].api.SetBudget(scope="agent:echo", limit={"calls": 1})

    assert refusal(chat, nodes[1], attempt).reason == "BUDGET_EXHAUSTED"


def limited(provider, scope, line):
    if scope == "provider":
        return provider.config(provider_keys=line)
    return f"{provider.config()}[agents.echo]\n{line}"


@pytest.mark.parametrize("scope", ["agent", "provider"])
@pytest.mark.parametrize("rate", ["rpm = 4", "tpm = 850"])
def test_a_rate_is_shared_by_all_nodes(rig, provider, scope, rate):
    # Each call uses 170 tokens and holds a little more.
    provider.answer = Answer(input_tokens=70, output_tokens=100)
    nodes, attempt = start(rig, limited(provider, scope, rate))
    for node in nodes * 2:
        chat(node, attempt)

    calls = [chat(node, attempt, timeout=1, future=True) for node in nodes]

    assert [call.code().name for call in calls] == ["DEADLINE_EXCEEDED"] * 2
    assert len(provider.calls) == 4


@pytest.mark.parametrize("scope", ["agent", "provider"])
def test_a_limit_on_concurrency_is_shared_by_all_nodes(rig, provider, scope):
    gate = Gate()
    provider.answer = Answer(gate=gate, delay=0.05)
    nodes, attempt = start(rig, limited(provider, scope, "concurrency = 3"))

    calls = [chat(node, attempt, future=True) for node in nodes * 10]
    until(lambda: provider.in_flight >= 3)
    gate.open()

    assert outcomes(calls) == {"OK": 20}
    assert provider.peak == 3
