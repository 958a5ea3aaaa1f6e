"""A replay takes the way that the handler first took, through races, timeouts and errors that it caught."""

import asyncio
import collections
import errno
import itertools

import pytest
from durable.python_support import alone, statuses, until_suspended, until_waiting
from harness.api import refusal
from harness.crew import Crew, failure, output, question
from harness.provider import Answer
from harness.waiting import until
from security.cast import WITH_KEYS, create_key

from ripieno import Client, RipienoError

pytestmark = pytest.mark.stores("sqlite")
crew = Crew()
# By task.
effects = collections.defaultdict(list)


@pytest.fixture(scope="module")
def models(shared_rig):
    numbers = itertools.count()

    def answer(call):
        is_refused = "refused" in str(call.body)
        return Answer("too long", status=400) if is_refused else Answer(f"reply {next(numbers)}")

    return shared_rig.provider(answer)


@pytest.fixture(scope="module")
def node(shared_rig, models):
    server = shared_rig.server('[server]\nsuspend_after = "100ms"\n' + models.config(), env=WITH_KEYS)
    with crew.serving(server):
        yield server


@pytest.fixture(scope="module")
def client(node):
    with Client(node.address, node.key) as made:
        yield made


def replayed(task):
    """The output of a task whose handler ends by waiting for `go`, after it has been suspended there."""
    until_suspended(task)
    task.signal("go", None)
    return output(task)


@crew.agent
async def gated(ctx, input):
    await crew.gate(f"{ctx.task_id} {input}")
    return input


def effect(ctx, name):
    effects[ctx.task_id].append(name)
    return name


class Declined(OSError):
    pass


@crew.agent(retries=0)
async def falls_back(ctx, input):
    async def primary():
        effect(ctx, "primary")
        if input == "hangs":
            await asyncio.Event().wait()
        raise Declined(errno.EIO, "declined")

    try:
        paid = await asyncio.wait_for(ctx.step("primary", primary), 0.3 if input == "hangs" else None)
    except Declined as error:
        paid = await ctx.step("backup", effect, ctx, f"backup after {error.errno}")
    except asyncio.TimeoutError:
        paid = await ctx.step("backup", effect, ctx, "backup after a timeout")
    await ctx.wait("go")
    return paid


@pytest.mark.parametrize(
    ("how", "backup"), [("raises", "backup after 5"), ("hangs", "backup after a timeout")]
)
def test_a_step_that_the_handler_went_past_is_not_run_again(client, how, backup):
    task = client.submit(alone("falls_back"), how)
    assert replayed(task) == backup
    assert effects[task.id] == ["primary", backup]


@crew.agent(retries=1)
async def gathers_a_failure(ctx, input):
    async def flaky():
        if effect(ctx, "flaky") and ctx.attempt == 1:
            raise Declined("not now")

    async def steady():
        await crew.gate(ctx.task_id)
        return effect(ctx, "steady")

    results = await asyncio.gather(
        ctx.step("flaky", flaky), ctx.step("steady", steady), return_exceptions=True
    )
    if results[0]:
        raise results[0]


def test_a_step_that_failed_its_handler_runs_again_although_another_was_recorded_after_it(client, node):
    task = client.submit(alone("gathers_a_failure", backoff="1ms"), None)
    node.event(task.id, "result.failed")
    crew.open(task)

    output(task)
    assert sorted(effects[task.id]) == ["flaky", "flaky", "steady"]


@crew.agent(retries=0)
async def races(ctx, input):
    calls = [asyncio.ensure_future(ctx.call("gated", name)) for name in ["slow", "quick"]]
    done, _ = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
    winners = sorted(call.result() for call in done)
    await ctx.step("pay", effect, ctx, winners[0])
    await asyncio.gather(*calls)
    await ctx.wait("go")
    return winners


def test_a_race_has_the_same_winner(client):
    task = client.submit(alone("races"), None)
    crew.open(f"{task.id} quick")
    until(lambda: list(task.steps()) and effects[task.id])
    next(task.events(types=["result.recorded"]))
    crew.open(f"{task.id} slow")

    assert replayed(task) == ["quick"]


@crew.agent(retries=0)
async def pipes(ctx, input):
    async def one(name):
        await ctx.call("gated", name)
        return await ctx.step("save", effect, ctx, name)

    saved = await asyncio.gather(*map(one, "abc"))
    await ctx.wait("go")
    return saved


def test_branches_that_overtook_each_other_keep_their_own_results(client):
    task = client.submit(alone("pipes"), None)
    recorded = task.events(types=["result.recorded"])
    for name in "cba":
        crew.open(f"{task.id} {name}")
        next(recorded)

    assert replayed(task) == ["a", "b", "c"]


@crew.agent(retries=0)
async def shortens(ctx, input):
    try:
        reply = await ctx.chat("small", [{"role": "user", "content": "refused"}], max_tokens=8)
    except RipienoError:
        reply = await ctx.chat("small", [{"role": "user", "content": "shorter"}], max_tokens=8)
    await ctx.call("echo", reply.text)
    await ctx.wait("go")


def test_a_providers_refusal_that_was_caught_is_replayed(client, models):
    before = len(models.calls)
    replayed(client.submit(alone("shortens"), None))
    assert len(models.calls) - before == 2


@crew.agent(retries=0)
async def impatient(ctx, input):
    waiting = asyncio.ensure_future(ctx.wait("first"))
    if ctx.attempt > 1:
        # As a timer does that fires while the server is slow or away.
        await asyncio.sleep(0)
        waiting.cancel()
    value = await waiting
    await ctx.wait("go")
    return value


def test_a_timer_cannot_take_away_a_signal_that_an_earlier_attempt_had(client):
    task = client.submit(alone("impatient"), None)
    task.signal("first", 1)
    until_waiting(task)
    assert replayed(task) == 1


@crew.agent
async def gives_up(ctx, input):
    await ctx.wait("first")
    await ctx.wait("never", timeout="10ms")


def test_a_wait_that_times_out_is_not_retried_and_a_fresh_start_has_its_signals_again(client):
    task = client.submit(alone("gives_up"), None)
    task.signal("first", 1)
    assert failure(task).code == "timeout" and statuses(task).count("failed") == 1

    task.resume(fresh=True)
    assert "never" in failure(task).message


@crew.agent
async def asks(ctx, input):
    await ctx.approval("Pay?", input)
    return "paid"


def test_a_clients_fork_cannot_stand_in_for_a_handlers_approval(client, node):
    plan = "name: pay\nsteps: {sign: {agent: asks, input: 1}, pay: {agent: echo, input: 1, after: sign}}"
    key = create_key(node, "shop", "client")
    task = client.task(node.submit(plan, key=key))
    task.approve(question(task).step)
    output(task)

    given = {"task_id": task.id, "step": "sign", "output_json": '"paid"', "key": key}
    assert refusal(node.api.ForkTask, **given).reason == "PERMISSION_DENIED"
    edited = plan.replace("input: 1, after", "input: 9999, after")
    fork = client.task(node.api.ForkTask(task_id=task.id, step="pay", plan=edited, key=key).task.task_id)
    assert question(fork).question == "Pay?"
