"""Workers whose connections end, stall or overlap."""

import signal

import grpc
import pytest
from core.relay import Relay
from harness.api import pb
from harness.server import output_of
from harness.waiting import until

SHORT_LEASE = '[server]\nlease = "3s"'

# A backoff that no test could sit out shows that a lost attempt has none.
ONE = "steps: {a: {agent: echo, input: '${{ input }}', backoff: 1h}}\noutput: ${{ steps.a.output }}"


def failures(server, task_id):
    return [event.error.code for event in server.events(task_id, "attempt.failed")]


def worker_ids(server):
    agent = server.agents().get("echo")
    return [worker.worker_id for worker in agent.workers] if agent else []


def test_a_worker_that_restarts_under_its_name_outlives_its_old_connection(rig, server):
    old = rig.raw_worker(server, worker_name="host:1")
    new = rig.raw_worker(server, worker_name="host:1")
    old.close()
    until(lambda: worker_ids(server) == [new.worker_id])

    task_id = server.submit(ONE)
    new.succeed(new.take(), "served")

    assert output_of(server.wait(task_id)) == "served"


def test_a_new_stream_of_a_worker_replaces_its_old_one_and_keeps_its_attempts(rig, server):
    old = rig.raw_worker(server)
    first = server.submit(ONE)
    assignment = old.take()

    new = rig.raw_worker(server, worker_id=old.worker_id, attempt_ids=[assignment.attempt_id])
    until(lambda: old.ended)
    old.close()
    new.succeed(assignment, "kept")
    second = server.submit(ONE)
    new.succeed(new.take(), "served")

    assert [output_of(server.wait(task_id)) for task_id in (first, second)] == ["kept", "served"]
    assert (failures(server, first), worker_ids(server)) == ([], [old.worker_id])


def test_an_assignment_that_never_arrived_is_sent_again_and_uses_up_no_retry(rig, server):
    old = rig.raw_worker(server, receipts=False)
    task_id = server.submit("steps: {a: {agent: echo, retries: 0}}")
    old.take()
    old.close()

    new = rig.raw_worker(server, worker_id=old.worker_id)
    new.succeed(new.take(), "served")

    assert output_of(server.wait(task_id)) == {"a": "served"}
    assert failures(server, task_id) == ["undelivered"]


def test_a_worker_reconnects_however_its_stream_ends(rig, server, language):
    relay = rig.enter_context(Relay(server.address))
    worker = rig.worker(server, language=language, address=relay.address)
    task_id = server.submit(ONE, {"gate": "g", "output": "done"})
    until(lambda: worker.started(task_id))

    for ended, status in enumerate(
        [grpc.StatusCode.OK, grpc.StatusCode.CANCELLED, grpc.StatusCode.INTERNAL], 1
    ):
        relay.end_stream(status)
        worker.until(lambda ended=ended: len(relay.streams) > ended, f"a new stream after {status}")
    worker.open_gate("g")

    assert output_of(server.wait(task_id)) == "done"
    assert len(worker.started(task_id)) == 1


def test_a_brief_drop_in_mid_step_leaves_one_execution_and_reconnection_backs_off(rig, server, language):
    proxy = rig.proxy(server)
    worker = rig.worker(server, language=language, address=proxy.address)
    task_id = server.submit(ONE, {"gate": "g", "output": "done"})
    until(lambda: worker.started(task_id))

    proxy.cut(refuse=True)
    worker.open_gate("g")
    until(lambda: worker.records("finished", task_id))
    # The server's clock measures half a second of the outage.
    server.run("timeout: 500ms\nsteps: {a: {agent: absent}}")
    tries = proxy.accepted - 1
    proxy.restore()

    assert output_of(server.wait(task_id)) == "done"
    assert (len(worker.started(task_id)), failures(server, task_id)) == (1, [])
    assert tries < 30


def test_work_that_a_heartbeating_worker_never_takes_goes_to_another(rig):
    server = rig.server(SHORT_LEASE)
    deaf = rig.raw_worker(server, receipts=False)
    task_id = server.submit(ONE)
    deaf.take()

    other = rig.raw_worker(server)
    other.succeed(other.take(), "other")

    assert output_of(server.wait(task_id)) == "other"
    assert failures(server, task_id) == ["worker_lost"]
    until(lambda: deaf.ended)


def test_the_result_of_an_attempt_whose_lease_ended_is_refused(rig):
    server = rig.server(SHORT_LEASE)
    silent = rig.raw_worker(server)
    task_id = server.submit(ONE)
    old = silent.take()
    other = rig.raw_worker(server)
    silent.heartbeats = False
    new = other.take()

    returned = rig.raw_worker(server, worker_id=silent.worker_id, attempt_ids=[old.attempt_id])

    assert until(lambda: returned.cancellations)[0].attempt_id == old.attempt_id
    assert returned.succeed(old, "old").stale
    assert not other.succeed(new, "new").stale
    assert output_of(server.wait(task_id)) == "new"
    assert (new.attempt, new.idempotency_key) == (2, old.idempotency_key)


def test_a_lost_attempt_uses_up_a_retry(rig):
    server = rig.server(SHORT_LEASE)
    raw = rig.raw_worker(server)
    task_id = server.submit("steps: {a: {agent: echo, retries: 0}}")
    raw.take()
    raw.heartbeats = False

    assert server.wait(task_id).error.code == "worker_lost"


def test_a_handler_that_blocks_its_event_loop_keeps_its_attempt_until_the_steps_timeout(rig):
    server = rig.server(SHORT_LEASE)
    worker = rig.worker(server)
    task = server.run("steps: {a: {agent: echo, input: {block: g}, timeout: 7s, retries: 0}}")

    assert failures(server, task.task_id) == ["timeout"]
    assert worker.records("finished") == []
    worker.open_gate("g")
    assert server.output(ONE, "awake") == "awake"


def test_sigterm_drains_a_worker(rig, server, language):
    # More slots than the test can fill, so that only the drain leaves a step in the queue.
    worker = rig.worker(server, {"echo": {"slots": 500}}, language=language)
    running = server.submit(ONE, {"gate": "g", "output": "finished"})
    until(lambda: worker.started(running))

    worker.signal(signal.SIGTERM)

    def is_left_in_the_queue():
        task_id = server.submit(ONE)
        return server.steps(task_id)["a"].status == pb.STEP_STATUS_QUEUED and task_id

    # Work may still come until the server has heard of the drain, and is then done too.
    queued = until(is_left_in_the_queue)
    assert worker.running
    worker.open_gate("g")
    assert worker.wait() == 0
    assert output_of(server.task(running)) == "finished"
    assert len(worker.records("finished")) == len(worker.started())
    assert worker.started(queued) == []


@pytest.mark.parametrize(
    ("hello", "words"),
    [({"agents": []}, "agent"), ({"agents": ["no spaces"]}, "no spaces"), ({"worker_id": "a/b"}, "id")],
)
def test_a_wrong_hello_ends_the_stream_with_the_reason(shared_rig, node, hello, words):
    ended = shared_rig.raw_worker(node, **hello).ended

    assert ended.code == "INVALID_ARGUMENT"
    assert words in ended.message
