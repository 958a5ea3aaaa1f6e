"""A call is charged what the provider reports, or its whole hold when that never comes."""

import json

import pytest
from harness.api import pb
from harness.provider import Answer, Gate
from harness.waiting import until

from gateway.books import NOTHING, budget, cost, ended_call, set_budget, spent
from gateway.callers import (
    CHAT,
    CHATS,
    MESSAGES,
    RESPONSES,
    both_apis,
    chat,
    on,
    on_every_route,
    openai_client,
    user,
)
from gateway.meter import Meter

pytestmark = pytest.mark.stores("sqlite")
on_both_stores = pytest.mark.stores("sqlite", "postgres")

PROMPT = "x" * 1000


@pytest.fixture(scope="module")
def plain(shared_rig):
    provider = shared_rig.provider()
    return Meter(shared_rig, provider, provider.config())


def priced(rig, provider, prices):
    return rig.server(both_apis(provider).replace("input = 1.0, output = 2.0", prices))


@on(*CHATS, *RESPONSES)
def test_cached_and_reasoning_tokens_are_parts_of_openais_totals(rig, provider, route):
    server = priced(rig, provider, "input = 2.5, cached_input = 0.25, output = 10")
    provider.answer = Answer(input_tokens=1000, cached_tokens=800, output_tokens=300, reasoning_tokens=200)
    route.ask(server, PROMPT, cap=300)
    call = ended_call(server)
    assert call.charge == pb.Amount(tokens=1300, nano_usd=200 * 2500 + 800 * 250 + 300 * 10_000, calls=1)
    assert (call.input_tokens, call.cached_input_tokens) == (1000, 800)
    assert (call.output_tokens, call.reasoning_tokens) == (300, 200)
    assert spent(server) == call.charge


@on(*MESSAGES)
def test_anthropics_cache_reads_and_writes_are_added_to_its_input(rig, provider, route):
    server = priced(rig, provider, "input = 3, cached_input = 0.3, output = 15")
    provider.answer = Answer(input_tokens=1000, cached_tokens=600, cache_write_tokens=300, output_tokens=50)
    route.ask(server, PROMPT, cap=50)
    call = ended_call(server)
    nano_usd = 100 * 3000 + 600 * 300 + 300 * 3750 + 50 * 15_000
    assert call.charge == pb.Amount(tokens=1050, nano_usd=nano_usd, calls=1)
    assert (call.input_tokens, call.output_tokens) == (1000, 50)


def test_a_write_to_the_one_hour_cache_costs_double(rig, provider):
    server = priced(rig, provider, "input = 3, output = 15")
    usage = {"input_tokens": 100, "cache_creation_input_tokens": 900, "output_tokens": 10}
    usage["cache_creation"] = {"ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 700}
    provider.answer = Answer(extra={"usage": usage})
    MESSAGES[0].ask(server, PROMPT)
    assert spent(server).nano_usd == 100 * 3000 + 200 * 3750 + 700 * 6000 + 10 * 15_000


def test_deepseeks_cache_hits_are_priced_as_cached(rig, provider):
    server = priced(rig, provider, "input = 1, cached_input = 0.1, output = 2")
    usage = {"prompt_tokens": 1000, "prompt_cache_hit_tokens": 900, "completion_tokens": 10}
    provider.answer = Answer(extra={"usage": usage})
    CHAT.ask(server, PROMPT)
    assert spent(server).nano_usd == 100 * 1000 + 900 * 100 + 10 * 2000


@on_both_stores
def test_what_a_call_does_not_use_of_its_hold_returns_at_once(rig, provider):
    server = rig.server(provider.config())
    set_budget(server, tokens=9000)
    gate = Gate()
    provider.answer = Answer(input_tokens=30, output_tokens=20, gate=gate)
    call = chat(server, cap=8000, future=True)
    until(lambda: provider.calls)
    during = budget(server)
    assert during.held.tokens > 8000
    assert (during.spent, during.left.tokens) == (NOTHING, 9000 - during.held.tokens)
    gate.open()
    call.result()
    after = budget(server)
    assert (after.held, after.spent, after.left.tokens) == (NOTHING, cost(30, 20), 8950)


@on_both_stores
def test_a_provider_that_ignores_the_cap_is_charged_in_full_and_the_overrun_is_shown(rig, provider):
    server = rig.server(provider.config())
    set_budget(server, tokens=1000)
    provider.answer = Answer(output_tokens=5000)
    assert CHAT.ask(server) == "ok"
    call = ended_call(server)
    assert spent(server) == call.charge == cost(10, 5000)
    assert call.overrun.tokens == 5010 - call.hold.tokens
    assert call.overrun.nano_usd == call.charge.nano_usd - call.hold.nano_usd
    assert budget(server).left.tokens == 0
    assert CHAT.refusal(server).code == "budget_exhausted"


@on_every_route
def test_a_reply_without_usage_is_charged_its_hold_as_an_estimate(rig, provider, route):
    server = rig.server(both_apis(provider))
    provider.answer = Answer(usage=False)
    # Anthropic's client cannot put a stream together without usage, so this asks for the bare events.
    body = {"model": route.model, "messages": user(), "input": "hello", "stream": route.stream}
    openai_client(server).post(route.path.removeprefix("/v1"), cast_to=str, body=body)
    call = ended_call(server)
    assert call.estimated
    assert spent(server) == call.charge == call.hold != NOTHING


@pytest.mark.parametrize("usage", [{}, {"prompt_tokens": -500, "completion_tokens": -1}], ids=json.dumps)
def test_usage_that_makes_no_sense_counts_as_none(rig, provider, usage):
    server = rig.server(provider.config())
    provider.answer = Answer(extra={"usage": usage})
    CHAT.ask(server)
    call = ended_call(server)
    assert (call.estimated, call.charge) == (True, call.hold)


@on_both_stores
def test_a_caller_who_hangs_up_is_charged_once_as_an_estimate(rig, provider):
    server = rig.server(provider.config())
    provider.answer = Answer(list("abcdef"), gate=Gate(), gate_after=3)
    with openai_client(server).chat.completions.create(model="small", messages=user(), stream=True) as stream:
        assert [next(stream).choices[0].delta.content for _ in range(3)] == ["a", "b", "c"]
    call = ended_call(server)
    assert call.estimated
    assert spent(server) == call.charge == call.hold != NOTHING
    until(lambda: provider.calls[0].hung_up, "the server to stop the provider's work")


def test_the_opening_count_of_a_broken_anthropic_stream_is_not_taken_for_its_total(rig, provider):
    server = rig.server(both_apis(provider))
    provider.answer = Answer(list("abcdef"), cut_after=5)
    error = MESSAGES[1].refusal(server)
    assert error.body["error"]["code"] == "provider_error"
    call = ended_call(server)
    assert (call.estimated, call.charge) == (True, call.hold)


@on(*CHATS)
@pytest.mark.parametrize(
    "usage",
    [
        {"completion_tokens": 10, "total_tokens": 910},
        {
            "completion_tokens": 10,
            "total_tokens": 910,
            "completion_tokens_details": {"reasoning_tokens": 890},
        },
        {
            "completion_tokens": 10,
            "total_tokens": None,
            "completion_tokens_details": {"reasoning_tokens": 890},
        },
        {"completion_tokens": None, "total_tokens": 910},
    ],
    ids=["in the total", "in both", "in the details", "with no count of output"],
)
def test_reasoning_that_is_counted_beside_the_output_is_charged(plain, route, usage):
    call = plain.call("chat", "small", Answer(input_tokens=10, usage=usage), stream=route.stream)
    assert (call.charge, call.estimated) == (cost(10, 900), False)
    assert call.reasoning_tokens >= 890
    assert call.overrun.tokens == 910 - call.hold.tokens


@pytest.mark.parametrize(
    ("route", "details", "field"),
    [
        ("chat", "prompt_tokens_details", "cache_write_tokens"),
        ("chat", "prompt_tokens_details", "cache_creation_input_tokens"),
        ("responses", "input_tokens_details", "cache_write_tokens"),
    ],
)
def test_a_write_to_the_cache_in_openais_api_is_held_for_and_costs_a_quarter_more(
    plain, route, details, field
):
    answer = Answer(input_tokens=8000, output_tokens=100, usage={details: {"cached_tokens": 0, field: 8000}})
    call = plain.call(route, "small", answer, user="x" * 8000)
    assert call.charge.nano_usd == 8000 * 1250 + 100 * 2000
    assert not call.HasField("overrun")
