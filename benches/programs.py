"""The programs of a trial. Runs in peers' environments, so it needs only the stdlib."""

import asyncio
import json
import os
import socket
import sqlite3
import subprocess
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from benches.workloads import MODEL, Sizes

ROOT = Path(__file__).resolve().parents[1]
LOAD = ROOT / ".local/bin/bench-load"
RIVER = ROOT / ".local/bin/bench-river"
RESTATE = ROOT / ".local/restate"


def environment(**variables: str) -> dict[str, str]:
    """Without the user's own server, keys, providers and collector."""
    own = ("RIPIENO_", "OPENAI_", "ANTHROPIC_", "OTEL_EXPORTER_")
    return {name: value for name, value in os.environ.items() if not name.startswith(own)} | variables


@contextmanager
def process(
    command: Sequence[str | Path], folder: Path = ROOT, *, heard: bool = True, **variables: str
) -> Iterator[subprocess.Popen[str]]:
    stdout = subprocess.PIPE if heard else subprocess.DEVNULL
    with subprocess.Popen(
        command, cwd=folder, env=environment(**variables), stdout=stdout, text=True
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def announced(child: subprocess.Popen[str]) -> str:
    """The last word of a program's first line, which says where it listens."""
    line = child.stdout.readline() if child.stdout else ""
    if not line.startswith("listening on "):
        raise RuntimeError(f"{child.args!r} did not start")
    return line.split()[-1]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


async def persist(attempt: Callable[[], Awaitable[object]]) -> None:
    """Tries until a program that is starting no longer makes it fail, for a minute."""
    for _ in range(1200):
        try:
            await attempt()
            return
        except Exception:  # Each peer's client has errors of its own.
            await asyncio.sleep(0.05)
    await attempt()


def build_go(module: str, program: Path, checkout: Path = ROOT) -> None:
    subprocess.run(
        ["go", "build", "-C", checkout / "benches" / module, "-buildvcs=false", "-o", program], check=True
    )


def build_load(checkout: Path = ROOT) -> None:
    build_go("load", checkout / LOAD.relative_to(ROOT), checkout)


def load(*arguments: object) -> dict[str, float]:
    """The figures of one run of benches/load."""
    return dict(json.loads(subprocess.check_output([LOAD, *map(str, arguments)], env=environment())))


@contextmanager
def provider(slow_seconds: float = 0) -> Iterator[str]:
    """The base URL of a model provider that answers at once, unless a request says "<slowly>"."""
    with process([LOAD, "provider", "-seconds", str(slow_seconds)]) as child:
        yield announced(child) + "/v1"


@contextmanager
def streaming_provider(*flags: object) -> Iterator[str]:
    """The base URL of the model provider in load/talk.go."""
    with process([LOAD, "talk", *map(str, flags)]) as child:
        yield announced(child) + "/v1"


def sqlite_bytes(path: Path) -> int:
    """The size that a database's file has after a checkpoint."""
    with closing(sqlite3.connect(path)) as connection:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(connection.execute(query).fetchone()[0])


def gateway_figures(direct: str, through: str, sizes: Sizes, model: str = MODEL) -> dict[str, float]:
    def calls(url: str, at_once: int, share: float = 1) -> dict[str, float]:
        seconds = share * sizes.gateway_seconds
        return load("calls", "-urls", url, "-model", model, "-lanes", at_once, "-seconds", seconds)

    calls(through, 4, 0.5)
    added = calls(through, 1)["median"] - calls(direct, 1, 0.25)["median"]
    return {"added latency": added, "requests": calls(through, 32)["rate"]}
