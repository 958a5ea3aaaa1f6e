"""What a release stored opens, whole, in this one."""

import gzip
import json
import subprocess
from pathlib import Path

import pytest
from harness.api import refusal
from harness.environment import ROOT
from harness.tools import tool

from ripieno import Client
from tests.formats.cast import ENV, INPUT, KEY, crew, finish
from tests.formats.copies import SECRET
from tests.formats.open_work import CONFIG

FORMATS = sorted(path.name for path in Path(__file__).parent.glob("[0-9]*"))


def test_every_format_before_the_one_in_development_is_recorded():
    migrations = sorted(path.stem for path in ROOT.glob("src/store/migrations/*.sql"))

    assert FORMATS and FORMATS in (migrations, migrations[:-1])


def restore(store, content):
    if store.kind == "sqlite":
        store.path.write_bytes(content)
    else:
        psql = [tool("psql"), "--quiet", "--no-psqlrc", "--set", "ON_ERROR_STOP=1", store.url]
        subprocess.run(psql, input=content, check=True, capture_output=True)


def opened(rig, provider, number):
    """Returns a server on the store of that format, and what the recorder noted."""
    recorded = Path(__file__).parent / number / rig.store.kind
    restore(rig.store, gzip.decompress(recorded.with_suffix(".gz").read_bytes()))
    server = rig.server('[server]\nlease = "3s"\n' + CONFIG + provider.config(), env=ENV)
    return server, json.loads(recorded.with_suffix(".json").read_text("utf-8"))


def verify(server, facts):
    checkpoint = server.directory / "checkpoint.json"
    checkpoint.write_text(json.dumps(facts["checkpoint"]), "utf-8")
    against = ["--checkpoint", checkpoint, "--public-key", facts["checkpoint"]["public_key"]]
    server.cli("audit", "verify", *against, env={"RIPIENO_KEY": facts["viewer"]})


@pytest.mark.parametrize("number", FORMATS)
def test_a_recorded_store_opens_verifies_and_finishes_its_tasks(rig, provider, number):
    server, facts = opened(rig, provider, number)
    verify(server, facts)

    # Before there is a worker, as the open task's next attempt may write this knowledge again.
    with Client(server.address, KEY) as client:
        assert facts["output"]["agent"] == INPUT
        assert client.task("finished").result() == facts["output"]
        assert client.task("finished").memory.get("seen", layer="project") == (10, 1)
        assert client.knowledge("notes").get("seen") == (10, 2)
        assert [(hit.version, hit.text) for hit in client.knowledge("notes").search("seen")] == [(2, "10")]

    for gate in ("running", "failed"):
        crew.close(gate)
    with crew.serving(server), Client(server.address, KEY) as client:
        assert finish(client.task("running")) == {**facts["output"], "cached": "running"}
        assert "reviewed" not in crew.steps("running")

        crew.open("failed")
        client.task("failed").resume()
        assert client.task("failed").result(60) == {"a": {}, "b": "bad"}

    assert refusal(server.api.ResumeTask, task_id="erased").reason == "ERASED"
    assert refusal(server.api.GetTask, task_id="pruned").reason == "PRUNED"
    [budget] = (each for each in server.api.ListBudgets().budgets if each.scope == "agent:caller")
    assert budget.limit.calls == 1000 and budget.spent.calls >= 2
    verify(server, facts)


def test_the_spaces_and_copies_of_format_1_are_known_after_the_upgrade(rig):
    recorded = Path(__file__).parent / "1" / f"copies-{rig.store.kind}"
    keys = json.loads(recorded.with_suffix(".json").read_text("utf-8"))
    restore(rig.store, gzip.decompress(recorded.with_suffix(".gz").read_bytes()))
    server = rig.server(env=ENV)

    def get(name, key, space, **options):
        return server.cli("memory", "get", key, "--space", space, env={"RIPIENO_KEY": keys[name]}, **options)

    assert SECRET in get("ada", "phone", "adas").stdout
    assert "belongs to another key" in get("bob", "phone", "adas", code=3).stderr
    assert get("bob", "tea", "prices").stdout == "3\n"
    assert "withdrawn" not in server.cli("memory", "list", "old", "--space", "prices").stdout

    erased = server.api.EraseTask(task_id="first")

    assert sorted(copy.task_id for copy in erased.copies) == ["fork", "hit", "reader"]
    assert [version.key for version in erased.knowledge] == ["phone"]
    assert SECRET not in server.cli("audit", "export").stdout
    assert server.task("bystander").output_json == '{"a":1}'
    server.cli("audit", "verify")
