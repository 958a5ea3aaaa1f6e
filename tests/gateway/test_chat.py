"""`ctx.chat` speaks OpenAI's shape to both kinds of provider."""

import json

import pytest
from harness.provider import Answer
from harness.server import output_of
from harness.workers import LANGUAGES

from gateway.books import cost, spent
from gateway.callers import both_apis, conversation, user

pytestmark = pytest.mark.stores("sqlite")

on_both_apis = pytest.mark.parametrize("model", ["small", "claude"])
streamed_or_not = pytest.mark.parametrize("stream", [False, True])
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


@pytest.fixture
def server(rig, provider):
    return rig.server(both_apis(provider))


def reply_to(server, stream, **fields):
    if not stream:
        return server.api.Chat(conversation=conversation(**fields)).reply
    *deltas, last = server.api.StreamChat(conversation=conversation(**fields))
    assert "".join(each.delta for each in deltas) == last.reply.text
    return last.reply


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_handler_chats_with_either_kind_of_provider(rig, server, provider, language):
    provider.answer = Answer(["你", "好"])
    rig.worker(server, language=language)
    steps = {
        f"{model}_{stream}": {"agent": "echo", "input": {"chat": {"model": model, "stream": stream}}}
        for model in ("small", "claude")
        for stream in (False, True)
    }
    assert output_of(server.run({"name": "t", "steps": steps})) == dict.fromkeys(steps, "你好")
    assert sorted(call.path for call in provider.calls) == ["/v1/chat/completions"] * 2 + ["/v1/messages"] * 2
    assert spent(server, "agent:echo").tokens == 4 * 15


@on_both_apis
@streamed_or_not
def test_a_reply_has_its_text_its_bill_and_why_it_ended(server, provider, model, stream):
    provider.script(Answer(["a", "b"], input_tokens=30, output_tokens=7), Answer(truncated=True))
    reply = reply_to(server, stream, model=model)
    assert (reply.text, reply.finish_reason, reply.tool_calls_json) == ("ab", "stop", "")
    assert (reply.call.charge, reply.call.model_version) == (cost(30, 7), f"{model}-001")
    assert reply_to(server, stream, model=model).finish_reason == "length"


@on_both_apis
@streamed_or_not
def test_tool_calls_come_back_in_openais_shape(server, provider, model, stream):
    provider.answer = Answer(tool_calls=[{"name": "weather", "arguments": {"city": "北京"}}])
    reply = reply_to(server, stream, model=model)
    [call] = json.loads(reply.tool_calls_json)
    assert (reply.finish_reason, call["type"], call["function"]["name"]) == (
        "tool_calls",
        "function",
        "weather",
    )
    assert json.loads(call["function"]["arguments"]) == {"city": "北京"}


def test_a_conversation_is_translated_for_anthropic(server, provider):
    function = {"name": "weather", "arguments": '{"city": "北京"}'}
    messages = [
        {"role": "system", "content": "Be brief."},
        *user([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]),
        {"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "c1", "content": "sunny"},
    ]
    options = {"tools": [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]}
    fields = {"messages_json": json.dumps(messages), "options_json": json.dumps(options)}
    reply_to(server, False, model="claude", temperature=0.5, **fields)

    body = provider.calls[0].body
    assert body["system"] in ("Be brief.", [{"type": "text", "text": "Be brief."}])
    assert (body["max_tokens"], body["temperature"]) == (20, 0.5)
    assert [(tool["name"], tool["input_schema"]) for tool in body["tools"]] == [("weather", SCHEMA)]
    assert [message["role"] for message in body["messages"]] == ["user", "assistant", "user"]
    [image], [use], [result] = (message["content"] for message in body["messages"])
    assert image == {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    assert use == {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "北京"}}
    assert (result["type"], result["tool_use_id"]) == ("tool_result", "c1")
    assert "sunny" in json.dumps(result["content"])
