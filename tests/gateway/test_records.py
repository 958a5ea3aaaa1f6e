"""Each call is recorded, and a lost attempt's calls are not paid for twice."""

import json

import pytest
from harness.provider import Answer
from harness.server import output_of
from harness.waiting import until

from gateway.books import USUAL, logged, spent
from gateway.callers import CHAT, attempt, both_apis, chat, on_every_route

on_sqlite = pytest.mark.stores("sqlite")
SHORT_LEASE = '[server]\nlease = "3s"\n'
DIGESTS = SHORT_LEASE + 'record_calls = "digests"\n'


def numbered(provider):
    provider.answer = lambda _: Answer(f"answer {len(provider.calls) + 1}")


def lose(rig, server, worker):
    """Ends a worker's attempt as lost, and returns the next attempt's key."""
    worker.close()
    # A worker that comes back without its attempt has lost it, with no lease to wait out.
    return rig.raw_worker(server, ["writer"], worker_id=worker.worker_id).take().api_key


@on_sqlite
@on_every_route
def test_a_call_is_recorded_with_its_request_reply_version_cost_and_latency(rig, provider, route):
    server = rig.server(both_apis(provider))
    provider.answer = Answer("the reply", delay=0.05)
    route.ask(server, "the request")
    [started], [ended] = logged(server, "call.started"), logged(server, "call.ended")
    assert (started.message.type, ended.message.type) == ("model_request", "model_reply")
    assert ended.message.reply_to == started.message.message_id
    for event, text in [(started, "the request"), (ended, "the reply")]:
        assert text in server.api.GetPayload(task_id=event.task_id, digest=event.message.payload.digest).json
    call = ended.call
    assert (call.call_id, call.hold) == (started.call.call_id, started.call.hold)
    assert (call.model, call.model_version) == (route.model, f"{route.model}-001")
    assert (call.input_tokens, call.output_tokens, call.charge) == (10, 5, USUAL)
    assert call.latency.ToMilliseconds() >= 50


@pytest.mark.parametrize("kept", [True, False])
def test_with_digests_only_no_request_or_reply_is_kept(rig, provider, kept):
    server = rig.server(("" if kept else DIGESTS) + provider.config())
    provider.answer = Answer("a-private-reply")
    worker, assignment = attempt(rig, server)
    CHAT.ask(server, "a-private-request", key=assignment.api_key)
    CHAT.ask(server, "a-private-request")
    worker.succeed(assignment)

    events = logged(server, "call", 4)
    assert all(event.message.payload.digest for event in events)
    places = [str(events).encode(), json.dumps(server.audit()).encode()]
    if rig.store.kind == "sqlite":
        places.append(b"".join(path.read_bytes() for path in rig.directory.glob("ripieno.db*")))
    for place in places:
        assert (b"a-private-request" in place, b"a-private-reply" in place) == (kept, kept)
    assert spent(server).calls == 2
    assert list(server.api.VerifyAudit().flaws) == []


def test_a_killed_workers_call_is_answered_from_the_record_at_no_charge(rig, provider):
    numbered(provider)
    server = rig.server(SHORT_LEASE + provider.config())
    first = rig.worker(server)
    task_id = server.submit("name: t\nsteps: {a: {agent: echo, input: {chat: {text: hi}, gate: g}}}")
    server.event(task_id, "call.ended")
    first.kill()
    rig.worker(server).open_gate("g")

    task = server.wait(task_id)
    assert output_of(task) == {"a": "answer 1"}
    assert (len(provider.calls), task.spent) == (1, USUAL)
    assert [event.attempt for event in server.events(task_id, "call.reused")] == [2]


@on_sqlite
@on_every_route
def test_an_official_client_is_answered_from_the_record_too(rig, provider, route):
    numbered(provider)
    server = rig.server(both_apis(provider))
    worker, assignment = attempt(rig, server)
    assert route.ask(server, key=assignment.api_key) == "answer 1"
    until(lambda: spent(server).calls)
    assert route.ask(server, key=lose(rig, server, worker)) == "answer 1"
    assert (len(provider.calls), spent(server)) == (1, USUAL)


def test_recorded_answers_are_reused_once_each_and_only_for_the_same_request(rig, provider):
    numbered(provider)
    server = rig.server(provider.config())
    worker, assignment = attempt(rig, server)
    before = [chat(server, key=assignment.api_key).reply.text for _ in range(2)]
    key = lose(rig, server, worker)
    after = [chat(server, text, key=key).reply.text for text in ("another", "hello", "hello", "hello")]
    assert before == ["answer 1", "answer 2"]
    assert after == ["answer 3", "answer 1", "answer 2", "answer 4"]


@pytest.mark.parametrize("ending", ["failure", "rejection"])
def test_after_a_failure_or_a_rejection_the_same_request_is_a_new_call(rig, provider, ending):
    numbered(provider)
    server = rig.server(provider.config())
    worker, assignment = attempt(rig, server, step={"backoff": "1ms", "output_schema": {"type": "integer"}})
    chat(server, key=assignment.api_key)
    if ending == "failure":
        worker.fail(assignment)
    else:
        worker.succeed(assignment, "no integer")
    assert chat(server, key=worker.take().api_key).reply.text == "answer 2"
    assert spent(server).calls == 2


@on_sqlite
def test_with_digests_only_a_lost_attempts_call_is_made_again(rig, provider):
    numbered(provider)
    server = rig.server(DIGESTS + provider.config())
    worker, assignment = attempt(rig, server)
    chat(server, key=assignment.api_key)
    assert chat(server, key=lose(rig, server, worker)).reply.text == "answer 2"
