"""Only the server ends an attempt, and calls that wait for children leave room for those children."""

import contextlib
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from gateway.books import USUAL, ended_call
from gateway.callers import CHAT, attempt, chat
from harness.api import pb, refusal
from harness.provider import Answer, Gate
from harness.waiting import until
from harness.workers import LANGUAGES

pytestmark = pytest.mark.stores("sqlite")


def send(server, assignment, number, **options):
    message = {"agent": "writer", "input_json": json.dumps(number), "request_id": f"r{number}", "wait": True}
    return server.api.SendMessage(key=assignment.api_key, **message, **options)


def test_waiting_child_calls_are_bounded_for_each_attempt_and_leave_room_for_others(rig, provider):
    server = rig.server(provider.config() + "[limits]\nopen_streams = 3")
    worker = rig.raw_worker(server, {"writer": {"slots": 8}})
    server.submit("steps: {a: {agent: writer}}")
    parent = worker.take()
    calls = [send(server, parent, number, future=True) for number in range(3)]
    children = [worker.take() for _ in calls]
    assert refusal(send, server, parent, 3).reason == "OVERLOADED"

    # With the worker's stream, these take all that the submitter's key may have open.
    runs = [server.api.RunTask(plan="steps: {a: {agent: writer}}", future=True) for _ in range(2)]
    others = [worker.take() for _ in runs]
    assert refusal(server.api.ListTasks).reason == "OVERLOADED"

    assert chat(server, key=children[0].api_key).reply.text == "ok"
    nested = send(server, children[0], 4, future=True)
    for assignment in [worker.take(), *children, *others]:
        worker.succeed(assignment, 1)
    assert [call.result().output_json for call in [nested, *calls]] == ["1"] * 4


def test_a_plain_clients_call_is_cut_off_when_its_attempt_ends(rig, provider):
    server = rig.server(provider.config())
    _, assignment = attempt(rig, server)

    provider.answer = Answer(gate=Gate())
    with ThreadPoolExecutor(1) as pool:
        refused = pool.submit(CHAT.refusal, server, key=assignment.api_key)
        until(lambda: provider.calls)
        server.api.CancelTask(task_id=assignment.message.task_id)
        assert refused.result().code == "stale_attempt"
    until(lambda: provider.calls[0].hung_up)
    assert ended_call(server).estimated


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_worker_that_has_lost_its_server_stops_its_handler(rig, language):
    server = rig.server('[server]\nlease = "1s"')
    worker = rig.worker(server, ["echo"], language=language)
    task_id = server.submit("steps: {a: {agent: echo, input: {gate: never}, timeout: 2s}}")
    until(lambda: worker.started(task_id))
    server.kill()
    until(lambda: worker.records("cancelled", task_id))

    server.start()
    worker.open_gate("never")
    assert server.wait(task_id).status == pb.TASK_STATUS_SUCCEEDED


def test_a_paid_reply_is_given_while_the_store_is_locked_and_charged_afterwards(rig, provider):
    server = rig.server(provider.config())
    gate = Gate()
    provider.answer = Answer(gate=gate)
    call = chat(server, future=True)
    until(lambda: provider.calls)
    with contextlib.closing(sqlite3.connect(rig.store.path, timeout=10)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        gate.open()
        assert call.result().reply.text == "ok"
    assert ended_call(server).charge == USUAL


def test_an_attempt_gets_no_reply_that_its_journal_lacks(rig, provider):
    server = rig.server(provider.config())
    worker = rig.raw_worker(server, {"writer": {"slots": 1}})
    task_id = server.submit("steps: {a: {agent: writer}}")
    gate = Gate()
    provider.answer = Answer(gate=gate)
    of_attempt = chat(server, key=worker.take().api_key, future=True)
    of_key = chat(server, future=True)
    until(lambda: len(provider.calls) == 2)
    with contextlib.closing(sqlite3.connect(rig.store.path, timeout=10)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        gate.open()
        assert of_key.result().reply.text == "ok"
        assert not server.api.GetTask(task_id=task_id).task.spent.calls and not of_attempt.done()
    assert of_attempt.result().reply.text == "ok"
    assert server.api.GetTask(task_id=task_id).task.spent.calls == 1
