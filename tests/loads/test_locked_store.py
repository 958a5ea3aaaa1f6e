"""Another program locks the store for longer than a lease, while model calls are in flight."""

import contextlib
import itertools
import sqlite3
import time

import grpc
from harness.api import pb
from harness.provider import Answer, Gate
from harness.waiting import until

from loads.helpers import budget, chat, let_pass

# Longer than a node waits for a lock.
LOCKED_SECONDS = 5.5


@contextlib.contextmanager
def locked(store):
    if store.kind == "sqlite":
        connection, statements = sqlite3.connect(store.path, timeout=10), ["BEGIN IMMEDIATE"]
    else:
        connection, statements = store.postgres.connect(store.database), ["BEGIN", "LOCK TABLE head"]
    with contextlib.closing(connection):
        for statement in statements:
            connection.execute(statement)
        yield


def writes(server):
    with contextlib.suppress(grpc.RpcError):
        return server.output({"steps": {"a": {"value": 1}}})


def test_calls_that_succeed_are_charged_what_they_used(rig, provider):
    server = rig.server('[server]\nlease = "1s"' + provider.config())
    during, after = Gate(), Gate()
    provider.script(Answer(gate=during), Answer(gate=after))
    early = chat(server, "answered during the lock", future=True, timeout=90)
    until(lambda: provider.in_flight == 1)
    late = chat(server, "answered after it", future=True, timeout=90)
    until(lambda: provider.in_flight == 2)

    with locked(rig.store):
        during.open()
        time.sleep(LOCKED_SECONDS)
    until(lambda: writes(server))
    # Long enough for the holds to be taken for those of a lost node.
    let_pass(server, "2s")
    after.open()

    assert late.result().reply.text == "ok"
    # No reply leaves before its commit, so this caller may have been told to try again.
    assert early.code().name in ("OK", "UNAVAILABLE")
    ended = itertools.islice(server.watch(types=["call.ended"], from_start=True), 2)
    assert [(each.call.charge.tokens, each.call.estimated, each.error.code) for each in ended] == [
        (15, False, "")
    ] * 2
    account = budget(server, "key:anonymous")
    assert (account.spent.tokens, account.held) == (30, pb.Amount())
