"""The demo's processes: a server with a database of its own, a Go worker and a Python worker."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from examples.demo.models import Model
from ripieno import Client, RipienoError, Task
from scripts import LOCAL, ROOT, SetupError
from scripts.background import Program, running

HERE = Path(__file__).parent
RIPIENO = os.environ.get("RIPIENO_BIN", str(ROOT / "target" / "debug" / "ripieno"))
_START_SECONDS = 60


@dataclass(frozen=True)
class Team:
    """Its programs run until `stack` is closed. `folder` has their database and their logs."""

    stack: ExitStack
    folder: Path
    url: str
    client: Client

    def import_documents(self, path: Path) -> list[str]:
        """Returns their names."""
        try:
            return [each.key for each in self.client.knowledge("documents").import_files(path)]
        except OSError as error:
            raise SetupError(f"cannot read {error.filename}: {error.strerror}") from error
        except (ValueError, RipienoError) as error:
            raise SetupError(f"cannot import the documents: {error}") from error

    def start_checker(self) -> Program:
        return self._start_worker("checker", [LOCAL / "bin" / "demo-checker"])

    def start_writer(self, *flags: str) -> Program:
        return self._start_worker("writer", [sys.executable, HERE / "writer.py", *flags])

    def ask(self, questions: list[str], model: Model) -> Task:
        task_input = {"questions": questions, "model": model.name, "passages": model.passages}
        return self.client.submit(HERE / "answers.yaml", task_input)

    def _start_worker(self, name: str, command: list[str | Path]) -> Program:
        """Returns once the worker is connected."""
        env = {name: value for name, value in os.environ.items() if name != "OPENAI_API_KEY"}
        env["RIPIENO_SERVER"] = self.url
        log = self.folder / f"{name}-{len(list(self.folder.glob(f'{name}-*.log'))) + 1}.log"
        program = self.stack.enter_context(running(f"the {name}", command, log, env))
        deadline = time.monotonic() + _START_SECONDS
        # A worker's name is `host:pid`.
        suffix = f':{program.process.pid}"'
        while suffix not in subprocess.check_output([RIPIENO, "--json", "agent", "list"], env=env, text=True):
            program.check()
            if time.monotonic() > deadline:
                raise SetupError(f"the {name} did not connect in {_START_SECONDS} s; see {log}")
            time.sleep(0.1)
        return program


@contextmanager
def serve(folder: Path, config: str = "") -> Iterator[Team]:
    """Runs the server, with no worker yet."""
    # The demo must not touch a server or a database that the user has set up for real work.
    for name in [name for name in os.environ if name.startswith("RIPIENO_")]:
        del os.environ[name]
    path = folder / "ripieno.toml"
    path.write_text(config, encoding="utf-8")
    flags = ["--config", str(path), "--listen", "127.0.0.1:0", "--db", str(folder / "ripieno.db")]
    with ExitStack() as stack:
        server = stack.enter_context(running("the server", [RIPIENO, "serve", *flags], folder / "server.log"))
        url = server.wait_for(r"listening on (\S+)\s")[1]
        yield Team(stack, folder, url, stack.enter_context(Client(url)))
