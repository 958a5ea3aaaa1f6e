"""Workers of one agent with different input schemas, as during a deploy."""

import json

import pytest
from harness.waiting import until


def requiring(*fields):
    return {"deployed": {"slots": 1, "input_schema_json": json.dumps({"required": fields})}}


PLAN = {"steps": {"a": {"agent": "deployed", "input": "${{ input }}", "retries": 0}}}


@pytest.fixture
def busy(rig, server):
    """An old worker whose one slot is taken, its assignment, and a task that a new worker has refused."""
    old = rig.raw_worker(server, requiring("name"))
    server.submit(PLAN, {"name": "first"})
    first = old.take()
    task_id = server.submit(PLAN, {"name": "second"})
    other_node = rig.server() if rig.store.kind == "postgres" else server
    new = rig.raw_worker(other_node, requiring("name", "locale"))
    assert server.event(task_id, "attempt.failed").error.code == "undelivered"
    return old, first, new, task_id


def test_a_step_waits_for_the_worker_whose_schema_it_fits_and_holds_up_no_other(server, busy):
    old, first, new, task_id = busy

    later = server.submit(PLAN, {"name": "third", "locale": "zh"})
    new.succeed(new.take(), "new")
    assert json.loads(server.wait(later).output_json) == {"a": "new"}
    assert not server.task(task_id).waiting_for and server.agents()["deployed"].queued == 1
    old.succeed(first)
    old.succeed(old.take(), "old")

    assert json.loads(server.wait(task_id).output_json) == {"a": "old"}
    assert len(new.assignments) == 1


def test_it_fails_once_the_last_worker_that_it_might_fit_has_gone(server, busy):
    old, first, new, task_id = busy

    old.send(drain=True)
    until(lambda: old.drained)
    old.succeed(first)
    old.close()

    error = server.wait(task_id).error
    assert error.code == "invalid_input" and "locale" in error.message and not new.assignments


def test_it_fails_when_it_fits_no_workers_schema(rig, server):
    workers = [rig.raw_worker(server, requiring(field)) for field in ("a", "b", "c")]

    assert server.run(PLAN, {}).error.code == "invalid_input"
    assert not any(worker.assignments for worker in workers)
