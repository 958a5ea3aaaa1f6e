"""A hold is an upper bound on a call, and a call that has none is refused under a budget."""

import json

import openai
import pytest
from harness.provider import Answer

from gateway.books import cost, ended_call, ended_calls, set_budget, spent
from gateway.callers import CHAT, MESSAGES, RESPONSES, both_apis, chat, on_every_route, openai_client, user

pytestmark = pytest.mark.stores("sqlite")

# Text on which four bytes a token is far too few.
DENSE = {
    "Chinese": "预算必须在调用之前留出，而不是事后才发现已经超支。" * 40,
    "JSON": json.dumps([{"a": [index, -index], "b": {}} for index in range(200)], separators=(",", ":")),
}


def image(size=4):
    return {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * size}}


def holds(server, *requests):
    """The tokens held for each of these chat requests."""
    for request in requests:
        fields = {"model": "small", "messages": user(), "max_tokens": 100, **request}
        openai_client(server).chat.completions.create(**fields)
    return [call.hold.tokens for call in ended_calls(server, len(requests))]


@on_every_route
def test_a_hold_covers_a_token_a_byte_the_overhead_and_the_cap(rig, provider, route):
    server = rig.server(both_apis(provider, model_keys="overhead_tokens = 300"))
    route.ask(server, "字" * 1000, cap=500)
    least = cost(3000 + 300, 500)
    hold = ended_call(server).hold
    assert least.tokens <= hold.tokens < least.tokens + 200
    assert hold.nano_usd >= least.nano_usd
    assert hold.calls == 1


def test_a_hold_prices_input_at_the_dearest_rate(rig, provider):
    server = rig.server(both_apis(provider))
    MESSAGES[0].ask(server, cap=20)
    hold = ended_call(server).hold
    # A write to Anthropic's one-hour cache costs twice the input price.
    assert hold.nano_usd == (hold.tokens - 20) * 2000 + 20 * 2000


def test_a_hold_grows_with_n_tools_and_schemas(rig, provider):
    tool = {"type": "function", "function": {"name": "f", "description": "x" * 2000}}
    schema = {"type": "json_schema", "json_schema": {"name": "s", "schema": {"description": "x" * 3000}}}
    plain, three, with_tool, with_schema = holds(
        rig.server(provider.config()), {}, {"n": 3}, {"tools": [tool]}, {"response_format": schema}
    )
    assert three >= plain + 200
    assert with_tool >= plain + 2000
    assert with_schema >= plain + 3000


def test_an_image_is_held_at_its_configured_size_whatever_its_bytes(rig, provider):
    server = rig.server(provider.config(model_keys="image_tokens = 1500"))
    requests = [{"messages": user(parts)} for parts in ([image()], [image(100_000)], [image(), image()])]
    small, large, two = holds(server, *requests)
    assert 1500 + 100 < small == large < 2000
    assert two >= small + 1500


def test_a_known_tokenizer_holds_less_than_bytes_but_never_less_than_the_text(rig, provider):
    server = rig.server(provider.config(model_keys='tokenizer = "cl100k_base"'))
    # " hello" is one token of six bytes, and each of these emoji takes at least two.
    words, emoji = holds(server, {"messages": user(" hello" * 1000)}, {"messages": user("🦩" * 1000)})
    assert 1000 + 100 <= words < 1500
    assert emoji >= 2000 + 100


@pytest.mark.parametrize("kind", DENSE)
def test_dense_text_near_the_end_of_a_budget_does_not_pass_it(rig, provider, kind):
    text = DENSE[kind]
    size = len(text.encode())
    provider.answer = Answer(input_tokens=size, output_tokens=20)
    server = rig.server(provider.config())
    set_budget(server, tokens=size * 5 // 2)
    CHAT.ask(server, text)
    CHAT.ask(server, text)
    assert CHAT.refusal(server, text).code == "budget_exhausted"
    assert spent(server).tokens == 2 * (size + 20)
    assert not any(call.HasField("overrun") for call in ended_calls(server, 2))


AUDIO = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


@pytest.mark.parametrize(
    ("route", "fields", "named"),
    [
        (CHAT, {"web_search_options": {}}, "web_search_options"),
        (CHAT, {"text": [AUDIO]}, "file_tokens"),
        (CHAT, {"text": [{"type": "file", "file": {"file_id": "file-1"}}]}, "file_tokens"),
        (RESPONSES[0], {"tools": [{"type": "web_search"}]}, "web_search"),
        (RESPONSES[0], {"previous_response_id": "resp_1"}, "previous_response_id"),
        (RESPONSES[0], {"conversation": "conv_1"}, "conversation"),
        (RESPONSES[0], {"text": [{"id": "msg_1"}]}, "item_reference"),
        (RESPONSES[0], {"text": [{"type": "reasoning", "id": "rs_1", "summary": []}]}, "reasoning"),
        (CHAT, {"extra_body": {"messages": [{"role": "assistant", "audio": {"id": "audio_1"}}]}}, "audio"),
        (MESSAGES[0], {"tools": [SEARCH]}, "web_search"),
        (MESSAGES[0], {"text": [PDF]}, "file_tokens"),
    ],
    ids=lambda value: "" if isinstance(value, dict) else str(value),
)
def test_what_has_no_bound_passes_without_a_budget_and_is_refused_by_name_under_one(
    rig, provider, route, fields, named
):
    server = rig.server(both_apis(provider))
    assert route.ask(server, **fields) == "ok"
    set_budget(server, tokens=10**9)
    error = route.refusal(server, **fields)
    assert (error.status_code, error.response.json()["error"]["code"]) == (400, "unbounded_call")
    assert named in error.message
    assert len(provider.calls) == 1


def test_a_call_that_would_end_before_its_cost_is_known_is_refused(rig, provider):
    error = RESPONSES[0].refusal(rig.server(provider.config()), background=True)
    assert (error.status_code, "background" in error.message, provider.calls) == (400, True, [])


def test_the_config_can_bound_files_and_input_that_the_provider_keeps(rig, provider):
    server = rig.server(provider.config(model_keys="file_tokens = 7000\ncontext_tokens = 50_000"))
    set_budget(server, tokens=10**6)
    CHAT.ask(server, [AUDIO])
    RESPONSES[0].ask(server, previous_response_id="resp_1")
    audio, continued = ended_calls(server, 2)
    assert 7000 < audio.hold.tokens < 8000
    assert continued.hold.tokens >= 50_000


def test_a_dollar_budget_refuses_an_unpriced_model_and_allows_a_free_one_when_spent(rig, provider):
    models = (
        '[models.unpriced]\nprovider = "scripted"\n'
        '[models.free]\nprovider = "scripted"\nusd_per_mtok = { input = 0, output = 0 }\n'
    )
    server = rig.server(provider.config() + models)
    chat(server)
    set_budget(server, nano_usd=spent(server).nano_usd)
    assert CHAT.refusal(server).code == "budget_exhausted"
    error = CHAT.refusal(server, model="unpriced")
    assert isinstance(error, openai.BadRequestError)
    assert (error.code, "usd_per_mtok" in error.message) == ("unbounded_call", True)
    assert CHAT.ask(server, model="free") == "ok"


def test_dashscopes_thinking_stays_within_the_hold_with_or_without_an_effort(rig):
    provider = rig.provider(kind="dashscope")
    server = rig.server(provider.config(model_keys='name = "qwen3.8-max"'), env=provider.env)
    set_budget(server, tokens=10**6)
    requests = [{}, {"reasoning_effort": "low"}, {"reasoning_effort": "high"}, {"reasoning_effort": "none"}]
    held = holds(server, *requests)
    for request, call, tokens in zip(requests, provider.calls, held, strict=True):
        assert request.items() <= call.body.items()
        assert call.output_limit < tokens < call.output_limit + 200
