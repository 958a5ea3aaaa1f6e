"""Any node takes any request."""

import json

import pytest
from harness.api import pb, refusal
from harness.server import output_of
from harness.waiting import until

from tests.cluster.cases import NO_AGENT, ONE_STEP, assert_log_verifies, exported, marks

pytestmark = pytest.mark.stores("postgres")


def test_nodes_that_start_together_on_an_empty_database_share_one_store(rig):
    nodes = [rig.server(start=False) for _ in range(6)]
    for node in nodes:
        node.launch()
    for node in nodes:
        node.ready()

    tasks = [node.run(NO_AGENT, index) for index, node in enumerate(nodes)]

    cursor = nodes[0].events(tasks[0].task_id)[0].cursor
    for node in nodes:
        assert [output_of(node.task(task.task_id)) for task in tasks] == list(range(6))
        assert node.events(tasks[0].task_id, cursor=cursor)[0].sequence == 2
    assert_log_verifies(nodes[-1])


def test_a_worker_a_client_and_a_watcher_meet_through_three_nodes(rig, nodes):
    serving, submitting, watching = nodes
    task_id = submitting.submit(
        ONE_STEP, {"progress": "读", "stream": ["你", "好"], "gate": "g", "output": 7}
    )
    events, seen = watching.watch(task_id), []

    worker = rig.worker(serving)
    for event in events:
        seen.append(event)
        if "".join(each.text for each in seen if each.type == "live.delta") == "你好":
            worker.open_gate("g")

    assert output_of(submitting.wait(task_id)) == 7
    progress = [(each.step, each.text, each.fraction) for each in seen if each.type == "live.progress"]
    assert progress == [("only", "读", 0.5)]
    assert marks(seen) == exported(serving, task_id)
    assert [each.worker_id for each in watching.agents()["echo"].workers] == [worker.worker_id]


def test_workers_on_different_nodes_share_a_fan_out_and_run_no_element_twice(rig, nodes):
    workers = [rig.worker(node, {"echo": {"slots": 2}}, language="go") for node in nodes]
    plan = "name: f\nsteps: {each: {agent: echo, for_each: '${{ input }}', input: '${{ item }}'}}"
    task_id = nodes[0].submit(plan, [{"gate": "g", "output": index} for index in range(60)])

    until(lambda: all(len(worker.started(pid=worker.pid)) == 2 for worker in workers))
    workers[0].open_gate("g")

    assert output_of(nodes[1].wait(task_id)) == {"each": list(range(60))}
    assert len(workers[0].started(task_id)) == 60


def test_a_cancellation_reaches_a_handler_on_another_node(rig, nodes):
    worker = rig.worker(nodes[0], language="go")
    task_id = nodes[1].submit(ONE_STEP, {"gate": "never"})
    until(lambda: worker.started(task_id))

    nodes[2].api.CancelTask(task_id=task_id)

    until(lambda: worker.records("cancelled", task_id))
    assert {node.task(task_id).status for node in nodes} == {pb.TASK_STATUS_CANCELLED}


def test_one_id_sent_to_every_node_at_once_starts_one_task(nodes):
    for number in range(10):
        request = {"task_id": f"t{number}", "plan": NO_AGENT, "input_json": "1"}
        calls = [node.api.SubmitTask(**request, future=True) for node in nodes]
        assert sorted(call.result().created for call in calls) == [False, False, True]
    assert refusal(nodes[0].submit, NO_AGENT, 2, task_id="t0").code == "ALREADY_EXISTS"


def test_every_node_runs_the_newest_version_of_a_stored_plan(rig, nodes):
    for version, node in enumerate(nodes, 1):
        plan = json.dumps({"name": "p", "steps": {"v": {"value": version}}})
        node.cli("plan", "put", rig.write("p.json", plan))
        assert [each.output(None, plan_name="p") for each in nodes] == [{"v": version}] * 3


def test_a_result_of_a_lost_attempt_is_refused_by_every_node(rig):
    nodes = [rig.server('[server]\nlease = "3s"') for _ in range(3)]
    silent = rig.raw_worker(nodes[0])
    task_id = nodes[0].submit(ONE_STEP)
    lost = silent.take()
    silent.heartbeats = False
    successor = rig.raw_worker(nodes[1])
    current = successor.take()

    for node in nodes:
        returned = rig.raw_worker(node, worker_id=silent.worker_id, attempt_ids=[lost.attempt_id], drain=True)
        assert returned.succeed(lost, "late").stale

    assert not successor.succeed(current, "in time").stale
    assert output_of(nodes[2].wait(task_id)) == "in time"
