"""A server is killed halfway through the upgrade of a format 1 store, and the next start finishes it."""

import collections
import gzip
import json
from pathlib import Path

from harness.waiting import until

from tests.formats.cast import ENV
from tests.formats.test_formats import restore


def kill_while_upgrading(store, server):
    """A trigger holds the upgrade at its first update of knowledge, after it has summed the spending."""
    if store.kind == "sqlite":
        # More than SQLite keeps in memory, so the size of the WAL shows that the trigger has been reached.
        store.sql("CREATE TABLE ballast (body BLOB)")
        store.sql(
            "CREATE TRIGGER stall AFTER UPDATE ON knowledge BEGIN"
            " INSERT INTO ballast VALUES (zeroblob(40000000));"
            " SELECT count(*) FROM events a, events b, events c, events d, events e; END"
        )
        process, wal = server.launch(), Path(f"{store.path}-wal")
        process.until(lambda: wal.exists() and wal.stat().st_size > 10_000_000, "the upgrade to stall")
        server.kill()
        store.sql("DROP TRIGGER stall")
        return
    body = "BEGIN PERFORM pg_advisory_xact_lock(4711); RETURN NULL; END"
    store.sql(f"CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS '{body}'")
    store.sql("CREATE TRIGGER stall AFTER UPDATE ON knowledge EXECUTE FUNCTION stall()")
    with store.postgres.connect(store.database) as holder:
        holder.execute("SELECT pg_advisory_lock(4711)")
        waiters = "SELECT 1 FROM pg_locks WHERE objid = 4711 AND NOT granted"
        server.launch().until(lambda: store.sql(waiters), "the upgrade to stall")
        server.kill()
    store.sql("DROP TRIGGER stall ON knowledge")


def test_the_upgrade_is_done_again_and_what_format_1_gave_out_still_holds(rig, provider):
    store, recorded = rig.store, Path(__file__).parent / "1" / rig.store.kind
    facts = json.loads(recorded.with_suffix(".json").read_text("utf-8"))
    restore(store, gzip.decompress(recorded.with_suffix(".gz").read_bytes()))
    [(name,)] = store.sql("SELECT store FROM head")
    log = store.sql("SELECT position, chain, sequence, type, body, hash FROM events ORDER BY position")
    [(approval_id, approval), *_] = store.sql("SELECT id, record FROM approvals ORDER BY position")
    server = rig.server(provider.config(), env=ENV, start=False)

    kill_while_upgrading(store, server)
    assert store.sql("SELECT id FROM settings") == [("upgrade",)] and not store.sql("SELECT 1 FROM spending")
    server.start()

    charged = collections.Counter()
    for *_, kind, body, _ in log:
        if kind == "call.ended":
            event = json.loads(bytes(body))
            charged[event["agent"]] += event["fact"]["call_ended"][1]["charge"]["tokens"]
    stats = server.api.GetStats(window={"seconds": 50 * 365 * 24 * 3600})
    assert (
        charged
        and {agent.agent: agent.spent.tokens for agent in stats.agents if agent.spent.calls} == charged
    )

    events = server.watch(cursor=f"1.{name}.{log[-20][0]:x}")
    assert [next(events).hash for _ in log[-19:]] == [bytes(hash).hex() for *_, hash in log[-19:]]

    assert approval_id in [each.approval_id for each in server.api.ListApprovals().approvals]
    step = json.loads(approval)["step"]
    server.api.DecideApproval(task_id="running", step=step, approval_id=approval_id, approved=False)
    until(lambda: approval_id not in [each.approval_id for each in server.api.ListApprovals().approvals])

    checkpoint = rig.write("checkpoint.json", json.dumps(facts["checkpoint"]))
    against = ["--checkpoint", checkpoint, "--public-key", facts["checkpoint"]["public_key"]]
    export = server.cli("audit", "export").stdout
    assert all(bytes(hash).hex() in export for *_, hash in log)
    server.cli("audit", "verify", *against)
    server.cli("audit", "verify", "--file", rig.write("export.jsonl", export), *against)
