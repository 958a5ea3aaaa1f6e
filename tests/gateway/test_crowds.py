"""Budgets hold when many calls come at once and a node dies among them."""

import asyncio
import collections

import aiohttp
import pytest
from harness import background
from harness.provider import Answer, Gate
from harness.waiting import until

from gateway.books import NOTHING, budget, ended_calls, set_budget, spent
from gateway.callers import chat, user

# Long enough that a node which is merely busy is not declared dead.
LEASE = '[server]\nlease = "3s"\n'
TEXT, CAP = "x" * 100, 100


def start_nodes(rig, provider):
    """The node that will be killed, and the one that goes on. On SQLite they are the same."""
    config = LEASE + provider.config()
    doomed = rig.server(config)
    return doomed, rig.server(config) if rig.store.kind == "postgres" else doomed


def kill(doomed, survivor):
    doomed.kill()
    if doomed is survivor:
        doomed.start()


def crowd(node, count):
    """Starts `count` calls at once, each on its own connection. The future counts their outcomes."""

    async def call(session):
        request = {"model": "small", "messages": user(TEXT), "max_tokens": CAP}
        try:
            async with session.post(f"{node.url}/v1/chat/completions", json=request) as response:
                await response.read()
                return response.status
        except aiohttp.ClientError:
            return "cut off"

    async def call_all():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            return collections.Counter(await asyncio.gather(*(call(session) for _ in range(count))))

    return asyncio.run_coroutine_threadsafe(call_all(), background.loop())


def measure_hold(server):
    """Makes one call like the crowd's, and returns its hold and its charge in tokens."""
    assert crowd(server, 1).result(30) == {200: 1}
    [call] = ended_calls(server, 1)
    return call.hold.tokens, call.charge.tokens


def test_fifty_calls_with_funds_for_five_send_five_although_a_node_dies(rig, provider):
    doomed, survivor = start_nodes(rig, provider)
    hold, before = measure_hold(survivor)
    set_budget(survivor, tokens=before + 5 * hold)
    gate = Gate()
    provider.answer = Answer(input_tokens=hold - CAP, output_tokens=CAP, gate=gate)

    crowds = [crowd(doomed, 2)]
    until(lambda: provider.in_flight == 2)
    crowds += [crowd(doomed, 23), crowd(survivor, 25)]
    until(lambda: provider.in_flight == 5)
    kill(doomed, survivor)
    gate.open()

    outcomes = sum((each.result(60) for each in crowds), collections.Counter())
    assert set(outcomes) <= {200, 402, "cut off"}
    assert spent(survivor).tokens == before + 5 * hold
    assert len(provider.calls) == 1 + 5
    assert sum(call.estimated for call in ended_calls(survivor, 6)) == 5 - outcomes[200] >= 2


def test_a_thousand_calls_and_a_kill_spend_the_budget_to_within_one_hold(rig, provider):
    doomed, survivor = start_nodes(rig, provider)
    used, stuck = Answer(input_tokens=100, output_tokens=50), 10
    provider.answer = used
    hold, charge = measure_hold(survivor)
    limit = 300 * charge
    set_budget(survivor, tokens=limit)
    gate = Gate()
    provider.answer = Answer(input_tokens=100, output_tokens=50, gate=gate)

    crowds = [crowd(doomed, stuck)]
    until(lambda: provider.in_flight == stuck)
    crowds += [crowd(doomed, 500 - stuck), crowd(survivor, 500)]
    until(lambda: provider.in_flight == (limit - charge) // hold, "the budget to be held in full")
    provider.answer = used
    # Let some calls through while the rest stay in flight, so that the kill comes amid settlements.
    set_budget(survivor, tokens=(limit := limit + 10 * hold))
    until(lambda: budget(survivor).spent.calls > 5)
    kill(doomed, survivor)
    gate.open()
    if doomed is survivor:
        crowds.append(crowd(survivor, 500))

    outcomes = sum((each.result(120) for each in crowds), collections.Counter())
    assert set(outcomes) == {200, 402, "cut off"}
    total = spent(survivor)
    assert limit - hold < total.tokens <= limit
    assert len(provider.calls) <= total.calls

    calls = ended_calls(survivor, total.calls)
    estimates = sum(call.estimated for call in calls)
    assert estimates >= stuck
    assert total.tokens == estimates * hold + (total.calls - estimates) * charge
    assert list(survivor.api.VerifyAudit().flaws) == []


@pytest.mark.parametrize("ends_in_time", [True, False])
def test_a_call_in_flight_at_shutdown_is_settled_either_way(rig, provider, ends_in_time):
    grace = "30s" if ends_in_time else "200ms"
    server = rig.server(f'[server]\nshutdown_grace = "{grace}"\n' + provider.config())
    provider.answer = Answer(delay=0.5) if ends_in_time else Answer(gate=Gate())
    call = chat(server, future=True)
    until(lambda: provider.calls)
    assert server.terminate() == 0
    assert (call.exception() is None) == ends_in_time
    server.start()
    [ended] = ended_calls(server, 1)
    assert ended.estimated != ends_in_time
    assert spent(server) == ended.charge != NOTHING
