"""Reading the log while it is being written."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.api import pb
from harness.server import json_lines

from tests.cluster.cases import NO_AGENT, ONE_STEP, assert_log_verifies, exported, marks


@pytest.mark.stores("postgres")
def test_a_watcher_that_keeps_reconnecting_while_two_nodes_write_receives_the_log(rig, nodes):
    for node in nodes[:2]:
        rig.worker(node, language="go")
    cursor = next(nodes[2].api.WatchEvents()).cursor
    received, connections = [], 0

    with ThreadPoolExecutor(8) as pool:
        writes = [pool.submit(nodes[index % 2].output, ONE_STEP, index) for index in range(120)]
        for node in itertools.cycle(nodes):
            stream = node.api.WatchEvents(cursor=cursor)
            events = next(response.events for response in stream if response.events)
            stream.cancel()
            connections += 1
            # Every other time, from the cursor of an event in the middle of a response.
            events = events[: 3 if connections % 2 else 30]
            received += events
            cursor = events[-1].cursor
            if sum(event.type == "task.succeeded" for event in received) == len(writes):
                break

    assert [write.result() for write in writes] == list(range(120))
    assert marks(received) == exported(nodes[2])


def test_two_hundred_tasks_start_during_an_export_and_no_row_is_missing(rig, server):
    for index in range(24):
        server.run(NO_AGENT, f"{index}" + "x" * 1_000_000)
    before = exported(server)
    # With a small window that stays small, the server is still exporting until the test reads on.
    reader = server.connect(options={"grpc.http2.bdp_probe": 0})
    export = reader.ExportAudit(timeout=120)
    pieces = [next(export).data]
    other = rig.server() if rig.store.kind == "postgres" else server

    calls = [node.api.RunTask(plan=NO_AGENT, future=True) for node in [server, other] * 100]
    tasks = [call.result().task for call in calls]
    pieces += [piece.data for piece in export]

    assert {task.status for task in tasks} == {pb.TASK_STATUS_SUCCEEDED}
    lines = json_lines(b"".join(pieces).decode())
    assert [(line["task_id"], line["sequence"], line["hash"]) for line in lines] == before
    after = exported(other)
    assert after[: len(before)] == before
    assert {task_id for task_id, _, _ in after[len(before) :]} == {task.task_id for task in tasks}
    assert len(after) == len(before) // 24 * 224
    assert_log_verifies(other)
