"""An answer that is sent again never decides a second wait."""

import concurrent.futures
import contextlib

import grpc
import pytest
from harness.api import pb, refusal
from harness.terminal import Terminal
from harness.waiting import until

from ripieno import Client


def waiting(server, task_id):
    return list(server.api.ListApprovals(task_id=task_id).approvals)


def asking_task(server):
    """A task whose step `fail` waits for a person, and its first wait."""
    task_id = server.submit("steps: {fail: {value: '${{ input.nothing }}', on_failure: ask}}", {})
    return task_id, until(lambda: waiting(server, task_id))[0]


def make_it_wait_again(server, task_id):
    server.wait(task_id)
    server.api.ResumeTask(task_id=task_id)
    return until(lambda: waiting(server, task_id))[0]


def test_a_request_id_counts_once_though_the_step_waits_again_after_a_restart(server):
    task_id, first = asking_task(server)
    answer = {"task_id": task_id, "step": "fail", "request_id": "answer-one"}
    server.api.DecideApproval(**answer)
    second = make_it_wait_again(server, task_id)
    assert (second.step, second.approval_id != first.approval_id) == (first.step, True)
    server.kill()
    server.start()

    server.api.DecideApproval(**answer)
    other = refusal(server.api.DecideApproval, **answer, approved=True, value_json="1")

    assert other.code == "INVALID_ARGUMENT" and "already used" in other.message
    assert waiting(server, task_id) == [second]
    server.api.DecideApproval(**{**answer, "request_id": "answer-two"}, approved=True, value_json="1")
    assert server.wait(task_id).status == pb.TASK_STATUS_SUCCEEDED
    assert "answer-one" not in str(server.audit(task_id))
    server.cli("audit", "verify")


@contextlib.contextmanager
def losing_the_first_reply(server, meanwhile):
    """The address of a relay that passes `DecideApproval` on, and the list of the requests that it got."""
    requests = []

    def decide(request, context):
        requests.append(request)
        reply = server.api.DecideApproval(request)
        if len(requests) == 1:
            meanwhile()
            context.abort(grpc.StatusCode.UNAVAILABLE, "the reply was lost")
        return reply

    method = grpc.unary_unary_rpc_method_handler(
        decide, pb.DecideApprovalRequest.FromString, pb.DecideApprovalResponse.SerializeToString
    )
    service = grpc.method_handlers_generic_handler("ripieno.v1.TaskService", {"DecideApproval": method})
    relay = grpc.server(concurrent.futures.ThreadPoolExecutor(4), [service])
    port = relay.add_insecure_port("127.0.0.1:0")
    relay.start()
    try:
        yield f"127.0.0.1:{port}", requests
    finally:
        relay.stop(None)


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("caller", ["cli", "python"])
def test_a_client_that_retries_its_answer_leaves_the_next_wait_open(server, caller):
    task_id, _ = asking_task(server)

    with losing_the_first_reply(server, lambda: make_it_wait_again(server, task_id)) as (address, requests):
        if caller == "cli":
            server.cli("task", "reject", task_id, "fail", env={"RIPIENO_SERVER": f"{address},{address}"})
        else:
            with Client(f"{address},{address}") as client:
                client.task(task_id).reject("fail")

    assert len(requests) == 2 and len(waiting(server, task_id)) == 1


@pytest.mark.stores("sqlite")
def test_the_terminal_asks_again_when_a_sentence_only_starts_with_no(rig, server):
    plan = rig.write("sign.yaml", "steps: {sign: {approval: Pay?}}")
    with contextlib.closing(Terminal()) as terminal:
        run = rig.background_cli(server, "run", plan, stdin=terminal.device, stderr=terminal.device)
        until(lambda: terminal.rows("approve?"))
        terminal.type("no problem")
        until(lambda: terminal.rows("either way"))
        terminal.type("y checked")

        assert run.wait() == 0
    assert '"approved":true,"comment":"checked"' in run.stdout
