"""A long task is saved as a snapshot, which is only a cache: the log alone gives the same result."""

import pytest
from harness.server import output_of
from harness.waiting import until

from loads.helpers import CONTENT_TABLES, content_rows, remove

ELEMENTS = 4000
PLAN = {
    "steps": {
        "each": {"for_each": "${{ input }}", "value": "${{ item * 3 }}"},
        "sign": {"approval": "Go on?", "after": "each"},
    },
    "output": {"each": "${{ steps.each.output }}", "comment": "${{ steps.sign.output.comment }}"},
}


def rewrite(store, change):
    [(body,)] = store.sql("SELECT body FROM snapshots")
    store.sql("UPDATE snapshots SET body = ?", change(bytes(body)))


def flip_a_bit(body):
    middle = len(body) // 2
    return body[:middle] + bytes([body[middle] ^ 1]) + body[middle + 1 :]


FATES = {
    "kept": lambda store: None,
    "deleted": lambda store: store.sql("DELETE FROM snapshots"),
    "changed by a bit": lambda store: rewrite(store, flip_a_bit),
    "cut short": lambda store: rewrite(store, lambda body: body[: len(body) // 2]),
}


@pytest.mark.parametrize(
    ("fate", "removal"), [*zip(FATES, ["erase", "prune", "erase", "prune"], strict=True)]
)
def test_a_long_task_gives_the_same_result_whatever_becomes_of_its_snapshot(rig, server, fate, removal):
    task_id = server.submit(PLAN, [*range(ELEMENTS)])
    assert server.event(task_id, "approval.requested").sequence > ELEMENTS
    until(lambda: rig.store.sql("SELECT count(*) FROM snapshots")[0][0])
    server.kill()
    FATES[fate](rig.store)
    server.start()

    server.api.DecideApproval(task_id=task_id, step="sign", approved=True, comment="yes")
    assert output_of(server.wait(task_id)) == {"each": [3 * n for n in range(ELEMENTS)], "comment": "yes"}
    assert not server.api.VerifyAudit().flaws
    remove(server, task_id, removal)
    assert content_rows(rig.store) == dict.fromkeys(CONTENT_TABLES, 0)
