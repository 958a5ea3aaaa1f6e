"""Spending in `GetStats` is exact, and goes by when the money was spent."""

import json

import pytest
from harness.waiting import until

CHAT = "name: {}\nsteps: {{a: {{agent: {}, input: {{chat: {{}}}}}}}}"
ADMIN = {"RIPIENO_ADMIN_KEY": "an-admin-key-that-is-long-enough-to-use"}


@pytest.fixture
def server(rig, provider):
    server = rig.server(provider.config(), env=ADMIN)
    rig.worker(server, ["dear", "cheap"])
    return server


def by_name(stats):
    names = {name for interval in stats.intervals for name in interval.spent_by}
    return {name: sum(interval.spent_by[name].calls for interval in stats.intervals) for name in names}


@pytest.mark.parametrize("hours", [1, 24 * 30])
def test_tasks_beyond_the_cap_and_pruned_ones_keep_their_spending(server, hours):
    spent = server.run(CHAT.format("old", "dear")).spent
    until(lambda: "pruned 1" in server.cli("audit", "prune", "--older-than", "1ms").stdout)
    for agent in ("dear", "dear", "cheap"):
        server.run(CHAT.format("new", agent))

    stats = server.api.GetStats(max_tasks=1, window={"seconds": hours * 3600})

    assert stats.total.tasks.succeeded == 1 and len(stats.truncated) == 1
    assert (stats.total.spent.tokens, stats.total.spent.nano_usd) == (4 * spent.tokens, 4 * spent.nano_usd)
    assert {plan.plan_name: plan.spent.calls for plan in stats.plans} == {"old": 1, "new": 3}
    assert {plan.plan_name: plan.spent.calls for plan in stats.versions} == {"old": 1, "new": 3}
    assert {agent.agent: agent.spent.calls for agent in stats.agents} == {"dear": 3, "cheap": 1}
    assert by_name(stats) == {"agent:dear": 3, "agent:cheap": 1, "key:admin": 4, "model:small": 4}
    assert server.api.GetStats(plan_name="old").total.spent == spent


def test_a_task_from_before_the_window_counts_in_the_interval_in_which_it_spent(server, store):
    task_id = server.run(CHAT.format("old", "dear")).task_id
    [call] = server.events(task_id, "call.ended")
    [(record,)] = store.sql("SELECT record FROM tasks")
    row = json.loads(record)
    row["summary"]["created"] -= 24 * 3600 * 1000
    store.sql("UPDATE tasks SET record = ?", json.dumps(row))

    stats = server.api.GetStats(window={"seconds": 3600})

    assert not stats.total.tasks.succeeded
    [interval] = (each for each in stats.intervals if each.spent.calls)
    assert 0 <= call.time.seconds - interval.start_time.seconds < stats.interval.seconds
    assert interval.spent == stats.total.spent == call.call.charge


def test_a_client_sees_only_its_own_spending_and_an_admin_also_calls_outside_tasks(server):
    ada = server.cli("key", "create", "ada", "--role", "client").stdout.strip()
    server.run(CHAT.format("hers", "cheap"), key=ada)
    server.run(CHAT.format("his", "dear"))
    server.api.Chat(conversation={"model": "small", "messages_json": '[{"role": "user", "content": "hi"}]'})

    hers, everyone = server.api.GetStats(key=ada), server.api.GetStats()

    assert by_name(hers) == {"agent:cheap": 1, "key:ada": 1, "model:small": 1}
    assert [plan.plan_name for plan in hers.plans] == ["hers"]
    assert by_name(everyone)["model:small"] == 3
    assert everyone.total.spent.calls == 2 and not everyone.truncated


def test_sums_that_reach_the_largest_number_stay_there_and_stop_no_commit(server, store):
    most = 2**63 - 1
    server.run(CHAT.format("p", "dear"))
    store.sql("UPDATE spending SET tokens = ?", most - 1)
    server.run(CHAT.format("p", "dear"))
    server.run(CHAT.format("p", "cheap"))

    spent = server.api.GetStats().total.spent

    assert (spent.tokens, spent.calls) == (most, 3)
