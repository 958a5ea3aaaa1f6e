"""Starts a server, a Go worker and a Python worker, and runs digest.yaml on a document.

The model is the one that OPENAI_API_KEY, OPENAI_BASE_URL and OPENAI_MODEL name, else a small local one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from examples.demo import report
from scripts import LOCAL, ROOT, SetupError, local_model
from scripts.background import running, unwind_on_signals

HERE = Path(__file__).parent
RIPIENO = os.environ.get("RIPIENO_BIN", str(ROOT / "target" / "debug" / "ripieno"))
SPLITTER = LOCAL / "bin" / "demo-splitter"
OWN_DOCS = [ROOT / "README.md", ROOT / "docs" / "architecture.md"]
AGENTS = {"splitter", "counter", "summarizer", "editor"}
TASK = "demo"
HOSTED_MODEL = "gpt-6-luna"
# The summaries' caps leave no room for reasoning.
HOSTED_CONFIG = f'[models.{HOSTED_MODEL}]\nprovider = "openai"\noptions = {{ reasoning_effort = "none" }}\n'


@dataclass(frozen=True)
class Model:
    """A model, the server's config for it, and how much of a document it can read in about a minute."""

    name: str | None
    part_bytes: int
    max_parts: int
    config: str = ""
    note: str = ""


@dataclass(frozen=True)
class Cli:
    env: dict[str, str]

    def run(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        """Progress and errors go to the terminal."""
        return subprocess.run([RIPIENO, *arguments], env=self.env, stdout=subprocess.PIPE, check=False)

    def text(self, *arguments: str) -> str:
        result = self.run(*arguments)
        if result.returncode != 0:
            raise SetupError(f"`ripieno {' '.join(arguments)}` failed\n{result.stdout.decode()}".strip())
        return result.stdout.decode()

    def messages(self, *arguments: str) -> list[Any]:
        return [json.loads(line) for line in self.text("--json", *arguments).split("\n") if line]


def read(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SetupError(f"{path} is not UTF-8 text: {error}") from error
    if not text.strip():
        raise SetupError(f"{path} is empty")
    return text


def choose_model(stack: ExitStack, folder: Path) -> Model:
    if os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL"):
        name = os.environ.get("OPENAI_MODEL") or HOSTED_MODEL
        print(f"Model: {name}, from the provider in OPENAI_*. OPENAI_MODEL chooses another.")
        config = HOSTED_CONFIG if name == HOSTED_MODEL else ""
        return Model(name, part_bytes=8000, max_parts=16, config=config, note=report.PRICES)
    print("Model: SmolLM2-360M on this machine, as OPENAI_API_KEY and OPENAI_BASE_URL are not set.")
    try:
        base_url = stack.enter_context(local_model.serve("360M", folder / "model.log"))
    except SetupError as error:
        print(f"The local model cannot be had: {error}\nRunning only the steps that need no model.")
        return Model(None, part_bytes=8000, max_parts=16, note=report.NO_MODEL)
    config = (HERE / "local.toml").read_text(encoding="utf-8").replace("http://127.0.0.1:8080/v1", base_url)
    return Model("small", part_bytes=1000, max_parts=6, config=config, note=report.TINY_MODEL)


@contextmanager
def team(model: Model, folder: Path) -> Iterator[Cli]:
    """Runs the server and both workers, and yields once every agent is connected."""
    # The demo must not touch a server or a database that the user has set up for real work.
    env = {name: value for name, value in os.environ.items() if not name.startswith("RIPIENO_")}
    config = folder / "ripieno.toml"
    config.write_text(model.config, encoding="utf-8")
    serve = ["serve", "--config", str(config), "--listen", "127.0.0.1:0", "--db", str(folder / "ripieno.db")]
    with running("the server", [RIPIENO, *serve], folder / "server.log", env) as server:
        env = {name: value for name, value in env.items() if name != "OPENAI_API_KEY"}
        env["RIPIENO_SERVER"] = server.wait_for(r"listening on (\S+)\s")[1]
        cli = Cli(env)
        with (
            running("the Go worker", [SPLITTER], folder / "go.log", env) as go,
            running("the Python worker", [sys.executable, HERE / "writers.py"], folder / "py.log", env) as py,
        ):
            deadline = time.monotonic() + 60
            while missing := AGENTS - {agent["spec"]["name"] for agent in cli.messages("agent", "list")}:
                go.check()
                py.check()
                if time.monotonic() > deadline:
                    raise SetupError(
                        f"{', '.join(sorted(missing))} did not connect; see the logs in {folder}"
                    )
                time.sleep(0.1)
            yield cli


def digest(cli: Cli, text: str, model: Model, folder: Path) -> int:
    task_input = folder / "input.json"
    task_input.write_text(
        json.dumps(
            {"text": text, "model": model.name, "part_bytes": model.part_bytes, "max_parts": model.max_parts}
        )
    )
    result = cli.run("run", str(HERE / "digest.yaml"), "--id", TASK, "--input", f"@{task_input}")
    if result.returncode == 0:
        report.output(json.loads(result.stdout))
    elif result.returncode != 1:
        return result.returncode  # No task ran, and the command has said why.

    task, *steps = cli.messages("task", "show", TASK)
    report.bill(task, steps)

    report.heading("Audit log")
    export = folder / "audit.jsonl"
    export.write_text(cli.text("audit", "export"), encoding="utf-8")
    print(cli.text("audit", "verify").strip())
    print(f"Exported to {os.path.relpath(export)}, beside the database and the logs.")
    report.note(model.note)
    return result.returncode


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m examples.demo", description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="UTF-8 text; by default the project's own docs")
    file = parser.parse_args().file
    unwind_on_signals()
    try:
        paths = [file] if file else OWN_DOCS
        text = "\n\n".join(read(path) for path in paths)
        print("Document:", ", ".join(os.path.relpath(path) for path in paths))
        (LOCAL / "demo").mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=LOCAL / "demo"))
        with ExitStack() as stack:
            model = choose_model(stack, folder)
            return digest(stack.enter_context(team(model, folder)), text, model, folder)
    except SetupError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
