"""Counting tokens, looking up one model, and embedding many texts at once."""

import anthropic
import openai
import pytest
from harness.provider import Answer

from gateway.books import NOTHING, cost, logged, set_budget, spent
from gateway.callers import ADMIN, anthropic_client, attempt, both_apis, openai_client, user

pytestmark = pytest.mark.stores("sqlite")


@pytest.fixture(scope="module")
def world(shared_rig):
    provider = shared_rig.provider(Answer(input_tokens=42))
    config = both_apis(provider, model_keys='name = "theirs"')
    config += '[models."team/模型"]\nprovider = "scripted"\n[agents.writer]\nallow_models = ["small"]\n'
    return shared_rig.server(config, env=ADMIN), provider


def test_tokens_are_counted_by_the_provider_and_cost_nothing(world):
    server, provider = world
    set_budget(server, "key:admin", calls=0)
    counted = anthropic_client(server, server.key).messages.count_tokens(model="claude", messages=user())
    assert (counted.input_tokens, provider.calls[-1].body) == (42, {"model": "theirs", "messages": user()})
    counted = openai_client(server, server.key).responses.input_tokens.count(model="small", input="hello")
    assert (counted.input_tokens, provider.calls[-1].body) == (42, {"model": "theirs", "input": "hello"})
    assert spent(server, "key:admin") == NOTHING


def test_a_count_that_the_provider_refuses_keeps_its_status_and_words(world):
    server, provider = world
    provider.script(Answer("slow down", status=429, error_type="rate_limit_error"))
    with pytest.raises(anthropic.RateLimitError, match="slow down"):
        anthropic_client(server, server.key).messages.count_tokens(model="claude", messages=user())
    with pytest.raises(anthropic.BadRequestError, match="small"):
        anthropic_client(server, server.key).messages.count_tokens(model="small", messages=user())


@pytest.mark.parametrize(("client", "sdk"), [(openai_client, openai), (anthropic_client, anthropic)])
def test_a_model_is_found_by_its_name(world, client, sdk):
    models = client(world[0], world[0].key).models
    assert [models.retrieve(name).id for name in ("small", "team/模型")] == ["small", "team/模型"]
    with pytest.raises(sdk.NotFoundError, match="did you mean"):
        models.retrieve("smal")


def test_these_routes_keep_to_allow_models(shared_rig, world):
    server, _ = world
    client = anthropic_client(server, attempt(shared_rig, server)[1].api_key)
    with pytest.raises(anthropic.PermissionDeniedError):
        client.messages.count_tokens(model="claude", messages=user())
    with pytest.raises(anthropic.PermissionDeniedError):
        client.models.retrieve("claude")


def test_the_largest_batch_of_embeddings_arrives_and_only_its_digest_is_stored(rig, provider):
    server = rig.server(provider.config())
    provider.answer = Answer(input_tokens=2048)
    reply = openai_client(server).embeddings.create(
        model="small", input=["a"] * 2048, dimensions=3072, encoding_format="base64"
    )
    assert [len(item.embedding) for item in reply.data] == [3072 * 4 * 4 // 3] * 2048
    assert spent(server) == cost(2048, 0)
    [ended] = logged(server, "call.ended")
    assert ended.message.payload.size_bytes > 16 << 20
    assert (ended.message.payload.json, ended.message.payload.preview) == ("", "")
