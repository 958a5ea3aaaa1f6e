"""`ripieno run`, in a pipe and on a terminal."""

import contextlib
import json
import signal
import socket

import pytest
from harness.api import pb
from harness.environment import BINARY
from harness.process import Process, cli
from harness.terminal import Terminal
from harness.waiting import until

pytestmark = pytest.mark.stores("sqlite")

ECHO = (
    "name: relay\nsteps: {pass_on: {agent: echo, input: '${{ input }}'}}\noutput: ${{ steps.pass_on.output }}"
)

DEFAULT_PORT = 7717


@pytest.fixture(scope="module")
def plan(shared_rig, worker):
    return shared_rig.write("relay.yaml", ECHO)


def test_run_prints_the_output_on_stdout_and_plain_progress_on_stderr(node, plan):
    done = node.cli("run", plan, "--input", '{"text": "你好"}')

    assert json.loads(done.stdout) == {"text": "你好"} and "你好" in done.stdout
    assert "pass_on" in done.stderr and "\x1b" not in done.stderr


def test_run_reads_its_input_from_a_file_or_stdin(shared_rig, node, plan):
    path = shared_rig.write("input.json", '["file"]\n')

    assert json.loads(node.cli("run", plan, "--input", f"@{path}").stdout) == ["file"]
    assert json.loads(node.cli("run", plan, "--input", "-", stdin='["stdin"]').stdout) == ["stdin"]
    assert json.loads(node.cli("run", plan).stdout) == {}


def test_run_exits_with_1_for_a_failed_task_and_2_for_a_wrong_plan_or_input(shared_rig, node, plan):
    wrong = shared_rig.write("wrong.yaml", "steps: {a: {agnet: echo}}")
    picky = shared_rig.write("picky.yaml", f"input_schema: {{required: [topic]}}\n{ECHO}")

    failed = node.cli("run", plan, "--input", '{"fail": "out of ink", "fatal": true}', code=1)

    assert failed.stdout == "" and "out of ink" in failed.stderr
    assert "agnet" in node.cli("run", wrong, code=2).stderr
    assert "topic" in node.cli("run", picky, code=2).stderr


def test_detach_prints_the_id_and_the_same_id_joins_the_task(node, worker, plan, gate):
    command = ["run", plan, "--input", json.dumps({"gate": gate}), "--id", "joined", "--metadata", "by=a=b"]

    assert node.cli(*command, "--detach").stdout == "joined\n"
    worker.open_gate(gate)

    assert json.loads(node.cli(*command).stdout) == {"gate": gate}
    assert [record["metadata"] for record in worker.started("joined")] == [{"by": "a=b"}]
    assert "joined" in node.cli("run", plan, "--id", "joined", code=2).stderr


def test_run_with_json_prints_the_task(node, plan):
    [task] = node.cli_json("run", plan, "--input", "7")

    assert (task["status"], task["outputJson"]) == ("TASK_STATUS_SUCCEEDED", "7")


def test_run_says_what_it_waits_for_and_ctrl_c_leaves_the_task_running(shared_rig, node, worker):
    plan = shared_rig.write("waits.yaml", "steps: {a: {agent: absent}}")
    run = shared_rig.background_cli(node, "run", plan, "--id", "interrupted")
    run.until(lambda: "absent" in run.stderr and "echo" in run.stderr, "who is missing and who is connected")

    run.signal(signal.SIGINT)

    assert run.wait() != 0
    assert "task wait interrupted" in run.stderr
    assert node.task("interrupted").status == pb.TASK_STATUS_WAITING


def test_run_outlives_a_restart_of_the_server(rig, server):
    worker = rig.worker(server, language="go")
    run = rig.background_cli(
        server, "run", rig.write("relay.yaml", ECHO), "--input", '{"gate": "g", "output": 1}'
    )
    until(worker.started)

    server.kill()
    server.start()
    worker.open_gate("g")

    assert (run.wait(), run.stdout) == (0, "1\n")
    assert len(worker.started()) == 1


def test_run_on_a_terminal_shows_a_live_tree_with_progress_tokens_and_cost(rig, provider):
    plan = """
    steps:
      outer:
        steps:
          asking: {agent: echo, input: {chat: {}}}
          halted: {agent: echo, after: asking, input: {progress: halfway there, gate: g, output: 1}}
    """
    provider.answer.input_tokens, provider.answer.output_tokens = 20, 700
    server = rig.server(provider.config())
    terminal = rig.enter_context(contextlib.closing(Terminal()))
    run = rig.background_cli(
        server, "run", rig.write("tree.yaml", plan), stderr=terminal.device, env={"TERM": "xterm"}
    )
    # Progress is not stored, so the worker starts only once `run` is watching.
    until(lambda: terminal.rows("asking"))
    worker = rig.worker(server, language="go")

    def tree():
        rows = [
            terminal.rows("outer"),
            terminal.rows("asking", "720", "$0.001"),
            terminal.rows("halted", "halfway there"),
        ]
        return all(rows) and rows

    outer, _, halted = until(tree)

    assert halted[0].index("halted") > outer[0].index("outer")
    worker.open_gate("g")
    assert run.wait() == 0
    assert json.loads(run.stdout) == {"outer": {"asking": "ok", "halted": 1}}
    until(lambda: not terminal.rows("halfway there"), "the progress to be drawn over")


def test_run_hosts_a_server_at_the_default_address_until_the_task_ends(tmp_path):
    def is_free():
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            with contextlib.suppress(OSError):
                probe.bind(("127.0.0.1", DEFAULT_PORT))
                return True
        return False

    if not is_free():
        pytest.skip(
            f"port {DEFAULT_PORT} is in use, and a test must not talk to a server that is not its own"
        )
    (tmp_path / "relay.yaml").write_text(ECHO)
    unnamed = {"RIPIENO_SERVER": None}

    with contextlib.ExitStack() as stack:
        run = Process([BINARY, "run", "relay.yaml", "--input", '"hosted"'], tmp_path, env=unnamed)
        stack.callback(run.kill)
        run.until(lambda: "echo" in run.stderr and (tmp_path / "ripieno.db").exists(), "a task that waits")
        agent = Process([BINARY, "agent", "exec", "echo", "--", "cat"], tmp_path, env=unnamed)
        stack.callback(agent.kill)

        assert (run.wait(), run.stdout) == (0, '"hosted"\n')
    assert f"127.0.0.1:{DEFAULT_PORT}" in run.stderr
    assert is_free()


def test_run_hosts_nothing_when_a_server_is_named(tmp_path):
    (tmp_path / "value.yaml").write_text("steps: {a: {value: 1}}")

    cli("run", "value.yaml", cwd=tmp_path, code=3)

    assert not (tmp_path / "ripieno.db").exists()
