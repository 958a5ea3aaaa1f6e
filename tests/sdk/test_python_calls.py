"""How a Python handler's calls travel: many at once, from any loop, and past a stalled connection."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from durable.python_support import alone, statuses
from harness.crew import Crew, output
from harness.provider import Answer, Gate
from harness.waiting import until

from ripieno import Client, Unavailable

pytestmark = pytest.mark.stores("sqlite")

STREAMS = 100
ASK = [{"role": "user", "content": "Go on."}]

crew = Crew()
# The tasks whose handlers have had the first piece of a stream, once for each stream.
reading = []


@pytest.fixture(scope="module")
def models(shared_rig):
    return shared_rig.provider()


@pytest.fixture(scope="module")
def node(shared_rig, models):
    return shared_rig.server('[server]\nlease = "3s"\n' + models.config())


@pytest.fixture(scope="module")
def proxy(shared_rig, node):
    return shared_rig.proxy(node.address)


@pytest.fixture(scope="module")
def client(node, proxy):
    with crew.serving(node, proxy.address), Client(node.address) as made:
        yield made


async def read(ctx):
    deltas = []
    async for delta in ctx.chat_stream("small", ASK, max_tokens=10):
        if not deltas:
            reading.append(ctx.task_id)
        deltas.append(delta)
    return "".join(deltas)


def held_after_one_piece(gate):
    return Answer(["one ", "two ", "three"], gate=gate, gate_after=2)


@crew.agent
async def readers(ctx, count):
    return await asyncio.gather(*(read(ctx) for _ in range(count)))


def test_many_streams_are_open_at_once_without_a_thread_each(client, models):
    gate, threads = Gate(), threading.active_count()
    models.script(*[held_after_one_piece(gate)] * STREAMS)

    task = client.submit(alone("readers"), STREAMS)
    until(lambda: reading.count(task.id) == STREAMS)

    assert threading.active_count() - threads < 10
    gate.open()
    assert output(task) == ["one two three"] * STREAMS


def test_cancelling_a_task_hangs_up_its_streams(client, models):
    earlier = len(models.calls)
    models.script(*[held_after_one_piece(Gate())] * 2)
    task = client.submit(alone("readers"), 2)
    until(lambda: reading.count(task.id) == 2)

    task.cancel()

    until(lambda: [call.hung_up for call in models.calls[earlier:]] == [True, True])
    until(lambda: crew.runs(task)[0].cancelled)


@crew.agent
async def blocker(ctx, input):
    async def calls():
        return [await read(ctx), await ctx.step("sum", sum, [1, 2])]

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, calls()).result()


def test_calls_from_another_loop_work_while_the_workers_loop_is_blocked(client):
    assert output(client.submit(alone("blocker"))) == ["ok", 3]


@crew.agent
async def stalled(ctx, input):
    async def unfinished():
        try:
            return await read(ctx)
        except Unavailable as error:
            return error.code

    async def later():
        await crew.gate(ctx.task_id)
        return await asyncio.gather(ctx.step("sum", sum, [1, 2]), read(ctx))

    return await asyncio.gather(unfinished(), later())


@crew.agent
def plain_stalled(ctx, input):
    ctx.step("first", int)
    reading.append(ctx.task_id)
    asyncio.run(crew.gate(ctx.task_id))
    return ctx.step("sum", sum, [1, 2])


def test_calls_on_a_stalled_connection_are_sent_again_unless_their_text_has_begun(
    client, models, proxy, node
):
    models.script(held_after_one_piece(Gate()))
    tasks = [client.submit(alone(agent)) for agent in ("stalled", "plain_stalled")]
    until(lambda: all(task.id in reading for task in tasks))

    # A frozen node does not count the worker's silence, which would leave it under a second to come back.
    node.freeze()
    try:
        connections = proxy.accepted
        proxy.stall(new=False)
        for task in tasks:
            crew.open(task)
        until(lambda: proxy.accepted > connections, "the worker to give up its connection")
    finally:
        node.thaw()

    assert [output(task) for task in tasks] == [["unavailable", [3, "ok"]], 3]
    assert [statuses(task) for task in tasks] == [["succeeded"]] * 2
