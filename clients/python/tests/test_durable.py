"""Steps and waits, on the fake contexts."""

import asyncio
import copy
import functools
import json
import pickle
import random
import threading
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from ripieno import Budget, CallFailed, Diverged, Fatal, Rejected
from ripieno._worker import failures
from ripieno._worker.places import Scope
from ripieno.testing import FakeContext, FakeSyncContext


class Invoice(BaseModel):
    total: Decimal = Field(alias="sum")
    due: datetime


@dataclass
class Hint:
    line: int


def invoice(total: str = "0.10") -> Invoice:
    return Invoice(sum=total, due=datetime(2030, 1, 2))


async def invoice_later() -> "list[Invoice]":
    return [invoice()]


def unknown() -> "OnlyForTypeCheckers":  # noqa: F821
    return (1, 2)


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (invoice, invoice()),
        (invoice_later, [invoice()]),
        (functools.partial(invoice, "2"), invoice("2")),
        (functools.partial(Hint, 3), {"line": 3}),
        (lambda: (1, {2: Hint(3)}), [1, {"2": {"line": 3}}]),
        (lambda: asyncio.sleep(0, "awaited"), "awaited"),
        (lambda: None, None),
        (unknown, [1, 2]),
    ],
)
def test_a_step_gives_the_same_value_at_first_and_in_a_replay(fn, expected):
    first, plain = FakeContext(), FakeSyncContext()
    assert asyncio.run(first.step("s", fn)) == plain.step("s", fn) == expected

    later = FakeContext(results=first.seen.results)
    assert asyncio.run(later.step("s", fn)) == expected
    assert later.seen.results == []


def test_a_name_used_again_is_the_next_entry_and_what_is_inside_a_step_is_its_own():
    ctx = FakeSyncContext(results=[("s", "recorded")])

    assert ctx.step("outer", ctx.step, "s", str, "inner") == "inner"
    assert [ctx.step("s", dict, name=n) for n in range(2)] == ["recorded", {"name": 1}]
    assert ctx.seen.results == [("outer", "inner"), ("s", {"name": 1})]


def test_an_async_step_takes_no_thread_and_a_plain_one_leaves_the_loop_free():
    async def here() -> int:
        return threading.get_ident()

    async def handler(ctx):
        return await ctx.step("a", here), await ctx.step("b", threading.get_ident)

    on_loop, on_thread = asyncio.run(handler(FakeContext()))
    assert on_loop == threading.get_ident() != on_thread


def test_a_plain_step_that_runs_out_of_items_fails_and_does_not_hang():
    with pytest.raises(RuntimeError, match="StopIteration"):
        asyncio.run(FakeContext().step("s", next, iter(())))


def test_a_result_that_cannot_be_recorded_is_fatal_and_names_the_step():
    def lock() -> threading.Thread:
        raise AssertionError("it must not run")

    def count() -> int:
        return "many"

    ctx = FakeSyncContext()
    for fn, words in [(lock, "no JSON form"), (count, "does not fit"), (object, "not JSON")]:
        with pytest.raises(Fatal, match=f"step 's'.*{words}"):
            ctx.step("s", fn)
    assert ctx.seen.results == []


def test_a_recorded_result_that_no_longer_fits_its_type_is_a_divergence():
    with pytest.raises(Diverged, match="step 's' has recorded") as raised:
        FakeSyncContext(results=[("s", {"sum": "1"})]).step("s", invoice)
    assert failures.raised(raised.value).fatal


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda ctx: ctx.step("", dict), "not empty"),
        (lambda ctx: ctx.step("x" * 2000, dict), "at most 1024 bytes"),
        (lambda ctx: ctx.step("s", invoice_later()), "takes a function"),
        (lambda ctx: ctx.call("a", key=""), "`key`"),
        (lambda ctx: ctx.sleep("soon"), "reads like"),
        (lambda ctx: ctx.wait("ci", timeout=float("nan")), "not a length of time"),
        (lambda ctx: ctx.ask("?", schema=threading.Thread), "JSON Schema"),
    ],
)
def test_a_misuse_is_named(misuse, words):
    with pytest.raises((TypeError, ValueError), match=words):
        misuse(FakeSyncContext())


def test_step_is_also_the_steps_name():
    name = FakeContext(step="each[1].parse").step

    assert name == "each[1].parse" and json.dumps({name: name}) == '{"each[1].parse": "each[1].parse"}'
    assert type(copy.deepcopy(name)) is type(pickle.loads(pickle.dumps(name))) is str


def test_waits_get_what_the_test_gives_and_are_seen():
    async def handler(ctx):
        await ctx.sleep("1h")
        ctx.log("awake")
        return [
            await ctx.wait("ci"),
            await ctx.ask("Which line?", schema=Hint),
            await ctx.approval("Merge?", Hint(1)),
            ctx.budget.usd,
            (await ctx.signal_url("ci")).endswith("/v1/signals/ci"),
        ]

    ctx = FakeContext(
        signals={"ci": [None]}, answers=[{"line": 7}], approvals=[True], budget=Budget(nano_usd=0)
    )
    verdict = {"approved": True, "comment": "", "value": {"line": 1}}
    assert asyncio.run(handler(ctx)) == [None, Hint(7), verdict, 0, True]
    seen = ctx.seen
    assert (seen.sleeps, seen.log, seen.waits) == ([timedelta(hours=1)], ["awake"], ["ci"])
    assert (seen.questions, seen.approvals) == (["Which line?"], [("Merge?", {"line": 1})])


def test_a_wait_with_no_answer_times_out_or_fails_the_test():
    ctx = FakeSyncContext(approvals=[False])
    with pytest.raises(Rejected):
        ctx.approval("Merge?")
    with pytest.raises(AssertionError, match="`signals` has nothing for 'ci'"):
        ctx.wait("ci")
    with pytest.raises(TimeoutError) as raised:
        ctx.wait("ci", timeout=1)

    copied = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(copied, CallFailed) and (copied.code, copied.step) == ("timeout", "step:wait[1]")
    failure = failures.raised(copied)
    assert (failure.code, failure.message) == ("timeout", "the wait for 'ci' timed out")


def test_a_scope_is_its_keys_percent_encoded_and_their_occurrences():
    assert Scope(None).child("a/b #~", 0).child("好", 12).path == "a%2Fb%20%23~#0/%E5%A5%BD#12"


@pytest.mark.parametrize("seed", range(20))
def test_no_two_entries_share_a_number_and_one_given_back_goes_only_to_the_same_content(seed):
    chance, scope = random.Random(seed), Scope(None)
    held, free = {}, {}
    for _ in range(300):
        key, content = chance.choice(["", "k"]), chance.choice("ab")
        claim = scope.claim("model", key, [content])
        place = (key or content, claim.occurrence)
        assert place not in held
        returned = sorted(at for at, was in free.items() if was == (key, content))
        assert place == returned[0] if returned else place not in free
        free.pop(place, None)
        held[place] = (claim, (key, content))
        if chance.random() < 0.4:
            place = chance.choice(list(held))
            claim, free[place] = held.pop(place)
            claim.give_back()
            claim.give_back()
