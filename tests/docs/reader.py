"""Follows a page from top to bottom, as a reader at a terminal would."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

from harness.environment import BINARY, ROOT
from harness.process import cli
from harness.tools import tool
from harness.waiting import until

from docs.blocks import blocks_of
from scripts import local_model

_GO_MODULE = ROOT / "examples/demo/splitter"
_RUN_SECONDS = 120


def follow(rig, markdown, name):
    blocks = blocks_of(markdown, name)
    reader = _Reader(rig, needs_model=any("model" in block.marks for block in blocks))
    for block in blocks:
        try:
            reader.take(block)
        except (AssertionError, subprocess.SubprocessError) as error:
            raise AssertionError(f"{block.place}: {error}") from error


class _Reader:
    def __init__(self, rig, needs_model):
        self._rig = rig
        self._needs_model = needs_model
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
            (self._folder / block.file).write_text(block.text, "utf-8")
        if "skip" in block.marks:
            return
        if block.marks & {"run", "background"}:
            self._run(block)
        elif "output" in block.marks:
            for line in block.text.splitlines():
                pattern = ".*".join(re.escape(piece) for piece in line.strip().split("…"))
                assert re.search(pattern, self._printed), f"{line!r} is not in:\n{self._printed}"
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
    def _server(self):
        if not self._needs_model:
            return self._rig.server()
        base_url = self._rig.enter_context(local_model.serve("135M", self._rig.directory / "model.log"))
        config = (ROOT / "examples/demo/local.toml").read_text("utf-8")
        return self._rig.server(config.replace("http://127.0.0.1:8080/v1", base_url))

    def _run(self, block):
        text = re.sub(r"(localhost|127\.0\.0\.1):7717", self._server.address, block.text)
        path = os.pathsep.join([str(self._rig.directory / "bin"), str(Path(sys.executable).parent)])
        env = {**self._server.client_env, "PATH": path + os.pathsep + os.environ["PATH"]}
        process = self._rig.process(*self._command(block.language, text), env=env, cwd=self._folder)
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

    def _command(self, language, text):
        self._programs += 1
        source = self._rig.directory / f"program{self._programs}"
        if language == "sh":
            # The trap ends what the block has started with `&`.
            return ["bash", "-euo", "pipefail", "-c", "trap 'kill $(jobs -p) 2>/dev/null || :' EXIT\n" + text]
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
