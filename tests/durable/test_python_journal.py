"""Steps, keys, concurrent calls and what a failed attempt keeps, in the Python SDK."""

import asyncio
import contextlib
import logging
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date

import pytest
from durable.python_support import alone, statuses, wordy
from harness.crew import Crew, failure, output
from harness.provider import Answer

from ripieno import CallFailed, Client, Fatal, LogHandler, RipienoError

crew = Crew()
# What handlers have done outside the journal, by task.
done = Counter()


@pytest.fixture(scope="module")
def models(shared_rig):
    return shared_rig.provider(wordy())


@pytest.fixture(scope="module")
def client(shared_rig, models):
    server = shared_rig.server(models.config())
    with crew.serving(server), Client(server.address) as made:
        yield made


def ask(text):
    return [{"role": "user", "content": text}]


def slip_once(ctx):
    if ctx.attempt == 1:
        raise RuntimeError("a slip")


def inputs(task, agent="echo"):
    return [run.input for run in crew.runs(task, agent)]


@dataclass
class Receipt:
    id: uuid.UUID
    days: tuple[date, ...]


def pay(ctx) -> Receipt:
    done[ctx.task_id] += 1
    return Receipt(uuid.uuid4(), (date(2030, 1, 2),))


receipts = {}


@crew.agent
async def payer(ctx, input):
    receipts[ctx.task_id, ctx.attempt] = [await ctx.step("pay", pay, ctx), await ctx.step("pay", pay, ctx)]
    slip_once(ctx)


@crew.agent
def plain_payer(ctx, input):
    receipts[ctx.task_id, ctx.attempt] = [ctx.step("pay", pay, ctx), ctx.step("pay", pay, ctx)]
    slip_once(ctx)


@pytest.mark.parametrize("agent", ["payer", "plain_payer"])
def test_a_step_runs_once_and_gives_every_attempt_the_same_typed_value(client, agent):
    task = client.submit(alone(agent))
    output(task)

    first, second = receipts[task.id, 1]
    assert receipts[task.id, 2] == [first, second]
    assert first.id != second.id and first.days == (date(2030, 1, 2),)
    assert done[task.id] == 2


@crew.agent
async def nested(ctx, input):
    async def inner(name):
        reply = await ctx.chat("small", ask("the same words"))
        echoed = await asyncio.create_task(ctx.call("echo", [name, reply.text]))
        if name == "second":
            slip_once(ctx)
        return echoed

    async def outer():
        return [await ctx.step("第一/#", inner, "first"), await ctx.step("第一/#", inner, "second")]

    return [*await ctx.step("outer", outer), await ctx.call("echo", "last")]


def test_calls_belong_to_their_step_so_that_skipping_it_is_no_divergence(client):
    task = client.submit(alone("nested"))

    assert output(task) == inputs(task)
    assert (len(inputs(task)), task.spent().calls) == (3, 2)


@crew.agent
def pooled(ctx, input):
    def fan_out():
        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(lambda n: ctx.call("echo", n), range(3)))

    numbers = ctx.step("fan out", fan_out)
    slip_once(ctx)
    return [*numbers, ctx.call("echo", 3)]


def test_so_do_the_calls_of_threads_that_a_plain_step_starts(client):
    task = client.submit(alone("pooled"))

    assert output(task) == sorted(inputs(task)) == [0, 1, 2, 3]


@crew.agent
async def concurrent(ctx, input):
    async def branch(n):
        # Each attempt has the branches overtake each other in another order.
        await asyncio.sleep(0.01 * (n if ctx.attempt == 1 else 8 - n))
        reply = await ctx.chat("small", ask(f"branch {n}"))
        return await ctx.call("echo", reply.text)

    samples = await asyncio.gather(*(ctx.chat("small", ask("a sample")) for _ in range(8)))
    await ctx.call("echo", [sample.text for sample in samples])
    texts = await asyncio.gather(*map(branch, range(8)))
    slip_once(ctx)
    return await ctx.call("echo", texts)


def test_concurrent_calls_replay_in_any_order(client):
    task = client.submit(alone("concurrent"))

    texts = output(task)
    samples, *branches, last = inputs(task)
    assert len(set(samples)) == 8 and sorted(branches) == sorted(texts) and last == texts
    assert task.spent().calls == 16


@crew.agent
async def unordered(ctx, input):
    async def double(n: int) -> int:
        return 2 * n

    pending = [(ctx.step("double", double, n), ctx.call("echo", n, key="echo")) for n in range(4)]
    order = range(4) if ctx.attempt == 1 else range(3, -1, -1)
    results = {n: [await each for each in pending[n]] for n in order}
    slip_once(ctx)
    return [results[n] for n in range(4)]


def test_an_entry_is_counted_when_it_is_called_and_not_when_it_is_awaited(client):
    assert client.run(alone("unordered")) == [[2 * n, n] for n in range(4)]


@crew.agent
async def near_twins(ctx, input):
    calls = [ctx.chat("small", ask("x"), temperature=t) for t in (0, 0, 1)]
    texts = [reply.text for reply in await asyncio.gather(*calls)]
    texts.append("".join([delta async for delta in ctx.chat_stream("small", ask("x"), temperature=0)]))
    for value in ({"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 1, "b": 2}):
        await ctx.call("echo", value, priority="high" if "b" in list(value)[:1] else None)
    await ctx.send("echo", {"a": 1, "b": 2})
    return texts


def test_requests_that_are_alike_are_each_made(client):
    task = client.submit(alone("near_twins"))

    assert len(set(output(task))) == 4
    assert len(inputs(task)) == 4


@crew.agent
async def skipper(ctx, input):
    texts = []
    for item in ("refused", "fine"):
        with contextlib.suppress(RipienoError):
            model = "missing" if item == "refused" else "small"
            texts.append([item, (await ctx.chat(model, ask(item), key="item")).text])
    await ctx.call("echo", texts)
    slip_once(ctx)
    return texts


def test_a_refused_call_does_not_take_the_reply_of_the_next_one_with_its_key(client):
    task = client.submit(alone("skipper"))

    [[item, _]] = texts = output(task)
    assert (item, inputs(task)) == ("fine", [texts])


@crew.agent
async def abandons_a_step(ctx, input):
    async def slow():
        done[ctx.task_id] += 1
        await asyncio.sleep(0.3)
        return "slow"

    async def quick():
        slip_once(ctx)
        return "quick"

    return await asyncio.gather(ctx.step("slow", slow), ctx.step("quick", quick))


def test_a_step_that_runs_beside_a_failure_is_recorded_before_the_retry(client):
    task = client.submit(alone("abandons_a_step"))

    assert (output(task), done[task.id]) == (["slow", "quick"], 1)


@crew.agent
async def counter(ctx, input):
    await asyncio.gather(*(ctx.memory.update("n", lambda n: (n or 0) + 1) for _ in range(input)))
    slip_once(ctx)
    return (await ctx.memory.get("n")).value


@crew.agent
def plain_counter(ctx, input):
    for _ in range(input):
        ctx.memory.update("n", lambda n: (n or 0) + 1)
    slip_once(ctx)
    return ctx.memory.get("n").value


@pytest.mark.parametrize("agent", ["counter", "plain_counter"])
@pytest.mark.parametrize("updates", [1, 4])
def test_a_retry_does_not_repeat_an_update_of_memory(client, agent, updates):
    assert client.run(alone(agent), updates) == updates


@crew.agent
async def parser(ctx, input):
    async def number(text):
        return int((await ctx.chat("small", ask(text))).text)

    first = await ctx.call("echo", await number("first"))
    return [first, await (ctx.step("second", number, "second") if input else number("second"))]


@pytest.mark.parametrize("in_a_step", [False, True])
def test_a_reply_that_the_handler_failed_on_is_asked_for_again(client, models, in_a_step):
    models.script(Answer("1"), Answer("not a number"), Answer("2"))

    task = client.submit(alone("parser"), in_a_step)

    assert (output(task), inputs(task), task.spent().calls) == ([1, 2], [1], 3)


@crew.agent(retries=0)
async def moody(ctx, input):
    done[ctx.task_id] += 1
    if done[ctx.task_id] == 1:
        raise RuntimeError("not now")
    return "now"


@crew.agent
async def insists(ctx, input):
    try:
        return await ctx.call("moody")
    except CallFailed as error:
        if input == "wraps":
            raise ValueError("the helper failed") from error
    await ctx.call("echo", "without it")
    slip_once(ctx)
    return "without it"


@pytest.mark.parametrize(("input", "result"), [("wraps", "now"), ("goes on", "without it")])
def test_a_failed_child_is_tried_again_only_if_it_failed_its_caller(client, input, result):
    assert client.run(alone("insists"), input) == result


@crew.agent
async def unwritable(ctx, input):
    def connect():
        done[ctx.task_id] += 1
        return {"socket": object()}

    await ctx.step("connect", connect)


def test_a_result_that_is_not_json_fails_the_step_without_repeating_its_effect(client):
    task = client.submit(alone("unwritable"))

    message = failure(task).message
    assert "step 'connect' returned what is not JSON" in message and "socket" in message
    assert done[task.id] == 1


@crew.agent
async def thrifty(ctx, input):
    before = ctx.budget
    await ctx.chat("small", ask("hello"), max_tokens=10)
    after = ctx.budget
    await ctx.call("echo", [before.calls, after.calls, before.tokens - after.tokens])
    slip_once(ctx)


def test_the_budget_that_an_effect_rests_on_is_replayed(client):
    task = client.submit({**alone("thrifty"), "budget": {"calls": 5, "tokens": 1000}})

    output(task)
    assert inputs(task) == [[5, 4, 15]]


logger = logging.Logger("an application's")
logger.addHandler(LogHandler())


def deep_inside():
    raise KeyError("第七")


@crew.agent
async def noisy(ctx, input):
    ctx.log("begun \udcff")
    await asyncio.to_thread(logger.warning, "from a thread, %d", 2)

    async def member():
        try:
            deep_inside()
        except KeyError as error:
            raise Fatal("no such chapter") from error

    async with asyncio.TaskGroup() as group:
        group.create_task(member())


@crew.agent
def plain_noisy(ctx, input):
    ctx.log("begun \udcff")
    logger.warning("from a thread, %d", 2)
    try:
        deep_inside()
    except KeyError as error:
        raise Fatal("no such chapter") from error


@pytest.mark.parametrize("agent", ["noisy", "plain_noisy"])
def test_a_failed_attempt_keeps_its_traceback_and_its_log(client, agent):
    task = client.submit(alone(agent))
    logger.warning("outside any handler")
    failure(task)

    [attempt] = task.attempts("one")
    assert attempt.log_lines == ["begun \\udcff", "from a thread, 2"]
    for part in ("in deep_inside", "KeyError: '第七'", "direct cause", "Fatal: no such chapter"):
        assert part in attempt.traceback
    assert attempt.worker_name and attempt.error.message.endswith("no such chapter")


@crew.agent
async def chatterbox(ctx, input):
    for n in range(200_000):
        ctx.log(f"line {n} " + "x" * 100)
    return "done"


def test_an_endless_log_is_cut_and_does_not_fail_the_attempt(client):
    task = client.submit(alone("chatterbox"))

    assert output(task) == "done"
    assert statuses(task) == ["succeeded"]
    lines = task.attempts("one")[0].log_lines
    assert lines[0].startswith("line 0 ") and len(lines) < 20_000


def test_a_steps_model_calls_are_listed_whole(client, models):
    models.script(Answer("1"), Answer("2"))
    task = client.submit(alone("parser"), False)
    output(task)

    calls = task.calls("one")
    assert [task.load(call.request)["messages"] for call in calls] == [ask("first"), ask("second")]
    assert [call.model_call.charge.tokens for call in calls] == [15, 15]
    assert task.calls() == calls
