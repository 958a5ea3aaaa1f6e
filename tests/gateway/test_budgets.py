"""Budgets on steps, tasks, agents and keys: how they refuse, change, warn and last."""

import json

import pytest
from harness.api import pb, refusal
from harness.provider import Answer, Gate
from harness.waiting import until

from gateway.books import NOTHING, USUAL, budget, logged, set_budget, spent
from gateway.callers import ANONYMOUS, attempt, chat

on_sqlite = pytest.mark.stores("sqlite")
WRITER = "agent:writer"


@pytest.mark.parametrize("limit", [{"tokens": 1000}, {"usd": 0.0013}, {"calls": 2}], ids=str)
@pytest.mark.parametrize("owner", ["step", "task", "agent"])
@on_sqlite
def test_a_budget_stops_the_call_that_could_pass_it(rig, provider, owner, limit):
    [(unit, most)] = limit.items()
    table = f"[agents.writer]\nbudget = {{ {unit} = {most} }}" if owner == "agent" else ""
    server = rig.server(provider.config() + table)
    where = {"step": {"step": {"budget": limit}}, "task": {"plan": {"budget": limit}}, "agent": {}}[owner]
    key = attempt(rig, server, **where)[1].api_key
    provider.answer = Answer(input_tokens=200, output_tokens=150)
    chat(server, "1" * 200, cap=150, key=key)
    chat(server, "2" * 200, cap=150, key=key)

    refused = refusal(chat, server, "3" * 200, cap=150, key=key)
    assert (refused.code, refused.reason, refused.retry_delay) == (
        "RESOURCE_EXHAUSTED",
        "BUDGET_EXHAUSTED",
        None,
    )
    assert all(word in refused.message for word in (owner, "needs", "left"))
    assert len(provider.calls) == 2


def test_a_call_that_one_budget_refuses_holds_nothing_in_the_others(rig, provider):
    server = rig.server(provider.config())
    set_budget(server, WRITER, tokens=10**6)
    set_budget(server, calls=0)
    _, assignment = attempt(rig, server, plan={"budget": {"tokens": 10**6}})
    assert ANONYMOUS in refusal(chat, server, key=assignment.api_key).message
    task, agent = server.task(assignment.message.task_id), budget(server, WRITER)
    assert task.held == task.spent == agent.held == agent.spent == NOTHING


def test_small_calls_without_a_cap_get_the_default_and_wait_for_held_funds(rig, provider):
    server = rig.server(provider.config(model_keys="max_tokens = 1000"))
    set_budget(server, tokens=2500)
    gate = Gate()
    provider.answer = Answer(gate=gate)
    calls = [chat(server, cap=0, future=True) for _ in range(10)]
    until(lambda: provider.in_flight == 2)
    gate.open()
    assert [call.result().reply.text for call in calls] == ["ok"] * 10
    assert ({call.cap for call in provider.calls}, provider.peak) == ({1000}, 2)
    assert spent(server).tokens == 10 * USUAL.tokens


def test_budget_set_changes_a_budget_at_once_and_for_good_until_it_is_reset(rig, provider):
    server = rig.server(provider.config() + "[agents.writer]\nbudget = { calls = 1 }")
    worker, assignment = attempt(rig, server)
    chat(server, "one", key=assignment.api_key)
    assert refusal(chat, server, "two", key=assignment.api_key).reason == "BUDGET_EXHAUSTED"

    server.cli("budget", "set", WRITER, "--calls", "5", "--usd", "1.5")
    chat(server, "two", key=assignment.api_key)
    worker.succeed(assignment)
    server.kill()
    server.start()
    assert budget(server, WRITER).left == pb.Limit(calls=3, nano_usd=1_500_000_000 - 2 * USUAL.nano_usd)
    assert WRITER in logged(server, "budget.set")[0].detail_json

    server.cli("budget", "set", WRITER, "--reset")
    assert budget(server, WRITER).limit == pb.Limit(calls=1)
    assert refusal(chat, server, key=attempt(rig, server)[1].api_key).reason == "BUDGET_EXHAUSTED"


def test_raising_a_budget_lets_a_waiting_call_go(rig, provider):
    server = rig.server(provider.config())
    set_budget(server, tokens=1500)
    provider.script(Answer(gate=Gate()))
    first = chat(server, cap=1000, future=True)
    until(lambda: provider.calls)
    second = chat(server, cap=1000, future=True)
    assert refusal(chat, server, cap=1000, timeout=0.3).code == "DEADLINE_EXCEEDED"
    set_budget(server, tokens=3000)
    assert second.result().reply.text == "ok"
    assert not first.done()


@on_sqlite
@pytest.mark.parametrize("per", ["hour", "day", "month", None])
def test_a_period_comes_from_the_config_or_from_budget_set(rig, provider, per):
    period = pb.Period.Value(f"PERIOD_{(per or 'unspecified').upper()}")
    table = "[agents.writer]\nbudget = { calls = 9" + (f', per = "{per}" }}' if per else " }")
    server = rig.server(provider.config() + table)
    server.cli("budget", "set", ANONYMOUS, "--calls", "9", *(["--per", per] if per else []))
    assert budget(server, WRITER).period == budget(server).period == period


@on_sqlite
def test_each_agent_gets_a_budget_of_its_own_from_the_defaults(rig, provider):
    server = rig.server(provider.config() + '[agents."*"]\nbudget = { calls = 1 }')
    for name in ("first", "second"):
        key = attempt(rig, server, name, plan={"budget": {"calls": 100}})[1].api_key
        chat(server, "one", key=key)
        assert f"agent:{name}" in refusal(chat, server, "two", key=key).message


def test_a_warning_is_logged_once_when_four_fifths_are_spent(rig, provider):
    server = rig.server(provider.config())
    set_budget(server, WRITER, calls=5)
    worker, assignment = attempt(rig, server, plan={"budget": {"calls": 10}})
    for number in range(5):
        chat(server, str(number), key=assignment.api_key)
    worker.succeed(assignment)
    events = server.events(assignment.message.task_id, "call.ended", "budget.warning")
    assert [event.type for event in events] == ["call.ended"] * 4 + ["budget.warning", "call.ended"]
    assert WRITER in json.loads(events[4].detail_json).values()


@on_sqlite
def test_a_tasks_own_budget_warns_too(rig, provider):
    server = rig.server(provider.config())
    worker, assignment = attempt(rig, server, plan={"budget": {"calls": 1}})
    chat(server, key=assignment.api_key)
    worker.succeed(assignment)
    [warning] = server.events(assignment.message.task_id, "budget.warning")
    assert "task" in warning.detail_json


@on_sqlite
def test_budget_list_shows_what_is_spent_held_and_left(rig, provider):
    server = rig.server(provider.config())
    set_budget(server, tokens=900)
    provider.script(Answer(input_tokens=37, output_tokens=10), Answer(gate=Gate()))
    chat(server)
    in_flight = chat(server, future=True)
    until(lambda: provider.in_flight)
    held = budget(server).held.tokens

    header, row = server.cli("budget", "list").stdout.lower().splitlines()
    assert all(word in header for word in ("spent", "held", "left"))
    assert all(str(figure) in row for figure in (ANONYMOUS, 47, held, 900 - 47 - held))
    [listed] = server.cli_json("budget", "list")
    assert int(listed["left"]["tokens"]) == 900 - 47 - held
    in_flight.cancel()


@on_sqlite
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["writer", "--calls", "1"], "agent:NAME"),
        ([WRITER, "--usd=-1"], "usd"),
        ([WRITER, "--calls", "1", "--per", "week"], "month"),
    ],
)
def test_a_wrong_budget_is_refused_with_its_cause(server, arguments, cause):
    assert cause in server.cli("budget", "set", *arguments, code=2).stderr
