"""Handlers and clients as people write them, and values that cannot be sent as they are."""

import asyncio
import contextvars
import functools
import gc
import json
import threading
from decimal import Decimal
from typing import Annotated

import pytest
from harness.environment import CLOSED_ADDRESS
from harness.waiting import PATIENCE, until
from pydantic import BaseModel, Field, SecretStr

from ripieno import AsyncClient, Client, TaskFailed, Unavailable, Worker
from ripieno._client import requests

pytestmark = pytest.mark.stores("sqlite")

caller = contextvars.ContextVar("caller", default=None)


def bare(handler):
    def wrapper(*arguments):
        caller.set("decorator")
        return handler(*arguments)

    return wrapper


def wrapping(handler):
    return functools.wraps(handler)(bare(handler))


def on_its_own_loop(handler):
    return functools.wraps(handler)(lambda ctx, input: asyncio.run(bare(handler)(ctx, input)))


async def remember(ctx, input: int) -> list:
    await ctx.memory.put("key", input)
    return [(await ctx.memory.get("key")).value, caller.get()]


class Callable:
    @wrapping
    async def __call__(self, ctx, input: int) -> list:
        return await remember(ctx, input)


DECORATED = {
    "bare": bare(remember),
    "wrapping": wrapping(remember),
    "twice": wrapping(bare(remember)),
    "partial": functools.partial(wrapping(remember)),
    "object": Callable(),
    "own-loop": on_its_own_loop(remember),
}


class Action(BaseModel):
    kind: str = "pay"


class Refund(Action):
    cents: int = 5


def lossy(ctx, input: str) -> dict[str, Action | float | SecretStr]:
    return {input: {"best": float("inf"), "action": Refund(), "token": SecretStr("hunter2")}[input]}


def double(ctx, input: Decimal) -> Decimal:
    return input * 2


def plan(agent):
    return {"name": "t", "steps": {"a": {"agent": agent, "input": "${{ input }}"}}}


@pytest.fixture(scope="module")
def node(shared_rig):
    return shared_rig.server()


@pytest.fixture
def client(node):
    with Client(node.address, node.key or "") as made:
        yield made


def serving(node, handlers, **options):
    worker = Worker(node.address, node.key or "", grace=0)
    for name, handler in handlers.items():
        worker.agent(name, **options)(handler)
    thread = threading.Thread(target=worker.run, daemon=True)
    thread.start()
    return lambda: (worker.drain(), thread.join(PATIENCE))


@pytest.fixture(scope="module", autouse=True)
def agents(shared_rig, node):
    shared_rig.callback(serving(node, {**DECORATED, "lossy": lossy, "double": double}, retries=0))


def test_a_worker_in_a_thread_leaves_what_its_program_has_frozen(node, client):
    gc.freeze()
    stop = serving(node, {"guest": lambda ctx, input: input})
    assert client.run(plan("guest"), 7, timeout=PATIENCE) == {"a": 7}
    stop()
    assert gc.get_freeze_count() > 10_000


@pytest.mark.parametrize("agent", DECORATED)
def test_an_async_handler_works_under_a_plain_decorator(client, agent):
    assert client.run(plan(agent), 7, timeout=PATIENCE) == {"a": [7, "decorator"]}


def test_an_async_handler_under_a_plain_decorator_is_cancelled(shared_rig, node, client):
    seen = []

    async def waits(ctx, input):
        seen.append("started")
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            seen.append("cancelled")
            raise

    shared_rig.callback(serving(node, {"waits": bare(waits)}))
    task = client.submit(plan("waits"))
    until(lambda: seen)
    task.cancel()
    until(lambda: seen == ["started", "cancelled"])


@pytest.mark.parametrize(
    ("field", "reason"), [("best", "is inf"), ("action", "'cents'"), ("token", "secret")]
)
def test_an_output_that_would_lose_something_fails_and_says_why(node, client, caplog, field, reason):
    with pytest.raises(TaskFailed, match=f"invalid_output.*output.{field} .*{reason}") as caught:
        client.run(plan("lossy"), field, timeout=PATIENCE)
    assert "hunter2" not in f"{node.events(caught.value.task_id)}{caplog.text}"


def test_a_decimal_arrives_with_its_digits(client):
    assert client.run(plan("double"), Decimal("0.10"), timeout=PATIENCE) == {"a": "0.20"}


def test_the_worker_refuses_once_an_input_that_misses_a_look_ahead_pattern(shared_rig, node, client):
    def greet(ctx, input: Annotated[str, Field(json_schema_extra={"pattern": "^(?!admin)"})]):
        return input

    shared_rig.callback(serving(node, {"greet": greet}))

    assert client.run(plan("greet"), "ada", timeout=PATIENCE) == {"a": "ada"}
    with pytest.raises(TaskFailed, match=r"invalid_input.*does not match the pattern") as caught:
        client.run(plan("greet"), "admin", timeout=PATIENCE)
    assert len(node.events(caught.value.task_id, "attempt.assigned")) == 1


def test_the_blocking_client_works_inside_an_event_loop(client):
    async def cell():
        return client.run(plan("double"), 2, timeout=PATIENCE)

    assert asyncio.run(cell()) == {"a": "4"}


@pytest.mark.parametrize(
    ("started", "wait"),
    [(False, "result"), (True, "result"), (True, "events")],
    ids=["same cell", "result", "events"],
)
def test_a_blocking_wait_on_the_workers_own_loop_says_what_to_use(node, client, monkeypatch, started, wait):
    monkeypatch.setattr(requests, "LONGEST_WAIT_S", 1.0)
    worker = Worker(node.address, node.key or "")
    worker.agent("in-notebook")(remember)

    async def cell():
        served = asyncio.create_task(worker.serve())
        if started:
            await asyncio.sleep(0)
        task = client.submit(plan("in-notebook"), 1)
        with pytest.raises(RuntimeError, match="use `AsyncClient`"):
            task.result(PATIENCE) if wait == "result" else list(task.events())
        async with AsyncClient(node.address, node.key or "") as patient:
            assert await patient.task(task.id).result(PATIENCE) == {"a": [1, None]}
        worker.drain()
        await served

    asyncio.run(cell())


def test_a_submission_that_gets_no_answer_names_its_task():
    with Client(CLOSED_ADDRESS, retry_for=0) as client, pytest.raises(Unavailable) as caught:
        client.run(plan("double"))
    assert caught.value.task_id
    assert f"task {caught.value.task_id} may be running" in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_plan_file_gives_what_the_command_line_gives(node, client, tmp_path, encoding):
    path = tmp_path / "plan.yaml"
    path.write_bytes(
        "\ufeffname: t\r\nsteps:\r\n  a:\r\n    value: |\r\n      你好\r\n      🙂\r\n".encode(encoding)
    )

    assert client.run(path) == json.loads(node.cli("run", path).stdout) == {"a": "你好\n🙂\n"}
