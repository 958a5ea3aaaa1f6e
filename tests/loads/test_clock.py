"""The machine's clock is stepped, under libfaketime. Durations go on as before, and nothing sticks."""

import subprocess
import time
from pathlib import Path

import pytest
from harness.api import pb, refusal
from harness.environment import child_environment
from harness.provider import Answer, Gate
from harness.server import output_of
from harness.stores import SqliteStore
from harness.waiting import until

from loads.helpers import budget, chat, let_pass, restart

LIBRARY = next(Path("/usr").glob("lib*/*/faketime/libfaketimeMT.so.1"), None)
pytestmark = [pytest.mark.stores("sqlite"), pytest.mark.skipif(not LIBRARY, reason="needs libfaketime")]

HOUR, DAY = 3600, 86400
# Where the clock stands while something begins, in seconds from the true time, and where it is stepped to.
STEPS = {"back an hour": (0, -HOUR), "forward, then back": (HOUR, 0)}
each_step = pytest.mark.parametrize(("first", "then"), STEPS.values(), ids=STEPS)
and_restarted = pytest.mark.parametrize("restarted", [False, True], ids=["running", "restarted"])

ANONYMOUS = "key:anonymous"


class Clock:
    """The wall clock of the processes that have `env`. Their monotonic clock is left alone."""

    def __init__(self, path):
        self._path = path
        self.env = {
            "LD_PRELOAD": LIBRARY,
            "FAKETIME_TIMESTAMP_FILE": path,
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }
        self.set(0)

    def set(self, seconds):
        draft = self._path.with_suffix(".new")
        draft.write_text(f"{seconds:+d}\n")
        draft.replace(self._path)
        shown = int(subprocess.check_output(["date", "+%s"], env=child_environment(self.env)))
        assert shown - time.time() == pytest.approx(seconds, abs=HOUR / 2), "libfaketime has no effect"


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path / "clock")


def step(server, clock, seconds, restarted=False):
    """Steps the clock, and has the server write something at the new time."""
    clock.set(seconds)
    if restarted:
        restart(server)
    server.output({"steps": {"a": {"value": 1}}})


def echo(**keys):
    return {"steps": {"a": {"agent": "echo", **keys}}, "output": "${{ steps.a.output }}"}


@each_step
@and_restarted
def test_timeouts_fire_and_a_silent_worker_loses_its_lease(rig, clock, first, then, restarted):
    server = rig.server('[server]\nlease = "1s"', env=clock.env)
    step(server, clock, first)
    worker = rig.raw_worker(server)
    leased = server.submit(echo(retries=0))
    worker.take()
    timed = server.submit({"timeout": "1500ms", "steps": {"a": {"agent": "absent"}}})
    worker.heartbeats = False
    step(server, clock, then, restarted)

    let_pass(server, "100ms")
    assert server.wait(leased).error.code == "worker_lost"
    assert server.wait(timed).error.code == "timeout"


@each_step
@and_restarted
def test_a_cached_output_expires(rig, clock, first, then, restarted):
    server = rig.server(env=clock.env)
    worker = rig.worker(server, {"echo": {"version": "1"}}, language="go")
    step(server, clock, first)
    server.output(echo(cache="1s"))
    step(server, clock, then, restarted)

    def runs_again():
        return worker.started(server.run(echo(cache="1s")).task_id)

    until(runs_again)


def test_a_step_forward_ends_no_timeout_lease_or_cached_output_early(rig, clock):
    server = rig.server(env=clock.env)
    worker = rig.raw_worker(server, {"echo": {"version": "1"}})
    cached = echo(cache="30m", input="cached")
    first = server.submit(cached)
    worker.succeed(worker.take(), "from the cache")
    server.wait(first)
    task_id = server.submit({**echo(timeout="30m", retries=0), "timeout": "30m"})
    assignment = worker.take()
    step(server, clock, HOUR)
    let_pass(server, "100ms")

    assert not worker.succeed(assignment, "in time").stale
    assert output_of(server.wait(task_id)) == "in time"
    assert server.output(cached) == "from the cache"


@pytest.mark.parametrize(("first", "then"), [(0, -3 * DAY), (3 * DAY, 0)], ids=["back", "forward, then back"])
@and_restarted
def test_a_daily_budget_settles_its_holds_and_starts_again_the_next_day(
    rig, provider, clock, first, then, restarted
):
    server = rig.server('[server]\nlease = "1s"' + provider.config(), env=clock.env)
    server.api.SetBudget(scope=ANONYMOUS, limit={"calls": 2}, period=pb.PERIOD_DAY)
    step(server, clock, first)
    gate = Gate()
    provider.script(Answer(), Answer(gate=gate))
    chat(server)
    held = chat(server, future=True)
    until(lambda: provider.in_flight)
    step(server, clock, then, restarted)
    gate.open()
    held.exception()
    until(lambda: budget(server, ANONYMOUS).held == pb.Amount())

    step(server, clock, then + DAY, restarted)
    assert [chat(server).reply.text for _ in range(2)] == ["ok"] * 2
    assert refusal(chat, server).reason == "BUDGET_EXHAUSTED"


@each_step
def test_an_agent_goes_on_at_its_pace(rig, provider, clock, first, then):
    """After a burst of 20 calls, it may make two a second."""
    server = rig.server(provider.config() + "[agents.echo]\nrpm = 120", env=clock.env)
    worker = rig.raw_worker(server)
    step(server, clock, first)
    server.submit(echo())
    key = worker.take().api_key
    for number in range(20):
        chat(server, f"before {number}", key=key)
    step(server, clock, then)

    assert [chat(server, f"after {number}", key=key).reply.text for number in range(2)] == ["ok"] * 2


@pytest.mark.slow
def test_a_rate_that_was_used_up_is_free_again_once_its_minute_is_over(rig, provider):
    """All the cases share one wait, since a rate's minute cannot be made shorter."""
    calls = []
    for first, then in STEPS.values():
        for restarted in (False, True):
            clock = Clock(rig.directory / f"clock-{len(calls)}")
            store = SqliteStore(rig.directory / f"{len(calls)}.db")
            server = rig.server(provider.config(provider_keys="rpm = 1"), db=store.url, env=clock.env)
            step(server, clock, first)
            chat(server)
            step(server, clock, then, restarted)
            calls.append(chat(server, future=True, timeout=120))

    assert [call.result().reply.text for call in calls] == ["ok"] * 4
