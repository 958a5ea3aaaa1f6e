"""`ripieno model test` reports what a provider does, and fails when a budget or an agent would suffer."""

import json
from dataclasses import replace

import pytest
from harness.provider import Answer

pytestmark = pytest.mark.stores("sqlite")

CHECKS = ["key", "cap", "usage", "tools", "structured output"]
PARIS = {"city": "Paris"}
MODELS = {
    "generic": "any",
    "openai": "gpt-6-luna",
    "anthropic": "claude-opus-5-5",
    "deepseek": "deepseek-v4-pro",
}


def probe(call):
    if b"Count from" in call.raw:
        return "cap"
    if b"Sunny" in call.raw:
        return "result"
    return "tools" if b"Call get_weather" in call.raw else "structured output"


def capable(changes=None):
    """A reasoning model that does as it is asked, but for `changes` to the answers of some probes."""
    answers = {
        "cap": Answer("", reasoning="One.", reasoning_tokens=16, output_tokens=16, truncated=True),
        "tools": Answer("", reasoning="Hm.", tool_calls=[{"name": "get_weather", "arguments": PARIS}]),
        "result": Answer("It is sunny."),
        "structured output": Answer(json.dumps(PARIS)),
    }

    def answer(call):
        given = replace(answers[probe(call)], input_tokens=40 if "tools" in call.body else 10)
        return replace(given, **(changes or {}).get(probe(call), {}))

    return answer


@pytest.fixture(scope="module")
def providers(shared_rig):
    return {kind: shared_rig.provider(capable(), kind=kind) for kind in MODELS}


@pytest.fixture(scope="module")
def server(shared_rig, providers):
    config = ""
    for kind, provider in providers.items():
        keys = f'name = "{MODELS[kind]}"\nfallback = ["openai"]'
        config += provider.config(kind, name=kind, model_keys=keys)
    return shared_rig.server(config, env=providers["openai"].env)


def results(server, model):
    run = server.cli("--json", "model", "test", model, code=None)
    found = [json.loads(line) for line in run.stdout.splitlines()]
    return run.returncode, {line["check"]: line["result"] for line in found}


@pytest.mark.parametrize("kind", MODELS)
def test_a_provider_that_works_passes(server, providers, kind):
    providers[kind].answer = capable()
    assert results(server, kind) == (0, dict.fromkeys(CHECKS, "ok"))


@pytest.mark.parametrize(
    ("changes", "failed"),
    [
        ({"cap": {"text": "1 2 3", "output_tokens": 60, "reasoning_tokens": 0}}, ["cap"]),
        ({"cap": {"output_tokens": 60, "reasoning_tokens": 50}}, ["cap"]),
        ({"cap": {"text": "one " * 60, "usage": False}}, ["cap", "usage"]),
        ({"result": {"input_tokens": 9000}}, ["usage"]),
        ({"tools": {"text": "No.", "tool_calls": []}}, ["tools"]),
        ({"result": {"text": "No results here.", "status": 400}}, ["tools"]),
        ({"structured output": {"text": "Paris!"}}, ["structured output"]),
    ],
)
def test_each_fault_of_a_provider_is_reported(server, providers, changes, failed):
    providers["generic"].answer = capable(changes)
    assert results(server, "generic") == (1, dict.fromkeys(CHECKS, "ok") | dict.fromkeys(failed, "failed"))


def test_a_bad_key_is_reported_in_the_providers_words_and_no_fallback_answers(server, providers):
    providers["generic"].answer = Answer("Incorrect API key", status=401)
    providers["openai"].calls.clear()
    run = server.cli("model", "test", "generic", code=1)
    assert providers["openai"].calls == []
    assert run.stdout.split()[:2] == ["key", "failed"] and "Incorrect API key" in run.stdout


def test_an_unknown_model_is_the_users_mistake(server):
    assert "generic" in server.cli("model", "test", "generc", code=2).stderr


@pytest.mark.parametrize("budget", [2000, 8000])
def test_a_model_with_a_budget_for_thinking_passes(rig, budget):
    provider = rig.provider(capable(), kind="anthropic")
    thinking = f'{{ type = "enabled", budget_tokens = {budget} }}'
    keys = f'name = "claude-sonnet-4-5"\noptions.thinking = {thinking}\nmax_tokens = 16000'
    server = rig.server(provider.config(model_keys=keys), env=provider.env)
    assert results(server, "small") == (0, dict.fromkeys(CHECKS, "ok"))
    assert any("thinking" in call.body for call in provider.calls)


def test_a_refused_request_is_not_called_a_bad_key(server, providers):
    providers["generic"].answer = Answer("No such option", status=400)
    assert results(server, "generic") == (1, {"request": "failed"})
