"""What the log says about a task, and how it is watched."""

import itertools

import pytest
from harness.api import pb, refusal
from harness.waiting import until

PLAN = """
steps:
  a: {agent: echo, input: {fail: once, fail_until: 1, output: 1}, backoff: 1ms, priority: high}
  b: {agent: other, input: "${{ steps.a.output }}"}
  c: {value: 2, after: b}
  d: {value: 3, after: c, when: false}
"""

VALUE = "steps: {a: {value: 1}}"


@pytest.fixture(scope="module")
def ended(shared_rig, node, worker):
    """The id of a task of PLAN."""
    shared_rig.worker(node, ["other"], language="go")
    return node.run(PLAN, {"n": 1}).task_id


def test_the_log_has_every_assignment_result_and_retry_in_order(node, ended):
    events = node.events(ended)

    assert [(event.type, event.step, event.attempt) for event in events] == [
        ("task.submitted", "", 0),
        ("step.started", "a", 0),
        ("attempt.assigned", "a", 1),
        ("attempt.failed", "a", 1),
        ("step.requeued", "a", 0),
        ("attempt.assigned", "a", 2),
        ("step.succeeded", "a", 2),
        ("step.started", "b", 0),
        ("attempt.assigned", "b", 1),
        ("step.succeeded", "b", 1),
        ("step.succeeded", "c", 0),
        ("step.skipped", "d", 0),
        ("task.succeeded", "", 0),
    ]
    assert [event.sequence for event in events] == list(range(1, 14))
    times = [event.time.ToNanoseconds() for event in events]
    assert times == sorted(times)
    assert (events[0].input.json, events[0].actor) == ('{"n": 1}', "anonymous")
    assert events[-1].output.json == node.task(ended).output_json


def test_assignments_and_answers_carry_envelopes_that_refer_to_each_other(node, worker, ended):
    events = [event for event in node.events(ended, agent="echo") if event.HasField("message")]
    first, error, second, result = messages = [event.message for event in events]

    assert [(message.type, message.sender, message.receiver) for message in messages] == [
        ("assignment", "@coordinator", "echo"),
        ("error", "echo", "@coordinator"),
        ("assignment", "@coordinator", "echo"),
        ("result", "echo", "@coordinator"),
    ]
    assert (error.reply_to, result.reply_to) == (first.message_id, second.message_id)
    assert len({message.message_id for message in messages}) == 4
    assert {(message.task_id, message.priority) for message in messages} == {(ended, pb.PRIORITY_HIGH)}
    assert [message.HasField("deadline") for message in messages] == [True, False, True, False]
    assert result.payload.digest == events[3].output.digest
    assert events[0].worker_id == worker.worker_id


@pytest.mark.parametrize(
    ("filters", "sequences"),
    [
        ({"types": ["attempt.failed"]}, [4]),
        ({"types": ["task", "step.skipped"]}, [1, 12, 13]),
        ({"agent": "other"}, [8, 9, 10]),
        ({"agent": "echo", "types": ["attempt"]}, [3, 4, 6]),
        ({"agent": "nobody"}, []),
    ],
)
def test_a_watch_filters_by_agent_type_and_family(node, ended, filters, sequences):
    assert [event.sequence for event in node.watch(ended, **filters)] == sequences


def test_a_watch_resumes_after_any_cursor(node, ended):
    events = node.events(ended)

    for index, event in enumerate(events, 1):
        assert node.events(ended, cursor=event.cursor) == events[index:]


def test_a_watch_of_all_tasks_starts_now_at_the_start_or_at_a_cursor_even_after_a_restart(server):
    def submitted(watch, count):
        return [event.task_id for event in itertools.islice(watch, count)]

    server.run(VALUE, task_id="before")
    stream = server.api.WatchEvents()
    cursor = next(stream).cursor
    from_now = server.watch(types=["task.submitted"])
    server.run(VALUE, task_id="after")
    assert submitted(from_now, 1) == ["after"]

    server.kill()
    server.start().run(VALUE, task_id="restarted")

    assert submitted(server.watch(types=["task.submitted"], cursor=cursor), 2) == ["after", "restarted"]
    assert submitted(server.watch(types=["task.submitted"], from_start=True), 3) == [
        "before",
        "after",
        "restarted",
    ]


def test_a_watch_of_an_unknown_task_or_from_a_foreign_cursor_is_refused(rig, node, ended):
    foreign = node.events(ended)[0].cursor
    other = rig.server()

    assert refusal(other.api.WatchEvents, cursor=foreign).code == "INVALID_ARGUMENT"
    assert refusal(node.api.WatchEvents, cursor="nonsense").code == "INVALID_ARGUMENT"
    assert refusal(node.api.WatchEvents, task_id="no-such-task").code == "NOT_FOUND"


def test_progress_and_deltas_reach_a_watcher_while_the_step_runs_and_are_not_logged(rig, server, language):
    task_id = server.submit("steps: {a: {agent: echo, input: {progress: 读, stream: [你, 好🙂], gate: g}}}")
    watch = server.watch(task_id, types=["live"])
    worker = rig.worker(server, language=language)

    progress, text = next(watch), ""
    while text != "你好🙂":
        delta = next(watch)
        assert (delta.type, delta.step) == ("live.delta", "a")
        text += delta.text

    assert (progress.type, progress.text, progress.fraction) == ("live.progress", "读", 0.5)
    assert (progress.task_id, progress.step, progress.agent, progress.sequence) == (task_id, "a", "echo", 0)
    assert server.task(task_id).status == pb.TASK_STATUS_RUNNING
    worker.open_gate("g")
    until(lambda: server.task(task_id).HasField("end_time"))
    assert list(server.watch(task_id, types=["live"])) == []


def test_storing_a_plan_and_setting_a_budget_are_logged_as_administrative_acts(server):
    server.api.PutPlan(plan=f"name: kept\n{VALUE}")
    server.api.SetBudget(scope="agent:writer", limit={"calls": 1})

    stored, set = itertools.islice(server.watch("@admin"), 2)

    assert (stored.type, set.type) == ("plan.stored", "budget.set")
    assert "kept" in stored.detail_json and "agent:writer" in set.detail_json
