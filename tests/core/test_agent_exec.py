"""`ripieno agent exec`: any program as an agent."""

import itertools
import json
import signal
import sys

import psutil
import pytest
from harness.api import pb
from harness.server import output_of
from harness.waiting import until

pytestmark = pytest.mark.stores("sqlite")

NAMES = (f"program-{number}" for number in itertools.count())


class Program:
    """`agent exec WORDS` under a name of its own, once it is connected."""

    def __init__(self, rig, server, *words, env=None):
        self.name = next(NAMES)
        self.process = rig.background_cli(server, "agent", "exec", self.name, *words, env=env)
        self.process.until(lambda: self.name in server.agents(), "the agent to connect")

    def plan(self, **keys):
        step = {"agent": self.name, "input": "${{ input }}", "backoff": "1ms", **keys}
        return {"steps": {"a": step}, "output": "${{ steps.a.output }}"}


def python(source, wrapper=()):
    return ["--", *wrapper, sys.executable, "-c", f"import json, os, sys, time\n{source}"]


def test_json_goes_in_on_stdin_and_comes_out_on_stdout(shared_rig, node):
    program = Program(shared_rig, node, "--slots", "3", "--description", "Copies.", "--", "cat")
    # Far more than a pipe holds, so writing and reading have to overlap.
    input = {"n": 9007199254740993, "text": "你好" * 100_000}

    assert node.output(program.plan(), input) == input
    spec = node.agents()[program.name].spec
    assert (spec.slots, spec.description) == (3, "Copies.")


def test_with_text_strings_pass_without_quotes(shared_rig, node):
    program = Program(shared_rig, node, "--text", "--", "tr", "a-z", "A-Z")

    assert node.output(program.plan(), 'say "hi"\n你好') == 'SAY "HI"\n你好'


def test_no_shell_reads_the_command_and_the_input_may_go_unread(shared_rig, node):
    program = Program(shared_rig, node, "--text", "--", "printf", "%s", "$HOME; * `id`")

    assert node.output(program.plan(), "x" * 200_000) == "$HOME; * `id`"


def test_a_non_zero_exit_fails_the_attempt_with_the_end_of_stderr(shared_rig, node):
    program = Program(shared_rig, node, *python("sys.exit('噪' * 100_000 + 'the last words')"))

    task = node.run(program.plan(retries=1))

    assert task.error.code == "agent_error" and "the last words" in task.error.message
    assert node.steps(task.task_id)["a"].attempts == 2


def test_output_that_is_not_json_is_an_invalid_output(shared_rig, node):
    program = Program(shared_rig, node, "--", "echo", "just words")

    assert node.run(program.plan(retries=0)).error.code == "invalid_output"


def test_the_environment_describes_the_attempt_and_buys_model_calls_but_has_no_other_key(rig, provider):
    server = rig.server(provider.config(), env={"RIPIENO_ADMIN_KEY": "an-admin-key-for-this-test"})
    source = """
from urllib.request import Request, urlopen
seen = {name.removeprefix("RIPIENO_"): value for name, value in os.environ.items() if "RIPIENO_" in name}
if "FEEDBACK" in seen:
    body = json.dumps({"model": "small", "messages": [{"role": "user", "content": "hi"}]}).encode()
    headers = {"authorization": "Bearer " + seen["API_KEY"], "content-type": "application/json"}
    urlopen(Request(seen["BASE_URL"] + "/chat/completions", body, headers)).read()
print(json.dumps(seen if "FEEDBACK" in seen else "too early"))
"""
    program = Program(rig, server, *python(source), env={"RIPIENO_ADMIN_KEY": server.key})

    task = server.run(program.plan(output_schema={"type": "object"}))

    seen = output_of(task)
    assert (seen["TASK_ID"], seen["STEP"], seen["ATTEMPT"]) == (task.task_id, "a", "2")
    assert json.loads(seen["FEEDBACK"])["output"] == "too early"
    assert seen["IDEMPOTENCY_KEY"] and not {"KEY", "ADMIN_KEY"} & seen.keys()
    assert task.spent.calls == 1


def sleeper(rig, server, directory, wrapper=(), **keys):
    """Starts a task on a program that waits for a file, and returns the program, the task and the pid."""
    pid, gate = directory / "pid", directory / "gate"
    source = f"""
open({str(pid)!r}, "w").write(str(os.getpid()))
while not os.path.exists({str(gate)!r}):
    time.sleep(0.01)
print(1)
"""
    program = Program(rig, server, *python(source, wrapper))
    task_id = server.submit(program.plan(**keys))
    return program, task_id, int(until(lambda: pid.exists() and pid.read_text()))


@pytest.mark.parametrize(
    "wrapper",
    [[], ["sh", "-c", '"$@"; :', "sh"], ["sh", "-c", '"$@" &', "sh"]],
    ids=["itself", "a child", "an orphan"],
)
def test_cancellation_kills_the_command_and_what_it_started(shared_rig, node, tmp_path, wrapper):
    program, task_id, pid = sleeper(shared_rig, node, tmp_path, wrapper)

    node.api.CancelTask(task_id=task_id)

    until(lambda: is_gone(pid))
    assert program.process.running


def is_gone(pid):
    try:
        # In a container there may be no init to reap an orphan.
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_command_is_killed_once_the_server_has_been_away_for_its_timeout(rig, tmp_path):
    server = rig.server('[server]\nlease = "1s"')
    program, _, pid = sleeper(rig, server, tmp_path, timeout="3s")

    server.kill()

    until(lambda: is_gone(pid))
    assert program.process.running


def test_a_command_outlives_a_restart_of_the_server_and_then_a_drain(rig, server, tmp_path):
    program, task_id, _ = sleeper(rig, server, tmp_path)

    server.kill()
    server.start()
    program.process.signal(signal.SIGTERM)
    (tmp_path / "gate").touch()

    assert program.process.wait() == 0
    assert server.task(task_id).status == pb.TASK_STATUS_SUCCEEDED
    assert server.steps(task_id)["a"].attempts == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["no spaces", "--", "cat"], "no spaces"),
        (["idle"], "COMMAND"),
        (["a", "--", "no-such-program"], "no-such-program"),
    ],
)
def test_a_wrong_name_or_command_exits_with_2(node, words, cause):
    assert cause in node.cli("agent", "exec", *words, code=2).stderr
