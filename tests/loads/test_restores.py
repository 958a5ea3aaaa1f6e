"""A backup is restored while workers still hold attempts from the part that is lost."""

import json

from harness.api import pb, refusal
from harness.backups import back_up, restore
from harness.server import output_of
from harness.waiting import until

ECHO = {"steps": {"a": {"agent": "echo", "input": "${{ input }}"}}, "output": "${{ steps.a.output }}"}
READ = pb.GetMemoryRequest(key="anything")


def submit(server, inputs):
    for task_id, input in inputs.items():
        server.submit(ECHO, input, task_id=task_id)
    return inputs


def test_no_attempt_id_or_key_recurs_or_is_accepted_after_a_restore(rig, server):
    queued = submit(server, {f"queued-{number}": f"in the backup {number}" for number in range(4)})
    backup = rig.directory / "backup"
    back_up(rig.store, backup)

    # Each life starts from the same backup and takes the same steps, so that any counter comes round again.
    lost, current = [], []
    for life in range(3):
        lost += current
        server.kill()
        restore(rig.store, backup)
        server.start()
        fresh = submit(server, {f"fresh-{number}": f"life {life}, task {number}" for number in range(4)})
        claimed = [each.attempt_id for each in lost]
        worker = rig.raw_worker(server, {"echo": {"slots": 8}}, worker_id="same", attempt_ids=claimed)
        current = [worker.take() for _ in range(8)]
        assert not {each.attempt_id for each in current} & set(claimed)
        assert not {each.api_key for each in current} & {each.api_key for each in lost}

    until(lambda: {each.attempt_id for each in worker.cancellations} == set(claimed))
    for assignment in lost:
        assert refusal(server.api.GetMemory, READ, key=assignment.api_key).code == "UNAUTHENTICATED"
        assert worker.succeed(assignment, "from a lost life").stale
    for assignment in current:
        server.api.GetMemory(READ, key=assignment.api_key)
        assert not worker.succeed(assignment, json.loads(assignment.input_json)).stale
    for task_id, input in (queued | fresh).items():
        assert output_of(server.wait(task_id)) == input


def test_results_that_a_worker_kept_over_a_restore_reach_no_other_task(rig, server):
    backup = rig.directory / "backup"
    back_up(rig.store, backup)
    proxy = rig.proxy(server)
    worker = rig.worker(server, {"echo": {"slots": 32}}, address=proxy.address)

    def start(life):
        """The ids are the same in each life, and the inputs are not."""
        server.kill()
        restore(rig.store, backup)
        server.start()
        inputs = {f"task-{number}": {"gate": life, "n": number} for number in range(12)}
        return submit(server, inputs)

    before = start("before")
    until(lambda: len(worker.started()) == len(before))
    proxy.cut(refuse=True)
    worker.open_gate("before")
    until(lambda: len(worker.records("finished")) == len(before))

    after = start("after")
    worker.open_gate("after")
    proxy.restore()
    assert {task_id: output_of(server.wait(task_id)) for task_id in after} == after
