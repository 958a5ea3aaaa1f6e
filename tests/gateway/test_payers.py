"""The key decides who pays, and which models may be called."""

import sys
from pathlib import Path

import pytest
from harness.api import pb, refusal
from harness.provider import Answer

from gateway.books import NOTHING, USUAL, logged, set_budget, spent
from gateway.callers import (
    ADMIN,
    CHAT,
    CHATS,
    MESSAGES,
    RESPONSES,
    attempt,
    both_apis,
    chat,
    client_key,
    on,
    openai_client,
)


def times(count):
    return pb.Amount(tokens=count * USUAL.tokens, nano_usd=count * USUAL.nano_usd, calls=count)


@pytest.fixture
def server(rig, provider):
    return rig.server(both_apis(provider), env=ADMIN)


def test_an_attempts_key_charges_its_step_task_agent_and_submitter_on_every_route(rig, server):
    worker, assignment = attempt(rig, server, key=client_key(server, "alice"))
    for route in [*CHATS, *RESPONSES, *MESSAGES]:
        assert route.ask(server, str(route), key=assignment.api_key) == "ok"
    openai_client(server, assignment.api_key).embeddings.create(model="small", input="hello")
    worker.succeed(assignment)

    task_id = assignment.message.task_id
    events = server.events(task_id, "call.ended")
    assert [(event.step, event.agent, event.attempt) for event in events] == [("write", "writer", 1)] * 7
    total = pb.Amount(tokens=6 * 15 + 10, nano_usd=6 * 20_000 + 10_000, calls=7)
    assert server.steps(task_id)["write"].spent == server.task(task_id).spent == total
    assert spent(server, "agent:writer") == spent(server, "key:alice") == total


def test_a_clients_key_charges_that_key_alone_on_every_route(server):
    alice, bob = client_key(server, "alice"), client_key(server, "bob")
    for route in [*CHATS, *RESPONSES, *MESSAGES]:
        assert route.ask(server, key=alice) == "ok"
    openai_client(server, bob).embeddings.create(model="small", input="hello")
    assert spent(server, "key:alice") == times(6)
    assert spent(server, "key:bob").calls == 1
    assert spent(server, "key:admin") == NOTHING
    [event] = logged(server, "call.ended")
    assert (event.task_id[:7], event.message.receiver) == ("@calls-", "@key:alice")


@pytest.mark.stores("sqlite")
def test_official_clients_in_a_handler_need_only_the_contexts_address_and_key(rig, server, provider):
    provider.script(Answer("from one"), Answer("from the other"))
    rig.process(sys.executable, Path(__file__).with_name("foreign_agent.py"), env=server.client_env)
    task = server.run("name: t\nsteps: {write: {agent: writer, input: {}, retries: 0}}")
    assert task.output_json.replace(" ", "") == '{"write":["fromone","fromtheother"]}', task
    assert spent(server, "agent:writer") == times(2)


def test_new_agent_names_do_not_get_round_the_budget_of_the_key_that_submits(rig, server, provider):
    key = client_key(server, "alice")
    set_budget(server, "key:alice", calls=2)
    CHAT.ask(server, key=key)
    chat(server, key=attempt(rig, server, "first", key=key)[1].api_key)

    refused = refusal(chat, server, key=attempt(rig, server, "second", key=key)[1].api_key)
    assert refused.reason == "BUDGET_EXHAUSTED"
    assert "key:alice" in refused.message
    assert CHAT.refusal(server, key=key).status_code == 402
    assert len(provider.calls) == 2


@on(CHAT, MESSAGES[0])
def test_an_attempts_key_dies_with_it(rig, server, provider, route):
    worker, assignment = attempt(rig, server)
    worker.succeed(assignment)
    error = route.refusal(server, key=assignment.api_key)
    assert (error.status_code, error.response.json()["error"]["code"]) == (401, "stale_attempt")
    assert provider.calls == []


@pytest.mark.stores("sqlite")
def test_a_dead_attempts_key_is_not_taken_for_an_anonymous_one(rig, provider):
    server = rig.server(provider.config())
    worker, assignment = attempt(rig, server)
    worker.succeed(assignment)
    assert CHAT.refusal(server, key=assignment.api_key).code == "stale_attempt"


@pytest.mark.stores("sqlite")
@on(CHAT, MESSAGES[0])
def test_the_provider_sees_its_own_key_and_never_the_callers(rig, provider, route):
    config = both_apis(provider, provider_keys='api_key_env = "THEIRS"')
    server = rig.server(config, env={**ADMIN, "THEIRS": "the-providers-key"})
    key = client_key(server, "alice")
    route.ask(server, key=key)
    headers = provider.calls[0].headers
    if route is CHAT:
        assert headers["authorization"] == "Bearer the-providers-key"
    else:
        assert headers["x-api-key"] == "the-providers-key"
    assert key not in str(headers)


@pytest.mark.stores("sqlite")
def test_an_agent_calls_and_sees_only_its_allowed_models(rig, provider):
    agents = '[agents."*"]\nallow_models = ["small"]\n[agents.chief]\nallow_models = ["small", "claude"]'
    server = rig.server(both_apis(provider) + agents)
    intern, chief = (attempt(rig, server, name)[1].api_key for name in ("intern", "chief"))

    error = MESSAGES[0].refusal(server, key=intern)
    assert error.status_code == 403
    assert "allow_models" in error.message
    assert refusal(chat, server, model="claude", key=intern).reason == "PERMISSION_DENIED"
    assert [model.id for model in openai_client(server, intern).models.list()] == ["small"]
    assert provider.calls == []
    assert CHAT.ask(server, key=intern) == MESSAGES[0].ask(server, key=chief) == "ok"
