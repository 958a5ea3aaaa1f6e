"""Each preset sends the output cap where its provider honours it, and knows which errors are final."""

import pytest
from harness.provider import Answer

from gateway.books import ended_call
from gateway.callers import CHAT, MESSAGES, RESPONSES, chat, openai_client, user

pytestmark = pytest.mark.stores("sqlite")

CAP_FIELDS = {"max_tokens", "max_completion_tokens", "max_output_tokens"}


def serve(rig, provider, preset, more=""):
    return rig.server(
        f'[providers.it]\npreset = "{preset}"\nbase_url = "{provider.base_url}"\n'
        f'api_key_env = "KEY"\n{more}\n'
        '[models.small]\nprovider = "it"\nmax_tokens = 77\n',
        env={"KEY": "the-providers-key"},
    )


def caps(call):
    return {name: value for name, value in call.body.items() if name in CAP_FIELDS}


@pytest.mark.parametrize(
    ("preset", "honoured", "rejected"),
    [
        ("openai", "max_completion_tokens", "max_tokens"),
        ("deepseek", "max_tokens", None),
        ("dashscope", "max_tokens", None),
        ("ollama", "max_tokens", None),
        ("vllm", "max_tokens", None),
        ("llama.cpp", "max_tokens", None),
    ],
)
def test_the_cap_is_sent_in_the_field_that_the_provider_honours(rig, provider, preset, honoured, rejected):
    completions = openai_client(serve(rig, provider, preset)).chat.completions
    for asked, cap in [({"max_tokens": 11}, 11), ({"max_completion_tokens": 22}, 22), ({}, 77)]:
        completions.create(model="small", messages=user(), **asked)
        sent = caps(provider.calls[-1])
        assert sent[honoured] == cap
        assert set(sent.values()) == {cap}
        assert rejected not in sent


def test_dashscopes_thinking_has_a_cap_of_its_own_which_is_held_too(rig, provider):
    server = serve(rig, provider, "dashscope")
    CHAT.ask(server, cap=1000)
    assert provider.calls[0].body["thinking_budget"] == 1000
    assert ended_call(server).hold.tokens > 2000


def test_the_anthropic_preset_speaks_its_api(rig, provider):
    chat(serve(rig, provider, "anthropic"), cap=0)
    [call] = provider.calls
    assert (call.path, caps(call)) == ("/v1/messages", {"max_tokens": 77})
    assert call.headers["x-api-key"] == "the-providers-key"
    assert "anthropic-version" in call.headers


def test_a_response_without_a_cap_gets_the_models(rig, provider):
    openai_client(serve(rig, provider, "openai")).responses.create(model="small", input="hello")
    assert caps(provider.calls[0]) == {"max_output_tokens": 77}


def test_cap_fields_override_the_preset(rig, provider):
    CHAT.ask(serve(rig, provider, "openai", 'cap_fields = ["max_tokens", "num_predict"]'), cap=11)
    [call] = provider.calls
    assert (caps(call), call.body["num_predict"]) == ({"max_tokens": 11}, 11)


def test_two_caps_in_one_request_cannot_pass_the_hold(rig, provider):
    server = serve(rig, provider, "vllm")
    CHAT.ask(server, cap=10, max_completion_tokens=5000)
    assert max(caps(provider.calls[0]).values()) < ended_call(server).hold.tokens


@pytest.mark.parametrize(
    ("preset", "status", "error_type", "final"),
    [
        ("openai", 429, "insufficient_quota", True),
        ("openai", 429, "rate_limit_exceeded", False),
        ("dashscope", 429, "insufficient_quota", False),
        ("dashscope", 400, "Arrearage", True),
        ("deepseek", 402, "unknown_error", True),
        ("ollama", 503, "api_error", False),
        ("anthropic", 529, "overloaded_error", False),
    ],
)
def test_an_error_is_retried_unless_it_is_final_for_that_provider(
    rig, provider, preset, status, error_type, final
):
    server = serve(rig, provider, preset)
    provider.script(Answer(status=status, error_type=error_type, headers={"retry-after": "0"}))
    route = MESSAGES[0] if preset == "anthropic" else CHAT
    if final:
        assert route.refusal(server, model="small").status_code == status
    else:
        assert route.ask(server, model="small") == "ok"
    assert len(provider.calls) == (1 if final else 2)


def test_providers_in_the_environment_serve_models_by_their_own_names(rig, provider):
    env = {"OPENAI_BASE_URL": provider.base_url, "OPENAI_API_KEY": "one"}
    env |= {"ANTHROPIC_BASE_URL": f"http://{provider.address}", "ANTHROPIC_API_KEY": "another"}
    server = rig.server(env=env)
    RESPONSES[0].ask(server, model="qwen3")
    chat(server, model="claude-haiku-4-5")
    first, second = provider.calls
    assert (first.body["model"], first.headers["authorization"]) == ("qwen3", "Bearer one")
    assert (second.path, second.headers["x-api-key"]) == ("/v1/messages", "another")
