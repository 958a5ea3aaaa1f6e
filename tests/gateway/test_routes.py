"""The official clients pass through every route, and what they send and receive stays intact."""

import json

import openai
import pytest
from harness.dialects import EMBEDDING
from harness.provider import Answer, Gate

from gateway.books import USUAL, cost, ended_call, set_budget, spent
from gateway.callers import (
    CHAT,
    CHATS,
    MESSAGES,
    RESPONSES,
    anthropic_client,
    both_apis,
    on,
    on_every_route,
    openai_client,
    user,
)

pytestmark = pytest.mark.stores("sqlite")

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = Answer(tool_calls=[{"name": "weather", "arguments": {"city": "北京"}}])
IMAGE = "iVBORw0KGgo="


@pytest.fixture
def server(rig, provider):
    return rig.server(both_apis(provider, model_keys='name = "theirs"', provider_keys="retries = 0"))


@on_every_route
def test_a_call_reaches_the_same_route_under_the_providers_name_and_is_charged(server, provider, route):
    provider.answer = Answer(["你好", "🙂"], bytewise=True)
    assert route.ask(server, "早上好", extra_body={"novel": {"z": 9007199254740993, "a": None}}) == "你好🙂"
    [call] = provider.calls
    assert (call.path, call.body["model"], call.cap) == (route.path, "theirs", 20)
    assert list(call.body["novel"].items()) == [("z", 9007199254740993), ("a", None)]
    assert "早上好" in json.dumps(call.body, ensure_ascii=False)
    assert spent(server) == USUAL


def test_embeddings_pass_and_are_charged_for_their_input(server, provider):
    reply = openai_client(server).embeddings.create(model="small", input=["one", "二"], dimensions=3)
    assert [item.embedding for item in reply.data] == [EMBEDDING, EMBEDDING]
    [call] = provider.calls
    assert (call.body["input"], call.body["dimensions"], call.cap) == (["one", "二"], 3, None)
    assert spent(server) == cost(10, 0)


@pytest.mark.parametrize("client", [openai_client, anthropic_client])
def test_models_are_listed_by_their_names_in_the_config(server, client):
    assert sorted(model.id for model in client(server).models.list()) == ["claude", "small"]


def test_a_stream_arrives_while_the_provider_is_still_writing(server, provider):
    gate = Gate()
    provider.answer = Answer(["first", "second"], gate=gate, gate_after=1)
    with openai_client(server).chat.completions.create(model="small", messages=user(), stream=True) as stream:
        assert next(stream).choices[0].delta.content == "first"
        gate.open()
        assert next(stream).choices[0].delta.content == "second"


@pytest.mark.parametrize("stream", [False, True])
def test_unknown_fields_of_a_reply_reach_the_caller(server, provider, stream):
    provider.answer = Answer(extra={"novel": 9007199254740993})
    reply = openai_client(server).chat.completions.create(model="small", messages=user(), stream=stream)
    assert {part.novel for part in (reply if stream else [reply])} == {9007199254740993}


@pytest.mark.parametrize("stream", [False, True])
def test_tools_images_and_reasoning_pass_through_chat(server, provider, stream):
    provider.answer = WEATHER
    request = {
        "tools": [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}],
        "messages": [
            {"role": "assistant", "content": "Where?", "reasoning_content": "I need a city."},
            *user([{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{IMAGE}"}}]),
        ],
    }
    completions = openai_client(server).chat.completions
    if stream:
        with completions.stream(model="small", **request) as events:
            reply = events.get_final_completion()
    else:
        reply = completions.create(model="small", **request)
    assert json.loads(reply.choices[0].message.tool_calls[0].function.arguments) == {"city": "北京"}
    assert request.items() <= provider.calls[0].body.items()


@pytest.mark.parametrize("stream", [False, True])
def test_tools_and_images_pass_through_responses(server, provider, stream):
    provider.answer = WEATHER
    request = {
        "tools": [{"type": "function", "name": "weather", "parameters": SCHEMA}],
        "input": user([{"type": "input_image", "image_url": f"data:image/png;base64,{IMAGE}"}]),
    }
    reply = openai_client(server).responses.create(model="small", stream=stream, **request)
    reply = list(reply)[-1].response if stream else reply
    assert json.loads(reply.output[1].arguments) == {"city": "北京"}
    assert request.items() <= provider.calls[0].body.items()


@pytest.mark.parametrize("stream", [False, True])
def test_tools_images_and_betas_pass_through_messages(server, provider, stream):
    provider.answer = WEATHER
    source = {"type": "base64", "media_type": "image/png", "data": IMAGE}
    request = {
        "max_tokens": 20,
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "tools": [{"name": "weather", "input_schema": SCHEMA}],
        "messages": user([{"type": "image", "source": source}]),
    }
    client = anthropic_client(server)
    messages = client.beta.messages
    if stream:
        with messages.stream(model="claude", betas=["novel"], **request) as events:
            reply = events.get_final_message()
    else:
        reply = messages.create(model="claude", betas=["novel"], **request)
    assert reply.content[1].input == {"city": "北京"}
    [call] = provider.calls
    assert request.items() <= call.body.items()
    assert call.headers["anthropic-beta"] == "novel"
    assert call.headers["anthropic-version"] == client.default_headers["anthropic-version"]


@pytest.mark.parametrize("asks", [False, True])
def test_a_streams_usage_is_always_charged_but_only_shown_to_a_caller_who_asks(server, provider, asks):
    options = {"stream_options": {"include_usage": True}} if asks else {}
    completions = openai_client(server).chat.completions
    chunks = list(completions.create(model="small", messages=user(), stream=True, **options))
    assert [chunk.usage.total_tokens for chunk in chunks if not chunk.choices] == ([15] if asks else [])
    call = ended_call(server)
    assert (call.charge, call.estimated) == (USUAL, False)


def test_a_call_that_does_not_stream_is_sent_no_stream_options(server, provider):
    CHAT.ask(server)
    assert "stream_options" not in provider.calls[0].body


def test_comments_that_keep_a_stream_alive_do_not_disturb_it(server, provider):
    delta = {"choices": [{"index": 0, "delta": {"content": "ok"}, "finish_reason": "stop"}]}
    usage = {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}
    lines = [": keep-alive", f"data: {json.dumps(delta)}", ":", f"data: {json.dumps(usage)}", "data: [DONE]"]
    provider.answer = Answer(raw=[f"{line}\r\n\r\n".encode() for line in lines])
    assert CHATS[1].ask(server) == "ok"
    assert spent(server) == USUAL


@on_every_route
def test_a_budgets_refusal_is_final_and_in_the_callers_dialect(server, provider, route):
    set_budget(server, tokens=5)
    error = route.refusal(server)
    assert (error.status_code, error.response.headers["x-should-retry"]) == (402, "false")
    body = error.response.json()
    assert body.get("type") == ("error" if route in MESSAGES else None)
    assert isinstance(body["error"]["type"], str)
    assert body["error"]["code"] == "budget_exhausted"
    assert "key:anonymous" in body["error"]["message"]
    assert provider.calls == []


@on_every_route
def test_a_providers_refusal_keeps_its_status_and_its_words(server, provider, route):
    provider.answer = Answer("the prompt is too long", status=400, error_type="invalid_request_error")
    error = route.refusal(server)
    assert error.status_code == 400
    assert "the prompt is too long" in error.response.json()["error"]["message"]


@on(CHAT, RESPONSES[0], MESSAGES[0])
def test_an_unknown_model_is_not_found(server, route):
    error = route.refusal(server, model="smal")
    assert (error.status_code, error.response.json()["error"]["code"]) == (404, "not_found")
    assert "smal" in error.message


@pytest.mark.parametrize(("route", "model"), [(CHAT, "claude"), (MESSAGES[0], "small")], ids=str)
def test_a_model_of_the_other_api_is_refused_by_name(server, provider, route, model):
    error = route.refusal(server, model=model)
    assert error.status_code == 400
    assert model in error.message
    assert provider.calls == []


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "JSON"),
        (b"[]", "object"),
        (b'{"messages": []}', "model"),
        (b'{"model": "small", "messages": [], "max_tokens": -1}', "max_tokens"),
        (b'{"model": "small", "messages": [], "max_tokens": "many"}', "max_tokens"),
        (b'{"model": "small", "messages": [], "n": 0.5}', "n"),
    ],
)
def test_a_malformed_request_is_refused_with_its_cause(server, provider, body, cause):
    with pytest.raises(openai.BadRequestError) as caught:
        openai_client(server).post("/chat/completions", cast_to=object, content=body)
    assert caught.value.code == "invalid_argument"
    assert cause in caught.value.body["message"]
    assert provider.calls == []


def test_an_azure_resources_bare_address_gets_its_path_and_the_key_in_its_header(rig):
    provider = rig.provider(kind="azure")
    config = provider.config().replace(provider.base_url, f"http://{provider.address}/")
    assert CHAT.ask(rig.server(config, env=provider.env)) == "ok"
    [call] = provider.calls
    assert (call.path, "authorization" in call.headers) == ("/openai/v1/chat/completions", False)
    assert call.headers["api-key"] in provider.env.values()
