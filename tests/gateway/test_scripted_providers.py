"""The scripted providers refuse what real ones refuse, and the official SDKs read their replies."""

import contextlib
import copy
import functools
import json

import anthropic
import openai
import pydantic
import pytest
from harness.environment import CLOSED_ADDRESS
from harness.kinds import KINDS
from harness.provider import Answer, Provider, sse
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent

from gateway.callers import user

CHAT, RESPONSES, MESSAGES, EMBEDDINGS = "chat/completions", "responses", "messages", "embeddings"
MODELS = {
    "openai": "gpt-5.6-luna",
    "azure": "gpt-5.6-luna",
    "anthropic": "claude-sonnet-5-6",
    "gemini": "gemini-3.8-flash",
    "deepseek": "deepseek-flash",
    "dashscope": "qwen3.8-max",
    "xai": "grok-4.7",
    "openrouter": "google/gemini-3.8-flash",
}
HEADERS = {"authorization": "Bearer key", "anthropic-version": "2023-06-01"}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
CLOSED = {**CITY, "required": ["city"], "additionalProperties": False}
WEATHER = [{"name": "weather", "arguments": {"city": city}} for city in ("北京", "Oslo")]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.fixture(scope="module")
def providers():
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda kind: stack.enter_context(contextlib.closing(Provider(kind=kind))))


@pytest.fixture(scope="module")
def http():
    with openai.DefaultHttpxClient(trust_env=False) as client:
        yield client


def request(kind, route, **fields):
    base = {
        CHAT: {"messages": user()},
        RESPONSES: {"input": user()},
        MESSAGES: {"messages": user(), "max_tokens": 2000},
        EMBEDDINGS: {"input": "hello"},
    }
    return {"model": MODELS.get(kind, "small"), **base[route], **fields}


@pytest.fixture
def post(providers, http):
    def send(kind, route, answer=None, headers=HEADERS, **fields):
        provider = providers(kind)
        provider.answer = answer or Answer()
        return http.post(f"{provider.base_url}/{route}", json=request(kind, route, **fields), headers=headers)

    return send


def tools(route, name="weather", schema=CITY, **more):
    if route == MESSAGES:
        return {"tools": [{"name": name, "input_schema": schema, **more}]}
    function = {"name": name, "parameters": schema, **more}
    return {"tools": [{"type": "function", **({"function": function} if route == CHAT else function)}]}


def strict(schema, strict=True):
    json_schema = {"name": "answer", "schema": schema, "strict": strict}
    return {"response_format": {"type": "json_schema", "json_schema": json_schema}}


def with_city(schema):
    return {**CLOSED, "properties": {"city": schema}}


def output_config(schema):
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


def after(*messages, field="messages"):
    return {field: [*user(), *messages]}


def chat_call(id="call12345", **more):
    call = {"id": id, "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    return {"role": "assistant", "tool_calls": [call], **more}


def chat_result(id="call12345", content="sunny"):
    return {"role": "tool", "tool_call_id": id, "content": content}


def chat_exchange(id="call12345", **more):
    return after(chat_call(id, **more), chat_result(id))


def said(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def budget(tokens):
    return {"thinking": {"type": "enabled", "budget_tokens": tokens}}


TEXT = {"type": "text", "text": "and"}
USE = {"type": "tool_use", "id": "a", "name": "weather", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "sunny"}
ITEM_CALL = {"type": "function_call", "call_id": "a", "name": "weather", "arguments": "{}"}
ITEM_OUTPUT = {"type": "function_call_output", "call_id": "a", "output": "sunny"}
ITEM_REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
JSON_MODE = {"response_format": {"type": "json_object"}}
REQUIRED, ANY = {"tool_choice": "required"}, {"tool_choice": {"type": "any"}}
HAIKU = {"model": "claude-haiku-4-5"}

# For each provider and route: part of the error, a request that gets it, and what makes that request good.
# fmt: off
REFUSALS = {
    ("generic", CHAT): [
        ("temperature: Invalid", {"temperature": "hot"}, {"temperature": 1}),
        ("from 0 to 2", {"temperature": 3}, {"temperature": 2}),
        ("'max_tokens'", {"max_tokens": 0}, {"max_tokens": 1}),
        ("content: Field required", {"messages": [{"role": "user"}]}, after()),
        ("empty array", {"messages": []}, after()),
        ("messages[2].content[0]", after(chat_call(), chat_result(content=[IMAGE])), chat_exchange()),
        ("no preceding tool call", after(chat_result()), chat_exchange()),
        ("have no tool message", after(chat_call()), chat_exchange()),
        ("have no tool message", after(chat_call(), *user(), chat_result()), chat_exchange()),
        ("'tool_calls': empty", after(chat_call(tool_calls=[])), chat_exchange()),
        ("got null", after({"role": "assistant", "content": None}), after(said(TEXT))),
        ("'tools': empty", {"tools": []}, tools(CHAT)),
        ("tool name", tools(CHAT, "time.now"), tools(CHAT, "time_now")),
        ("tool name", tools(CHAT, "x" * 65), tools(CHAT, "x" * 64)),
        ("root must have type", tools(CHAT, schema={"type": "string"}), tools(CHAT)),
        ("top level", tools(CHAT, schema={**CITY, "anyOf": [CITY]}), tools(CHAT)),
        ("missing items", tools(CHAT, schema=with_city({"type": "array"})), tools(CHAT)),
        ("additionalProperties", tools(CHAT, strict=True), tools(CHAT, schema=CLOSED, strict=True)),
        ("only allowed with 'tools'", REQUIRED, tools(CHAT)),
        ("only allowed with 'tools'", {"parallel_tool_calls": False}, tools(CHAT)),
        ("only allowed with 'stream'", {"stream_options": {"include_usage": True}}, {"stream": True}),
        ("not among", {**tools(CHAT), "tool_choice": {"type": "function", "function": {"name": "f"}}},
         tools(CHAT, "f")),
        ("the word 'json'", JSON_MODE, {"messages": user("In JSON, please.")}),
        ("additionalProperties", strict(CITY), strict(CITY, False)),
        ("'required' must", strict({**CLOSED, "required": []}), strict(CLOSED)),
        ("'type' key", strict(with_city({})), strict(CLOSED)),
        ("oneOf", strict(with_city({"oneOf": [CLOSED]})), strict(with_city({"anyOf": [CLOSED]}))),
        ("lookaround", strict(with_city({"type": "string", "pattern": "(?!a)"})), strict(CLOSED)),
        ("'format'", strict(with_city({"type": "string", "format": "uri"})), strict(CLOSED)),
        ("$ref cannot", strict(with_city({"$ref": "#", "title": "t"})), strict(with_city({"$ref": "#"}))),
    ],
    ("openai", CHAT): [
        ("novel: Extra", {"novel": 1}, {"novel": ...}),
        ("Use 'max_completion_tokens'", {"max_tokens": 9}, {"model": "gpt-4.1"}),
        ("both", {"model": "gpt-4.1", "max_tokens": 9, "max_completion_tokens": 9}, {"max_tokens": ...}),
        ("'temperature' does not support 0", {"temperature": 0}, {"reasoning_effort": "none"}),
        ("'stop'", {"stop": "x"}, {"model": "gpt-4.1"}),
        ("/v1/responses", tools(CHAT), {"reasoning_effort": "none"}),
        ("/v1/responses", tools(CHAT), {"model": "gpt-5.2"}),
        ("effort 'none'", {"model": "gpt-6.3-astra", "reasoning_effort": "none"}, {"model": "gpt-6-luna"}),
        ("no reasoning effort", {"model": "gpt-4.1", "reasoning_effort": "low"}, {"model": "gpt-5.4"}),
        ("at most 40", chat_exchange("x" * 41), chat_exchange("x" * 40)),
    ],
    ("openai", RESPONSES): [
        ("max_tokens: Extra", {"max_tokens": 20}, {"max_tokens": ...}),
        ("from 16", {"max_output_tokens": 15}, {"max_output_tokens": 16}),
        ("'temperature' is not supported", {"temperature": 0}, {"temperature": 1}),
        ("name: Field required", tools(CHAT), tools(RESPONSES)),
        ("'input'", {"input": []}, {"previous_response_id": "resp_1"}),
        ("the word 'json'", {"instructions": "JSON", "text": {"format": {"type": "json_object"}}},
         {"input": "JSON"}),
        ("No tool output", {"input": [ITEM_CALL]}, {"input": [ITEM_CALL, ITEM_OUTPUT]}),
        ("No tool call", {"input": [ITEM_OUTPUT]}, {"input": [ITEM_CALL, ITEM_OUTPUT]}),
        ("'output_text'", {"input": [said({**TEXT, "type": "input_text"})]},
         {"input": [said({**TEXT, "type": "output_text"})]}),
        ("not persisted", {"input": [ITEM_REASONING, ITEM_CALL, ITEM_OUTPUT], "store": False},
         {"store": True}),
        ("following item", {"input": [ITEM_REASONING, *user()]}, {"input": user()}),
    ],
    ("openai", EMBEDDINGS): [
        ("max_tokens: Extra", {"max_tokens": 20}, {"max_tokens": ...}),
        ("2048", {"input": ["a"] * 2049}, {"input": ["a"] * 2048}),
        ("empty", {"input": ""}, {"input": "a"}),
    ],
    ("azure", CHAT): [
        ("Use 'max_completion_tokens'", {"model": "prod", "max_tokens": 9}, {"max_tokens": ...}),
    ],
    ("anthropic", MESSAGES): [
        ("max_tokens: Invalid", {"max_tokens": None}, {"max_tokens": 1}),
        ("reasoning_effort: Extra", {"reasoning_effort": "low"}, {"reasoning_effort": ...}),
        ("system: Invalid", {"system": None}, {"system": "Be brief."}),
        ("content[0]: Invalid", {"messages": user([IMAGE])}, after()),
        ("top-level `system`", {"messages": [{"role": "system", "content": "a"}, *user()]}, after()),
        ("non-whitespace", {"messages": user([{**TEXT, "text": ""}])}, after()),
        ("non-whitespace", {"messages": user(" \n")}, after()),
        ("non-empty", after(said(), *user()), after(said(TEXT), *user())),
        ("unexpected `tool_use_id`", after(*user([RESULT])), after(said(USE), *user([RESULT]))),
        ("immediately after", after(said(USE)), after(said(USE, TEXT), *user([RESULT]))),
        ("immediately after", after(said(USE), *user([TEXT, RESULT])),
         after(said(USE), *user([RESULT, TEXT]))),
        ("unique", after(*[said(USE), *user([RESULT])] * 2), after(said(USE), *user([RESULT]))),
        ("other characters", after(said({**USE, "id": "a:0"})), after()),
        ("invalid name", tools(MESSAGES, "time.now"), tools(MESSAGES)),
        ("names must be unique", {"tools": tools(MESSAGES)["tools"] * 2}, tools(MESSAGES)),
        ("additionalProperties", tools(MESSAGES, strict=True), tools(MESSAGES, schema=CLOSED, strict=True)),
        ("additionalProperties", output_config(CITY), output_config({**CLOSED, "required": []})),
        ("minimum", output_config(with_city({"type": "integer", "minimum": 1})), output_config(CLOSED)),
        ("minItems", output_config(with_city({"type": "array", "minItems": 2})), output_config(CLOSED)),
        ("recursive", output_config(with_city({"$ref": "#"})), output_config(CLOSED)),
        ("1024", HAIKU | budget(1023), budget(1024)),
        ("must be greater", HAIKU | budget(2000), {"max_tokens": 2001}),
        ("forces tool use", HAIKU | budget(1024) | tools(MESSAGES) | ANY, {"thinking": ...}),
        ("may only be 1", HAIKU | budget(1024) | {"temperature": 0}, {"thinking": ...}),
        ("cannot both", HAIKU | {"temperature": 0, "top_p": 1}, {"top_p": ...}),
        ("Adaptive", HAIKU | {"thinking": {"type": "adaptive"}}, {"model": "claude-opus-4-6"}),
        ("deprecated", {"temperature": 0}, HAIKU),
        ("type.enabled", budget(1024), HAIKU),
        ("type.disabled", {"thinking": {"type": "disabled"}}, HAIKU),
        ("prefill", after(said(TEXT)), HAIKU),
        ("`any` are not supported", tools(MESSAGES) | ANY, {"model": "claude-sonnet-5"}),
    ],
    ("deepseek", CHAT): [
        ("unavailable", strict(CLOSED), JSON_MODE | {"messages": user("JSON")}),
        ("tool_choice", tools(CHAT) | REQUIRED, {"thinking": {"type": "disabled"}}),
        ("reasoning_content", chat_exchange(), chat_exchange(reasoning_content="")),
        ("developer", {"messages": [{"role": "developer", "content": "a"}]}, after()),
    ],
    ("dashscope", CHAT): [
        ("simultaneously", {"thinking_budget": 9, "reasoning_effort": "low"}, {"thinking_budget": ...}),
        ("[8192]", {"max_completion_tokens": 8192, "reasoning_effort": "low"},
         {"max_completion_tokens": 8193}),
        ("positive", {"thinking_budget": 0}, {"thinking_budget": 1}),
        ("thinking mode", tools(CHAT) | REQUIRED, {"enable_thinking": False}),
    ],
    ("gemini", CHAT): [
        ("store", {"store": False}, {"store": ...}),
        ("both", {"max_tokens": 9, "max_completion_tokens": 9}, {"max_tokens": ...}),
        ("thought_signature", chat_exchange(), {"model": "gemini-2.5-flash"}),
        ("unsupported", {"model": "gemini-2.5-flash"} | tools(CHAT) | strict(CLOSED), {"tools": ...}),
    ],
    ("xai", CHAT): [("'stop'", {"stop": "x"}, {"model": "grok-4.20-non-reasoning"})],
    ("mistral", CHAT): [
        ("max_completion_tokens", {"max_completion_tokens": 9}, {"max_completion_tokens": ...}),
        ("stream_options", {"stream": True, "stream_options": {}}, {"stream_options": ...}),
        ("reasoning_content", chat_exchange(reasoning_content="a"), chat_exchange()),
        ("length of 9", chat_exchange("call_0"), chat_exchange()),
        ("either content", after({"role": "assistant", "content": ""}, *user()), after(said(TEXT), *user())),
        ("last role", after(said(TEXT)), after({**said(TEXT), "prefix": True})),
        ("only compatible", tools(CHAT) | strict(CLOSED) | {"tool_choice": "any"}, {"tool_choice": "auto"}),
    ],
    ("groq", CHAT): [
        ("logit_bias", {"logit_bias": {}}, {"logit_bias": ...}),
        ("'n'", {"n": 2}, {"n": 1}),
        ("reasoning_content", chat_exchange(reasoning_content="a"), chat_exchange(reasoning="a")),
        ("cannot be combined", tools(CHAT) | strict(CLOSED), {"tools": ...}),
    ],
}
# fmt: on


@pytest.mark.parametrize(
    ("kind", "route", "why", "bad", "mend"),
    [
        pytest.param(*where, *case, id="-".join([*where, case[0]]))
        for where, cases in REFUSALS.items()
        for case in cases
    ],
)
def test_a_request_is_refused_for_its_one_fault(post, kind, route, why, bad, mend):
    refused = post(kind, route, **bad)
    assert 400 <= refused.status_code < 500 and why in refused.text
    good = {name: value for name, value in (bad | mend).items() if value is not ...}
    accepted = post(kind, route, **good)
    assert accepted.status_code == 200, accepted.text


@pytest.mark.parametrize(
    ("kind", "route", "headers", "status"),
    [
        ("openai", CHAT, {"api-key": "key"}, 401),
        ("azure", CHAT, {}, 401),
        ("azure", CHAT, {"api-key": "key"}, 200),
        ("anthropic", MESSAGES, {"anthropic-version": "2023-06-01"}, 401),
        ("anthropic", MESSAGES, {"x-api-key": "key"}, 400),
        ("ollama", CHAT, {}, 200),
        ("gemini", RESPONSES, HEADERS, 404),
    ],
)
def test_a_provider_has_its_own_headers_and_routes(post, kind, route, headers, status):
    assert post(kind, route, headers=headers).status_code == status


def test_anthropics_beta_fields_need_a_beta_header(post):
    fields = {"context_management": {"edits": []}}
    assert post("anthropic", MESSAGES, **fields).status_code == 400
    assert post("anthropic", MESSAGES, headers=HEADERS | {"anthropic-beta": "any"}, **fields).is_success


def test_a_refused_call_is_listed_and_uses_up_no_answer(providers, post):
    providers("vllm").script(Answer("first"))
    post("vllm", CHAT, tools=[])
    assert "first" in post("vllm", CHAT).text
    assert providers("vllm").refusals[-1] == "Invalid 'tools': empty array."


def events(reply):
    lines = [line[6:] for line in reply.text.split("\n") if line.startswith("data: ")]
    return [json.loads(line) for line in lines if line != "[DONE]"]


@functools.cache
def adapter(type):
    return pydantic.TypeAdapter(type)


REPLY_TYPES = {
    CHAT: (ChatCompletion, ChatCompletionChunk),
    RESPONSES: (Response, ResponseStreamEvent),
    MESSAGES: (anthropic.types.Message, anthropic.types.RawMessageStreamEvent),
}
WRITERS = [(kind, route) for kind in KINDS for route in REPLY_TYPES if route in KINDS[kind].rules]
BUSY = Answer(
    ["你", "好"], WEATHER, reasoning="Hmm.", reasoning_tokens=7, cached_tokens=3, cache_write_tokens=2
)


@pytest.mark.parametrize(("kind", "route"), WRITERS)
def test_replies_have_the_sdks_types(post, kind, route):
    whole, event = map(adapter, REPLY_TYPES[route])
    # The others add fields of their own.
    extra = "forbid" if kind in ("openai", "anthropic") else None
    usage = {"stream_options": {"include_usage": True}} if route == CHAT and kind != "mistral" else {}
    answers = [Answer(ending=ending) for ending in ("stop", "length", "content_filter", "refusal")]
    answers += [Answer("", WEATHER), Answer(ending="error") if route == RESPONSES else Answer("")]
    # Mistral's reasoning makes `content` a list, which only its own SDK reads.
    answers += [] if kind == "mistral" else [BUSY]
    for answer in answers:
        whole.validate_json(post(kind, route, answer).text, strict=True, extra=extra)
        streamed = events(post(kind, route, answer, stream=True, **usage))
        assert len(streamed) >= 2
        for each in streamed:
            event.validate_json(json.dumps(each), strict=True, extra=extra)


@functools.cache
def client(type):
    return type(base_url=f"http://{CLOSED_ADDRESS}", api_key="key", max_retries=0)


def test_the_sdks_put_a_stream_together_into_the_whole_reply(providers):
    providers("openai").answer = providers("anthropic").answer = BUSY
    sdk = client(openai.OpenAI).with_options(base_url=providers("openai").base_url)
    with sdk.chat.completions.stream(**request("openai", CHAT)) as stream:
        message = stream.get_final_completion().choices[0].message
    assert message.content == "你好"
    assert [json.loads(call.function.arguments) for call in message.tool_calls] == [
        call["arguments"] for call in WEATHER
    ]

    with sdk.responses.stream(**request("openai", RESPONSES)) as stream:
        response = stream.get_final_response()
    assert [item.type for item in response.output] == ["reasoning", "message", *["function_call"] * 2]
    assert response.output_text == "你好"

    sdk = client(anthropic.Anthropic).with_options(base_url=f"http://{providers('anthropic').address}")
    whole = sdk.messages.create(**request("anthropic", MESSAGES))
    with sdk.messages.stream(**request("anthropic", MESSAGES)) as stream:
        assert stream.get_final_message().to_dict(exclude_none=True) == whole.to_dict(exclude_none=True)
    assert sdk.messages.count_tokens(model="claude-haiku-4-5", messages=user()).input_tokens == 10


def next_turn(route, reply):
    """The fields that continue a conversation with the whole reply and its tools' results."""
    if route == CHAT:
        message = reply["choices"][0]["message"]
        return after(message, *(chat_result(call["id"]) for call in message["tool_calls"]))
    if route == RESPONSES:
        outputs = [{**ITEM_OUTPUT, "call_id": item["call_id"]} for item in reply["output"][2:]]
        return after(*reply["output"], *outputs, field="input") | {"store": False}
    results = [{**RESULT, "tool_use_id": block["id"]} for block in reply["content"][2:]]
    return after(said(*reply["content"]), *user(results))


@pytest.mark.parametrize(("kind", "route"), WRITERS)
def test_a_provider_takes_back_its_own_reply(post, kind, route):
    reply = post(kind, route, **next_turn(route, post(kind, route, BUSY).json()))
    assert reply.status_code == 200, reply.text


@pytest.mark.parametrize(
    ("kind", "route", "path", "value", "why"),
    [
        ("anthropic", MESSAGES, [1, "content", 0, "thinking"], "Hmm", "Invalid `signature`"),
        ("anthropic", MESSAGES, [0, "content"], "an edited question", "Invalid `signature`"),
        ("openai", RESPONSES, [1], ..., "required 'reasoning' item"),
        ("openai", RESPONSES, [1, "encrypted_content"], ..., "not persisted"),
        ("openai", RESPONSES, [1, "encrypted_content"], "AAAA", "could not be verified"),
        ("deepseek", CHAT, [1, "reasoning_content"], ..., "must be passed back"),
        ("gemini", CHAT, [1, "tool_calls", 0, "extra_content"], ..., "missing a thought_signature"),
        (
            "gemini",
            CHAT,
            [1, "tool_calls", 0, "extra_content", "google", "thought_signature"],
            "A",
            "Corrupt",
        ),
        ("openrouter", CHAT, [1, "reasoning_details"], ..., "to be preserved"),
        ("openrouter", CHAT, [1, "reasoning_details", 0, "text"], "Hmm", "Invalid `signature`"),
    ],
)
def test_reasoning_that_is_dropped_or_altered_is_refused(post, kind, route, path, value, why):
    fields = copy.deepcopy(next_turn(route, post(kind, route, BUSY).json()))
    parent = functools.reduce(
        lambda node, key: node[key], path[:-1], fields.get("input") or fields["messages"]
    )
    if value is ...:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    refused = post(kind, route, **fields)
    assert refused.is_client_error and why in refused.text


def test_anthropic_needs_its_thinking_back_only_under_a_thinking_budget(post):
    fields = next_turn(MESSAGES, post("anthropic", MESSAGES, BUSY).json())
    del fields["messages"][1]["content"][0]
    assert "Expected `thinking`" in post("anthropic", MESSAGES, **fields, **HAIKU, **budget(1024)).text
    assert post("anthropic", MESSAGES, **fields).is_success


@pytest.mark.parametrize(
    ("kind", "fields", "completion", "total"),
    [
        ("openai", {"max_completion_tokens": 100}, 100, 110),
        ("gemini", {"max_tokens": 1000}, 5, 915),
        ("xai", {"max_completion_tokens": 3}, 3, 913),
        ("deepseek", {"max_completion_tokens": 100}, 905, 915),
        ("ollama", {"max_completion_tokens": 100}, 905, 915),
        ("dashscope", {"max_tokens": 100}, 905, 915),
        ("dashscope", {"max_tokens": 100, "thinking_budget": 200}, 300, 310),
        ("dashscope", {"max_completion_tokens": 100, "thinking_budget": 50}, 100, 110),
    ],
)
def test_reasoning_is_capped_and_counted_as_the_provider_does_it(post, kind, fields, completion, total):
    usage = post(kind, CHAT, Answer(reasoning_tokens=900), **fields).json()["usage"]
    assert (usage["completion_tokens"], usage["total_tokens"]) == (completion, total)


@pytest.mark.parametrize("kind", ["vllm", "ollama", "llama.cpp"])
def test_a_model_that_is_held_to_a_format_cannot_call_a_tool(post, kind):
    assert "tool_calls" in post(kind, CHAT, BUSY, **tools(CHAT)).text
    assert "tool_calls" not in post(kind, CHAT, BUSY, **tools(CHAT), **strict(CLOSED)).text


def test_an_error_can_follow_status_200(post):
    failing = Answer(error_after=1, error_type="overloaded_error")
    start, error = events(post("anthropic", MESSAGES, failing, stream=True))
    assert (start["type"], error["error"]["type"]) == ("message_start", "overloaded_error")

    whole = post("openrouter", CHAT, failing)
    assert (whole.status_code, whole.json()["error"]["code"]) == (200, 502)
    _, error = events(post("openrouter", CHAT, failing, stream=True))
    assert (error["choices"][0]["finish_reason"], error["error"]["code"]) == ("error", 502)

    _, error = events(post("openai", RESPONSES, failing, stream=True))
    assert adapter(ResponseStreamEvent).validate_python(error, strict=True).code == "overloaded_error"


def test_a_test_can_script_usage_and_frames(post):
    assert post("xai", CHAT, Answer(usage={"total_tokens": 910})).json()["usage"]["total_tokens"] == 910
    reply = post("generic", CHAT, Answer(raw=sse({"a": 1}, "[DONE]")), stream=True)
    assert reply.text == 'data: {"a": 1}\n\ndata: [DONE]\n\n'
