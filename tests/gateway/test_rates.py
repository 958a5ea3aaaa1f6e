"""`rpm`, `tpm` and `concurrency`, on agents and on providers. A call over one waits its turn."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.api import refusal
from harness.provider import Answer, Gate
from harness.waiting import until

from gateway.books import NOTHING, budget, spent
from gateway.callers import CHAT, attempt, chat

on_sqlite = pytest.mark.stores("sqlite")
on_both_owners = pytest.mark.parametrize("owner", ["agent", "provider"])


def limited(provider, owner, rate):
    if owner == "agent":
        return provider.config() + f"[agents.writer]\n{rate}"
    return provider.config(provider_keys=rate)


def nodes(rig, config):
    """Two nodes on PostgreSQL, and on SQLite its one server twice."""
    first = rig.server(config)
    return first, rig.server(config) if rig.store.kind == "postgres" else first


def assert_waits(server, *arguments, **options):
    assert refusal(chat, server, *arguments, timeout=0.4, **options).code == "DEADLINE_EXCEEDED"


def join_line(rig, server, text, **options):
    """Starts a call, and returns its future once it waits, which the log tells of an attempt's call."""
    _, assignment = attempt(rig, server, f"caller-{text}")
    call = chat(server, text, key=assignment.api_key, future=True, **options)
    server.event(assignment.message.task_id, "attempt.extended")
    return call


@on_both_owners
def test_rpm_holds_over_all_nodes(rig, provider, owner):
    first, second = nodes(rig, limited(provider, owner, "rpm = 4"))
    key = attempt(rig, first)[1].api_key
    for number, node in enumerate([first, second] * 2):
        chat(node, str(number), key=key)
    assert_waits(second, key=key)
    assert len(provider.calls) == spent(first, "agent:writer").calls == 4


@on_both_owners
def test_tpm_counts_what_was_used_and_not_what_was_held(rig, provider, owner):
    first, second = nodes(rig, limited(provider, owner, "tpm = 10_000"))
    key = attempt(rig, first)[1].api_key
    provider.answer = Answer(input_tokens=30, output_tokens=20)
    for number, node in enumerate([first, second] * 2):
        chat(node, str(number), cap=8000, key=key)
    provider.answer = Answer(output_tokens=7000)
    chat(first, "long", cap=8000, key=key)
    assert_waits(second, cap=8000, key=key)
    assert len(provider.calls) == 5


@on_sqlite
@on_both_owners
def test_a_call_larger_than_a_whole_minute_is_refused_at_once_and_for_good(rig, provider, owner):
    server = rig.server(limited(provider, owner, "tpm = 1000"))
    key = attempt(rig, server)[1].api_key
    error = CHAT.refusal(server, cap=8000, key=key)
    assert (error.status_code, error.code) == (413, "limit_exceeded")
    assert all(word in error.message for word in ("tpm", owner))
    assert provider.calls == []


@on_both_owners
def test_concurrency_holds_over_all_nodes(rig, provider, owner):
    first, second = nodes(rig, limited(provider, owner, "concurrency = 2"))
    key = attempt(rig, first)[1].api_key
    gate = Gate()
    provider.answer = Answer(gate=gate)
    calls = [chat(node, str(number), key=key, future=True) for number, node in enumerate([first, second] * 4)]
    until(lambda: provider.in_flight == 2)
    assert_waits(first, key=key)
    gate.open()
    assert [call.result().reply.text for call in calls] == ["ok"] * 8
    assert (provider.peak, len(provider.calls)) == (2, 8)


@on_sqlite
def test_an_agents_calls_are_paced_after_a_burst(rig, provider):
    server = rig.server(limited(provider, "agent", "rpm = 120"))
    key = attempt(rig, server)[1].api_key
    start = time.monotonic()
    for call in [chat(server, str(number), key=key, future=True) for number in range(22)]:
        call.result()
    # Twenty may go at once, and then one every half second.
    assert provider.calls[-1].time - start >= 0.99


@on_sqlite
def test_a_waiting_call_goes_when_the_minute_has_room(rig, provider):
    server = rig.server(limited(provider, "provider", "rpm = 1"))
    start = time.monotonic()
    chat(server)
    # Moves that call 58 seconds into the past, to spare the test a minute.
    server.kill()
    path = "'$.recent[0].last_call'"
    earlier = f"json_set(record, {path}, json_extract(record, {path}) - 58000)"
    rig.store.sql(f"UPDATE accounts SET record = {earlier} WHERE id = 'provider:scripted'")
    server.start()
    assert chat(server).reply.text == "ok"
    assert provider.calls[1].time - start >= 1.99


@on_sqlite
def test_one_agents_rate_does_not_hold_up_another(rig, provider):
    server = rig.server(limited(provider, "agent", "rpm = 1"))
    slow, other = (attempt(rig, server, name)[1].api_key for name in ("writer", "other"))
    chat(server, "one", key=slow)
    waiting = chat(server, "two", key=slow, future=True)
    assert_waits(server, "three", key=slow)
    assert chat(server, key=other).reply.text == "ok"
    assert waiting.cancel()


@on_sqlite
def test_waiting_calls_go_in_the_order_in_which_they_came(rig, provider):
    server = rig.server(limited(provider, "provider", "concurrency = 1"))
    gate = Gate()
    provider.script(Answer(gate=gate))
    calls = [chat(server, "0", future=True)]
    until(lambda: provider.calls)
    calls += [join_line(rig, server, text) for text in "123"]
    gate.open()
    for call in calls:
        call.result()
    assert [call.body["messages"][0]["content"] for call in provider.calls] == ["0", "1", "2", "3"]


@on_sqlite
def test_small_calls_do_not_overtake_a_large_one_that_waits(rig, provider):
    server = rig.server(limited(provider, "provider", "tpm = 10_000"))
    gate = Gate()
    provider.script(Answer(gate=gate))
    first = chat(server, cap=6000, future=True)
    until(lambda: provider.calls)
    large = join_line(rig, server, "large", cap=7000)
    assert_waits(server, cap=10)
    gate.open()
    assert first.result().reply.text == large.result().reply.text == "ok"


def test_a_waiting_call_ends_with_its_attempt_and_costs_nothing(rig, provider):
    server = rig.server(limited(provider, "provider", "rpm = 1"))
    chat(server)
    _, assignment = attempt(rig, server, step={"retries": 0})
    task_id = assignment.message.task_id
    with ThreadPoolExecutor() as pool:
        call = pool.submit(CHAT.refusal, server, key=assignment.api_key)
        server.event(task_id, "attempt.extended")
        server.api.CancelTask(task_id=task_id)
        error = call.result()
    assert (error.status_code, error.code) == (401, "stale_attempt")
    agent = budget(server, "agent:writer")
    assert (agent.spent, agent.held, len(provider.calls)) == (NOTHING, NOTHING, 1)
