"""What a signed checkpoint proves, and the log after erasing and pruning."""

import hashlib
import json

import pytest
from harness.api import refusal
from harness.compressed import event_text
from harness.server import json_lines
from harness.waiting import until

PLAN = "steps: {a: {value: 'pay ${{ input }}'}, b: {value: 2, after: a}}"


@pytest.fixture
def audit(server, tmp_path):
    """Runs `ripieno audit`, on a log of three tasks whose checkpoint is in the file `signed`."""

    def run(*arguments, **options):
        return server.cli("audit", *arguments, env={"XDG_CONFIG_HOME": str(tmp_path)}, **options)

    for task_id in ["one", "two", "three"]:
        server.run(PLAN, f"secret-of-{task_id}", task_id=task_id)
    (server.directory / "signed").write_text(run("checkpoint").stdout)
    return run


def rehash(store, chain):
    """Mends a chain's hashes and head, as someone would who could write to the database."""
    digest = hashlib.sha256(chain.encode()).digest()
    for position, body in store.sql("SELECT position, body FROM events WHERE chain = ? ORDER BY 1", chain):
        digest = hashlib.sha256(digest + position.to_bytes(8, "big") + event_text(body)).digest()
        store.sql("UPDATE events SET hash = ? WHERE position = ?", digest, position)
    [(record,)] = store.sql("SELECT record FROM tasks WHERE id = ?", chain)
    row = json.loads(record)
    row["head"]["hash"] = digest.hex()
    store.sql("UPDATE tasks SET record = ? WHERE id = ?", json.dumps(row), chain)


def recompute(store):
    [(body,)] = store.sql("SELECT body FROM events WHERE position = 6")
    forged = event_text(body).replace(b"anonymous", b"mallory")
    store.sql("UPDATE events SET body = ? WHERE position = 6", forged)
    rehash(store, "two")


def cut(store):
    for statement in [
        "DELETE FROM events WHERE position > 8",
        "DELETE FROM tasks WHERE id = 'three'",
        "DELETE FROM chains",
        "UPDATE head SET position = 8",
    ]:
        store.sql(statement)


def delete_task(store):
    """Closes the gap too."""
    store.sql("DELETE FROM events WHERE chain = 'two' OR chain = '@admin'")
    store.sql("DELETE FROM tasks WHERE id = 'two'")
    store.sql("DELETE FROM chains")
    store.sql("UPDATE events SET position = position - 4 WHERE chain = 'three'")
    store.sql("UPDATE head SET position = 8")
    [(record,)] = store.sql("SELECT record FROM tasks WHERE id = 'three'")
    moved = record.replace('"position":12', '"position":8').replace('"created":9,', '"created":5,')
    store.sql("UPDATE tasks SET created = 5, record = ? WHERE id = 'three'", moved)
    rehash(store, "three")


@pytest.mark.parametrize(
    ("tamper", "said"), [(recompute, "rewritten"), (cut, "tail was cut"), (delete_task, "removed")]
)
def test_a_checkpoint_finds_what_hashes_alone_cannot(audit, server, store, tamper, said):
    audit("verify", "--checkpoint", "signed")
    server.terminate()
    tamper(store)
    server.start()
    if tamper is delete_task:
        server.run("steps: {a: {value: 1}, b: {value: 2}, c: {value: 3}}")
    (server.directory / "export").write_text(audit("export").stdout)

    for source in [[], ["--file", "export"]]:
        audit("verify", *source)
        done = audit("verify", *source, "--checkpoint", "signed", code=1)
        assert said in done.stdout + done.stderr
    assert audit("checkpoint", "--previous", "signed", code=1).stdout == ""


@pytest.mark.parametrize(
    "tamper",
    [
        lambda lines: lines.pop(5),
        lambda lines: lines.insert(5, lines.pop(6)),
        lambda lines: lines.__setitem__(5, lines[5].replace("anonymous", "mallory")),
        lambda lines: lines.__setitem__(5, lines[5].replace("pay secret", "pay public")),
    ],
    ids=["removed", "reordered", "changed", "payload"],
)
def test_an_export_is_verified_with_no_server(audit, server, tamper):
    lines = audit("export").stdout.split("\n")
    server.kill()
    audit("verify", "--file", "-", "--checkpoint", "signed", stdin="\ufeff" + "\r\n\r\n".join(lines))

    tamper(lines)

    done = audit("verify", "--file", "-", stdin="\n".join(lines), code=1)
    assert "task two" in done.stdout + done.stderr


@pytest.mark.stores("sqlite")
def test_a_checkpoint_that_was_changed_or_is_anothers_is_refused(audit, server):
    signed = json.loads((server.directory / "signed").read_text())
    (server.directory / "forged").write_text(json.dumps({**signed, "position": 3}))

    assert "signature" in audit("verify", "--checkpoint", "forged", code=1).stderr
    assert "not by" in audit("verify", "--checkpoint", "signed", "--public-key", "ab" * 32, code=1).stderr
    audit("verify", "--checkpoint", "signed", "--public-key", signed["public_key"])


def test_an_export_is_filtered_by_agent_and_time(audit, rig, server):
    rig.worker(server, language="go")
    server.run("steps: {a: {agent: echo}}")

    lines = json_lines(audit("export", "--agent", "echo").stdout)

    assert [line["type"] for line in lines] == ["step.started", "attempt.assigned", "step.succeeded"]
    assert audit("export", "--until", "1h").stdout == ""
    assert len(json_lines(audit("export", "--since", "1h").stdout)) == len(server.audit())


def test_erasing_removes_a_finished_tasks_content_and_the_log_still_verifies(audit, server, store):
    assert "has not ended" in audit("erase", server.submit("steps: {a: {agent: absent}}"), code=2).stderr

    audit("erase", "two")

    assert "1 task erased" in audit("verify", "--checkpoint", "signed").stdout
    export = audit("export").stdout
    assert "secret-of-one" in export and "secret-of-two" not in export
    assert server.task("two").erased and len(server.events("two")) == 5
    assert refusal(server.api.TraceTask, task_id="two").reason == "ERASED"
    if store.kind == "sqlite":
        assert not any(
            b"secret-of-two" in file.read_bytes() for file in store.path.parent.glob("ripieno.db*")
        )


def test_pruning_keeps_the_log_provable_and_budgets_whole_and_expires_cursors(audit, rig, server, provider):
    server.terminate()
    server.config = provider.config()
    server.start()
    rig.worker(server, language="go")
    server.output("steps: {a: {agent: echo, input: {chat: {}}}}")
    waiting, cursor = server.submit("steps: {a: {agent: absent}}"), server.events("one")[0].cursor
    budgets = server.api.ListBudgets()
    assert "0 tasks" in audit("prune", "--older-than", "1h").stdout

    assert "4 tasks" in audit("prune", "--older-than", "0s").stdout

    assert "4 pruned" in audit("verify", "--checkpoint", "signed").stdout
    assert [task.task_id for task in server.api.ListTasks().tasks] == [waiting]
    assert server.api.ListBudgets() == budgets and budgets.budgets[0].spent.calls == 1
    assert refusal(server.api.WatchEvents, cursor=cursor).reason == "CURSOR_EXPIRED"
    assert refusal(server.api.GetTask, task_id="one").reason == "PRUNED"
    assert "never used twice" in refusal(server.submit, PLAN, task_id="one").message


def test_a_retention_setting_prunes_unasked(rig):
    server = rig.server('[server]\nretention = "1s"')
    server.run(PLAN, 1)

    until(lambda: not server.api.ListTasks().tasks)

    assert "1 pruned" in server.cli("audit", "verify").stdout
