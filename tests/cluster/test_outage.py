"""While the database is away a node says so, and afterwards it goes on unaided."""

import resource
import time
import urllib.error
import urllib.request

import pytest
from harness.api import refusal
from harness.environment import CLOSED_ADDRESS
from harness.server import output_of
from harness.waiting import until

from tests.cluster.cases import (
    EACH_STEP_ONCE,
    NO_AGENT,
    THREE_STEPS,
    assert_log_verifies,
    executions,
    exported,
)


def status(node, route):
    try:
        with urllib.request.urlopen(node.url + route, timeout=30) as response:
            return response.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


def assert_rides_out(rig, node, begin, end):
    worker = rig.worker(node, language="go")
    task_id = node.submit(THREE_STEPS)
    until(lambda: worker.started(task_id, step="held"))
    watch = rig.background_cli(node, "--json", "task", "watch", task_id)
    until(lambda: watch.stdout)
    assert status(node, "/readyz") == 200

    begin()
    worker.open_gate("g")
    refused = refusal(node.submit, NO_AGENT, 1, task_id="during", timeout=60)
    assert (refused.code, refused.reason) == ("UNAVAILABLE", "UNAVAILABLE")
    until(lambda: status(node, "/readyz") == 503)
    assert status(node, "/healthz") == 200
    end()

    until(lambda: status(node, "/readyz") == 200)
    assert node.output(NO_AGENT, 1, task_id="during") == 1
    assert output_of(node.wait(task_id)) == 3
    assert executions(worker, task_id) == EACH_STEP_ONCE
    assert watch.wait() == 0
    assert watch.stdout.count("\n") == len(exported(node, task_id))
    assert_log_verifies(node)


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("crash", [False, True], ids=["shutdown", "crash"])
def test_a_node_rides_out_a_restart_of_postgresql(rig, server, postgres, crash):
    assert_rides_out(rig, server, lambda: postgres.stop(crash=crash), postgres.start)
    assert postgres.password not in server.logs


@pytest.mark.stores("postgres")
def test_a_node_rides_out_a_broken_network_to_postgresql(rig, postgres):
    proxy = rig.proxy(postgres)
    node = rig.server(db=postgres.url(rig.store.database, address=proxy.address))
    assert_rides_out(rig, node, lambda: proxy.cut(refuse=True), proxy.restore)


@pytest.mark.stores("postgres")
def test_a_node_is_not_ready_while_its_database_hangs(rig, postgres):
    proxy = rig.proxy(postgres)
    node = rig.server(db=postgres.url(rig.store.database, address=proxy.address))

    proxy.stall()
    call = node.api.RunTask(plan=NO_AGENT, input_json="1", future=True)
    assert (status(node, "/readyz"), status(node, "/healthz"), call.done()) == (503, 200, False)
    proxy.restore()

    assert output_of(call.result().task) == 1
    until(lambda: status(node, "/readyz") == 200)


@pytest.mark.stores("postgres")
def test_a_node_that_waits_for_a_slow_database_is_not_taken_for_frozen(rig, postgres):
    nodes = [rig.server() for _ in range(2)]
    waited = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND waitstart < now() - interval '6 s'"

    with postgres.connect(rig.store.database) as connection, connection.transaction():
        connection.execute("LOCK TABLE events IN SHARE MODE")
        calls = [node.api.RunTask(plan=NO_AGENT, input_json="1", future=True) for node in nodes]
        until(lambda: rig.store.sql(waited) or any(call.done() for call in calls))

    assert [output_of(call.result().task) for call in calls] == [1, 1]


@pytest.mark.stores("sqlite")
def test_a_server_rides_out_a_full_disk(rig, server):
    pid, which = server.process.pid, resource.RLIMIT_FSIZE
    usual = resource.prlimit(pid, which)
    full = (0, usual[1])
    assert_rides_out(
        rig, server, lambda: resource.prlimit(pid, which, full), lambda: resource.prlimit(pid, which, usual)
    )


@pytest.mark.stores("postgres")
def test_an_outage_longer_than_the_lease_loses_no_attempt(rig, postgres):
    nodes = [rig.server('[server]\nlease = "2s"') for _ in range(2)]
    worker = rig.worker(nodes[0], language="go")
    task_id = nodes[1].submit(THREE_STEPS)
    until(lambda: worker.started(task_id, step="held"))

    postgres.stop()
    # The length of the fault, not a wait for something.
    time.sleep(5)
    postgres.start()

    until(lambda: all(status(node, "/readyz") == 200 for node in nodes))
    worker.open_gate("g")
    assert output_of(nodes[1].wait(task_id)) == 3
    assert executions(worker, task_id) == EACH_STEP_ONCE


@pytest.mark.stores("postgres")
def test_a_node_that_cannot_reach_its_database_at_start_says_so_without_the_password(rig, postgres):
    process = rig.server(db=postgres.url(address=CLOSED_ADDRESS), start=False).launch()

    assert process.wait() != 0
    assert "database" in process.stderr
    assert postgres.password not in process.stderr
