"""Records stores of the binary's format: `PYTHONPATH=tests python -m tests.formats.record NUMBER`."""

import gzip
import json
import re
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from unittest import mock

from harness.crew import Desk, question
from harness.environment import isolate
from harness.postgres import Postgres
from harness.rig import Rig
from harness.stores import PostgresStore, SqliteStore
from harness.tools import tool
from harness.waiting import until

from ripieno import Client
from tests.formats import open_work
from tests.formats.cast import ENV, INNER, INPUT, KEY, PLAN, crew, finish


def fill(rig):
    """Leaves the store as a crash would, and returns what a test needs to know of it."""
    provider = rig.provider()
    config = '[server]\nsuspend_after = "100ms"\n' + open_work.CONFIG + provider.config()
    server = rig.server(config, env=ENV)
    with crew.serving(server), Client(server.address, KEY) as client:
        desk = Desk(server, client)
        desk.finish("steps: {a: {value: 1}}", task_id="pruned")
        until(lambda: "pruned 1" in server.cli("audit", "prune", "--older-than", "1ms").stdout)
        desk.finish("steps: {a: {value: 1}}", task_id="erased")
        server.cli("audit", "erase", "erased")
        server.cli("budget", "set", "agent:caller", "--calls", "1000")
        viewer = server.cli("key", "create", "watcher", "--role", "viewer").stdout.strip()
        desk.store(INNER)
        desk.finish("steps: {a: {agent: echo}, b: {agent: mended, input: bad, after: a}}", task_id="failed")

        finished = desk.start(PLAN, INPUT, task_id="finished")
        question(finished, "parked")
        output = finish(finished)
        finished.rate(5)
        running = desk.start(PLAN, INPUT, task_id="running")
        question(running, "parked")
        until(lambda: "messages:call[0]" in crew.steps(running))
        with open_work.serving(server):
            facts = open_work.begin(desk, provider, rig.store)
            checkpoint = server.cli("audit", "checkpoint", env={"XDG_CONFIG_HOME": rig.directory}).stdout
            server.kill()
    crew.close("finished")
    return {"output": output, "viewer": viewer, "checkpoint": json.loads(checkpoint), **facts}


def dump(store):
    if store.kind == "sqlite":
        store.sql("PRAGMA wal_checkpoint(TRUNCATE)")
        return store.path.read_bytes()
    return subprocess.check_output([tool("pg_dump"), "--no-owner", "--inserts", store.url])


def without_folders(*error, format=traceback.format_exception):
    return [re.sub(r'File ".*/', 'File "', text) for text in format(*error)]


# Workers send their host's name and their tracebacks, and a store must say nothing of the machine.
@mock.patch("socket.gethostname", lambda: "recorder")
@mock.patch("traceback.format_exception", without_folders)
def main(number):
    isolate()
    folder = Path(__file__).with_name(number)
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch, Postgres() as postgres:
        for store in (SqliteStore(Path(scratch, "ripieno.db")), PostgresStore(postgres)):
            with Rig(Path(scratch), store) as rig:
                facts = fill(rig)
                (folder / f"{store.kind}.gz").write_bytes(gzip.compress(dump(store)))
                (folder / f"{store.kind}.json").write_text(json.dumps(facts) + "\n", "utf-8")


if __name__ == "__main__":
    main(sys.argv[1])
