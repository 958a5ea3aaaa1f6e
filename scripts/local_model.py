"""Serves a small real model on loopback: SmolLM2 on llama.cpp.

It proves the plumbing without a key. For real work, use a hosted model or a larger local one.
"""

import argparse
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, get_args

from filelock import FileLock

from scripts import LOCAL, SetupError, conda
from scripts.background import running, unwind_on_signals
from scripts.convert_weights import CHECKPOINT_FILES, convert

Size = Literal["135M", "360M"]

NAME = "smol"
"""What the served model is called in requests."""

_SLOTS = 4
_TOKENS_PER_SLOT = 4096


def install(size: Size) -> tuple[Path, Path]:
    """Fetches what is missing, and returns the server program and the weights."""
    return conda.install("llama.cpp=9222", "llama-server"), _weights(size)


@contextmanager
def serve(size: Size, log: Path, port: int = 0) -> Iterator[str]:
    """Installs what is missing, and yields the base URL, which ends in `/v1`."""
    server, weights = install(size)
    command: list[str | Path] = [
        server,
        *("--model", str(weights), "--alias", NAME, "--jinja"),
        *("--host", "127.0.0.1", "--port", str(port)),
        *("--parallel", str(_SLOTS), "--ctx-size", str(_SLOTS * _TOKENS_PER_SLOT)),
    ]
    # Threads that spin while they wait slow to a crawl once another program wants a core.
    env = {"OMP_WAIT_POLICY": "PASSIVE", **os.environ}
    with running("llama-server", command, log, env) as program:
        yield program.wait_for(r"server is listening on (http://\S+)\s")[1] + "/v1"


def _weights(size: Size) -> Path:
    repository = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    folder = LOCAL / "models"
    target = folder / f"smollm2-{size.lower()}-q8.gguf"
    with FileLock(folder / "lock"):
        if not target.exists():
            print(f"Downloading {repository} into {folder}", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                checkpoint = Path(scratch)
                _download(repository, checkpoint)
                convert(checkpoint, checkpoint / target.name)
                (checkpoint / target.name).rename(target)
    return target


def _download(repository: str, folder: Path) -> None:
    # The client reads these as it is imported.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("HF_HOME", str(LOCAL / "huggingface"))
    from huggingface_hub import hf_hub_download

    try:
        for name in CHECKPOINT_FILES:
            hf_hub_download(repository, name, local_dir=folder)
    except Exception as error:  # Its errors, and its HTTP client's, share no base class.
        raise SetupError(f"could not download {repository} from Hugging Face: {error}") from error


def _main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.local_model", description=__doc__)
    parser.add_argument("--size", choices=get_args(Size), default="360M")
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--install", action="store_true", help="only fetch what is missing")
    arguments = parser.parse_args()
    unwind_on_signals()
    try:
        if arguments.install:
            install(arguments.size)
            return
        with serve(arguments.size, LOCAL / "llama-server.log", arguments.port) as base_url:
            print(f'Serving the model "{NAME}" at {base_url}. Ctrl-C stops it.', flush=True)
            signal.pause()
    except SetupError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _main()
