"""An account or key that cannot be used leads to the fallback at once, whatever status says so."""

import pytest
from harness.provider import Answer

from gateway.callers import chat

pytestmark = pytest.mark.stores("sqlite")

FINAL = [
    (
        "anthropic",
        400,
        "invalid_request_error",
        "Your credit balance is too low to access the Anthropic API.",
    ),
    ("anthropic", 400, "invalid_request_error", "You have reached your specified API usage limits."),
    ("openai", 429, "credit_balance_exhausted", "No credit."),
    ("openai", 429, "project_spend_limit_exceeded", "Over the limit."),
    ("openai", 400, "billing_hard_limit_reached", "Over the limit."),
    ("gemini", 400, "INVALID_ARGUMENT", "API key not valid."),
    ("gemini", 429, "RESOURCE_EXHAUSTED", "GenerateRequestsPerDayPerProjectPerModel-FreeTier"),
    ("xai", 429, "exhausted", "Your team has either used all available credits or reached its limit."),
    ("groq", 400, "blocked_api_access", "Blocked."),
    ("openrouter", 402, "error", "Insufficient credits."),
    ("dashscope", 400, "Arrearage", "Access denied."),
    # A proxy passes on the error of the provider behind it.
    ("generic", 400, "invalid_request_error", "AnthropicException: Your credit balance is too low."),
]


@pytest.fixture(scope="module")
def world(shared_rig):
    providers = {kind: shared_rig.provider(kind=kind) for kind, *_ in FINAL}
    spare = shared_rig.provider(Answer("from the spare"))
    config = spare.config("spare", name="spare")
    for kind, provider in providers.items():
        api = "anthropic" if kind == "anthropic" else "openai"
        config += provider.config(kind, name=kind, api=api, model_keys='fallback = ["spare"]')
    return shared_rig.server(config, env=providers["openai"].env), providers


@pytest.mark.parametrize(("kind", "status", "error_type", "message"), FINAL)
def test_a_final_error_is_not_retried_and_the_fallback_answers(world, kind, status, error_type, message):
    server, providers = world
    provider = providers[kind]
    provider.answer, before = Answer(message, status=status, error_type=error_type), len(provider.calls)
    assert chat(server, model=kind).reply.text == "from the spare"
    assert [call.answer for call in provider.calls[before:]] == [provider.answer]
