"""Where things are, and what keeps tests away from the developer's own servers and keys."""

import os
import resource
import socket
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LOCAL = ROOT / ".local"
BINARY = Path(os.environ.get("RIPIENO_BIN") or ROOT / "target/debug/ripieno").resolve()

# Bound and never listening, so connecting is refused and no other program can take the port.
_closed = socket.socket()
_closed.bind(("127.0.0.1", 0))
CLOSED_ADDRESS = f"127.0.0.1:{_closed.getsockname()[1]}"


def isolate():
    """Cleans this process's environment, and so that of every child.

    `RIPIENO_SERVER` is left naming a closed port, so that a client which is given no address fails
    instead of reaching a server at the default one.
    """
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "RIPIENO_", "PG", "OTEL_")):
            del os.environ[name]
    direct = ",".join(filter(None, ["127.0.0.1,localhost,::1", os.environ.get("no_proxy")]))
    os.environ.update(
        RIPIENO_BIN=str(BINARY),
        RIPIENO_SERVER=CLOSED_ADDRESS,
        no_proxy=direct,
        NO_PROXY=direct,
        GRPC_ENABLE_FORK_SUPPORT="0",
        GRPC_VERBOSITY="ERROR",
        # The local model's threads wait for each other at every layer, which crawls beside other tests.
        LLAMA_ARG_THREADS="1",
    )
    # A thousand calls at once need more than the usual 1,024 open files.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 16384)), hard))


def child_environment(changes=None):
    """This process's variables with `changes`, in which None removes one."""
    merged = {**os.environ, **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


def free_port():
    """A loopback port that is free now, for a program that cannot be given port 0."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
