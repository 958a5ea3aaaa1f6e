"""After a restore, positions and sequence numbers recur. What a client holds must not pass for new."""

import urllib.error
import urllib.request

import pytest
from harness import backups
from harness.api import refusal
from harness.waiting import until

PLAN = "steps: {a: {value: 1}}"
TWO_QUESTIONS = """
steps:
  first: {approval: Whom do we pay?, input: nobody}
  pay: {approval: Pay?, input: "${{ steps.first.output.value }}"}
"""


def backup(rig):
    backups.back_up(rig.store, rig.directory / "backup")
    return rig.directory / "backup"


def restore(rig, server, path):
    server.kill()
    backups.restore(rig.store, path)
    server.start()


def last_cursor(server, **fields):
    return server.events(server.run(PLAN, **fields).task_id)[-1].cursor


def sse_status(server, task_id, cursor):
    request = urllib.request.Request(
        f"{server.url}/v1/tasks/{task_id}/events", None, {"Last-Event-ID": cursor}
    )
    try:
        with urllib.request.urlopen(request, timeout=10) as response:
            return response.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


def test_a_cursor_from_after_the_backup_is_refused_however_far_the_log_has_grown(rig, server):
    kept = last_cursor(server, task_id="kept")
    saved = backup(rig)
    lost = last_cursor(server, task_id="again")
    token = server.api.ListTasks(page_size=1).next_page_token
    restore(rig, server, saved)
    assert "restored" in refusal(server.api.WatchEvents, cursor=lost).message

    own = last_cursor(server, task_id="again")
    last_cursor(server, task_id="later")

    for task_id in ("", "again", "later"):
        refused = refusal(server.api.WatchEvents, task_id=task_id, cursor=lost)
        assert refused.code == "INVALID_ARGUMENT" and "restored" in refused.message
    assert [sse_status(server, "again", cursor) for cursor in (lost, own, kept)] == [400, 204, 200]
    assert "restored" in refusal(server.api.ListTasks, page_token=token).message
    assert next(server.watch(cursor=kept)).task_id == "again"


@pytest.mark.stores("postgres")
def test_a_running_watch_and_a_kept_tree_do_not_outlive_their_history(rig, postgres):
    proxy = rig.proxy(postgres)
    server = rig.server(db=postgres.url(rig.store.database, address=proxy.address))
    task_id = server.submit(TWO_QUESTIONS)
    server.event(task_id, "approval.requested")
    saved = backup(rig)
    events = server.watch()
    server.api.DecideApproval(task_id=task_id, step="first", approved=True, value_json='"ada"')
    next(event for event in events if event.type == "approval.requested")
    assert server.steps(task_id)["pay"].input.json == '"ada"'

    proxy.cut(refuse=True)
    backups.restore(rig.store, saved)
    other = rig.server()
    other.api.DecideApproval(task_id=task_id, step="first", approved=True, value_json='"eve"')
    other.run(PLAN)
    proxy.restore()

    assert "restored" in refusal(list, events).message
    assert server.steps(task_id)["pay"].input.json == '"eve"'


def test_an_approval_from_after_the_backup_cannot_answer_another_question(rig, server):
    def ask_to_pay(whom):
        server.api.DecideApproval(task_id=task_id, step="first", approved=True, value_json=f'"{whom}"')
        return server.event(task_id, "approval.requested", step="pay")

    task_id = server.submit(TWO_QUESTIONS)
    server.event(task_id, "approval.requested")
    saved = backup(rig)
    seen = ask_to_pay("ada")
    restore(rig, server, saved)
    unseen = ask_to_pay("eve")
    answer = {"task_id": task_id, "step": "pay", "approved": True}

    assert seen.sequence == unseen.sequence
    for stale in (seen.approval.approval_id, f"{task_id}/{seen.sequence}"):
        assert "no longer open" in refusal(server.api.DecideApproval, approval_id=stale, **answer).message
    server.api.DecideApproval(approval_id=unseen.approval.approval_id, **answer)
    assert not server.wait(task_id).HasField("error")


def test_the_cursor_at_the_end_of_a_pruned_task_still_holds(server):
    cursor = last_cursor(server)
    until(lambda: "pruned 1" in server.cli("audit", "prune", "--older-than", "1ms").stdout)

    assert next(server.watch(cursor=cursor)).type == "audit.pruned"
