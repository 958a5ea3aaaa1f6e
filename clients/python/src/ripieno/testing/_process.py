"""Finds the `ripieno` program, and runs it as a server on a temporary store."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from ripieno.testing._config import Config

START_S = 60

# The server gets these variables and no others, since any other might be a key.
_BASIC = re.compile(
    r"HOME|LOGNAME|PATH|SHELL|TERM|USER|LANG|TZ|TMPDIR|RIPIENO_LOG|SSL_CERT_(FILE|DIR)"
    # Windows
    r"|SYSTEMROOT|SYSTEMDRIVE|COMSPEC|PATHEXT|TEMP|TMP|USERNAME|USERPROFILE|HOMEDRIVE|HOMEPATH|(LOCAL)?APPDATA"
)
# Real tool servers and agents also need what leads to the network.
_NETWORK = re.compile(
    r"\w+_PROXY|(NPM_CONFIG|PIP|UV|NODE)_\w+|REQUESTS_CA_BUNDLE|XDG_CACHE_HOME", re.IGNORECASE
)


def find_binary() -> Path:
    """RIPIENO_BIN, or else the program of the server's wheel in this environment, or else the one on PATH."""
    if named := os.environ.get("RIPIENO_BIN"):
        if not (found := shutil.which(named)):
            raise FileNotFoundError(f"RIPIENO_BIN is not a program: {named}")
        return Path(found).absolute()
    with suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("ripieno-server") or ():
            if file.name in ("ripieno", "ripieno.exe") and (path := Path(file.locate())).is_file():
                return path.resolve()
    if found := shutil.which("ripieno"):
        return Path(found).absolute()
    raise FileNotFoundError(
        "the `ripieno` program was not found. Install the file ripieno_server-….whl that `make wheel` "
        "builds, put the program on PATH, or set RIPIENO_BIN to its path"
    )


def inherited_variables(config: Config, connects: bool) -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if _BASIC.fullmatch(name) or name in config.variables or (connects and _NETWORK.fullmatch(name))
    }


class Process:
    """A server that is listening at `url`."""

    def __init__(self, binary: Path, config: Config, env: Mapping[str, str]) -> None:
        self._log: list[bytes] = []
        with ExitStack() as undo, ExitStack() as once_started:
            folder = tempfile.mkdtemp(prefix="ripieno-test-")
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
            # A tool's program runs in the folder of the config that names it.
            home = config.folder if config.runs_programs else folder
            descriptor, file = tempfile.mkstemp(".toml", ".ripieno-test-", home)
            once_started.callback(Path(file).unlink, missing_ok=True)
            with open(descriptor, "w", encoding="utf-8") as output:
                output.write(config.text())

            guard = [sys.executable, "-I", "-S", str(Path(__file__).with_name("_guard.py")), folder]
            options = [
                "--config",
                file,
                "--listen",
                "127.0.0.1:0",
                "--db",
                os.path.join(folder, "ripieno.db"),
            ]
            self._guard = subprocess.Popen(
                [*guard, str(binary), "serve", *options],
                env=env,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                # Ctrl-C is for the tests, which then stop the server in order.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            self.url = ""
            self._settled = threading.Event()
            self._reader = threading.Thread(target=self._read, name="ripieno-server-log", daemon=True)
            self._reader.start()
            undo.callback(self.close)
            in_time = self._settled.wait(START_S)
            if not self.url:
                # The copy's lines are not those of the user's file.
                said = re.sub(re.escape(file) + r"(, line \d+)?", lambda _: config.name, self.log.strip())
                how = "did not start" if in_time else f"did not start within {START_S} s"
                raise RuntimeError(f"{binary} {how}: {said or 'it printed nothing'}")
            undo.pop_all()

    @property
    def log(self) -> str:
        return b"".join(self._log).decode("utf-8", "replace")

    def _read(self) -> None:
        assert self._guard.stdout
        with self._guard.stdout as output:
            while data := output.read(65536):
                self._log.append(data)
                if not self.url and (found := re.search(r"^listening on (\S+)\s", self.log, re.MULTILINE)):
                    self.url = found[1]
                    self._settled.set()
        self._settled.set()

    def close(self) -> None:
        assert self._guard.stdin
        # Closing alone would not do, since a child that a test has forked holds the pipe too.
        with suppress(OSError), self._guard.stdin as told:
            told.write(b"\n")
        self._guard.wait()
        self._reader.join(START_S)
