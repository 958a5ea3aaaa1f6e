"""Follows a page from top to bottom, as a reader at a terminal would."""

import functools
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

from harness.environment import BINARY, ROOT, free_port
from harness.process import cli
from harness.tools import tool
from harness.waiting import until

from docs.blocks import blocks_of
from docs.models import MODELS
from scripts import local_model

_GO_MODULE = ROOT / "examples/demo/checker"
_RUN_SECONDS = 120


def follow(rig, markdown, name):
    blocks = blocks_of(markdown, name)
    reader = _Reader(rig, name, {mark for block in blocks for mark in block.marks})
    for block in blocks:
        try:
            reader.take(block)
        except (AssertionError, subprocess.SubprocessError) as error:
            raise AssertionError(f"{block.place}: {error}") from error


def missing_lines(text, printed):
    """The lines of `text` that do not occur in what was printed. `…` matches anything."""

    def pattern(line):
        return ".*".join(re.escape(piece) for piece in line.strip().split("…"))

    return [line for line in text.splitlines() if not re.search(pattern(line), printed)]


def _is_listening(address):
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


class _Reader:
    def __init__(self, rig, page, marks):
        self._rig = rig
        self._page = page
        self._marks = marks
        self._exported = {}
        self._shell_state = rig.directory / "shell-state"
        self._own_server = None
        self._printed = ""
        self._background = []
        self._programs = 0
        self._folder = rig.directory / "page"
        self._folder.mkdir()
        for name in ("clients", "examples"):
            (self._folder / name).symlink_to(ROOT / name)
        (rig.directory / "bin").mkdir()
        (rig.directory / "bin/ripieno").symlink_to(BINARY)
        (rig.directory / "bin/grpcurl").symlink_to(tool("grpcurl"))

    def take(self, block):
        if block.file:
            (self._folder / block.file).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / block.file).write_text(block.text, "utf-8")
        if block.append:
            path = self._folder / block.append
            path.write_text(path.read_text("utf-8") + block.text, "utf-8")
        if "skip" in block.marks:
            return
        if block.marks & {"run", "background"}:
            self._run(block)
        elif {"output", "server"} <= block.marks:
            server, text = self._own_server, self._with_address(block.text)
            server.until(lambda: not missing_lines(text, server.stdout + server.stderr), text)
        elif "output" in block.marks:
            missing = missing_lines(block.text, self._printed)
            assert not missing, f"{missing[0]!r} is not in:\n{self._printed}"
        elif block.language == "toml":
            self._start_on(block.text)
        elif block.language == "yaml" and re.search(r"^steps:", block.text, re.MULTILINE):
            plan = self._rig.write("plan.yaml", block.text)
            done = cli("check", plan, cwd=self._folder, code=2 if "invalid" in block.marks else 0)
            self._printed = done.stdout + done.stderr

    def _start_on(self, config):
        keys = dict.fromkeys(re.findall(r'api_key_env\s*=\s*"(\w+)"', config), "a-providers-key")
        self._rig.server(config, db="config.db", env=keys).kill()

    @functools.cached_property
    def _provider(self):
        return self._rig.provider(MODELS[self._page])

    @functools.cached_property
    def _address(self):
        if "server" in self._marks:
            return f"127.0.0.1:{free_port()}"
        return self._start_server().address

    def _start_server(self):
        if "scripted" in self._marks:
            return self._rig.server(self._provider.config("default"))
        if "model" not in self._marks:
            return self._rig.server()
        base_url = self._rig.enter_context(local_model.serve("135M", self._rig.directory / "model.log"))
        config = (ROOT / "examples/demo/local.toml").read_text("utf-8")
        return self._rig.server(config.replace("http://127.0.0.1:8080/v1", base_url))

    def _with_address(self, text):
        return re.sub(r"(localhost|127\.0\.0\.1):7717", self._address, text)

    def _run(self, block):
        text = self._with_address(block.text)
        if "server" in block.marks:
            text = re.sub(r"ripieno (dev|serve)", rf"\g<0> --listen {self._address}", text)
            self._stop_own_server()
        path = os.pathsep.join([str(self._rig.directory / "bin"), str(Path(sys.executable).parent)])
        env = {
            "RIPIENO_SERVER": self._address,
            "PATH": path + os.pathsep + os.environ["PATH"],
            **self._exported,
        }
        if {"server", "scripted"} <= self._marks:
            env["OPENAI_BASE_URL"] = self._provider.base_url
        process = self._rig.process(*self._command(block, text), env=env, cwd=self._folder)
        if "server" in block.marks:
            self._own_server = process
            # The rig's `kill -9` would not reach the worker of `dev`, which has a process group of its own.
            self._rig.callback(self._stop_own_server)
            process.until(lambda: _is_listening(self._address), "the server to listen")
        if "background" in block.marks:
            self._background.append(process)
            return

        def ended():
            for other in self._background:
                assert other.popen.poll() in (None, 0), f"a background block failed:\n{other.stderr}"
            return not process.running

        until(ended, "the block to end", timeout=_RUN_SECONDS)
        self._printed = process.stdout + process.stderr
        assert process.wait() == 0, f"exit code {process.wait()}:\n{self._printed}"
        if block.language == "sh":
            self._keep_shell_state()

    def _stop_own_server(self):
        server, self._own_server = self._own_server, None
        if server and server.running:
            os.killpg(server.pid, signal.SIGINT)
            server.wait()
        self._background = [process for process in self._background if process is not server]

    def _keep_shell_state(self):
        variables = self._shell_state.read_text("utf-8").split("\0")
        self._exported = dict(variable.split("=", 1) for variable in variables if variable)
        self._folder = Path(self._exported["PWD"])

    def _command(self, block, text):
        language = block.language
        self._programs += 1
        source = self._rig.directory / f"program{self._programs}"
        if language == "sh":
            # This ends what the block has started with `&`.
            at_exit = "kill $(jobs -p) 2>/dev/null || :"
            if "background" in block.marks:
                text += "wait"
            else:
                at_exit += f"; env -0 > {shlex.quote(str(self._shell_state))}"
            return ["bash", "-euo", "pipefail", "-c", f"trap {shlex.quote(at_exit)} EXIT\n{text}"]
        if language == "python":
            source.write_text(text, "utf-8")
            return [sys.executable, source]
        assert language == "go", f"cannot run {language!r}"
        source.with_suffix(".go").write_text(text, "utf-8")
        # Go builds a file from anywhere against the module that it is run in, and this one has the SDK.
        command = ["go", "build", "-buildvcs=false", "-o", source, source.with_suffix(".go")]
        built = subprocess.run(command, cwd=_GO_MODULE, capture_output=True, text=True, check=False)
        assert built.returncode == 0, built.stderr
        return [source]
