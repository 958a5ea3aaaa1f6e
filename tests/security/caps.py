"""A server under caps on memory and processor time, which must go on serving a bystander."""

import contextlib
import threading

import grpc
import psutil
from harness.api import pb

from security.cast import INSTANT

MIB = 1 << 20
# Far above what any test here needs, and far below what its input would take if it ran away.
MEMORY_BYTES = 768 * MIB
PROCESSOR_SECONDS = 120
BYSTANDER_SECONDS = 10


def capped_server(rig, limits=None, config="", **options):
    """A server with `limits` as its `[limits]`, which the kernel ends when its processor time is up."""
    table = "".join(f"{name} = {value}\n" for name, value in (limits or {}).items())
    wrapper = ["sh", "-c", f'ulimit -t {PROCESSOR_SECONDS} && exec "$@"', "sh"]
    return rig.server(f"{config}\n[limits]\n{table}", wrapper=wrapper, **options)


def memory(server):
    return psutil.Process(server.process.pid).memory_info().rss


@contextlib.contextmanager
def unharmed(server, bystander=None):
    """Kills the server if it outgrows the cap, and calls `bystander` again and again until the block ends.

    By default the bystander runs a small task on a connection of its own.
    """
    api, done, harms = server.connect(server.key), threading.Event(), []

    def run_task():
        return api.RunTask(plan=INSTANT, timeout=BYSTANDER_SECONDS).task.status == pb.TASK_STATUS_SUCCEEDED

    def stand_by():
        try:
            if not (bystander or run_task)():
                harms.append("the bystander was not served")
        except (grpc.RpcError, OSError) as error:
            harms.append(f"the bystander was not served: {error}")

    # Resident memory, since allocators reserve far more address space than `ulimit` could allow.
    def weigh():
        with contextlib.suppress(psutil.NoSuchProcess):
            if (size := memory(server)) > MEMORY_BYTES:
                harms.append(f"the server grew to {size // MIB} MiB")
                server.kill()

    def repeat(action):
        while not harms and not done.wait(0.02):
            action()

    threads = [threading.Thread(target=repeat, args=[action]) for action in (stand_by, weigh)]
    for thread in threads:
        thread.start()
    try:
        yield server
    finally:
        done.set()
        for thread in threads:
            thread.join()
        stand_by()
        api.close()
        assert not harms, harms[0]
