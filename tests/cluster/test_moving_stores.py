"""`db backup`, `db copy`, and a store that is newer than the binary."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.api import pb, refusal
from harness.provider import Answer, Gate
from harness.server import output_of
from harness.stores import PostgresStore
from harness.waiting import until

from tests.cluster.cases import (
    EACH_STEP_ONCE,
    NO_AGENT,
    ONE_STEP,
    THREE_STEPS,
    assert_log_verifies,
    executions,
    exported,
    marks,
)

on_sqlite = pytest.mark.stores("sqlite")


@pytest.fixture
def target(rig, postgres):
    return rig.enter_context(contextlib.closing(PostgresStore(postgres)))


def copy(server, target, **options):
    return server.cli("db", "copy", target.url, "--db", server.db, **options)


@on_sqlite
def test_a_backup_taken_under_load_is_a_whole_store_with_all_that_was_acknowledged(rig, server):
    worker = rig.worker(server, language="go")
    running = server.submit(THREE_STEPS)
    until(lambda: worker.started(running, step="held"))
    backup, done, acknowledged = rig.directory / "备份.db", threading.Event(), []

    def write():
        while not done.is_set():
            acknowledged.append(server.run(ONE_STEP, "x" * 10_000).task_id)

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        try:
            before = until(lambda: len(acknowledged) >= 30 and list(acknowledged))
            server.cli("db", "backup", backup, "--db", server.db)
        finally:
            done.set()
    writer.result()

    log = exported(server)
    server.kill()
    server.db = backup
    server.start()
    worker.open_gate("g")

    assert {server.task(task_id).status for task_id in before} == {pb.TASK_STATUS_SUCCEEDED}
    last = max(index for index, mark in enumerate(log) if mark[0] in before)
    assert exported(server)[: last + 1] == log[: last + 1]
    assert output_of(server.wait(running)) == 3
    assert executions(worker, running) == EACH_STEP_ONCE
    assert_log_verifies(server)


@on_sqlite
def test_a_backup_overwrites_no_file_and_needs_a_store(rig, server):
    kept = rig.write("kept.db", "precious")
    assert "kept.db" in server.cli("db", "backup", kept, "--db", server.db, code=2).stderr
    assert kept.read_text() == "precious"

    assert "absent.db" in server.cli("db", "backup", "new.db", "--db", "absent.db", code=2).stderr
    assert not list(server.directory.glob("*.db"))


@on_sqlite
def test_a_copy_keeps_running_tasks_budgets_keys_plans_cursors_and_hashes(rig, provider, target):
    server = rig.server(provider.config(), env={"RIPIENO_ADMIN_KEY": "a-long-enough-admin-key-for-a-test"})
    worker = rig.worker(server, language="go")
    secrets = {name: server.api.CreateKey(name=name, role=pb.ROLE_CLIENT).secret for name in ("kept", "gone")}
    server.api.RevokeKey(name="gone")
    server.api.SetBudget(scope="agent:echo", limit={"calls": 2})
    server.cli("plan", "put", rig.write("one.yaml", ONE_STEP))
    exact = '{"z":9007199254740993,"a":"你好\\u0000"}'
    ended = server.run(NO_AGENT, input_json=exact)
    assert server.output(ONE_STEP, {"chat": {}}) == "ok"
    # More rows than the copy moves at a time.
    server.output(
        "name: many\nsteps: {each: {for_each: '${{ input }}', value: '${{ item }}'}}", [*range(2500)]
    )
    running = server.submit(THREE_STEPS, key=secrets["kept"])
    cursor = server.event(running, "attempt.assigned", step="held").cursor
    until(lambda: worker.started(running, step="held"))
    search = {"place": {"space": "notes"}, "query": "tea"}
    server.api.PutMemory(pb.PutMemoryRequest(place=search["place"], key="k", value_json='"green tea"'))
    [hit] = server.api.SearchMemory(**search).hits
    log, budgets, keys = server.audit(), server.api.ListBudgets(), server.api.ListKeys()
    assert server.terminate() == 0

    copy(server, target)
    server.db = target.url
    server.start()

    assert server.audit()[: len(log)] == log
    assert (server.api.ListBudgets(), server.api.ListKeys()) == (budgets, keys)
    assert server.task(ended.task_id) == ended
    assert ended.output_json == exact
    assert list(server.api.SearchMemory(**search).hits) == [hit]
    assert refusal(server.api.ListTasks, key=secrets["gone"]).code == "UNAUTHENTICATED"
    worker.open_gate("g")
    later = server.events(running, cursor=cursor, key=secrets["kept"])
    assert [mark for mark in exported(server)[len(log) :] if mark[0] == running] == marks(later)
    assert output_of(server.task(running)) == 3
    assert executions(worker, running) == EACH_STEP_ONCE
    assert server.output(None, {"chat": {}}, plan_name="one") == "ok"
    assert server.run(ONE_STEP, {"chat": {}}).error.code == "budget_exhausted"
    assert_log_verifies(server)


@on_sqlite
def test_a_hold_that_was_open_when_the_source_died_is_settled_in_the_copy(rig, provider, target):
    provider.script(Answer(gate=Gate()))
    server = rig.server('[server]\nlease = "1s"' + provider.config())
    worker = rig.worker(server, language="go")
    task_id = server.submit(ONE_STEP, {"chat": {}})
    until(lambda: provider.in_flight)
    worker.kill()
    server.kill()

    copy(server, target)
    node = rig.server(server.config, db=target.url)

    call = node.event(task_id, "call.ended").call
    assert call.estimated
    assert (node.task(task_id).spent, node.task(task_id).held) == (call.hold, pb.Amount())


@on_sqlite
def test_a_copy_is_refused_while_the_source_is_served_and_can_be_made_later(rig, server, target):
    task_id = server.run(NO_AGENT, 1).task_id

    assert "server is using" in copy(server, target, code=2).stderr

    server.terminate()
    copy(server, target)
    assert output_of(rig.server(db=target.url).task(task_id)) == 1


@on_sqlite
def test_a_copy_into_a_store_that_is_not_empty_is_refused_and_changes_nothing(rig, server, target):
    server.run(NO_AGENT, 1)
    server.terminate()
    other = rig.server(db=target.url)
    other.run(NO_AGENT, 2)
    log = other.audit()
    other.terminate()

    assert "not empty" in copy(server, target, code=2).stderr

    assert other.start().audit() == log


def test_a_store_that_is_newer_than_the_binary_is_refused(rig, server):
    server.terminate()
    rig.store.sql(
        {"sqlite": "PRAGMA user_version = 999", "postgres": "INSERT INTO format VALUES (999)"}[rig.store.kind]
    )

    process = server.launch()

    assert process.wait() != 0
    assert "format 999" in process.stderr
    assert "upgrade" in process.stderr


@on_sqlite
def test_the_source_of_a_copy_is_not_served_again_until_it_is_reclaimed(rig, server, target):
    task_id = server.run(NO_AGENT, 1).task_id
    server.terminate()
    copy(server, target)

    process = server.launch()

    assert process.wait() == 2 and "ripieno db reclaim" in process.stderr
    assert "db reclaim" in copy(server, target, code=2).stderr
    assert output_of(rig.server(db=target.url).task(task_id)) == 1
    server.cli("db", "reclaim", "--db", server.db)
    assert output_of(server.start().task(task_id)) == 1
