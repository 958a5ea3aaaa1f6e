"""Retries, pauses and fallbacks when a provider fails."""

import email.utils
import math
import time

import openai
import pytest
from harness.api import refusal
from harness.environment import CLOSED_ADDRESS
from harness.provider import Answer, Gate

from gateway.books import NOTHING, USUAL, ended_call, ended_calls, logged, set_budget, spent
from gateway.callers import CHAT, CHATS, attempt, both_apis, chat, on_every_route, openai_client, user

pytestmark = pytest.mark.stores("sqlite")


def failure(status=500, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()} or {"retry-after": "0"}
    return Answer("it broke", status=status, headers=headers)


@pytest.fixture
def spare(rig):
    """The provider of the model `spare`."""
    return rig.provider(Answer("from the spare"))


def with_fallback(provider, spare, retries=0, api="openai"):
    first = provider.config(provider_keys=f"retries = {retries}", model_keys='fallback = ["spare"]')
    return first + spare.config("spare", name="other", api=api, provider_keys="retries = 0")


@on_every_route
def test_a_failed_call_is_retried_under_a_hold_of_its_own_and_costs_nothing(rig, provider, route):
    server = rig.server(both_apis(provider))
    provider.script(failure())
    assert route.ask(server) == "ok"
    failed, retried = logged(server, "call.ended", 2)
    assert (failed.error.code, failed.call.charge) == ("provider_error", NOTHING)
    assert failed.call.call_id != retried.call.call_id
    assert spent(server) == USUAL


@pytest.mark.parametrize(("status", "sent"), [(408, 3), (409, 3), (429, 3), (503, 3), (400, 1), (404, 1)])
def test_retries_are_bounded_and_only_for_errors_that_may_pass(rig, provider, status, sent):
    server = rig.server(provider.config())
    provider.answer = failure(status)
    error = CHAT.refusal(server)
    # Clients act on a provider's own codes, such as `context_length_exceeded`, so those are kept.
    assert (error.status_code, error.code, len(provider.calls)) == (status, "api_error", sent)
    assert error.response.headers["x-should-retry"] == "false"
    assert "it broke" in error.message
    assert spent(server) == NOTHING


def test_a_provider_that_cannot_be_reached_costs_nothing(rig, provider):
    config = provider.config(provider_keys="retries = 0").replace(provider.address, CLOSED_ADDRESS)
    server = rig.server(config)
    assert CHAT.refusal(server).status_code == 502
    refused = refusal(chat, server)
    assert (refused.code, refused.reason) == ("FAILED_PRECONDITION", "PROVIDER_ERROR")
    assert spent(server) == NOTHING


@pytest.mark.parametrize("fault", ["timeout", "cut"])
def test_a_call_that_was_sent_and_never_answered_is_retried_and_charged_as_an_estimate(rig, provider, fault):
    server = rig.server(provider.config(provider_keys='timeout = "1s"'))
    provider.script(Answer(gate=Gate()) if fault == "timeout" else Answer(cut_after=0))
    assert CHAT.ask(server) == "ok"
    # On a busy machine the first retry may time out as well.
    *lost, _ = ended_calls(server, spent(server).calls)
    assert lost and all((call.estimated, call.charge) == (True, call.hold) for call in lost)
    assert spent(server).tokens == sum(call.hold.tokens for call in lost) + USUAL.tokens


def test_a_retry_that_the_budget_cannot_cover_is_not_sent(rig, provider):
    server = rig.server(provider.config())
    set_budget(server, tokens=1500)
    provider.script(Answer(cut_after=0))
    CHAT.refusal(server, cap=1000)
    assert len(provider.calls) == 1
    assert 1000 < spent(server).tokens <= 1500


def test_the_timeout_covers_a_whole_stream(rig, provider):
    server = rig.server(provider.config(provider_keys='timeout = "1s"'))
    provider.answer = Answer(["a", "b"], gate=Gate(), gate_after=1)
    with pytest.raises(openai.APIError, match="scripted"):
        CHATS[1].ask(server)
    assert ended_call(server).estimated


def test_nothing_is_retried_once_output_has_reached_the_caller(rig, provider, spare):
    server = rig.server(with_fallback(provider, spare, retries=2))
    gate = Gate()
    provider.answer = Answer(["a", "b"], gate=gate, gate_after=1, cut_after=1)
    stream = openai_client(server).chat.completions.create(model="small", messages=user(), stream=True)
    assert next(stream).choices[0].delta.content == "a"
    gate.open()
    with pytest.raises(openai.APIError) as caught:
        next(stream)
    assert caught.value.code == "provider_error"
    assert spent(server).calls == 1
    assert (len(provider.calls), spare.calls) == (1, [])


def test_retry_after_holds_back_every_caller_on_the_node(rig, provider):
    server = rig.server(provider.config())
    provider.script(failure(429, retry_after="3"))
    first = chat(server, future=True)
    ended_call(server)
    second = chat(server, key=attempt(rig, server)[1].api_key, future=True)
    assert first.result().reply.text == second.result().reply.text == "ok"
    refused, *later = provider.calls
    assert min(call.time for call in later) - refused.time >= 3


def test_retry_after_may_be_in_milliseconds(rig, provider):
    provider.script(failure(503, retry_after_ms="1500"))
    CHAT.ask(rig.server(provider.config()))
    assert provider.calls[1].time - provider.calls[0].time >= 1.5


def test_retry_after_may_be_a_date(rig, provider):
    server = rig.server(provider.config())
    moment = math.ceil(time.time()) + 2
    provider.script(failure(429, retry_after=email.utils.formatdate(moment, usegmt=True)))
    CHAT.ask(server)
    assert time.time() >= moment


def test_a_failing_provider_is_paused_and_then_tried_again(rig, provider, spare):
    alone = '[models.alone]\nprovider = "scripted"\n'
    server = rig.server(with_fallback(provider, spare) + alone)
    provider.script(*[Answer(status=500)] * 5)
    assert [chat(server).reply.text for _ in range(6)] == ["from the spare"] * 6
    assert len(provider.calls) == 5

    assert chat(server, model="alone").reply.text == "ok"
    assert provider.calls[5].time - provider.calls[4].time >= 1
    assert chat(server).reply.text == "ok"


def test_callers_own_mistakes_do_not_pause_a_provider(rig, provider, spare):
    server = rig.server(with_fallback(provider, spare) + '[models.alone]\nprovider = "scripted"\n')
    provider.script(*[Answer(status=400)] * 6)
    for _ in range(6):
        assert refusal(chat, server, model="alone").code == "INVALID_ARGUMENT"
    assert chat(server).reply.text == "ok"


def test_a_fallback_answers_after_the_retries(rig, provider, spare):
    server = rig.server(with_fallback(provider, spare, retries=1))
    provider.answer = failure()
    assert CHATS[1].ask(server) == "from the spare"
    assert [call.model for call in ended_calls(server, 3)] == ["small", "small", "spare"]
    assert spare.calls[0].body["model"] == "spare"


def test_chat_falls_back_to_the_other_kind_of_provider(rig, provider, spare):
    server = rig.server(with_fallback(provider, spare, api="anthropic"))
    provider.answer = failure()
    assert chat(server).reply.text == "from the spare"
    assert spare.calls[0].path == "/v1/messages"


@pytest.mark.stores("sqlite", "postgres")
def test_a_cheaper_fallback_answers_when_the_budget_cannot_cover_the_first_choice(rig, provider, spare):
    server = rig.server(with_fallback(provider, spare).replace("output = 2.0", "output = 200.0", 1))
    set_budget(server, nano_usd=1_000_000)
    assert CHAT.ask(server) == "from the spare"
    set_budget(server, nano_usd=USUAL.nano_usd)
    assert CHAT.refusal(server).code == "budget_exhausted"
    assert (provider.calls, len(spare.calls)) == ([], 1)


def test_a_fallback_does_not_get_round_allow_models(rig, provider, spare):
    server = rig.server(with_fallback(provider, spare) + '[agents.writer]\nallow_models = ["small"]')
    provider.answer = failure()
    assert "it broke" in CHAT.refusal(server, key=attempt(rig, server)[1].api_key).message
    assert spare.calls == []
