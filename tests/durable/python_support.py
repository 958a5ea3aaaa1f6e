"""What the tests of durable Python handlers share."""

import itertools
import signal
import sys
from pathlib import Path

from harness.provider import Answer
from harness.waiting import until


def wordy():
    """A provider's answer that is never the same twice, as a real model's."""
    numbers = itertools.count(1)
    return lambda call: Answer(["reply ", str(next(numbers))])


def alone(agent, **keys):
    """A plan of the one step `one`."""
    step = {"agent": agent, "input": "${{ input }}", **keys}
    return {"name": "alone", "steps": {"one": step}, "output": "${{ steps.one.output }}"}


def deploy(rig, server, **env):
    """Starts `python_worker.py`, and waits until the server lists it."""
    program = Path(__file__).with_name("python_worker.py")
    process = rig.process(sys.executable, program, env={**server.client_env, **env}, name="python-worker")

    def listed():
        agent = server.agents().get("loop")
        return agent and any(worker.name.endswith(f":{process.pid}") for worker in agent.workers)

    process.until(listed, "the worker to connect")
    return process


def begin_drain(process):
    process.signal(signal.SIGTERM)
    until(lambda: "draining" in process.stderr, "the worker to begin its drain")


def printed(process, line):
    process.until(lambda: line in process.stdout.splitlines(), f"the worker to print {line!r}")


def statuses(task, step="one"):
    return [attempt.status for attempt in task.attempts(step)]


def until_waiting(task, count=1):
    """Waits until this many of the task's waits are open."""

    def open_waits():
        assert not task.info().end_time, f"the task ended without waiting: {task.info()}"
        return sum(step.status == "waiting" and ":" in step.step for step in task.steps()) >= count

    until(open_waits)


def until_suspended(task, step="one"):
    until(lambda: step in [each.step for each in task.steps()] and statuses(task, step)[-1:] == ["suspended"])
