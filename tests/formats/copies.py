"""Records stores whose tasks hold copies of each other: `python -m tests.formats.copies FOLDER`."""

import gzip
import json
import sys
import tempfile
from pathlib import Path

from harness.crew import Crew, output
from harness.environment import isolate
from harness.postgres import Postgres
from harness.rig import Rig
from harness.stores import PostgresStore, SqliteStore

from ripieno import Client
from tests.formats.cast import ENV, KEY
from tests.formats.record import dump

SECRET = "13800138000"

crew = Crew()


@crew.agent
async def scribe(ctx, input):
    await ctx.memory.put("phone", input, layer="knowledge")
    return input


def plan(space, **step):
    return {"memory": {"knowledge": {"space": space, "writers": ["scribe"]}}, "steps": {"a": step}}


def fill(rig):
    """Returns the secrets of two clients' keys."""
    server = rig.server(env=ENV)
    keys = {
        name: server.cli("key", "create", name, "--role", "client").stdout.strip() for name in ("ada", "bob")
    }
    with (
        crew.serving(server),
        Client(server.address, keys["ada"]) as ada,
        Client(server.address, KEY) as admin,
    ):
        write = plan("adas", agent="scribe", input="${{ input }}", cache="1h")
        first = ada.submit(write, SECRET, task_id="first")
        output(first)
        output(ada.submit(write, SECRET, task_id="hit"))
        output(ada.submit(plan("adas", value="${{ memory.knowledge.phone }}"), task_id="reader"))
        output(first.fork("a", output="given", task_id="fork"))
        output(ada.submit(plan("adas", value=1), task_id="bystander"))
        admin.knowledge("prices").put("tea", 3)
        admin.knowledge("prices").put("old", "withdrawn")
        admin.knowledge("prices").delete("old")
    server.terminate()
    return keys


def main(folder):
    isolate()
    with tempfile.TemporaryDirectory() as scratch, Postgres() as postgres:
        for store in (SqliteStore(Path(scratch, "ripieno.db")), PostgresStore(postgres)):
            with Rig(Path(scratch), store) as rig:
                keys = fill(rig)
                (folder / f"copies-{store.kind}.gz").write_bytes(gzip.compress(dump(store)))
                (folder / f"copies-{store.kind}.json").write_text(json.dumps(keys) + "\n", "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
