"""One conversation on every API: reasoning goes back to its model, and each provider's habits are met."""

import json

import pytest
from harness.api import refusal
from harness.provider import Answer, sse

from gateway.books import cost
from gateway.callers import user

pytestmark = pytest.mark.stores("sqlite")

# A reasoning model of each kind of provider. The config calls each by its kind.
MODELS = {
    "openai": "gpt-6-luna",
    "anthropic": "claude-sonnet-5-5",
    "gemini": "gemini-3.8-flash",
    "deepseek": "deepseek-v4-flash",
    "openrouter": "anthropic/claude-sonnet-5",
    "mistral": "magistral-medium-latest",
    "generic": "any",
}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]
THOUGHT = "I should look it up."
ASKS = Answer("", reasoning=THOUGHT, tool_calls=[{"name": "weather", "arguments": {"city": "北京"}}])
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def all_providers(shared_rig):
    return {kind: shared_rig.provider(kind=kind) for kind in MODELS}


@pytest.fixture
def providers(all_providers):
    for provider in all_providers.values():
        provider.calls.clear()
    return all_providers


@pytest.fixture(scope="module")
def server(shared_rig, all_providers):
    config = "".join(
        provider.config(kind, name=kind, model_keys=f'name = "{MODELS[kind]}"', provider_keys="retries = 0")
        for kind, provider in all_providers.items()
    )
    config += """
        [models.haiku]
        provider = "anthropic"
        name = "claude-haiku-4-5"
        [models.plain]
        provider = "openai"
        name = "gpt-4.1"
        [models.flaky]
        provider = "generic"
        fallback = ["anthropic"]
    """
    config += all_providers["openai"].config(
        "proxied", name="proxy", provider_keys="responses_api = false", model_keys='name = "gpt-6-luna"'
    )
    return shared_rig.server(config, env=all_providers["openai"].env)


def ask(server, model, messages=None, *, stream=False, key=None, **options):
    conversation = {
        "model": model,
        "messages_json": json.dumps(messages or user()),
        "options_json": json.dumps(options),
    }
    if not stream:
        return server.api.Chat(conversation=conversation, key=key).reply
    *deltas, last = server.api.StreamChat(conversation=conversation, key=key)
    assert "".join(each.delta for each in deltas) == last.reply.text
    return last.reply


def with_results(message, content="sunny"):
    results = [
        {"role": "tool", "tool_call_id": call["id"], "content": content} for call in message["tool_calls"]
    ]
    return [*user(), message, *results]


def reasoning_in(call):
    """Whether a request has any provider's reasoning."""
    words = (THOUGHT, 'encrypted_content":', '"signature"', "reasoning_state")
    signed = "thought_signature" in call.raw.decode() and "skip_thought" not in call.raw.decode()
    return signed or any(word in call.raw.decode() for word in words)


@pytest.mark.parametrize("kind", MODELS)
@streamed_or_not
@pytest.mark.parametrize("by_hand", [False, True])
def test_reasoning_goes_back_unchanged_in_a_handlers_tool_loop(server, providers, kind, stream, by_hand):
    provider = providers[kind]
    provider.script(ASKS, Answer("晴"))
    reply = ask(server, kind, stream=stream, tools=TOOLS)
    made = {"role": "assistant", "content": reply.text, "tool_calls": json.loads(reply.tool_calls_json)}
    message = made if by_hand else json.loads(reply.message_json)

    assert ask(server, kind, with_results(message), stream=stream, tools=TOOLS).text == "晴"
    assert (reply.text, reply.finish_reason, provider.refusals) == ("", "tool_calls", [])
    assert reasoning_in(provider.calls[1]) and b"reasoning_state" not in provider.calls[1].raw


@pytest.mark.parametrize("first", MODELS)
def test_a_tool_loop_goes_on_at_any_other_provider_which_gets_none_of_the_reasoning(server, providers, first):
    providers[first].script(ASKS)
    message = json.loads(ask(server, first, tools=TOOLS).message_json)
    for kind in MODELS.keys() - {first}:
        # The stand-ins know a call that came with their own reasoning by its id.
        message["tool_calls"][0]["id"] = "functions.weather:0"
        assert ask(server, kind, with_results(message), tools=TOOLS).text == "ok", kind
        assert not any(map(reasoning_in, providers[kind].calls)), kind


def test_anthropics_blocks_go_back_in_their_order(server, providers):
    blocks = [
        {"type": "redacted_thinking", "data": "EmwKAhgB"},
        {"type": "text", "text": "First."},
        {"type": "redacted_thinking", "data": "EmwKAhgC"},
        {"type": "tool_use", "id": "toolu_9", "name": "weather", "input": {"id": 2**70}},
    ]
    providers["anthropic"].script(Answer(extra={"content": blocks, "stop_reason": "tool_use"}))
    message = json.loads(ask(server, "anthropic", tools=TOOLS).message_json)
    ask(server, "anthropic", with_results(message), tools=TOOLS)
    assert providers["anthropic"].calls[1].body["messages"][1] == {"role": "assistant", "content": blocks}


@pytest.mark.parametrize("kind", ["openai", "anthropic", "deepseek"])
def test_a_message_that_the_handler_edited_is_sent_as_edited(server, providers, kind):
    providers[kind].script(ASKS)
    message = json.loads(ask(server, kind, tools=TOOLS).message_json)
    message["tool_calls"][0]["function"]["arguments"] = '{"city": "Rome"}'
    ask(server, kind, with_results(message), tools=TOOLS)
    sent = providers[kind].calls[-1]
    assert b"Rome" in sent.raw and "北京" not in sent.raw.decode() and reasoning_in(sent)


def test_tools_go_to_openai_by_responses_and_nothing_is_stored(server, providers):
    format = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
    choice = {"type": "function", "function": {"name": "weather"}}
    options = {"tool_choice": choice, "response_format": format, "reasoning_effort": "low", "n": 1}
    providers["openai"].script(Answer(input_tokens=30, output_tokens=7))

    reply = ask(server, "openai", tools=TOOLS, max_tokens=99, **options)

    [call] = providers["openai"].calls
    assert (call.route, call.body["store"], call.body["max_output_tokens"]) == ("responses", False, 99)
    assert call.body["tools"] == [
        {"type": "function", "name": "weather", "parameters": CITY, "strict": False}
    ]
    assert call.body["tool_choice"] == {"type": "function", "name": "weather"}
    assert (call.body["text"]["format"]["schema"], call.body["reasoning"]) == (CITY, {"effort": "low"})
    assert reply.call.charge == cost(30, 7)


def test_an_option_that_only_chat_completions_has_keeps_the_call_there(server, providers):
    ask(server, "plain", tools=TOOLS, seed=7)
    assert [(call.route, call.body["seed"]) for call in providers["openai"].calls] == [
        ("chat/completions", 7)
    ]


def test_a_provider_that_says_to_use_responses_is_asked_there(server, providers):
    assert ask(server, "proxied", tools=TOOLS).text == "ok"
    assert [call.route for call in providers["openai"].calls] == ["chat/completions", "responses"]


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
def test_a_temperature_that_the_model_does_not_take_is_left_out(server, providers, kind):
    assert ask(server, kind, temperature=0).text == "ok"
    assert ["temperature" in call.body for call in providers[kind].calls] == [True, False]


def test_a_temperature_out_of_range_is_the_callers_mistake(server, providers):
    assert "temperature" in refusal(ask, server, "generic", temperature=9).message
    assert len(providers["generic"].calls) == 1


def test_a_tools_array_needs_no_items(server, providers):
    parameters = {"type": "object", "properties": {"tags": {"type": "array"}}}
    tools = [{"type": "function", "function": {"name": "tag", "parameters": parameters}}]
    assert ask(server, "openai", tools=tools).text == "ok"


@pytest.mark.parametrize(
    ("model", "options", "sent"),
    [
        (
            "anthropic",
            {"tools": TOOLS, "parallel_tool_calls": False},
            {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
        ),
        (
            "haiku",
            {"tools": TOOLS, "parallel_tool_calls": False, "tool_choice": "required"},
            {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
        ),
        (
            "anthropic",
            {"reasoning_effort": "minimal"},
            {"output_config": {"effort": "low"}, "thinking": {"type": "adaptive"}},
        ),
        ("haiku", {"reasoning_effort": "none"}, {"thinking": {"type": "disabled"}}),
        ("haiku", {"reasoning_effort": "medium"}, {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        (
            "anthropic",
            {"tools": [{"type": "function", "function": {"name": "f", "parameters": CITY, "strict": True}}]},
            {
                "tools": [
                    {"name": "f", "strict": True, "input_schema": {**CITY, "additionalProperties": False}}
                ]
            },
        ),
        (
            "anthropic",
            {
                "user": "ada",
                "stop": "END",
                "n": 1,
                "store": False,
                "parallel_tool_calls": True,
                "top_p": None,
            },
            {"metadata": {"user_id": "ada"}, "stop_sequences": ["END"]},
        ),
    ],
)
def test_openais_options_are_translated_for_anthropic(server, providers, model, options, sent):
    assert ask(server, model, **options).text == "ok"
    assert sent.items() <= providers["anthropic"].calls[-1].body.items()


def test_an_option_that_anthropic_does_not_have_is_refused_by_name(server, providers):
    assert "seed" in refusal(ask, server, "anthropic", seed=7).message


def test_a_schema_is_fitted_to_what_anthropic_takes(server, providers):
    schema = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}}
    format = {"type": "json_schema", "json_schema": {"name": "a", "strict": True, "schema": schema}}
    ask(server, "anthropic", response_format=format)
    [call] = providers["anthropic"].calls
    assert call.body["output_config"]["format"]["schema"] == {
        "type": "object",
        "properties": {"n": {"type": "integer", "description": "(minimum: 1)"}},
        "additionalProperties": False,
    }


def test_anthropic_is_asked_for_a_json_object_and_its_fence_is_removed(server, providers):
    providers["anthropic"].script(Answer('```json\n{"a": 1}\n```'))
    assert ask(server, "anthropic", response_format={"type": "json_object"}).text == '{"a": 1}'
    assert "JSON object" in providers["anthropic"].calls[0].body["system"][0]["text"]


@pytest.mark.parametrize(
    ("written", "answer"),
    [
        ("They may be lying.</think>Your refund is on its way.", "Your refund is on its way."),
        ("<think>a</think>\n<think>b</think>\n\n好", "好"),
        ("[THINK]a[/THINK]b", "b"),
        ("Models end with `</think>` and go on.", None),
        ("It writes <think>, and then </think>.", None),
        ('{"tag": "a </think> b"}', None),
        (" <thinking>asked for</thinking> b ", None),
    ],
)
def test_thoughts_in_the_text_are_no_part_of_the_answer(server, providers, written, answer):
    providers["generic"].script(Answer(written))
    assert ask(server, "generic").text == (answer or written)


def test_thoughts_are_not_streamed_and_go_back_to_their_model(server, providers):
    providers["generic"].script(Answer(["<th", "ink>Hm.</thi", "nk>\n", "Yes."]))
    reply = ask(server, "generic", stream=True)
    ask(server, "generic", [*user(), json.loads(reply.message_json), *user()])
    assert reply.text == "Yes."
    assert providers["generic"].calls[1].body["messages"][1]["content"] == "<think>Hm.</think>\nYes."


def test_openrouters_reasoning_is_put_together_from_its_pieces(server, providers):
    def chunk(**delta):
        return {
            "choices": [{"index": 0, "delta": delta, "finish_reason": "stop" if "content" in delta else None}]
        }

    summary = {"type": "reasoning.summary", "index": 0, "format": "openai-responses-v1"}
    encrypted = {**summary, "type": "reasoning.encrypted", "data": "gAAA", "id": "rs_1"}
    details = [{**summary, "summary": "Look "}, {**summary, "summary": "it up."}, encrypted]
    chunks = [*(chunk(reasoning_details=[detail]) for detail in details), chunk(content="Yes.")]
    providers["openrouter"].script(Answer(raw=sse(*chunks, "[DONE]")))
    message = json.loads(ask(server, "openrouter", stream=True).message_json)
    ask(server, "openrouter", [*user(), message, *user()])
    sent = providers["openrouter"].calls[1].body["messages"][1]
    assert sent["reasoning_details"] == [{**summary, "summary": "Look it up."}, encrypted]


def test_a_message_without_a_role_is_refused_by_its_place(server, providers):
    assert "messages[1]" in refusal(ask, server, "generic", [*user(), {"content": "a"}]).message
    assert providers["generic"].calls == []
