"""Large requests and replies share budgets of memory. They wait for each other, and never for ever."""

import contextlib
import json
import select
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from harness.api import Refusal, pb
from harness.provider import Answer, Gate
from harness.server import output_of
from harness.waiting import PATIENCE, until

from security import web
from security.caps import MIB
from security.cast import INSTANT, begin_attempt

pytestmark = pytest.mark.stores("sqlite")

LARGE = json.dumps("x" * 300_000)


def raw_request(server, head, body=b""):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(PATIENCE)
    connection.connect(("127.0.0.1", server.port))
    connection.sendall(f"{head}\r\nhost: localhost\r\n\r\n".encode() + body)
    return connection


def times_out(call, **fields):
    try:
        call(timeout=0.5, **fields)
    except grpc.RpcError as error:
        return error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    return False


@contextlib.contextmanager
def stalled_senders(server):
    """Three requests that announce all of the budget for requests, and then send little."""
    head = f"POST /v1/tasks HTTP/1.1\r\ncontent-length: {16 * MIB}"
    with contextlib.ExitStack() as stack:
        senders = [stack.enter_context(raw_request(server, head, b" " * 20_000)) for _ in range(3)]
        until(lambda: times_out(server.api.SubmitTask, plan=INSTANT, input_json=LARGE), "the budget to fill")
        yield senders


def test_senders_that_stall_hold_up_no_small_request_and_make_way_for_a_large_one(rig):
    server = rig.server()
    with stalled_senders(server) as senders:
        assert server.run(INSTANT).status == pb.TASK_STATUS_SUCCEEDED
        assert server.api.RunTask(plan=INSTANT, input_json=LARGE).task.status == pb.TASK_STATUS_SUCCEEDED
        # One makes enough room, and it can be any of them.
        answered, _, _ = select.select(senders, [], [], PATIENCE)
        assert answered and b" 503 " in answered[0].recv(100)


def test_a_worker_keeps_its_lease_while_its_result_waits_for_room(rig):
    server = rig.server('[server]\nlease = "2s"')
    worker, assignment = begin_attempt(rig, server, retries=0)
    with stalled_senders(server):
        assert not worker.answer(assignment, output_json=LARGE).stale
    assert server.wait(assignment.message.task_id).status == pb.TASK_STATUS_SUCCEEDED


def test_a_queue_on_one_connection_is_bounded_and_starves_nobody(rig):
    server = rig.server()
    with stalled_senders(server):
        calls = [server.api.RunTask(plan=INSTANT, input_json=LARGE, future=True) for _ in range(80)]
        until(lambda: sum(call.done() for call in calls) >= 16, "those beyond the queue to be refused")
        assert server.run(INSTANT).status == pb.TASK_STATUS_SUCCEEDED
        body = {"plan": INSTANT, "input": "x" * 8 * MIB}
        assert web.fetch(server, "POST", "/v1/tasks", body).status == 429
    refusals = [Refusal.of(call.exception()) for call in calls if call.exception()]
    assert len(refusals) == 16
    assert all(refused.reason == "OVERLOADED" and refused.retry_delay for refused in refusals)


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_a_call_that_waits_for_its_task_gives_its_bytes_back(rig, protocol):
    server = rig.server()
    worker = rig.raw_worker(server, {"echo": {"slots": 5}})
    plan = "steps: {a: {agent: echo, input: 1}}\noutput: ${{ steps.a.output }}"
    text = "x" * 12 * MIB

    def run():
        if protocol == "grpc":
            return output_of(server.run(plan, text))
        reply = web.fetch(server, "POST", "/v1/tasks?wait=true", {"plan": plan, "input": text})
        return json.loads(reply.body)["output"]

    with ThreadPoolExecutor(5) as pool:
        runs = [pool.submit(run) for _ in range(5)]
        for assignment in [worker.take() for _ in runs]:
            worker.answer(assignment, output_json=LARGE)
        assert [each.result() for each in runs] == [json.loads(LARGE)] * 5


def test_a_body_without_a_length_is_read_whole(rig):
    server = rig.server()
    body = json.dumps({"plan": "steps: {a: {value: 1}}\noutput: ${{ input }}", "input": "x" * MIB}).encode()
    reply = web.fetch(server, "POST", "/v1/tasks?wait=true", iter([body[:100], body[100:]]))
    assert json.loads(reply.body)["output"] == "x" * MIB


def test_a_reader_that_stalls_makes_way_for_the_next(rig):
    server = rig.server()
    task = server.run("steps: {a: {value: 1}}\noutput: ${{ input }}", "x" * 15 * MIB)
    with raw_request(server, f"GET /v1/tasks/{task.task_id} HTTP/1.1") as stalled:
        assert b" 200 " in stalled.recv(100)
        assert server.run(INSTANT).status == pb.TASK_STATUS_SUCCEEDED
        assert server.task(task.task_id).output_json == task.output_json
        received = sum(map(len, iter(lambda: stalled.recv(MIB), b"")))
        assert received < 15 * MIB


def test_model_calls_in_flight_are_bounded_in_bytes_and_hold_up_no_submission(rig, provider):
    server = rig.server(provider.config())
    gate = Gate()
    provider.answer = Answer(gate=gate)
    text = "x" * 12 * MIB
    conversation = {"model": "small", "messages_json": json.dumps([{"role": "user", "content": text}])}
    calls = [server.api.Chat(conversation=conversation, future=True) for _ in range(2)]
    until(lambda: provider.in_flight == 2)
    plan = {
        "agents": {"solo": {"model": "small"}},
        "steps": {"a": {"agent": "solo", "input": "${{ input }}"}},
    }
    task_id = server.submit({**plan, "budget": {"calls": 1}}, text)
    calls.append(server.api.Chat(conversation=conversation, future=True))
    medium = {"model": "small", "messages_json": json.dumps([{"role": "user", "content": text[: 9 * MIB]}])}
    assert times_out(server.api.Chat, conversation=medium)

    gate.open()
    assert [call.result().reply.text for call in calls] == ["ok"] * 3
    assert server.wait(task_id).status == pb.TASK_STATUS_SUCCEEDED
    assert provider.peak == 2
