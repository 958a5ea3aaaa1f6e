"""A worker whose handlers start processes. Like the manual's, it has no guard around its last lines."""

import asyncio
import functools
import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

from ripieno import Worker

worker = Worker()


def square(number):
    return number * number


def idle(started):
    started.set()
    while True:
        signal.pause()


@worker.agent(retries=0)
def pool(ctx, method):
    with multiprocessing.get_context(method).Pool(2) as processes:
        return processes.map(square, range(4))


@worker.agent(retries=0)
async def executor(ctx, method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as processes:
        return await asyncio.get_running_loop().run_in_executor(processes, square, 3)


@worker.agent(retries=0)
def terminated(ctx, input):
    """The exit codes of children that get SIGTERM: once running, at once, and after `exec`."""
    forking = multiprocessing.get_context("fork")
    codes = []
    for wait in (True, False, False, False):
        started = forking.Event()
        child = forking.Process(target=idle, args=(started,))
        child.start()
        if wait:
            started.wait()
        child.terminate()
        child.join()
        codes.append(child.exitcode)
    # grpcio starts its poller again in a forked child, and aborts if its descriptor is closed.
    for options in ({}, {"preexec_fn": os.getpid, "close_fds": False}):
        program = subprocess.Popen(["sleep", "600"], **options)
        program.terminate()
        codes.append(program.wait())
    return codes


@functools.cache
def terminate_once():
    sys.setprofile(None)
    signal.raise_signal(signal.SIGTERM)


@worker.agent(retries=0)
def terminated_early(ctx, input):
    """The exit code of a child that gets SIGTERM as soon as this script gives it a handler, if it does."""
    child = multiprocessing.get_context("spawn").Process(target=terminate_once, name="early")
    child.start()
    child.join()
    return child.exitcode


@worker.agent(retries=0)
def interrupted(ctx, input):
    """What a child sees of its parent's wake-up socket, and whether Ctrl-C interrupts it."""
    if not (child := os.fork()):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            os._exit(0 if signal.set_wakeup_fd(-1) == -1 else 2)
        os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


async def serve():
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, worker.drain)
    await worker.serve()


if multiprocessing.current_process().name == "early":
    sys.setprofile(lambda *_: callable(signal.getsignal(signal.SIGTERM)) and terminate_once())

if sys.argv[1] == "run":
    worker.run()
else:
    asyncio.run(serve())
