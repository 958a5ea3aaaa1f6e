"""A Python worker that is stopped at once hands its attempts back, so that they use no retry."""

import signal
import sys

import pytest
from harness.api import pb

pytestmark = pytest.mark.stores("sqlite")

WORKER = """
import asyncio, logging, signal, sys
from ripieno import Worker

logging.basicConfig(level="INFO")
worker = Worker()

@worker.agent
async def echo(ctx, input):
    print("begun", flush=True)
    await asyncio.sleep(99)

async def main():
    done = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, done.set)
    serving = asyncio.create_task(worker.serve())
    await done.wait()

worker.run() if sys.argv[1] == "second Ctrl-C" else asyncio.run(main())
"""


@pytest.mark.parametrize("ending", ["second Ctrl-C", "main returns"])
def test_an_async_handler_that_is_cut_short_does_not_fail(rig, server, ending):
    worker = rig.process(sys.executable, "-c", WORKER, ending, env=server.client_env)
    task_id = server.submit("steps: {a: {agent: echo, input: 1, retries: 0}}")
    worker.until(lambda: "begun" in worker.stdout, "the attempt to begin")

    worker.signal(signal.SIGINT)
    if ending == "second Ctrl-C":
        worker.until(lambda: "draining" in worker.stderr, "the drain to begin")
        worker.signal(signal.SIGINT)
    worker.wait()

    rig.worker(server)
    assert server.wait(task_id).status == pb.TASK_STATUS_SUCCEEDED
