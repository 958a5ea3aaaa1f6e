"""A file goes with the last task that holds it, and an upload that no task holds goes by itself."""

import json

import pytest
from harness.api import pb, refusal
from harness.waiting import until

from files.helpers import MIB, PASS_ON, file_rows, get, is_missing, let_an_hour_pass, noise, put, stored

# More than one commit deletes.
CONTENT = noise(5 * MIB)
WRITE_AND_READ = """
memory: {knowledge: {space: lore, writers: [echo]}}
steps:
  write: {agent: echo, cache: 1h}
  read: {agent: echo, input: "${{ steps.write.output }}"}
"""
READ = "steps: {read: {agent: echo, input: '${{ input }}'}}"


@pytest.fixture
def worker(rig, server):
    return rig.raw_worker(server)


def write_in_a_task(server, worker):
    """Runs the task `source`, whose first step gives a file and whose second puts that in knowledge."""
    server.submit(WRITE_AND_READ, task_id="source")
    attempt = worker.take()
    file = put(server, CONTENT, key=attempt.api_key)
    worker.succeed(attempt, file)
    attempt = worker.take()
    place = {"layer": pb.MEMORY_LAYER_KNOWLEDGE}
    server.api.PutMemory(
        pb.PutMemoryRequest(place=place, key="k", value_json=json.dumps(file)), key=attempt.api_key
    )
    worker.succeed(attempt)
    server.wait("source")
    return file


def by_fork(server, file):
    server.api.ForkTask(task_id="source", step="read", new_task_id="other")


def by_input(server, file):
    server.submit(READ, file, task_id="other")


def by_cache(server, file):
    server.submit(WRITE_AND_READ, task_id="other")


def by_knowledge(server, file):
    plan = (
        "memory: {knowledge: {space: lore}}\nsteps: {read: {agent: echo, input: '${{ memory.knowledge.k }}'}}"
    )
    server.submit(plan, task_id="other")


WAYS = pytest.mark.parametrize("pass_on", [by_fork, by_input, by_cache, by_knowledge])


def prune(server):
    return server.api.PruneTasks(older_than={"nanos": 1}).tasks


@WAYS
def test_a_task_that_got_a_file_keeps_it_when_its_source_is_pruned(rig, server, worker, pass_on):
    file = write_in_a_task(server, worker)
    pass_on(server, file)
    attempt = worker.take()

    until(lambda: prune(server) == 1)

    assert get(server, file, key=attempt.api_key) == CONTENT and stored(rig.store) == 5
    worker.succeed(attempt)
    until(lambda: prune(server) == 1)
    assert is_missing(server, file) and file_rows(rig.store) == 0


@WAYS
def test_erasing_a_task_reaches_every_task_that_got_its_file(rig, server, worker, pass_on):
    file = write_in_a_task(server, worker)
    pass_on(server, file)
    attempt = worker.take()
    assert "another task holds a copy" in refusal(server.api.EraseTask, task_id="source").message
    worker.succeed(attempt)
    server.wait("other")

    erased = server.api.EraseTask(task_id="source")

    assert [copy.task_id for copy in erased.copies] == ["other"]
    assert is_missing(server, file) and file_rows(rig.store) == 0
    assert refusal(server.submit, PASS_ON, file).reason == "INVALID_INPUT"
    assert not server.api.VerifyAudit().flaws


def test_an_audit_finds_a_file_that_an_erased_task_still_holds(rig, server):
    task = server.run(PASS_ON, put(server, b"content")).task_id
    rig.store.sql("CREATE TABLE saved AS SELECT * FROM files")
    server.api.EraseTask(task_id=task)
    rig.store.sql("INSERT INTO files SELECT * FROM saved")

    assert [flaw.task_id for flaw in server.api.VerifyAudit().flaws] == [task]


def test_erasing_a_pruned_task_still_reaches_its_file(rig, server, worker):
    file = write_in_a_task(server, worker)
    by_input(server, file)
    attempt = worker.take()
    until(lambda: prune(server) == 1)
    worker.succeed(attempt)
    server.wait("other")

    assert "other, which was given a file of source" in server.cli("audit", "erase", "source").stdout
    assert file_rows(rig.store) == 0


def test_an_upload_lasts_as_long_as_any_task_that_was_given_it(rig, server):
    file = put(server, CONTENT)
    first, second = (server.run(PASS_ON, file).task_id for _ in "12")

    assert not server.api.EraseTask(task_id=first).copies
    assert get(server, file) == CONTENT
    server.api.EraseTask(task_id=second)
    assert is_missing(server, file) and file_rows(rig.store) == 0


def test_erasing_a_task_leaves_a_later_upload_of_the_same_file(server):
    task = server.run(PASS_ON, put(server, b"form")).task_id
    again = put(server, b"form")

    server.api.EraseTask(task_id=task)

    server.run(PASS_ON, again)
    assert get(server, again) == b"form"


def test_erasing_leaves_nothing_of_a_file_or_of_an_upload_that_was_broken_off(rig, server, worker):
    # Noise does not compress, so it lies in the database's files as it is.
    content, unfinished, name = noise(40_000, 1), noise(MIB, 2), noise(20, 3).hex()
    marks = [content[100:140], unfinished[100:140], name.encode()]
    given = put(server, content, name)
    unknown_model = "agents: {p: {model: absent, prompt: Hi}}\nsteps: {a: {agent: p}}"
    refusal(server.submit, unknown_model, given)
    task = server.submit(READ, given)
    attempt = worker.take()
    server.api.WriteFile(data=unfinished, key=attempt.api_key)
    worker.succeed(attempt)
    server.wait(task)

    def found():
        on_disk = b"".join(path.read_bytes() for path in rig.directory.glob("ripieno.db*"))
        return [mark in on_disk for mark in marks]

    assert rig.store.kind == "postgres" or all(found())
    server.api.EraseTask(task_id=task)

    assert file_rows(rig.store) == 0 and not any(found())


def test_uploads_that_are_broken_off_or_never_given_are_deleted_after_an_hour(rig, server, worker):
    kept, unused, refused = (put(server, noise(MIB, seed)) for seed in range(3))
    refusal(server.submit, "agents: {p: {model: absent, prompt: Hi}}\nsteps: {a: {agent: p}}", refused)
    server.submit(READ, kept)
    server.api.WriteFile(data=noise(MIB, 3), key=worker.take().api_key)
    upload = server.api.WriteFile(data=noise(MIB, 4)).upload_id
    assert stored(rig.store) == 5

    let_an_hour_pass(server, rig.store)

    assert stored(rig.store) == 1 and get(server, kept) == noise(MIB, 0)
    assert is_missing(server, unused) and is_missing(server, refused)
    assert "expired" in refusal(server.api.WriteFile, upload_id=upload, offset=MIB, last=True).message
