"""Whatever a request can say is held for, or refused by name, and nothing in it gets round `allow_models`."""

import base64
import re
import struct
import typing

import pytest
import typing_extensions
from anthropic.types import message_create_params as messages
from anthropic.types.beta import message_create_params as beta_messages
from harness.environment import ROOT
from harness.provider import Answer
from openai.types import embedding_create_params as embeddings
from openai.types.beta import response_create_params as beta_responses
from openai.types.chat import completion_create_params as chat
from openai.types.responses import response_create_params as responses

from gateway.callers import attempt, user
from gateway.meter import Meter

pytestmark = pytest.mark.stores("sqlite")

REQUESTS = [
    chat.CompletionCreateParamsStreaming,
    responses.ResponseCreateParamsStreaming,
    beta_responses.ResponseCreateParamsStreaming,
    embeddings.EmbeddingCreateParams,
    messages.MessageCreateParamsStreaming,
    beta_messages.MessageCreateParamsStreaming,
]
# The SDKs send these as headers.
HEADERS = {"betas", "user_profile_id", "workspace_id"}


def classified(table):
    source = (ROOT / "src/gateway/fields.rs").read_text().split(f"const {table}:")[1].split("\n];")[0]
    return {name for names in re.findall(r'"([^"]+)"', source) for name in names.split()}


def literals(hint):
    if typing.get_origin(hint) in (typing.Literal, typing_extensions.Literal):
        return set(typing.get_args(hint))
    return {each for inner in typing.get_args(hint) for each in literals(inner)}


def types_in(hint, inner_fields):
    """The `type` of each object that `hint` allows, and of those under its `inner_fields`."""
    if not typing_extensions.is_typeddict(hint):
        return {each for inner in typing.get_args(hint) for each in types_in(inner, inner_fields)}
    fields = typing_extensions.get_type_hints(hint)
    own = literals(fields.get("type"))
    # What the provider's own tools returned goes back as text, whatever is inside.
    inner = [] if any(kind.endswith("_tool_result") for kind in own) else inner_fields
    return own.union(*(types_in(fields[name], inner_fields) for name in inner if name in fields))


@pytest.mark.parametrize("request_type", REQUESTS, ids=lambda each: each.__module__)
def test_every_field_tool_and_part_in_the_official_sdks_is_classified(request_type):
    fields = typing_extensions.get_type_hints(request_type)
    tools = {kind.split("_20")[0] for kind in types_in(fields.get("tools"), ["tools"])}
    parts = types_in(fields.get("messages") or fields["input"], ["content", "output"])
    assert request_type is embeddings.EmbeddingCreateParams or (tools and parts)
    assert set(fields) - HEADERS - classified("FIELDS") == set()
    assert tools - classified("TOOLS") == set()
    assert parts - classified("PARTS") == set()


@pytest.fixture(scope="module")
def meter(shared_rig):
    provider = shared_rig.provider()
    config = provider.config() + provider.config("claude", name="claude", api="anthropic")
    for name, keys in {
        "gpt": 'name = "gpt-6-sol"',
        "spare": 'name = "vendor/spare"',
        "searcher": 'name = "vendor/model:online"',
        "grok": 'name = "x-ai/grok-4.3"',
        "bounded-grok": 'name = "x-ai/grok-4.3"\nreasoning_tokens = 900',
        "quick-grok": 'name = "grok-4.20-non-reasoning"',
        "tuned": 'options = { reasoning_effort = "low", seed = 7, metadata = { team = "a", use = "b" } }',
        "wordy": f'options = {{ user = "{"x" * 3000}" }}',
        "hurried": 'options = { service_tier = "priority" }',
        "rerouted": 'options = { models = ["vendor/dear"] }',
    }.items():
        config += (
            f'[models.{name}]\nprovider = "scripted"\nusd_per_mtok = {{ input = 1, output = 2 }}\n{keys}\n'
        )
    config += '[agents.writer]\nallow_models = ["small", "claude", "spare", "rerouted"]\n'
    return Meter(shared_rig, provider, config)


@pytest.fixture(scope="module")
def writer(shared_rig, meter):
    """The key of an attempt that has `allow_models` and no budget."""
    return attempt(shared_rig, meter.server, step={"timeout": "1h"})[1].api_key


def model_of(route):
    return "claude" if route == "messages" else "small"


def named_in(value):
    return "" if isinstance(value, dict) else str(value)


SEARCH = {"type": "web_search_20250305", "name": "web_search"}
ADDED = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": SEARCH}}


def advisor(model):
    return {"type": "advisor_20260301", "name": "advisor", "model": model}


@pytest.mark.parametrize(
    ("route", "fields", "named"),
    [
        ("chat", {"service_tier": "priority"}, "service_tier"),
        ("chat", {"Service_Tier": "priority"}, "service_tier"),
        ("chat", {"models": ["other"]}, "models"),
        ("chat", {"plugins": [{"id": "web"}]}, "plugins"),
        ("chat", {"preset": "mine"}, "preset"),
        ("chat", {"search_parameters": {"mode": "on"}}, "search_parameters"),
        ("chat", {"modalities": ["text", "image"]}, "modalities"),
        ("chat", {"extra_body": {"google": {"cached_content": "c"}}}, "cached_content"),
        ("chat", {"model": "searcher"}, "searcher"),
        ("chat", {"model": "grok"}, "reasoning_tokens"),
        ("responses", {"model": "grok"}, "reasoning_tokens"),
        ("chat", {"model": "hurried"}, "service_tier"),
        ("responses", {"reasoning": {"mode": "pro"}}, "pro"),
        ("responses", {"multi_agent": {"enabled": True}}, "multi_agent"),
        ("responses", {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}, "shell"),
        ("responses", {"tools": [{"type": "tool_search"}]}, "tool_search"),
        ("responses", {"tools": [{"type": "namespace", "tools": [{"type": "novel"}]}]}, "novel"),
        (
            "responses",
            {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]},
            "web_search",
        ),
        ("messages", {"speed": "fast"}, "speed"),
        ("messages", {"thread": {"type": "continue", "previous_message_id": "m"}}, "thread"),
        ("messages", {"resumption": {"type": "enabled", "token": "t"}}, "resumption"),
        ("messages", {"fallbacks": [{"model": "other"}]}, "fallbacks"),
        ("messages", {"fallbacks": "default"}, "fallbacks"),
        ("messages", {"tools": [advisor("other")]}, "advisor"),
        ("messages", {"messages": user([ADDED])}, "web_search"),
    ],
    ids=named_in,
)
def test_what_has_no_bound_or_price_is_refused_by_name_under_a_budget(meter, route, fields, named):
    fields = dict(fields)
    refused = meter.refusal(route, fields.pop("model", model_of(route)), **fields)
    assert (refused.status, refused.code) == (400, "unbounded_call")
    assert named in refused.message


FUNCTION = {"type": "function", "name": "f", "parameters": {"type": "object", "properties": {}}}


@pytest.mark.parametrize(
    ("route", "fields", "least_more"),
    [
        ("responses", {"tools": [{"type": "computer"}]}, 1500),
        ("responses", {"tools": [{"type": "shell", "environment": {"type": "local"}}]}, 1500),
        ("responses", {"tools": [{"type": "apply_patch"}]}, 1500),
        ("responses", {"tools": [{"type": "tool_search", "execution": "client"}]}, 1500),
        (
            "responses",
            {"tools": [{"type": "namespace", "name": "n", "description": "d", "tools": [FUNCTION]}]},
            600,
        ),
        ("messages", {"tools": [{"type": "computer_toolset_20260801"}]}, 10_000),
        ("messages", {"tools": [{"type": "bash_20250124", "name": "bash"}]}, 1500),
        ("messages", {"thread": {"type": "create"}, "speed": "standard", "service_tier": "auto"}, 0),
        ("messages", {"context_management": {"edits": [{"type": "clear_thinking_20251015"}]}}, 0),
        ("chat", {"models": [], "plugins": [{"id": "web", "enabled": False}, {"id": "response-healing"}]}, 0),
    ],
    ids=named_in,
)
def test_what_the_caller_runs_or_turns_off_passes_under_a_budget(meter, route, fields, least_more):
    plain = meter.call(route, model_of(route)).hold.tokens
    more = meter.call(route, model_of(route), **fields).hold.tokens - plain
    assert least_more <= more < least_more + 1200
    assert fields.items() <= meter.provider.calls[-1].body.items()


def test_ten_of_claudes_largest_images_fit_their_hold(meter):
    image = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    call = meter.call("messages", "claude", Answer(input_tokens=10 * 4784 + 20), messages=user([image] * 10))
    assert not call.HasField("overrun")


def png(width, height):
    head = b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sII5B", 13, b"IHDR", width, height, 8, 2, 0, 0, 0)
    return "data:image/png;base64," + base64.b64encode(head).decode()


@pytest.mark.parametrize(
    ("image", "billed", "most"),
    [
        ({"url": png(1920, 1080)}, 60 * 34 * 1.2, 5000),
        ({"url": png(4000, 3000)}, 125 * 94 * 1.2, 16_000),
        ({"url": png(4000, 3000), "detail": "high"}, 2500 * 1.2, 5000),
        ({"url": png(2**32 - 1, 2**32 - 1)}, 30_000 * 1.2, 36_100),
        ({"url": "https://example.com/a.png"}, 30_000 * 1.2, 36_100),
        ({"url": "data:image/png;base64,不是"}, 30_000 * 1.2, 36_100),
    ],
)
def test_an_image_that_is_read_at_its_original_size_is_held_by_that_size(meter, image, billed, most):
    call = meter.call("chat", "gpt", messages=user([{"type": "image_url", "image_url": image}]))
    assert billed < call.hold.tokens < most + 250


@pytest.mark.parametrize("stream", [False, True])
def test_compaction_is_held_for_and_each_of_its_passes_is_charged(meter, stream):
    counts = {"cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}
    iterations = [
        {"type": "compaction", "input_tokens": 20_000, "output_tokens": 3500, **counts},
        {"type": "message", "input_tokens": 19_000, "output_tokens": 90, **counts},
    ]
    answer = Answer(input_tokens=19_000, output_tokens=90, usage={"iterations": iterations})
    edits = {"edits": [{"type": "compact_20260112"}]}
    call = meter.call(
        "messages", "claude", answer, messages=user("x" * 20_000), context_management=edits, stream=stream
    )
    assert (call.input_tokens, call.output_tokens) == (39_000, 3590)
    assert (call.charge.nano_usd, call.charge.calls) == (39_000 * 1000 + 3590 * 2000, 1)
    assert not call.HasField("overrun")


@pytest.mark.parametrize(
    ("model", "fields", "beyond"),
    [("bounded-grok", {}, 900), ("quick-grok", {}, 0), ("grok", {"reasoning_effort": "none"}, 0)],
)
def test_reasoning_that_the_cap_leaves_out_is_held_as_the_config_says(meter, model, fields, beyond):
    more = meter.call("chat", model, **fields).hold.tokens - meter.call("chat", "small", **fields).hold.tokens
    assert more == beyond


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("chat", {"models": ["vendor/spare", "vendor/dear"]}),
        ("chat", {"MODELS": ["vendor/dear"]}),
        # The provider would take the config's name for a model of its own.
        ("chat", {"models": ["spare"]}),
        ("chat", {"models": ["claude"]}),
        ("chat", {"fallbacks": [{"vendor/spare": ["vendor/dear"]}]}),
        ("chat", {"plugins": [{"id": "auto-router"}]}),
        ("chat", {"preset": "mine"}),
        ("chat", {"tools": [{"type": "openrouter:subagent", "parameters": {"model": "vendor/dear"}}]}),
        ("chat", {"model": "rerouted"}),
        ("responses", {"tools": [{"type": "image_generation", "model": "gpt-image-2"}]}),
        ("messages", {"fallbacks": [{"model": "claude-fable-5"}]}),
        ("messages", {"fallbacks": "default"}),
        ("messages", {"tools": [advisor("claude-fable-5")]}),
        ("messages", {"tools": [{**advisor("claude-fable-5"), "\ud800": 1}]}),
    ],
    ids=named_in,
)
def test_a_field_that_names_other_models_does_not_get_round_allow_models(meter, writer, route, fields):
    fields = dict(fields)
    refused = meter.refusal(route, fields.pop("model", model_of(route)), key=writer, **fields)
    assert (refused.status, "allow_models" in refused.message) == (403, True)


def test_other_models_that_are_allowed_pass_without_a_budget(meter, writer):
    assert meter.call("chat", "small", key=writer, models=["vendor/spare", "small"]).charge.calls == 1
    assert meter.call("chat", "small", key=meter.free, models=["vendor/dear"]).charge.calls == 1


def test_a_models_options_are_added_where_the_request_has_none_of_its_own(meter):
    meter.call("chat", "tuned", seed=8, metadata={"use": "c"})
    sent = meter.provider.calls[-1].body
    assert (sent["reasoning_effort"], sent["seed"], sent["metadata"]) == ("low", 8, {"use": "c", "team": "a"})
    meter.call("responses", "tuned", reasoning={"summary": "auto"})
    sent = meter.provider.calls[-1].body
    assert (sent["reasoning"], "reasoning_effort" in sent) == ({"summary": "auto", "effort": "low"}, False)


def test_a_models_options_are_held_for(meter):
    assert meter.call("chat", "wordy").hold.tokens >= meter.call("chat", "small").hold.tokens + 3000


@pytest.mark.parametrize(
    "option", ["max_tokens", "MAX_COMPLETION_TOKENS", "num_predict", "n", "model", "stream"]
)
def test_options_that_would_lift_the_cap_or_change_the_call_stop_the_server(rig, provider, option):
    config = provider.config(provider_keys='cap_fields = ["num_predict"]', model_keys=f"options.{option} = 9")
    process = rig.server(config, start=False).launch()
    assert (process.wait(), "options cannot set" in process.stderr) == (2, True)
