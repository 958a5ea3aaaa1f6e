"""What a later attempt is told, as any worker sees it."""

import itertools
import json
import uuid

import pytest
from durable.raw import Attempt
from harness.api import Refusal, pb, refusal
from harness.provider import Answer
from harness.server import output_of
from harness.waiting import PATIENCE, until


@pytest.fixture(scope="module")
def node(shared_rig):
    replies = itertools.count()
    return shared_rig.server(shared_rig.provider(lambda call: Answer(f"reply {next(replies)}")).config())


class Job:
    """A task of one step, with a worker for its agent and another for the agent that it calls."""

    def __init__(self, rig, server, **step):
        self.server, self.agent, self.helper = server, f"a{uuid.uuid4().hex}", f"h{uuid.uuid4().hex}"
        self.worker = rig.raw_worker(server, [self.agent])
        self.helpers = rig.raw_worker(server, {self.helper: {"slots": 8, "retries": 0}})
        self.id = server.submit({"steps": {"a": {"agent": self.agent, "backoff": "1ms", **step}}})

    def attempt(self):
        return Attempt(self.server, self.worker)

    def child(self):
        return Attempt(self.server, self.helpers)


@pytest.fixture
def job(shared_rig, node):
    return lambda **step: Job(shared_rig, node, **step)


def test_a_release_uses_no_retry_and_keeps_results_and_replies(job):
    task = job(retries=0)
    first = task.attempt()
    first.record("写", {"n": 1})
    replies = [first.chat(occurrence=0), first.chat(occurrence=1)]
    # One that the worker has not numbered is another call.
    assert first.chat() not in replies
    assert not first.assignment.has_results and replies[0] != replies[1]

    for _ in range(3):
        first.release()
        first = task.attempt()
        assert first.assignment.has_results and first.result("写") == '{"n": 1}'
        assert [first.chat(occurrence=1), first.chat(occurrence=0)] == replies[::-1]
        assert first.result("写", occurrence=1) == first.result("写", scope="other#0") == ""


def test_an_error_renews_only_the_replies_that_nothing_rests_on(job):
    task = job()
    first = task.attempt()
    built_on = first.chat("one")
    first.send(task.helper, built_on)
    last = first.chat("two")
    first.fail()

    second = task.attempt()
    assert second.chat("one") == built_on
    assert second.send(task.helper, built_on) == "a:send[0]"
    assert second.chat("two") != last


def test_an_error_keeps_a_reply_that_a_lost_connection_may_have_broken_off(job, shared_rig, node):
    task = job()
    first = task.attempt()
    before = first.chat("one")
    hello = {"worker_id": task.worker.worker_id, "attempt_ids": [first.assignment.attempt_id]}
    first.worker = task.worker = shared_rig.raw_worker(node, [task.agent], **hello)
    after = first.chat("two")
    first.fail()

    second = task.attempt()
    assert second.chat("one") == before
    assert second.chat("two") != after
    second.fail()
    assert task.attempt().chat("one") != before


def test_a_new_effect_waits_for_the_recorded_ones_of_another_branch(job):
    task = job()
    first = task.attempt()
    first.send(task.helper, "old")
    first.release()

    second = task.attempt()
    new = second.call(task.helper, "new", wait=False)
    second.chat()
    assert not new.done()
    assert second.send(task.helper, "old") == "a:send[0]"
    assert new.result(PATIENCE).step == "a:send[1]"


def test_another_effect_in_place_of_a_recorded_one_diverges_until_the_record_is_dropped(job, node):
    task = job(timeout="2s")
    first = task.attempt()
    called = first.call(task.helper, "at 10:00")
    task.child().succeed()
    called.result(PATIENCE)
    first.release()

    refused = Refusal.of(task.attempt().call(task.helper, "at 10:01").exception(PATIENCE))
    error = node.wait(task.id).error
    assert (refused.reason, error.code) == ("DIVERGED", "diverged")
    assert "at 10:01" in error.message and "a:call[0]" in error.message
    assert list(node.steps(task.id)) == ["a", "a:call[0]"]

    node.cli("task", "resume", task.id, "--fresh", "--detach")
    assert task.attempt().send(task.helper, "at 10:02") == "a:send[1]"


def test_named_effects_survive_another_order_and_another_input(job):
    task = job()
    first = task.attempt()
    steps = [first.send(task.helper, 1, key="one"), first.send(task.helper, 2, key="two")]
    first.release()

    second = task.attempt()
    assert second.send(task.helper, 0, key="inserted") not in steps
    assert second.send(task.helper, "changed", key="two") == steps[1]


def test_a_failed_child_goes_on_from_its_own_journal_if_it_failed_its_caller(job):
    task = job()
    first = task.attempt()
    called = first.call(task.helper)
    child = task.child()
    child.record("half", 1)
    child.fail("the disk is full")
    first.fail(f"ChildFailed: {called.result(PATIENCE).error.message}")

    called = task.attempt().call(task.helper)
    child = task.child()
    assert (child.assignment.step, child.result("half")) == ("a:call[0]", "1")
    child.succeed(2)
    assert called.result(PATIENCE).output_json == "2"


def test_a_failure_that_the_handler_dealt_with_is_replayed(job):
    task = job()
    first = task.attempt()
    called = first.call(task.helper, "cheap")
    task.child().fail("too hard")
    called.result(PATIENCE)
    first.record("fallback", 1)
    first.fail("something else")

    assert task.attempt().call(task.helper, "cheap").result(PATIENCE).error.message == "too hard"


def test_feedback_starts_afresh_but_repeats_no_identical_effect(job):
    task = job(output_schema={"type": "integer"})
    first = task.attempt()
    first.record("draft", "text")
    steps = [first.send(task.helper, "same"), first.send(task.helper, "old", key="k")]
    first.succeed("text")

    second = task.attempt()
    assert second.assignment.feedback_json and second.result("draft") == ""
    assert second.send(task.helper, "new", key="k") not in steps
    assert second.send(task.helper, "other") not in steps
    assert second.send(task.helper, "same") == steps[0]


def test_concurrent_updates_replay_in_another_order(job):
    def update(attempt, name):
        value, version = attempt.get("names", update=True)
        return attempt.put("names", [*(value or []), name], if_version=version, update=True)

    task = job()
    first = task.attempt()
    update(first, "ada")
    first.fail()

    second = task.attempt()
    assert refusal(update, second, "bob").reason == "CONFLICT"
    assert [update(second, "ada"), update(second, "bob")] == [1, 2]
    assert second.get("names") == (["ada", "bob"], 2)


def test_a_read_is_replayed_only_if_something_rests_on_it(job):
    task = job()
    first = task.attempt()
    assert first.get("early") == (None, 0)
    first.put("early", 1)
    first.record("step", 1)
    assert first.get("late") == (None, 0)
    first.put("late", 1)
    first.fail()

    second = task.attempt()
    assert [second.get("early"), second.put("early", 1)] == [(None, 0), 1]
    assert [second.get("late"), second.put("late", 1)] == [(1, 1), 1]


def test_the_budget_that_is_left_is_the_tightest_in_each_unit(job, node):
    task = job(budget={"tokens": 1000, "calls": 9})
    node.api.SetBudget(scope=f"agent:{task.agent}", limit={"calls": 3})
    attempt = task.attempt()
    attempt.chat()

    left = node.api.GetRemainingBudget(key=attempt.key).remaining
    assert (left.tokens, left.calls) == (985, 2)


def test_a_step_goes_back_to_its_version_while_that_is_connected(shared_rig, node):
    old = shared_rig.raw_worker(node, {"versioned": {"version": "1"}})
    task_id = node.submit("steps: {a: {agent: versioned}}")
    attempt = Attempt(node, old)
    attempt.record("step", 1)
    new = shared_rig.raw_worker(node, {"versioned": {"version": "2", "slots": 8}})

    for _ in range(3):
        attempt.release()
        attempt = Attempt(node, old)
    old.send(drain=True)
    until(lambda: old.drained)
    attempt.release()
    old.close()

    attempt = Attempt(node, new)
    assert attempt.result("step") == "1"
    attempt.succeed("done")
    assert output_of(node.wait(task_id)) == {"a": "done"}


@pytest.mark.parametrize(("repaired", "is_same"), [("other", False), (None, True)])
def test_a_step_that_a_resumption_gives_another_input_gets_another_idempotency_key(
    shared_rig, node, repaired, is_same
):
    agent = f"a{uuid.uuid4().hex}"
    worker = shared_rig.raw_worker(node, [agent])
    reader = {"agent": agent, "input": "${{ steps.a.output }}"}
    task_id = node.submit({"steps": {"a": {"agent": agent, "on_failure": "continue"}, "b": reader}})
    worker.fail(worker.take(), fatal=True)
    worker.succeed(first := worker.take())
    node.wait(task_id)

    node.api.ResumeTask(task_id=task_id)
    worker.succeed(worker.take(), repaired)
    assert (worker.take().idempotency_key == first.idempotency_key) == is_same


def test_a_failed_attempt_keeps_its_evidence_until_it_is_erased(shared_rig, node):
    worker = shared_rig.raw_worker(node, ["debugged"], worker_name="host-7:41")
    task_id = node.submit("steps: {a: {agent: debugged, input: 订单, retries: 0}}")
    attempt = Attempt(node, worker)
    reply = attempt.chat("很长" * 3000)
    worker.send(logs=[{"attempt_id": attempt.assignment.attempt_id, "lines": ["第一行", "\x1b[2Jsecond"]}])
    attempt.fail("KeyError: 7", traceback='File "shop.py", line 3\nKeyError: 7')
    assert node.wait(task_id).status == pb.TASK_STATUS_FAILED
    worker.close()

    shown = node.cli("task", "show", task_id, "a").stdout
    assert all(text in shown for text in ["host-7:41", "第一行", "second", "shop.py"]) and "\x1b" not in shown
    [call] = node.cli_json("task", "calls", task_id, "a")
    assert json.loads(call["request"]["json"])["messages"][0]["content"] == "很长" * 3000
    assert reply in call["reply"]["json"]
    hops = node.api.TraceTask(task_id=task_id).hops
    assert (hops[0].uri, hops[0].excerpt) == ("step:a", "KeyError: 7")
    assert any(hop.uri.startswith("call:") for hop in hops)
    assert refusal(node.api.ListAttempts, task_id=task_id, step="b").reason == "NOT_FOUND"

    node.api.EraseTask(task_id=task_id)
    [erased] = until(
        lambda: [it for it in node.api.ListAttempts(task_id=task_id, step="a").attempts if not it.traceback]
    )
    assert (erased.worker_name, list(erased.log_lines)) == ("", [])


def test_a_log_stops_at_its_limit_and_names_it(rig):
    server = rig.server("[limits]\nattempt_log_bytes = 1000")
    worker = rig.raw_worker(server)
    task_id = server.submit("steps: {a: {agent: echo}}")
    assignment = worker.take()
    for _ in range(2):
        worker.send(logs=[{"attempt_id": assignment.attempt_id, "lines": ["x" * 436] * 2}])
    worker.succeed(assignment)

    [attempt] = server.api.ListAttempts(task_id=task_id, step="a").attempts
    assert attempt.log_lines[:2] == ["x" * 436] * 2 and len(attempt.log_lines) == 3
    assert "limits.attempt_log_bytes" in attempt.log_lines[2]
