"""Replies that are not quite as the API says. The text arrives whole, or the call fails with the cause."""

import json

import pytest
from harness.api import refusal
from harness.provider import Answer, sse

from gateway.books import NOTHING, USUAL, ended_calls
from gateway.callers import CHATS, conversation

pytestmark = pytest.mark.stores("sqlite")

BOM = "\ufeff".encode()
USAGE = {"prompt_tokens": 10, "completion_tokens": 5}
MENTION = "Split the reply on </think> and keep the rest."


def delta(text):
    return {"choices": [{"index": 0, "delta": {"content": text}}]}


END = [{"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": USAGE}, "[DONE]"]


def whole(text):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    return json.dumps({"choices": [choice], "usage": USAGE}).encode()


def streamed(server, model="small"):
    """The text as it was streamed, and as the reply has it."""
    parts = list(server.api.StreamChat(conversation=conversation(model=model)))
    return "".join(part.delta for part in parts), parts[-1].reply.text


@pytest.fixture
def server(rig, provider):
    config = provider.config(provider_keys="retries = 0")
    config += provider.config("gpt", name="gpt", model_keys='name = "gpt-4o"')
    config += provider.config("claude", name="claude", api="anthropic", model_keys='name = "claude-opus-5-5"')
    return rig.server(config)


@pytest.mark.parametrize("text", [MENTION, "<think> is the opening tag."])
@pytest.mark.parametrize(("model", "reasoning"), [("gpt", None), ("claude", None), ("small", "Hm.")])
def test_a_tag_stays_in_the_text_of_a_model_that_reasons_apart_from_it(
    server, provider, model, reasoning, text
):
    provider.answer = Answer(text, reasoning=reasoning)
    assert server.api.Chat(conversation=conversation(model=model)).reply.text == text
    assert streamed(server, model) == (text, text)


@pytest.mark.parametrize("marks", [1, 2])
def test_a_byte_order_mark_is_skipped(server, provider, marks):
    stream = [BOM * marks, *sse(delta("Hello"), *END)]
    provider.script(Answer(raw=stream), Answer(raw=stream, bytewise=True), Answer(raw=[BOM, whole("Hello")]))
    assert streamed(server) == ("Hello", "Hello")
    assert CHATS[1].ask(server) == CHATS[0].ask(server) == "Hello"
    assert [call.charge for call in ended_calls(server, 3)] == [USUAL] * 3


@pytest.mark.parametrize(
    "events",
    [
        ['{"choices": [{"index": 0, "delta": {"content": "NOT "'],
        [json.dumps(delta("NOT \ud83d"))],
        [json.dumps(delta("NOT \ud83d")), json.dumps(delta("\ude42"))],
    ],
    ids=["cut short", "half a character", "a character in two events"],
)
def test_an_event_that_cannot_be_read_fails_the_call(server, provider, events):
    provider.answer = Answer(raw=sse(delta("Do "), *events, delta("pay"), *END))
    refused = refusal(streamed, server)
    assert refused.reason == "PROVIDER_ERROR" and "not valid JSON" in refused.message


def test_an_empty_event_is_no_fault(server, provider):
    provider.answer = Answer(raw=sse(delta("Do "), "", delta("pay"), *END))
    assert streamed(server) == ("Do pay", "Do pay")


def test_a_whole_reply_with_half_a_character_is_not_taken_for_an_empty_one(server, provider):
    provider.answer = Answer(raw=[whole("Do NOT pay \ud83d")])
    assert "half of a character" in refusal(server.api.Chat, conversation=conversation()).message


def test_a_whole_reply_to_a_request_for_a_stream_is_streamed_and_charged_once(server, provider):
    provider.answer = Answer(raw=[b"\n \n", whole("Hello")])
    assert streamed(server) == ("Hello", "Hello")
    assert CHATS[1].ask(server) == "Hello"
    assert ([call.charge for call in ended_calls(server, 2)], len(provider.calls)) == ([USUAL] * 2, 2)


@pytest.mark.parametrize("wrap", [lambda error: error, lambda error: [error]], ids=["object", "list"])
def test_an_error_in_place_of_a_stream_gives_its_cause_and_costs_nothing(server, provider, wrap):
    error = {"error": {"code": 402, "message": "Insufficient credits"}}
    provider.answer = Answer(raw=[json.dumps(wrap(error)).encode()])
    assert "answered 402: Insufficient credits" in refusal(streamed, server, "gpt").message
    assert (ended_calls(server, 1)[0].charge, len(provider.calls)) == (NOTHING, 1)
