"""Retries, timeouts, cancellation, and what a failure leaves behind."""

import pytest
from harness.api import pb, refusal
from harness.server import output_of
from harness.waiting import until


@pytest.fixture(scope="module", autouse=True)
def handlers(shared_rig, node, worker):
    """An agent for each kind of handler, named after it, and for each SDK one that sets its own defaults."""
    strict = {"retries": 1, "timeout": 0.2}
    shared_rig.worker(node, {"async": {}, "plain": {"plain": True}, "python-strict": strict})
    shared_rig.worker(node, {"go": {}, "go-strict": strict}, language="go")


every_handler = pytest.mark.parametrize("agent", ["async", "plain", "go"])


def one_step(agent="echo", **keys):
    return {"steps": {"a": {"agent": agent, "input": "${{ input }}", "backoff": "1ms", **keys}}}


@every_handler
def test_a_failed_attempt_is_retried_under_the_same_idempotency_key(node, worker, agent):
    task = node.run(one_step(agent), {"fail": "not yet", "fail_until": 2, "output": "done"})

    assert output_of(task) == {"a": "done"}
    records = worker.started(task.task_id)
    assert [record["attempt"] for record in records] == [1, 2, 3]
    assert len({record["idempotency_key"] for record in records}) == 1
    assigned = node.events(task.task_id, "attempt.assigned")
    assert [event.message.retry_count for event in assigned] == [0, 1, 2]


def test_idempotency_keys_differ_by_task_step_and_element(node, worker):
    plan = "steps: {一: {agent: echo}, 二: {for_each: [1, 1], agent: echo}}"
    keys = [record["idempotency_key"] for _ in range(2) for record in worker.started(node.run(plan).task_id)]

    assert len(set(keys)) == 6
    assert all(key.isascii() for key in keys)


@pytest.mark.parametrize(("keys", "attempts"), [({}, 3), ({"retries": 0}, 1), ({"retries": 4}, 5)])
def test_a_step_fails_once_its_retries_are_used_up(node, keys, attempts):
    task = node.run(one_step(**keys), {"fail": "out of paper"})

    assert (task.status, task.error.code) == (pb.TASK_STATUS_FAILED, "agent_error")
    assert "out of paper" in task.error.message
    assert node.steps(task.task_id)["a"].attempts == attempts
    retried = [event.HasField("retry_time") for event in node.events(task.task_id, "attempt.failed")]
    assert retried == [True] * (attempts - 1) + [False]


@every_handler
def test_a_fatal_failure_is_not_retried(node, worker, agent):
    task = node.run(one_step(agent), {"fail": "hopeless", "fatal": True})

    assert task.error.code == "agent_error"
    assert len(worker.started(task.task_id)) == 1


def test_backoff_delays_each_retry_and_grows(node):
    task = node.run(one_step(retries=3, backoff="80ms"), {"fail": "again"})

    failures = node.events(task.task_id, "attempt.failed")[:3]
    retries = node.events(task.task_id, "attempt.assigned")[1:]
    for failure, retry, nominal in zip(failures, retries, [80, 160, 320], strict=True):
        due = failure.retry_time.ToMilliseconds()
        assert nominal <= due - failure.time.ToMilliseconds() <= nominal * 1.25 + 1
        assert retry.time.ToMilliseconds() >= due


@every_handler
def test_a_timeout_stops_the_handler_and_is_retried(node, worker, gate, agent):
    task = node.run(one_step(agent, timeout="300ms", retries=1), {"gate": gate})

    assert task.error.code == "timeout"
    assert [event.error.code for event in node.events(task.task_id, "attempt.failed")] == ["timeout"] * 2
    until(lambda: 0 < len(worker.records("cancelled", task.task_id)) == len(worker.started(task.task_id)))


def test_an_agents_own_timeout_and_retries_apply_where_the_step_sets_none(node, gate, language):
    by_agent = node.run(one_step(f"{language}-strict"), {"gate": gate})
    by_step = node.run(
        one_step(f"{language}-strict", timeout="1m", retries=0), {"sleep": 0.3, "fail": "late"}
    )

    assert (by_agent.error.code, node.steps(by_agent.task_id)["a"].attempts) == ("timeout", 2)
    assert (by_step.error.code, node.steps(by_step.task_id)["a"].attempts) == ("agent_error", 1)


def test_a_tasks_timeout_counts_the_wait_for_an_agent(node):
    task = node.run("timeout: 100ms\nsteps: {a: {agent: absent}}")

    assert (task.status, task.error.code) == (pb.TASK_STATUS_FAILED, "timeout")


def test_a_steps_timeout_counts_from_its_assignment(shared_rig, node):
    task_id = node.submit("steps: {a: {agent: late, timeout: 1h}}")
    node.run("timeout: 50ms\nsteps: {a: {agent: absent}}")
    assignment = shared_rig.raw_worker(node, ["late"]).take()

    assigned = node.event(task_id, "attempt.assigned")
    assert assignment.message.deadline.ToMilliseconds() - assigned.time.ToMilliseconds() == 3_600_000


def test_a_groups_timeout_bounds_all_that_is_in_it(node, gate):
    plan = "steps: {group: {timeout: 200ms, steps: {a: {agent: echo, input: {gate: '${{ input }}'}}}}}"
    task = node.run(plan, gate)

    assert task.error.code == "timeout"
    steps = node.steps(task.task_id)
    assert (steps["group"].status, steps["group.a"].status) == (
        pb.STEP_STATUS_FAILED,
        pb.STEP_STATUS_CANCELLED,
    )


@pytest.mark.parametrize(("retries", "runs"), [("", 1), ("retries: 1, backoff: 1ms,", 2)])
def test_a_group_is_retried_as_a_whole_only_if_it_says_so(node, worker, retries, runs):
    inside = "a: {agent: echo}, b: {agent: echo, after: a, input: {fail: broken, fatal: true}}"
    task = node.run(f"steps: {{group: {{{retries} steps: {{{inside}}}}}}}")

    assert task.error.code == "agent_error"
    records = worker.started(task.task_id)
    assert [record["step"] for record in records] == ["group.a", "group.b", "group#2.a", "group#2.b"][
        : 2 * runs
    ]
    assert len({record["idempotency_key"] for record in records}) == 2


def test_a_failure_cancels_unfinished_siblings_and_keeps_finished_work(node, worker, gate):
    plan = """
    steps:
      done: {agent: echo, input: kept}
      slow: {agent: echo, input: {gate: "${{ input }}-never"}}
      broken: {agent: echo, after: done, input: {gate: "${{ input }}", fail: no luck, fatal: true}}
      unreached: {agent: echo, after: broken}
    """
    task_id = node.submit(plan, gate)
    until(lambda: len(worker.started(task_id)) == 3)
    worker.open_gate(gate)
    task = node.wait(task_id)

    assert (task.status, task.error.code) == (pb.TASK_STATUS_FAILED, "agent_error")
    assert "broken" in task.error.message and "no luck" in task.error.message
    steps = node.steps(task_id)
    assert {name: step.status for name, step in steps.items()} == {
        "done": pb.STEP_STATUS_SUCCEEDED,
        "slow": pb.STEP_STATUS_CANCELLED,
        "broken": pb.STEP_STATUS_FAILED,
    }
    assert steps["done"].output.json == '"kept"'
    until(lambda: worker.records("cancelled", task_id, step="slow"))


def test_a_failed_element_fails_its_loop_and_opens_no_more(node, worker):
    plan = "steps: {each: {for_each: '${{ input }}', concurrency: 1, agent: echo, input: '${{ item }}'}}"
    task = node.run(plan, ["fine", {"fail": "bad item", "fatal": True}, "unreached"])

    assert task.error.code == "agent_error"
    assert "each[1]" in task.error.message
    assert [event.step for event in node.events(task.task_id, "step.failed")] == ["each[1]", "each"]
    assert [record["step"] for record in worker.started(task.task_id)] == ["each[0]", "each[1]"]


@every_handler
def test_cancelling_a_task_reaches_its_running_handler(node, worker, gate, agent):
    task_id = node.submit(one_step(agent), {"gate": gate})
    until(lambda: worker.started(task_id))

    task = node.api.CancelTask(task_id=task_id, reason="changed my mind").task

    assert (task.status, task.error.code) == (pb.TASK_STATUS_CANCELLED, "cancelled")
    assert task.error.message == "changed my mind"
    until(lambda: worker.records("cancelled", task_id))
    assert [event.type for event in node.events(task_id)][-2:] == ["step.cancelled", "task.cancelled"]


def test_cancelling_an_ended_task_changes_nothing(node):
    task = node.run(one_step(), 1)

    assert node.api.CancelTask(task_id=task.task_id).task == task
    assert refusal(node.api.CancelTask, task_id="no-such-task").code == "NOT_FOUND"
