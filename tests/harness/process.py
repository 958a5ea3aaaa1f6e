"""Child processes with captured output."""

import contextlib
import os
import signal
import subprocess
import tempfile
from pathlib import Path

from harness.environment import BINARY, child_environment
from harness.waiting import PATIENCE, until


class Process:
    """A program running in the background, in a process group of its own.

    `env` changes the environment, with None to remove a variable. `options` go to `subprocess.Popen`.
    The program runs in `directory`, where its output is kept.
    """

    def __init__(self, command, directory, *, env=None, name=None, **options):
        self.name = name or Path(command[0]).name
        logs = Path(tempfile.mkdtemp(prefix=f"log-{self.name}-", dir=directory))
        self._stdout, self._stderr = logs / "stdout", logs / "stderr"
        with self._stdout.open("ab") as stdout, self._stderr.open("ab") as stderr:
            defaults = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr, "cwd": directory}
            self.popen = subprocess.Popen(
                [str(word) for word in command],
                env=child_environment(env),
                start_new_session=True,
                **{**defaults, **options},
            )
        self.pid = self.popen.pid

    @property
    def stdout(self):
        return self._stdout.read_text("utf-8", "replace")

    @property
    def stderr(self):
        return self._stderr.read_text("utf-8", "replace")

    @property
    def running(self):
        return self.popen.poll() is None

    def until(self, condition, what):
        """As `until`, but fails at once, with its stderr, if the program exits first."""

        def check():
            alive = self.running
            value = condition()
            assert value or alive, f"{self.name} exited with {self.popen.returncode}:\n{self.stderr}"
            return value

        return until(check, what)

    def signal(self, number):
        self.popen.send_signal(number)

    def wait(self, timeout=PATIENCE):
        """Waits for the program to exit, and returns its exit code."""
        return self.popen.wait(timeout)

    def terminate(self, timeout=PATIENCE):
        """Sends SIGTERM and returns the exit code."""
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self):
        """`kill -9` of the program and its process group. Does nothing once it has exited."""
        if self.running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self.wait()

    def freeze(self):
        self.signal(signal.SIGSTOP)

    def thaw(self):
        self.signal(signal.SIGCONT)


def cli(*arguments, cwd, env=None, stdin="", code=0, timeout=PATIENCE):
    """Runs `ripieno ARGUMENTS` to its end, and returns the `CompletedProcess` with its text.

    Asserts that the exit code is `code`, unless that is None.
    """
    done = subprocess.run(
        [str(word) for word in (BINARY, *arguments)],
        cwd=cwd,
        env=child_environment(env),
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        check=False,
    )
    assert code in (None, done.returncode), (
        f"ripieno {arguments} exited with {done.returncode}, not {code}\n"
        f"{done.stdout[-2000:]}{done.stderr[-4000:]}"
    )
    return done
