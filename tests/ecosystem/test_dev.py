"""`ripieno dev` in a folder that `ripieno init` wrote."""

import contextlib
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from harness.environment import BINARY
from harness.process import cli
from harness.provider import Answer
from harness.waiting import until

pytestmark = pytest.mark.stores("sqlite")

PROVIDERS = ["GEMINI", "DEEPSEEK", "DASHSCOPE", "MISTRAL", "GROQ", "OPENROUTER"]
NO_KEYS = {f"{provider}_API_KEY": None for provider in PROVIDERS}
VALUE_PLAN = "name: {}\nsteps:\n  a: {{value: {}}}\noutput: ${{{{ steps.a.output }}}}\n"
# A worker that starts in no time, and answers with the variables whose names begin with MY_.
ENV_WORKER = [BINARY, "agent", "exec", "env", "--text", "--", "sh", "-c", "env | grep ^MY_"]
BUSY_WORKER = """
import asyncio, time
from ripieno import Worker

worker = Worker()

@worker.tool
def plain() -> None:
    print("begun")
    time.sleep(99)

@worker.agent
async def awaiting(ctx, input):
    print("begun")
    await asyncio.sleep(99)

worker.run()
"""


class Dev:
    def __init__(self, rig, *arguments, env=None):
        self.folder = rig.directory / "我的 project"
        self.env = {**NO_KEYS, "VIRTUAL_ENV": sys.prefix, **(env or {})}
        self._rig, self._arguments, self._read = rig, arguments, 0
        self.folder.mkdir()

    def init(self):
        return cli("init", cwd=self.folder, env=self.env).stderr

    def start(self):
        command = [BINARY, "dev", "--listen", "127.0.0.1:0", *self._arguments]
        self.process = self._rig.process(*command, cwd=self.folder, env=self.env)
        self._rig.callback(self.process.terminate)
        said = self.says("Ctrl-C stops everything")
        self.url = self.process.stdout.split()[2]
        return said

    def says(self, text):
        """Waits for `text` in what is printed next, and returns everything up to its end."""
        self.process.until(lambda: text in self.process.stderr[self._read :], f"dev to say {text!r}")
        start, self._read = self._read, self.process.stderr.index(text, self._read) + len(text)
        return self.process.stderr[start : self._read]

    def save(self, name, text):
        """As editors do: under another name, which is then moved over the file."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(path.name + ".tmp")
        draft.write_bytes(text.encode() if isinstance(text, str) else text)
        draft.replace(path)

    def edit(self, name, old, new):
        text = (self.folder / name).read_text("utf-8")
        assert old in text
        self.save(name, text.replace(old, new))

    def cli(self, *arguments, **env):
        return cli(*arguments, cwd=self.folder, env={"RIPIENO_SERVER": self.url, **env}).stdout

    def run(self, plan, input=None, *flags, **env):
        return json.loads(self.cli("run", plan, "--input", json.dumps(input), *flags, **env))

    def worker_variables(self, **env):
        lines = json.loads(self.cli("agent", "call", "env", "--input", '""', **env)).splitlines()
        return dict(line.split("=", 1) for line in lines)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_new_project_works_without_a_model_and_talks_once_it_has_a_key(rig, provider):
    dev = Dev(rig)
    assert "ollama pull" in dev.init()
    said = dev.start()

    assert "There is no model yet" in said
    assert re.search(rf"{dev.url}/#/conversations/\S+\?plan=assistant\n", said)
    assert dev.run("keywords", {"text": "Go, go on"}) == '3 words, and the commonest is "go"'

    dev.save(".env", f"OPENAI_API_KEY=sk-secret\nOPENAI_BASE_URL={provider.base_url}\n")
    dev.says("the model `default` is gpt-")
    calls = [
        {"name": "days_until", "arguments": {"day": "1970-01-01"}},
        {"name": "ask_counter", "arguments": {"text": "one two two"}},
    ]
    provider.script(Answer("", tool_calls=calls), Answer("Long ago."), Answer("You are welcome."))

    assert dev.run("assistant", "When was 1970?", "--conversation", "c") == "Long ago."
    assert dev.run("assistant", "Thanks", "--conversation", "c") == "You are welcome."
    _, with_results, second_turn = provider.calls
    assert re.search(rb'"-2\d{4}"', with_results.raw)
    assert b"commonest" in with_results.raw
    assert b"When was 1970?" in second_turn.raw
    assert second_turn.headers["authorization"] == "Bearer sk-secret"
    assert "sk-secret" not in dev.process.stderr + (dev.folder / "ripieno.toml").read_text()


def test_a_local_server_needs_neither_a_key_nor_a_config(rig, provider):
    dev = Dev(rig)
    dev.save(".env", f"OPENAI_BASE_URL={provider.base_url}")
    assert "no model yet" not in dev.init()

    assert "the model `default` is the one at OPENAI_BASE_URL" in dev.start()
    assert dev.run("assistant", "Hello") == "ok"
    assert not (dev.folder / "ripieno.toml").exists()


@pytest.mark.parametrize("name", ["OPENAI", "ANTHROPIC", *PROVIDERS])
def test_init_gives_the_model_to_the_provider_whose_key_is_set(rig, name):
    dev = Dev(rig, "--", "true", env={f"{name}_API_KEY": "a-key"})
    assert f"with {name}_API_KEY" in dev.init()

    assert f", at {name.lower()}\n" in dev.start()


def test_an_edit_to_an_agent_takes_effect_and_a_broken_one_does_not_end_the_session(rig):
    dev = Dev(rig)
    dev.init()
    dev.edit(
        "agent.py", "    ctx.progress(", "    print('begun'); await asyncio.sleep(99)\n    ctx.progress("
    )
    dev.edit("agent.py", "import re\n", "import asyncio, re\n")
    dev.start()
    task = dev.cli("run", "keywords", "--input", '{"text": "a b"}', "--detach").strip()
    dev.process.until(lambda: "begun" in dev.process.stdout, "the attempt to begin")

    dev.edit("agent.py", "print('begun'); await asyncio.sleep(99)", "words *= (")
    assert "SyntaxError" in dev.says("the worker has ended")
    dev.edit("agent.py", "words *= (", "words *= 2")

    assert json.loads(dev.cli("task", "wait", task)).startswith("4 words")


def test_plans_are_stored_as_they_are_saved_and_other_files_are_left_alone(rig):
    dev = Dev(rig, "--", *ENV_WORKER)
    dev.save("plans/答.YML", "\ufeff" + VALUE_PLAN.format("答", 1).replace("\n", "\r\n"))
    dev.save("compose.yaml", "name: shop\nservices:\n  db: {image: postgres}\n")
    dev.save("suite.yaml", "plan: plan.yaml\ncases:\n  - input: 1\n")
    dev.save("pipeline.yml", "name: build\nsteps:\n  - script: make\n")
    dev.save("binary.yaml", b"\xff\x00\x80")
    dev.save("env/pyvenv.cfg", "")
    for hidden in (".venv", ".git", "node_modules", "env"):
        dev.save(f"{hidden}/x/plan.yaml", VALUE_PLAN.format("hidden", 0))

    said = dev.start()
    assert ("ripieno:" not in said, said.count("stored ")) == (True, 1)
    assert dev.run("答") == 1

    dev.save("plans/答.YML", "nonsense: [")
    dev.says("答.YML has 1 problem")
    assert dev.run("答") == 1

    dev.save("node_modules/x/index.js", "")
    dev.save("plans/答.YML", VALUE_PLAN.format("答", 2))
    dev.says("as 答 version 2")
    dev.save("copy.yaml", VALUE_PLAN.format("答", 3))
    dev.says("copy.yaml is not stored, because the plan in plans/答.YML is named 答 too")
    assert dev.run("答") == 2
    assert dev.process.stderr.count("started the worker") == 1


def test_env_is_read_as_people_write_it_and_a_mistake_shows_no_value(rig):
    dev = Dev(rig, "--", *ENV_WORKER, env={"MY_REAL": "real"})
    lines = [
        "\ufeffexport MY_A=1 # it's a comment",
        "",
        'MY_B = "two words"  ',
        r"MY_C='C:\Users\安'",
        "MY_D=pa$s_word${MY_A}",
        "MY_REAL=unused",
    ]
    dev.save(".env", "\r\n".join(lines))
    dev.start()
    expected = {
        "MY_A": "1",
        "MY_B": "two words",
        "MY_C": r"C:\Users\安",
        "MY_D": "pa$s_word1",
        "MY_REAL": "real",
    }
    assert dev.worker_variables() == expected

    dev.save(".env", "MY_A=2\nMY_KEY='sk-secret\nMY_B=3\n")
    dev.says(".env, line 2: ")
    assert dev.worker_variables() == expected

    key = "sk-secret-and-long-enough"
    dev.save(".env", f"MY_A=2\nRIPIENO_ADMIN_KEY={key}\n".encode("utf-16"))
    dev.says("restarted the server")
    dev.save("plan.yaml", VALUE_PLAN.format("one", 1))
    dev.says("as one version 1")
    assert dev.worker_variables(RIPIENO_KEY=key) == {"MY_A": "2", "MY_REAL": "real"}
    assert "sk-secret" not in dev.process.stderr


def test_a_broken_config_leaves_the_server_running_and_a_mended_one_replaces_it(rig):
    dev = Dev(rig, "--config", "../other.toml", "--db", "other.db")
    dev.save("../other.toml", "")
    dev.save("plan.yaml", VALUE_PLAN.format("one", 1))
    assert "no worker runs" in dev.start()

    dev.save("../other.toml", '[models.mine]\nprovider = "local"\n')
    assert "other.toml, line 2" in dev.says("the server goes on with its earlier settings")
    assert dev.run("one") == 1

    dev.edit("../other.toml", "[models", '[providers.local]\npreset = "ollama"\n[models')
    dev.says("restarted the server")
    assert "mine" in dev.cli("model", "list")
    assert [path.name for path in dev.folder.glob("*.db")] == ["other.db"]


def test_a_server_that_cannot_start_ends_the_command_with_its_reason(server, tmp_path):
    done = cli("dev", "--listen", server.address, "--db", "second.db", cwd=tmp_path, code=2)

    assert f"cannot listen on {server.address}" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_process_behind(rig, number):
    # As under `go run`, the real work is in a grandchild. One of these ignores every polite signal.
    deaf = "trap '' TERM INT; " if number == signal.SIGTERM else ""
    dev = Dev(rig, "--", "sh", "-c", f"({deaf}echo ready >&2; exec sleep 99) & wait")
    dev.start()
    dev.process.until(lambda: "ready" in dev.process.stderr, "the grandchild")
    descendants = psutil.Process(dev.process.pid).children(recursive=True)
    assert len(descendants) == 3

    dev.process.signal(number)

    assert dev.process.wait() == 0
    assert not any(map(is_alive, descendants))


def test_ctrl_c_ends_a_busy_python_worker_without_a_traceback(rig):
    dev = Dev(rig)
    dev.save("agent.py", BUSY_WORKER)
    dev.save("plan.yaml", "name: busy\nsteps: {a: {agent: plain, input: {}}, b: {agent: awaiting}}")
    dev.start()
    dev.cli("run", "busy", "--detach")
    dev.process.until(lambda: dev.process.stdout.count("begun") == 2, "both attempts to begin")

    dev.process.signal(signal.SIGINT)

    assert dev.process.wait() == 0
    assert "Traceback" not in dev.process.stderr


def test_what_a_crashed_worker_started_is_ended_and_so_is_the_server_of_a_killed_dev(rig):
    dev = Dev(rig, "--", "sh", "-c", "sleep 99 & echo $! > pid; exit 7")
    dev.start()
    dev.says("the worker has ended (exit status: 7)")
    with contextlib.suppress(psutil.NoSuchProcess):
        orphan = psutil.Process(int((dev.folder / "pid").read_text()))
        until(lambda: not is_alive(orphan))
    [server] = psutil.Process(dev.process.pid).children()

    dev.process.kill()

    until(lambda: not is_alive(server))


def test_a_killed_dev_leaves_no_process_behind(rig):
    # The grandchild ignores every polite signal.
    dev = Dev(rig, "--", "sh", "-c", "(trap '' TERM INT; echo ready >&2; exec sleep 99) & wait")
    dev.start()
    dev.process.until(lambda: "ready" in dev.process.stderr, "the grandchild")
    descendants = psutil.Process(dev.process.pid).children(recursive=True)
    assert len(descendants) == 3

    psutil.Process(dev.process.pid).kill()

    until(lambda: not any(map(is_alive, descendants)))


def test_python_is_that_of_the_environment_in_which_ripieno_is_installed(rig):
    tool, link = rig.directory / "tool", rig.directory / "ripieno"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tool], check=True)
    subprocess.run(["cp", BINARY, tool / "bin/ripieno"], check=True)
    link.symlink_to(tool / "bin/ripieno")
    rig.write("agent.py", "import sys; print('prefix', sys.prefix)")

    dev = rig.process(link, "dev", "--listen", "127.0.0.1:0", env={"VIRTUAL_ENV": None})
    rig.callback(dev.terminate)

    [prefix] = dev.until(lambda: re.findall("prefix (.*)\n", dev.stdout), "the worker")
    assert Path(prefix) == tool.resolve()
    (tool / "bin/ripieno").unlink()
