"""Signals, questions, approvals and sleep, as steps and as any worker sees them."""

import contextlib
import json
import uuid

import pytest
from durable.raw import Attempt
from harness.api import pb, refusal
from harness.server import output_of
from harness.terminal import Terminal
from harness.waiting import PATIENCE, until
from security import web
from security.cast import WITH_KEYS, create_key

CONFIG = """
[server]
suspend_after = "100ms"
public_url = "https://agents.example.com/"
[limits]
unread_signals = 3
"""


@pytest.fixture(scope="module")
def node(shared_rig):
    return shared_rig.server(CONFIG, env=WITH_KEYS)


@pytest.fixture(scope="module")
def owner(node):
    return create_key(node, "owner", "client")


def begin(rig, server, **step):
    agent = f"a{uuid.uuid4().hex}"
    worker = rig.raw_worker(server, [agent])
    return server.submit({"steps": {"a": {"agent": agent, "retries": 0, **step}}}), Attempt(server, worker)


def suspend(attempt):
    id = attempt.assignment.attempt_id
    offers = until(lambda: [offer for offer in attempt.worker.offers if offer.attempt_id == id], "an offer")
    attempt.release(offers[-1].offer_id)
    return offers[-1]


def asked(server, task_id, count=1):
    return until(
        lambda: (found := server.api.ListApprovals(task_id=task_id).approvals)[count - 1 :] and found
    )


def test_steps_take_signals_in_order_whether_they_come_early_or_late(server):
    plan = """
    steps:
      gate: {wait: go}
      first: {wait: 构建, after: gate}
      second: {wait: 构建, after: first}
      nap: {sleep: "${{ input }}", after: second}
    """
    task_id = server.submit(plan, "10ms")
    for value, id in [(1, "a"), (9, "a"), (2, "b")]:
        server.cli("task", "signal", task_id, "构建", "--value", str(value), "--id", id)
    task = server.task(task_id)
    assert task.status == pb.TASK_STATUS_WAITING and '"go"' in task.waiting_for[0]
    server.kill()
    server.start()

    assert web.fetch(server, "POST", f"/v1/tasks/{task_id}/signals/go", b"plain text").status == 200
    assert output_of(server.wait(task_id)) == {"gate": "plain text", "first": 1, "second": 2, "nap": None}
    server.api.SignalTask(task_id=task_id, name="构建", signal_id="a")
    assert "has ended" in refusal(server.api.SignalTask, task_id=task_id, name="go").message


def test_unread_signals_are_bounded(node):
    task_id = node.submit("steps: {a: {wait: go}}")
    for _ in range(3):
        node.api.SignalTask(task_id=task_id, name="other")

    assert "limits.unread_signals" in refusal(node.api.SignalTask, task_id=task_id, name="other").message
    node.api.SignalTask(task_id=task_id, name="go", value_json="7")
    assert output_of(node.wait(task_id)) == {"a": 7}


@pytest.mark.parametrize(
    ("step", "problem"),
    [("sleep: soon", "not a duration"), ("sleep: 1h, timeout: 1m", "means nothing"), ("wait: [a]", "text")],
)
def test_a_wrong_wait_is_refused_with_its_plan(node, step, problem):
    assert problem in refusal(node.submit, f"steps: {{a: {{{step}}}}}").message


def test_a_wait_for_a_signal_times_out(node):
    error = node.run("steps: {a: {wait: go, timeout: 10ms}}").error
    assert error.code == "timeout" and '"go"' in error.message


def test_an_owner_answers_questions_and_cannot_approve_that_way(node, owner):
    plan = """
    steps:
      sign: {approval: "Pay?"}
      count: {question: "多少?", output_schema: {type: integer}}
      name: {question: "Who?"}
    output: ["${{ steps.count.output }}", "${{ steps.name.output }}", "${{ steps.sign.output.approved }}"]
    """
    task_id = node.submit(plan, key=owner)
    answer = lambda **fields: node.api.AnswerQuestion(task_id=task_id, key=owner, **fields)  # noqa: E731
    assert json.loads(asked(node, task_id, 3)[1].schema.json) == {"type": "integer"}

    assert "several open questions" in refusal(answer, value_json="1").message
    assert "approval" in refusal(answer, step="sign", value_json="true").message
    assert "still open" in refusal(answer, step="count", value_json='"many"').message
    node.cli("task", "answer", task_id, "count", "--value", "3", env={"RIPIENO_KEY": owner})
    for _ in range(2):
        reply = web.fetch(node, "POST", f"/v1/tasks/{task_id}/answer?id=x", b'"Ada"', web.bearer(owner))
        assert reply.status == 200
    assert "no question is open" in refusal(answer, value_json='{"approved": true}').message

    node.api.DecideApproval(task_id=task_id, step="sign")
    assert output_of(node.wait(task_id)) == [3, "Ada", False]


def test_another_client_can_neither_signal_nor_answer(node, owner):
    task_id = node.submit("steps: {a: {question: Well?}}", key=owner)
    other = create_key(node, f"k{uuid.uuid4().hex}", "client")

    assert refusal(node.api.SignalTask, task_id=task_id, name="go", key=other).reason == "NOT_FOUND"
    assert refusal(node.api.AnswerQuestion, task_id=task_id, value_json="1", key=other).reason == "NOT_FOUND"


def test_a_signal_url_sends_its_one_signal_without_a_key(shared_rig, node):
    task_id, attempt = begin(shared_rig, node)
    url = node.api.GetSignalUrl(name="ci", key=attempt.key)
    assert url.base_url == "https://agents.example.com"
    body = {"green": True, "log": "x" * 50_000}

    assert web.fetch(node, "POST", url.path[:-4], body).status == 401
    assert web.fetch(node, "POST", url.path, b'{"green": tru').status == 400
    assert web.fetch(node, "POST", url.path, body).body == b"{}\n"
    assert json.loads(attempt.wait(signal="ci").result(PATIENCE).output_json) == body
    assert node.event(task_id, "signal.received").actor == "@signal-url"
    assert url.path.split("/")[-1] not in node.logs


def test_a_long_wait_leaves_its_worker_and_survives_a_restart(rig):
    server = rig.server(CONFIG)
    task_id, attempt = begin(rig, server)
    waiting = attempt.wait(question={"text": "Hint?", "schema_json": '{"type": "string"}'})
    assert suspend(attempt).waiting_requests == 1 and waiting.exception(PATIENCE)
    assert server.steps(task_id)["a"].status == pb.STEP_STATUS_WAITING
    server.kill()
    server.start()
    worker = rig.raw_worker(server, [attempt.assignment.agent])

    assert refusal(server.api.AnswerQuestion, task_id=task_id, value_json="1").reason == "INVALID_ARGUMENT"
    server.api.AnswerQuestion(task_id=task_id, step="a", value_json='"look again"')
    attempt = Attempt(server, worker)
    answer = attempt.wait(question={"text": "Hint?", "schema_json": '{"type": "string"}'}).result(PATIENCE)
    assert (attempt.assignment.attempt, answer.output_json) == (2, '"look again"')


def test_a_wait_that_ends_during_an_offer_is_not_slept_through(shared_rig, node):
    task_id, attempt = begin(shared_rig, node)
    waits = [attempt.wait(signal="a"), attempt.wait(signal="b")]
    offers = until(lambda: [offer for offer in attempt.worker.offers if offer.waiting_requests == 2])
    node.api.SignalTask(task_id=task_id, name="a")
    waits[0].result(PATIENCE)

    attempt.release(offers[0].offer_id)
    assert Attempt(node, attempt.worker).assignment.attempt == 2


def test_a_caller_does_not_time_out_while_its_child_waits_for_a_person(shared_rig, node):
    helpers = shared_rig.raw_worker(node, ["clerk"])
    task_id, caller = begin(shared_rig, node, timeout="2s")
    called = caller.call("clerk")
    clerk = Attempt(node, helpers)
    approval = clerk.wait(approval={"text": "Refund?", "content_json": "9"})
    assert asked(node, task_id)[0].kind == pb.APPROVAL_KIND_HANDLER
    node.output("steps: {a: {sleep: 2500ms}}")

    node.api.DecideApproval(task_id=task_id, step="a:call[0]:approval[0]", comment="no receipt")
    error = approval.result(PATIENCE).error
    assert error.code == "rejected" and "no receipt" in error.message
    clerk.succeed("refused")
    assert called.result(PATIENCE).output_json == '"refused"'


def test_a_caller_is_suspended_after_its_child_and_woken_after_it(shared_rig, node):
    helpers = shared_rig.raw_worker(node, ["sleeper"])
    task_id, caller = begin(shared_rig, node)
    called = caller.call("sleeper")
    child = Attempt(node, helpers)
    waiting = child.wait(signal="go")
    suspend(child)
    suspend(caller)
    assert called.exception(PATIENCE) and waiting.exception(PATIENCE)
    assert node.task(task_id).status == pb.TASK_STATUS_WAITING

    node.api.SignalTask(task_id=task_id, name="go")
    Attempt(node, helpers).succeed(1)
    assert Attempt(node, caller.worker).call("sleeper").result(PATIENCE).output_json == "1"


def test_an_abandoned_wait_gives_its_signal_back_and_withdraws_its_question(shared_rig, node):
    task_id, attempt = begin(shared_rig, node)
    node.api.SignalTask(task_id=task_id, name="go", value_json="1")
    attempt.wait("raced", signal="go").result(PATIENCE)
    question = attempt.wait("dropped", question={"text": "Well?"})
    asked(node, task_id)

    for request_id in ["raced", "dropped"]:
        node.api.AbandonWait(request_id=request_id, key=attempt.key)
    question.cancel()
    assert not node.api.ListApprovals(task_id=task_id).approvals
    assert attempt.wait(signal="go").result(PATIENCE).output_json == "1"


@pytest.mark.stores("sqlite")
def test_run_asks_a_question_on_a_terminal(shared_rig, node):
    plan = shared_rig.write("ask.yaml", "steps: {a: {question: Order?}}")
    with contextlib.closing(Terminal()) as terminal:
        run = shared_rig.background_cli(node, "run", plan, stdin=terminal.device, stderr=terminal.device)
        until(lambda: terminal.rows("answer:"))
        terminal.type("42")
        assert json.loads(until(lambda: run.stdout)) == {"a": "42"}
