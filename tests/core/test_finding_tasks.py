"""Filters of `ListTasks`, and what else a page asks for: its caller, cache hits and a safe resume."""

import json
from datetime import timedelta

import pytest
from harness.api import pb, refusal
from harness.crew import Crew
from harness.waiting import until

crew = Crew()


@pytest.fixture(scope="module")
def server(shared_rig):
    server = shared_rig.server(env={"RIPIENO_ADMIN_KEY": "an-admin-key-that-is-long-enough-to-use"})
    with crew.serving(server):
        yield server


def found(server, **fields):
    ids, token = [], ""
    while True:
        page = server.api.ListTasks(page_size=2, page_token=token, **fields)
        ids += [task.task_id for task in page.tasks]
        if not (token := page.next_page_token):
            return ids


def test_a_search_finds_a_part_of_an_id_or_of_a_plans_name(server):
    for task_id, name in [("Order-17", "退款审批"), ("s_1", "Weekly_Report"), ("sx1", "other")]:
        server.run({"name": name, "steps": {"a": {"value": 1}}}, task_id=task_id)

    assert found(server, search="order-1") == found(server, search="款审") == ["Order-17"]
    assert found(server, search="LY_rep") == found(server, search="s_") == ["s_1"]
    assert found(server, search="%") == found(server, search="!") == []
    assert refusal(server.api.ListTasks, search="a\0").code == "INVALID_ARGUMENT"
    assert [task["taskId"] for task in server.cli_json("task", "list", "--search", "退款")] == ["Order-17"]


def test_tasks_are_listed_between_two_times(server):
    tasks = [server.run("name: dated\nsteps: {a: {sleep: 2ms}}") for _ in range(6)]
    ids = [task.task_id for task in tasks]

    for first, last in [(0, 5), (1, 4), (3, 3)]:
        span = {"start_time": tasks[first].create_time, "end_time": tasks[last].create_time}
        assert found(server, **span) == ids[first:last][::-1]
    assert found(server, start_time={"seconds": 2**62}) == found(server, end_time={"seconds": -(2**62)}) == []
    day = tasks[0].create_time.ToDatetime().date()
    assert ids[0] in server.cli("task", "list", "--date", str(day)).stdout
    assert ids[0] not in server.cli("task", "list", "--date", str(day + timedelta(1))).stdout


def test_the_tasks_that_await_a_signal_are_listed_with_its_name(server):
    waiting = server.submit("steps: {a: {wait: 付款}}")
    server.submit("steps: {a: {approval: Well?}}", {"signals": ["x"]}, metadata={"signals": '["x"]'})

    until(lambda: found(server, awaits_signal=True) == [waiting])
    assert server.task(waiting).awaited_signals == ["付款"]
    server.api.SignalTask(task_id=waiting, name="付款")
    assert found(server, awaits_signal=True) == []


def test_a_step_says_that_it_came_from_the_cache(server):
    plan = "steps: {a: {agent: echo, input: 1, cache: 1h}}"

    assert [server.steps(server.run(plan).task_id)["a"].cached for _ in range(2)] == [False, True]


def test_a_resumption_that_is_sent_again_runs_nothing(server):
    task_id = server.run("steps: {a: {agent: broken}}").task_id
    seen = server.api.ListSteps(task_id=task_id).sequence

    for _ in range(2):
        server.api.ResumeTask(task_id=task_id, unless_resumed_after=seen)
        server.wait(task_id)

    assert len(crew.runs(task_id)) == 2


def test_a_key_is_told_its_role_and_what_it_may_call(server):
    secret = server.api.CreateKey(name="ann", role=pb.ROLE_APPROVER).secret

    caller = server.api.GetCaller(key=secret)

    assert (caller.name, caller.role) == ("ann", pb.ROLE_APPROVER)
    assert {"DecideApproval", "ListTasks"} <= set(caller.methods)
    assert not {"SubmitTask", "SetBudget", "CallTool"} & set(caller.methods)


def test_the_schema_of_plans_is_the_one_that_the_command_line_prints(server):
    assert json.loads(server.api.GetPlanSchema().schema_json) == json.loads(server.cli("schema").stdout)
