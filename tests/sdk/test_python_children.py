"""Processes that a Python handler starts do not share the worker's way of stopping."""

import signal
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.stores("sqlite")


@pytest.mark.parametrize("entry", ["run", "serve"])
def test_children_end_on_signals_and_the_worker_serves_on(rig, server, entry):
    # gRPC's own handling of fork is left as users have it.
    env = {**server.client_env, "GRPC_ENABLE_FORK_SUPPORT": None}
    worker = rig.process(sys.executable, Path(__file__).with_name("forking_worker.py"), entry, env=env)

    def call(agent, input=None):
        return server.output({"steps": {"a": {"agent": agent, "input": input}}})["a"]

    assert call("interrupted") == 0
    assert call("terminated") == [-signal.SIGTERM] * 6
    assert call("terminated_early") == -signal.SIGTERM
    for method in ["fork"] * 5 + ["spawn"]:
        assert call("pool", method) == [0, 1, 4, 9]
    for method in ("fork", "forkserver"):
        assert call("executor", method) == 9

    assert len(server.agents()["pool"].workers) == 1
    assert worker.terminate() == 0
