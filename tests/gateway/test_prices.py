"""Models get their prices from the built-in list, and are charged at the tier that applied.

The sums use the list's prices, in nano-dollars a token. A new version of the list may change them.
"""

import asyncio
import re
import typing

import anthropic
import openai
import pytest
from harness.api import pb, refusal
from harness.environment import CLOSED_ADDRESS
from harness.provider import Answer

from gateway.callers import attempt, user
from gateway.meter import Meter
from ripieno import AsyncClient, Client

pytestmark = pytest.mark.stores("sqlite")

# Input 2,000, cached 200, written 2,500 and output 10,000.
# Above 272,000 tokens: 4,000, 400, 5,000 and 15,000.
GPT = "gpt-6-sol"
# Input 5,000, cached 500, written 6,250 or for an hour 10,000, and output 25,000.
CLAUDE = "claude-opus-5"

CONFIG = """
[providers.own]
base_url = "{url}"
[providers.ollama]
preset = "ollama"
base_url = "{url}"
[providers.vllm]
preset = "vllm"
base_url = "{url}"
[providers.llama]
preset = "llama.cpp"
base_url = "{url}"
[providers.router]
preset = "openrouter"
base_url = "{url}"
[providers.xai]
preset = "xai"
base_url = "{url}"
[providers.gemini]
preset = "gemini"
base_url = "{url}"
[providers.upgraded]
preset = "openai"
base_url = "{url}"

[models]
named = {{ provider = "own", name = "gpt-6-luna" }}
on-ollama = {{ provider = "ollama", name = "gpt-6-sol" }}
on-vllm = {{ provider = "vllm", name = "gpt-6-sol" }}
on-llama = {{ provider = "llama", name = "claude-opus-5" }}
routed = {{ provider = "router", name = "anthropic/claude-sonnet-5" }}
grok = {{ provider = "xai", name = "grok-4.3", reasoning_tokens = 1000 }}
gemini = {{ provider = "gemini", name = "gemini-3.5-flash" }}
upgraded = {{ provider = "upgraded", name = "gpt-6-sol" }}
speaker = {{ provider = "own", name = "gpt-audio", file_tokens = 1000 }}

[models.discounted]
provider = "own"
name = "gpt-6-sol"
usd_per_mtok = {{ input = 1, output = 3 }}

[models.tiered]
provider = "anthropic"
name = "claude-opus-5-5"
tiers.fast = {{ input = 8, output = 40 }}

[agents.writer]
allow_models = ["named", "{claude}"]
"""


@pytest.fixture(scope="module")
def meter(shared_rig):
    provider = shared_rig.provider()
    provider.config(api="anthropic")
    env = {"OPENAI_BASE_URL": provider.base_url, "OPENAI_API_KEY": "one"}
    env |= {"ANTHROPIC_BASE_URL": provider.base_url, "ANTHROPIC_API_KEY": "another"}
    return Meter(shared_rig, provider, CONFIG.format(url=provider.base_url, claude=CLAUDE), env)


def used(input_tokens=40, output_tokens=20, **more):
    return Answer(input_tokens=input_tokens, output_tokens=output_tokens, **more)


def within_its_hold(call):
    assert not call.HasField("overrun")
    assert not call.estimated
    return call.charge.nano_usd


@pytest.mark.parametrize(
    ("route", "model", "nano_usd"),
    [
        ("chat", GPT, 10 * 2000 + 20 * 200 + 10 * 2500 + 20 * 10_000),
        ("responses", GPT, 10 * 2000 + 20 * 200 + 10 * 2500 + 20 * 10_000),
        ("messages", CLAUDE, 10 * 5000 + 20 * 500 + 10 * 6250 + 20 * 25_000),
        ("messages", f"{CLAUDE}-20260701", 10 * 5000 + 20 * 500 + 10 * 6250 + 20 * 25_000),
        # The crate lacks these two.
        ("responses", "gpt-6.3-astra", 10 * 8000 + 20 * 400 + 10 * 10_000 + 20 * 40_000),
        ("messages", "claude-sonnet-5-6-20261201", 10 * 2000 + 20 * 100 + 10 * 2500 + 20 * 10_000),
        ("chat", "named", 10 * 100 + 20 * 10 + 10 * 125 + 20 * 500),
        ("chat", "routed", 10 * 2000 + 20 * 200 + 10 * 2500 + 20 * 10_000),
        ("chat", "gemini", 20 * 1500 + 20 * 150 + 20 * 9000),
        ("chat", "discounted", 30 * 1000 + 10 * 1250 + 20 * 3000),
    ],
)
def test_a_dollar_budget_works_at_the_listed_price_unless_the_config_has_one(meter, route, model, nano_usd):
    written = {"cache_write_tokens": 10, "cached_tokens": 20}
    details = {"chat": "prompt_tokens_details", "responses": "input_tokens_details"}.get(route)
    answer = used(usage={details: written}) if details else used(**written)
    assert within_its_hold(meter.call(route, model, answer)) == nano_usd


def test_the_models_that_the_official_sdks_name_first_have_a_price(meter):
    def first(names):
        nested = [typing.get_args(each) or [each] for each in typing.get_args(names)]
        return [name for group in nested for name in group if isinstance(name, str)][:8]

    names = first(openai.types.ChatModel) + first(anthropic.types.Model)
    assert len(names) == 16
    assert [name for name in names if not meter.server.api.ListModels(name=name).models[0].prices] == []


@pytest.mark.parametrize("model", ["on-ollama", "on-vllm", "on-llama", "gpt-oss-20b", "qwen3", "gpt-99"])
def test_a_local_or_unknown_model_gets_no_price_from_its_name(meter, model):
    refused = meter.refusal("chat", model)
    assert (refused.code, "usd_per_mtok" in refused.message) == ("unbounded_call", True)
    assert meter.call("chat", model, used(), key=meter.free).charge == pb.Amount(tokens=60, calls=1)


def test_a_server_that_needs_no_key_is_not_taken_for_openai(rig, provider):
    server = rig.server(env={"OPENAI_BASE_URL": provider.base_url})
    [model] = server.api.ListModels(name=GPT).models
    assert (model.price_source, list(model.prices)) == (pb.PRICE_SOURCE_UNSPECIFIED, [])
    assert "names no model" in server.cli("model", "list").stdout


@pytest.mark.parametrize(
    ("input_tokens", "nano_usd"), [(272_000, 272_000 * 2000 + 200_000), (272_001, 272_001 * 4000 + 300_000)]
)
def test_long_input_is_held_at_its_dearer_price_and_charged_at_the_one_that_applied(
    meter, input_tokens, nano_usd
):
    images = [{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}] * 8
    call = meter.call("chat", GPT, used(input_tokens), messages=user(images))
    assert call.hold.nano_usd == (call.hold.tokens - 100) * 5000 + 100 * 15_000
    assert within_its_hold(call) == nano_usd


@pytest.mark.parametrize(
    ("asked", "served", "held_percent", "charged_percent"),
    [
        (None, "default", 100, 100),
        ("default", "default", 100, 100),
        ("priority", "priority", 200, 200),
        ("fast", "priority", 200, 200),
        ("priority", "default", 200, 100),
        ("priority", None, 200, 200),
        ("auto", "priority", 200, 200),
        ("flex", "flex", 100, 50),
        ("flex", "default", 100, 100),
    ],
)
def test_a_hold_takes_the_dearest_tier_in_reach_and_the_charge_the_one_served(
    meter, asked, served, held_percent, charged_percent
):
    call = meter.call("chat", GPT, used(extra={"service_tier": served}), service_tier=asked)
    assert call.hold.nano_usd * 100 == ((call.hold.tokens - 100) * 2500 + 100 * 10_000) * held_percent
    assert within_its_hold(call) * 100 == (40 * 2000 + 20 * 10_000) * charged_percent


def test_an_account_that_gets_priority_unasked_is_held_for_it_once_that_is_seen(meter):
    first, second = [
        meter.call("chat", "upgraded", used(extra={"service_tier": "priority"})) for _ in range(2)
    ]
    assert first.charge.nano_usd == second.charge.nano_usd == 40 * 4000 + 20 * 20_000
    assert second.hold.nano_usd == 2 * first.hold.nano_usd


@pytest.mark.parametrize(
    ("route", "model", "fields", "standard"),
    [
        ("responses", GPT, {"service_tier": "ultrafast"}, 40 * 2000 + 20 * 10_000),
        ("chat", "discounted", {"service_tier": "priority"}, 40 * 1000 + 20 * 3000),
        ("messages", CLAUDE, {"speed": "fast"}, 40 * 5000 + 20 * 25_000),
    ],
)
def test_a_tier_without_a_known_price_is_refused_under_dollars_and_else_estimated(
    meter, route, model, fields, standard
):
    [(field, tier)] = fields.items()
    refused = meter.refusal(route, model, **fields)
    assert (refused.code, field in refused.message, tier in refused.message) == ("unbounded_call", True, True)
    call = meter.call(route, model, used(extra={"service_tier": None}), key=meter.free, **fields)
    assert (call.estimated, call.charge.nano_usd) == (True, 2 * standard)


@pytest.mark.parametrize(("served", "nano_usd"), [("fast", 40 * 8000 + 20 * 40_000), ("standard", 560_000)])
def test_the_config_can_price_a_tier(meter, served, nano_usd):
    call = meter.call("messages", "tiered", used(usage={"speed": served}), speed="fast")
    assert within_its_hold(call) == nano_usd


def test_fast_mode_is_priced_where_the_list_has_it(meter):
    call = meter.call("messages", "claude-opus-5-6", used(usage={"speed": "fast"}), speed="fast")
    assert within_its_hold(call) == 40 * 8000 + 20 * 40_000


def test_inference_kept_in_the_us_costs_a_tenth_more(meter):
    call = meter.call("messages", CLAUDE, used(usage={"inference_geo": "us"}), inference_geo="us")
    assert within_its_hold(call) == 40 * 5500 + 20 * 27_500
    assert call.hold.nano_usd == (call.hold.tokens - 100) * 11_000 + 100 * 27_500
    assert "inference_geo" in meter.refusal("messages", CLAUDE, inference_geo="moon").message


def test_the_twelve_hour_cache_is_held_for_and_charged(meter):
    details = {"cached_tokens": 0, "cache_write_tokens": 40}
    details["cache_write_tokens_details"] = {"ttl_12h_tokens": 30, "ttl_30m_tokens": 10}
    answer = used(usage={"input_tokens_details": details})
    call = meter.call("responses", GPT, answer, prompt_cache_options={"ttl": "12h"})
    assert call.hold.nano_usd == (call.hold.tokens - 100) * 5000 + 100 * 10_000
    assert within_its_hold(call) == 30 * 5000 + 10 * 2500 + 20 * 10_000


def test_audio_has_prices_of_its_own(meter):
    heard = user([{"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}])
    speech = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "wav"}}
    usage = {
        "prompt_tokens_details": {"audio_tokens": 990},
        "completion_tokens_details": {"audio_tokens": 95},
    }
    call = meter.call("chat", "speaker", used(1000, 100, usage=usage), messages=heard, **speech)
    assert within_its_hold(call) == 10 * 2500 + 990 * 32_000 + 5 * 10_000 + 95 * 64_000
    assert "audio_output" in meter.refusal("chat", "discounted", **speech).message


def test_searches_and_advisors_are_charged_at_their_own_prices(meter):
    counts = {"cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}
    iterations = [
        {"type": "message", "input_tokens": 40, "output_tokens": 20, **counts},
        {
            "type": "advisor_message",
            "model": "claude-fable-5",
            "input_tokens": 300,
            "output_tokens": 7,
            **counts,
        },
    ]
    answer = used(usage={"iterations": iterations, "server_tool_use": {"web_search_requests": 3}})
    call = meter.call("messages", CLAUDE, answer, key=meter.free)
    assert call.charge.nano_usd == 40 * 5000 + 20 * 25_000 + 300 * 10_000 + 7 * 50_000 + 3 * 10_000_000


@pytest.mark.parametrize(
    ("model", "usage", "nano_usd"),
    [
        ("routed", {"cost": 0.000123}, 123_000),
        (
            "routed",
            {"cost": 1e-6, "is_byok": True, "cost_details": {"upstream_inference_cost": 2e-5}},
            21_000,
        ),
        ("grok", {"cost_in_usd_ticks": 777_771}, 77_778),
        ("named", {"cost": 0.0}, 40 * 100 + 20 * 500),
    ],
)
def test_a_cost_that_openrouter_or_xai_states_is_charged_in_place_of_the_list(meter, model, usage, nano_usd):
    assert within_its_hold(meter.call("chat", model, used(usage=usage))) == nano_usd


def test_a_proxy_is_sent_the_cap_in_the_field_that_the_model_takes(meter):
    for model, field in [
        (GPT, "max_completion_tokens"),
        ("o3", "max_completion_tokens"),
        ("qwen3", "max_tokens"),
    ]:
        meter.call("chat", model, key=meter.free)
        assert [name for name in meter.provider.calls[-1].body if name.startswith("max_")] == [field]


def test_the_list_shows_each_model_its_price_and_where_that_came_from(meter):
    lines = meter.server.cli("model", "list").stdout.splitlines()
    rows = {cells[0]: cells[1:] for cells in (re.split(r"\s{2,}", line) for line in lines)}
    source = f"built-in list of {meter.server.api.ListModels(page_size=1).price_list_date}"
    assert re.fullmatch(r"built-in list of 20\d\d-\d\d-\d\d", source)
    assert rows["discounted"] == ["own", GPT, "$1.00", "$1.00", "$3.00", "config"]
    assert rows["on-ollama"] == ["ollama", GPT, "-", "-", "-", "no price"]
    assert rows[CLAUDE] == ["anthropic", "-", "$5.00", "$0.50", "$25.00", source]
    assert rows[GPT] == [
        "openai",
        "-",
        "$2.00",
        "$0.20",
        "$10.00",
        source,
        "over 272000: $4.00 in, $15.00 out",
    ]
    assert "gpt-oss-20b" not in rows


def test_the_list_has_the_prices_of_the_tier_that_a_models_options_ask_for(rig):
    config = '[providers.p]\npreset = "anthropic"\nbase_url = "http://' + CLOSED_ADDRESS + '"\n'
    for name, model, keys in [
        ("listed", "claude-opus-5-6", ""),
        ("configured", CLAUDE, "tiers.fast = { input = 9, output = 41 }"),
        ("unknown", CLAUDE, ""),
    ]:
        config += f'[models.{name}]\nprovider = "p"\nname = "{model}"\noptions.speed = "fast"\n{keys}\n'
    lines = rig.server(config).cli("model", "list").stdout.splitlines()
    rows = {cells[0]: cells[3:7] for cells in (re.split(r"\s{2,}", line) for line in lines)}
    assert (rows["listed"][0], rows["listed"][2]) == ("$8.00", "$40.00")
    assert rows["configured"] == ["$9.00", "$9.00", "$41.00", "config"]
    assert rows["unknown"] == ["-", "-", "-", "no price"]


def test_the_list_can_be_read_in_pages_or_for_one_name(meter):
    names, token = [], ""
    while True:
        page = meter.server.api.ListModels(page_size=25, page_token=token)
        names += [model.name for model in page.models]
        if not (token := page.next_page_token):
            break
    assert names == sorted(model["name"] for model in meter.server.cli_json("model", "list"))
    [dated] = meter.server.cli_json("model", "list", f"{CLAUDE}-20260701")
    assert dated["provider"] == "anthropic"


def test_an_attempt_sees_only_the_models_that_it_may_call(shared_rig, meter):
    key = attempt(shared_rig, meter.server)[1].api_key
    assert [model.name for model in meter.server.api.ListModels(key=key).models] == [CLAUDE, "named"]
    assert "allow_models" in refusal(meter.server.api.ListModels, name=GPT, key=key).message


def test_the_python_clients_list_the_models(meter):
    async def asynchronously():
        async with AsyncClient(meter.server.address, meter.free) as client:
            return await client.models()

    with Client(meter.server.address, meter.free) as client:
        models = client.models()
    assert models == asyncio.run(asynchronously())
    by_name = {model.name: model for model in models}
    assert [by_name[name].price_source for name in ("discounted", GPT, "on-vllm")] == [
        "config",
        "built_in",
        "",
    ]
    bands = [(each.above_input_tokens, each.input, each.output) for each in by_name[GPT].prices]
    assert bands == [(0, 2 * 10**9, 10 * 10**9), (272_000, 4 * 10**9, 15 * 10**9)]
