"""Agents on the Python SDK that run inside the test's process, where the test can see and hold them."""

import asyncio
import contextlib
import functools
import inspect
import textwrap
import threading
from dataclasses import dataclass
from typing import Any

from harness.api import pb
from harness.waiting import PATIENCE, until
from ripieno import Fatal, Message, Worker


@dataclass
class Run:
    agent: str
    task_id: str
    step: str
    attempt: int
    input: Any
    feedback: Any
    idempotency_key: str
    message: Message
    cancelled: bool = False


class Crew:
    """Has `echo`, `broken`, `held` and `mended`, and whatever `agent` adds. An agent has 16 slots."""

    def __init__(self):
        self._agents = []
        self._runs = []
        self._gates = set()

        @self.agent
        async def echo(ctx, input):
            """Returns its input."""
            return input

        @self.agent
        async def broken(ctx, input):
            raise Fatal("out of order")

        @self.agent
        async def held(ctx, input):
            """Returns its input once the test has opened the task's gate."""
            await self.gate(ctx.task_id)
            return input

        @self.agent
        async def mended(ctx, input):
            """Fails on an input that holds "bad", until the test has opened the task's gate."""
            if "bad" in str(input) and ctx.task_id not in self._gates:
                raise Fatal(f"cannot do {input}")
            return input

    def agent(self, handler=None, **options):
        if handler is None:
            return functools.partial(self.agent, **options)
        options = {"name": handler.__name__, "slots": 16, **options}

        @contextlib.contextmanager
        def recorded(ctx, input):
            about = (
                ctx.task_id,
                ctx.step,
                ctx.attempt,
                input,
                ctx.feedback,
                ctx.idempotency_key,
                ctx.message,
            )
            run = Run(options["name"], *about)
            self._runs.append(run)
            try:
                yield
            finally:
                run.cancelled = ctx.cancelled

        async def run_async(ctx, input):
            with recorded(ctx, input):
                return await handler(ctx, input)

        def run_plain(ctx, input):
            with recorded(ctx, input):
                return handler(ctx, input)

        wrapper = run_async if inspect.iscoroutinefunction(handler) else run_plain
        self._agents.append((functools.wraps(handler)(wrapper), options))
        return handler

    @contextlib.contextmanager
    def serving(self, server, address=None):
        worker = Worker(address or server.address, server.key or "", grace=0)
        for handler, options in self._agents:
            worker.agent(**options)(handler)
        thread = threading.Thread(target=worker.run, daemon=True)
        thread.start()
        try:
            until(lambda: any(agent.workers for agent in server.agents().values()))
            yield
        finally:
            worker.drain()
            thread.join(PATIENCE)

    def runs(self, task, agent=None):
        """The executions in a task, given as its id or its handle, in the order in which they began."""
        task_id = getattr(task, "id", task)
        return [run for run in self._runs if run.task_id == task_id and agent in (None, run.agent)]

    def steps(self, task, agent=None):
        return [run.step for run in self.runs(task, agent)]

    def open(self, gate):
        """Takes a name, or a task's handle for its id."""
        self._gates.add(getattr(gate, "id", gate))

    def close(self, gate):
        self._gates.discard(gate)

    async def gate(self, name):
        while name not in self._gates:
            await asyncio.sleep(0.005)


class Desk:
    """Starts tasks on a server and gives the SDK's handles on them. A plan is YAML that may lack a name."""

    def __init__(self, server, client):
        self.server = server
        self.client = client

    def start(self, plan, input=None, **fields):
        return self.client.task(self.server.submit(named(plan), input, **fields))

    def finish(self, plan, input=None, **fields):
        """Returns the handle once the task has ended, however that is."""
        task = self.start(plan, input, **fields)
        self.server.wait(task.id)
        return task

    def output(self, plan, input=None, **fields):
        return output(self.start(plan, input, **fields))

    def store(self, plan):
        self.server.api.PutPlan(pb.PutPlanRequest(plan=textwrap.dedent(plan)))


def named(plan):
    text = textwrap.dedent(plan)
    return text if "\nname:" in f"\n{text}" else f"name: test\n{text}"


def output(task):
    return task.result(PATIENCE)


def failure(task):
    """Waits for a task that has to fail, and returns its code and message."""
    info = until(lambda: (info := task.info()).end_time and info, "the task to end")
    assert info.status == "failed", info
    return info.error


def steps(task):
    return {step.step: step for step in task.steps()}


def question(task, step=None):
    """Waits until the task, or that step of it, waits for a person."""

    def found():
        ended = task.info().end_time
        approvals = [each for each in task.approvals() if step in (None, each.step)]
        assert approvals or not ended, f"the task ended without asking: {task.info()}"
        return approvals

    return until(found, "a question to a person")[0]
