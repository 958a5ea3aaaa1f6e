"""Submitting, listing and reading tasks, and the stored plans that they may name."""

import json

import pytest
from google.protobuf import json_format, struct_pb2
from harness.api import pb, refusal
from harness.server import output_of
from harness.waiting import until

import ripieno

ECHO = "steps: {a: {agent: echo, input: '${{ input }}'}}\noutput: ${{ steps.a.output }}"
IDENTITY = "steps: {a: {value: '${{ input }}'}}\noutput: ${{ steps.a.output }}"


def test_submissions_under_one_id_make_one_task(node, worker):
    calls = [node.api.SubmitTask(task_id="once", plan=ECHO, input_json="1", future=True) for _ in range(10)]

    assert sorted(call.result().created for call in calls) == [False] * 9 + [True]
    assert node.output(ECHO, 1, task_id="once") == 1
    assert not node.api.SubmitTask(task_id="once", plan=ECHO, input_json="1").created
    assert len(worker.started("once")) == 1


def test_an_id_is_refused_for_another_plan_or_input(node):
    node.run(IDENTITY, 1, task_id="任务:1")

    assert refusal(node.submit, IDENTITY, 2, task_id="任务:1").code == "ALREADY_EXISTS"
    assert refusal(node.submit, ECHO, 1, task_id="任务:1").code == "ALREADY_EXISTS"
    assert output_of(node.task("任务:1")) == 1


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"plan": IDENTITY, "input_json": "{not json"},
        {"plan": IDENTITY, "task_id": "has space"},
        {"plan": IDENTITY, "task_id": "@admin"},
        {"plan": IDENTITY, "task_id": "x" * 129},
        {"plan": IDENTITY, "metadata": {"large": "x" * 5000}},
        {"plan": IDENTITY, "input": {"number_value": 2.0**60}},
    ],
    ids=["no plan", "not json", "space in id", "reserved id", "long id", "large metadata", "inexact number"],
)
def test_a_wrong_request_is_refused(node, fields):
    assert refusal(node.api.SubmitTask, **fields).code == "INVALID_ARGUMENT"


def test_whole_numbers_in_a_protobuf_value_become_integers(node):
    value = json_format.ParseDict([3, 0.5], struct_pb2.Value())

    assert node.api.RunTask(plan=IDENTITY, input=value).task.output_json.replace(" ", "") == "[3,0.5]"


def test_the_input_is_an_empty_object_by_default(node):
    assert node.output(IDENTITY) == {}


def test_metadata_travels_with_every_message(node, worker):
    task = node.run(ECHO, metadata={"trace": "追踪-1"})

    assert task.metadata == {"trace": "追踪-1"}
    assert worker.started(task.task_id)[0]["metadata"] == {"trace": "追踪-1"}
    messages = [event.message for event in node.events(task.task_id) if event.HasField("message")]
    assert [dict(message.metadata) for message in messages] == [{"trace": "追踪-1"}] * 2


def test_a_task_goes_on_after_its_caller_stops_waiting_or_hangs_up(node, worker, gate):
    early = node.run(ECHO, {"gate": gate}, wait={"nanos": 10_000_000})
    call = node.api.RunTask(task_id="left", plan=ECHO, input_json=json.dumps({"gate": gate}), future=True)
    until(lambda: worker.started("left"))
    call.cancel()
    worker.open_gate(gate)

    assert early.status == pb.TASK_STATUS_RUNNING
    assert output_of(node.wait(early.task_id)) == output_of(node.wait("left")) == {"gate": gate}


def test_a_step_whose_agent_is_absent_waits_and_says_who_is_connected(shared_rig, node, worker):
    task_id = node.submit("steps: {a: {agent: latecomer}}")

    task = node.task(task_id)
    assert task.status == pb.TASK_STATUS_WAITING
    [reason] = task.waiting_for
    assert "latecomer" in reason and "echo" in reason
    assert node.steps(task_id)["a"].status == pb.STEP_STATUS_QUEUED
    listed = node.agents()["latecomer"]
    assert (listed.queued, list(listed.workers)) == (1, [])

    raw = shared_rig.raw_worker(node, ["latecomer"])
    assignment = raw.take()
    assert (node.task(task_id).status, node.task(task_id).waiting_for) == (pb.TASK_STATUS_RUNNING, [])
    raw.succeed(assignment, "here")
    assert output_of(node.wait(task_id)) == {"a": "here"}


def test_tasks_are_listed_newest_first_in_pages_and_by_status_or_plan(server):
    for number in range(5):
        server.run(f"name: good\n{IDENTITY}", task_id=f"good-{number}")
    server.run("name: bad\nsteps: {a: {value: '${{ input.gone }}'}}", task_id="bad")
    server.submit("name: stuck\nsteps: {a: {agent: absent}}", task_id="stuck")

    def listed(**fields):
        ids, token = [], ""
        while True:
            page = server.api.ListTasks(page_size=2, page_token=token, **fields)
            assert len(page.tasks) <= 2 and not any(task.output_json for task in page.tasks)
            ids += [task.task_id for task in page.tasks]
            if not (token := page.next_page_token):
                return ids

    good = [f"good-{number}" for number in reversed(range(5))]
    assert listed() == ["stuck", "bad", *good]
    assert listed(plan_name="good") == listed(status=pb.TASK_STATUS_SUCCEEDED) == good
    assert listed(status=pb.TASK_STATUS_FAILED) == ["bad"]
    assert listed(status=pb.TASK_STATUS_WAITING) == ["stuck"]
    assert listed(status=pb.TASK_STATUS_RUNNING) == []


def test_a_stored_plan_gets_a_version_for_each_change(node):
    first, second = (
        f"name: 问候\ndescription: Greets.\nsteps: {{a: {{value: {word}}}}}" for word in ["hi", "yo"]
    )

    versions = [node.api.PutPlan(plan=text).plan.version for text in [first, first, second]]

    assert versions == [1, 1, 2]
    assert node.api.GetPlan(name="问候").plan.text == second
    assert node.api.GetPlan(name="问候", version=1).plan.text == first
    [listed] = [plan for plan in node.api.ListPlans().plans if plan.name == "问候"]
    assert (listed.version, listed.description, listed.text) == (2, "Greets.", "")
    task = node.run(None, plan_name="问候")
    assert (output_of(task), task.plan_name, task.plan_version) == ({"a": "yo"}, "问候", 2)


def test_a_plan_that_is_wrong_nameless_or_unknown_is_refused(node):
    assert refusal(node.api.PutPlan, plan="name: wrong\nsteps: {}").code == "INVALID_ARGUMENT"
    assert refusal(node.api.PutPlan, plan=IDENTITY).code == "INVALID_ARGUMENT"
    assert refusal(node.api.GetPlan, name="wrong").code == "NOT_FOUND"
    assert refusal(node.submit, None, plan_name="wrong").code == "NOT_FOUND"


def test_a_task_keeps_the_plan_that_it_started_with_through_an_edit_and_a_restart(rig, server):
    plan = "name: edited\nsteps: {a: {agent: slow}, b: {value: WORD, after: a}}"
    server.api.PutPlan(plan=plan.replace("WORD", "old"))
    task_id = server.submit(None, plan_name="edited")
    server.api.PutPlan(plan=plan.replace("WORD", "new"))
    server.kill()
    server.start()

    raw = rig.raw_worker(server, ["slow"])
    raw.succeed(raw.take())

    task = server.wait(task_id)
    assert (output_of(task), task.plan_version) == ({"a": None, "b": "old"}, 1)


def test_the_python_client_runs_a_plan_on_a_go_agent_and_follows_it(shared_rig, node):
    shared_rig.worker(node, ["gopher"], language="go")
    plan = {"steps": {"a": {"agent": "gopher", "input": "${{ input }}"}}}

    with ripieno.Client(node.address) as client:
        task = client.submit(plan, {"text": "你好"})
        assert task.result() == {"a": {"text": "你好"}}
        assert [event.hash for event in client.task(task.id).events()] == [
            event.hash for event in node.events(task.id)
        ]
        with pytest.raises(ripieno.TaskFailed, match="no good"):
            client.run(plan, {"fail": "no good", "fatal": True})
