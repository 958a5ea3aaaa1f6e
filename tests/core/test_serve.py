"""`ripieno serve`: its start, its files and its logs."""

import json

import pytest
from harness.provider import Answer
from harness.server import json_lines

VALUE = "steps: {a: {value: 1}}"

on_sqlite = pytest.mark.stores("sqlite")


@on_sqlite
@pytest.mark.parametrize("path", ["the same", "a link"])
def test_a_sqlite_file_admits_one_server(rig, server, path):
    link = rig.directory / "link.db"
    link.symlink_to(rig.store.path)
    second = rig.server(db=link if path == "a link" else None, start=False)

    assert second.launch().wait() != 0
    assert "another" in second.logs and ".db" in second.logs
    assert server.output(VALUE, task_id="kept") == {"a": 1}

    server.kill()
    assert second.start().task("kept").HasField("end_time")


@on_sqlite
def test_the_default_store_is_a_sqlite_file_in_the_working_directory_with_a_wal(rig):
    server = rig.server(db="")
    server.run(VALUE)

    assert {"ripieno.db", "ripieno.db-wal"} <= {path.name for path in server.directory.iterdir()}


@on_sqlite
def test_a_port_in_use_stops_the_start_and_is_named(rig, server):
    second = rig.server(db="other.db", listen=server.address, start=False)

    assert second.launch().wait() != 0
    assert server.address in second.logs


@on_sqlite
def test_a_mistake_in_the_config_stops_the_start_with_its_line(rig):
    server = rig.server('[server]\n\nlaese = "1s"', start=False)

    assert server.launch().wait() == 2
    assert "laese" in server.logs
    assert "line 3" in server.logs or "ripieno.toml:3" in server.logs


@pytest.mark.parametrize("format", ["text", "json"])
def test_logs_name_each_task_and_hold_no_payload(rig, provider, format):
    provider.answer = Answer("needle in a reply")
    server = rig.server(provider.config(), flags=["--log-format", format], env={"RIPIENO_LOG": "trace"})
    rig.worker(server, language="go")
    plan = "steps: {a: {agent: echo, input: '${{ input }}', retries: 0, output_schema: {type: string}}}"
    inputs = {
        "task-chats": {"chat": {"text": "needle in a prompt"}, "progress": "needle in progress"},
        "task-fails": {"fail": "needle in an error"},
        "task-misses": {"output": ["needle in an output"]},
    }

    for task_id, input in inputs.items():
        server.run(plan, input, task_id=task_id, metadata={"note": "needle in metadata"})
    server.terminate()

    assert [task_id for task_id in inputs if task_id not in server.logs] == []
    assert "needle" not in server.logs
    if format == "json":
        assert all("level" in line for line in json_lines(server.logs))
    else:
        with pytest.raises(json.JSONDecodeError):
            json_lines(server.logs)


def test_the_default_log_level_names_each_task(server):
    server.run(VALUE, task_id="task-in-the-log")
    server.terminate()

    assert "task-in-the-log" in server.logs
