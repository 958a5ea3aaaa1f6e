"""A schedule starts one task for each of its times."""

import itertools
import time
from datetime import UTC, datetime

import pytest
from harness.api import pb, refusal
from harness.server import output_of
from harness.waiting import until
from loads.test_clock import LIBRARY, Clock
from security.cast import WITH_KEYS, create_key

from triggers.helpers import GATED, approve, at_least, put, scheduled_time, tasks, triggers

EACH_SECOND = {"every": "1s"}
needs_faketime = pytest.mark.skipif(not LIBRARY, reason="needs libfaketime")


def test_each_schedule_of_a_plan_runs_with_its_own_input_and_id(server):
    put(server, "tides", {**EACH_SECOND, "input": {"port": "上海"}}, {**EACH_SECOND, "input": [2]})

    def both():
        ids = {task.task_id for task in tasks(server, "tides")}
        return next((each for each in ids if f"{each}:2" in ids), None)

    first = server.wait(until(both))

    assert output_of(first) == {"port": "上海"}
    assert output_of(server.wait(f"{first.task_id}:2")) == [2]
    assert first.create_time.seconds >= scheduled_time(first)


def test_after_an_outage_only_the_last_missed_time_runs(server):
    put(server, "tick", EACH_SECOND)
    at_least(1, server, "tick")
    server.kill()
    down = time.time()
    until(lambda: time.time() > down + 3)

    up = int(time.time())
    server.start()

    until(lambda: scheduled_time(tasks(server, "tick")[-1]) > up)
    times = [scheduled_time(task) for task in tasks(server, "tick")]
    assert times == sorted(set(times))
    assert [each for each in times if down < each < up] == []


@pytest.mark.stores("postgres")
def test_two_nodes_run_each_time_once_and_either_goes_on_alone(rig):
    first, second = rig.server(), rig.server()
    put(first, "tick", EACH_SECOND)
    at_least(2, second, "tick")

    first.kill()

    found = at_least(len(tasks(second, "tick")) + 2, second, "tick")
    assert len({scheduled_time(task) for task in found}) == len(found)
    assert all(task.task_id.endswith("Z") for task in found)
    assert not second.api.VerifyAudit().flaws


def test_a_time_that_comes_during_a_run_is_skipped(server):
    put(server, "slow", EACH_SECOND, body=GATED)

    reason = until(lambda: triggers(server, "slow")[0].last_skip_reason)

    (first,) = tasks(server, "slow")
    assert "had not ended" in reason and reason in server.cli("trigger", "list").stdout
    approve(server, first.task_id)
    assert scheduled_time(at_least(2, server, "slow")[1]) > scheduled_time(first) + 1


def test_queued_runs_start_in_order_and_outlive_the_server(server):
    put(server, "slow", {**EACH_SECOND, "overlap": "queue"}, body=GATED)
    at_least(3, server, "slow")
    server.api.PauseTriggers(plan="slow")
    server.kill()
    server.start()

    ids = [task.task_id for task in tasks(server, "slow")]
    for task_id in ids:
        server.event(task_id, "approval.requested")
        assert [each.task_id for each in server.api.ListApprovals().approvals] == [task_id]
        approve(server, task_id)


def test_a_pause_outlasts_a_new_version_and_a_restart_and_is_not_made_up_for(server):
    put(server, "tick", EACH_SECOND)
    put(server, "witness", EACH_SECOND)
    at_least(1, server, "tick")

    assert "paused" in server.cli("trigger", "pause", "tick").stdout

    before = tasks(server, "tick")
    put(server, "tick", EACH_SECOND, description="the second version")
    server.kill()
    server.start()
    at_least(len(tasks(server, "witness")) + 2, server, "witness")
    (paused,) = triggers(server, "tick")
    assert (paused.paused, paused.HasField("next_run_time")) == (True, False)
    assert paused.last_task_id == before[-1].task_id == tasks(server, "tick")[-1].task_id

    resumed = time.time()
    server.cli("trigger", "resume", "tick")

    following = at_least(len(before) + 1, server, "tick")[len(before)]
    assert scheduled_time(following) > resumed and following.plan_version == 2
    acts = [line["type"] for line in server.audit("@admin") if line["type"].startswith("trigger.")]
    assert acts == ["trigger.paused", "trigger.resumed"]


def test_a_version_without_triggers_ends_them(server):
    put(server, "p", EACH_SECOND, {"topic": "t"})

    put(server, "p")

    assert server.cli_json("trigger", "list") == []
    assert not server.api.Publish(topic="t").deliveries
    assert refusal(server.api.PauseTriggers, plan="p").reason == "NOT_FOUND"


def test_a_pause_outlasts_a_version_without_triggers(server):
    put(server, "p", {"topic": "t"})
    server.api.PauseTriggers(plan="p")

    put(server, "p")
    assert server.cli_json("trigger", "list") == []
    put(server, "p", {"topic": "t"})

    assert [each.paused for each in server.api.ListTriggers().triggers] == [True]


def test_the_list_gives_the_next_run_in_the_time_zone_and_comes_in_pages(server):
    put(server, "a", {"cron": "0 7 * * *", "timezone": "asia/shanghai"}, {"topic": "orders"})
    put(server, "b", {"every": "10m"})

    page = server.api.ListTriggers(page_size=1)

    cron, topic = page.triggers
    assert (cron.timezone, cron.next_run_time.ToDatetime().hour, topic.topic) == (
        "Asia/Shanghai",
        23,
        "orders",
    )
    (every,) = server.api.ListTriggers(page_token=page.next_page_token).triggers
    assert every.next_run_time.seconds % 600 == 0
    listed = server.cli("trigger", "list").stdout
    assert all(each in listed for each in ["cron 0 7 * * * Asia/Shanghai", "topic orders", "every 10m"])


def test_runs_belong_to_the_key_that_stored_the_plan_and_stop_when_it_is_revoked(rig):
    server = rig.server(env=WITH_KEYS)
    put(server, "tick", EACH_SECOND, key=create_key(server, "ops", "admin"))
    assert at_least(1, server, "tick")[0].owner == "ops"

    server.api.RevokeKey(name="ops")

    count = len(tasks(server, "tick"))
    until(lambda: "revoked" in triggers(server, "tick")[0].last_skip_reason)
    assert len(tasks(server, "tick")) == count
    put(server, "tick", EACH_SECOND)
    assert at_least(count + 1, server, "tick")[count].owner == "admin"


def test_a_client_cannot_stop_a_schedule_by_taking_its_ids(rig):
    server = rig.server(env=WITH_KEYS)
    client, now = create_key(server, "app", "client"), int(time.time())
    for second in range(now, now + 40):
        stamp = datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        server.submit("steps: {a: {value: 1}}", task_id=f"tick:{stamp}", key=client)

    put(server, "tick", EACH_SECOND)

    first, second = at_least(2, server, "tick")[:2]
    assert first.owner == "admin" and scheduled_time(first) < scheduled_time(second) < now + 40


def test_a_plan_that_cannot_start_says_why_and_runs_once_it_can(server):
    put(server, "outer", EACH_SECOND, body={"steps": {"a": {"plan": "inner"}}})

    assert '"inner"' in until(lambda: triggers(server, "outer")[0].last_skip_reason)

    put(server, "inner")
    assert server.wait(at_least(1, server, "outer")[0].task_id).status == pb.TASK_STATUS_SUCCEEDED


@needs_faketime
@pytest.mark.stores("sqlite")
def test_a_daily_run_follows_daylight_saving_and_is_not_repeated_when_the_clock_is_set_back(rig):
    clock = Clock(rig.directory / "clock")

    def set_clock(moment):
        clock.set(int(datetime.fromisoformat(moment).timestamp() - time.time()))

    set_clock("2030-03-10T06:00:00Z")
    server = rig.server(env=clock.env)
    put(server, "daily", {"cron": "30 1,2 * * *", "timezone": "America/New_York"})
    # For each moment that the clock is set to, the time that runs. 02:30 is skipped in March, and
    # 01:30 comes twice in November.
    story = {
        "2030-03-10T06:40:00Z": "2030-03-10T06:30:00Z",
        "2030-03-10T07:01:00Z": "2030-03-10T07:00:00Z",
        "2030-11-03T05:40:00Z": "2030-11-03T05:30:00Z",
        "2030-11-03T06:40:00Z": None,
        "2030-03-10T06:41:00Z": None,
        "2030-11-03T07:40:00Z": "2030-11-03T07:30:00Z",
    }
    witnesses = itertools.count()

    for moment, run in story.items():
        set_clock(moment)
        if run:
            until(lambda run=run: triggers(server, "daily")[0].last_task_id == f"daily:{run}")
        else:
            put(server, name := f"witness{next(witnesses)}", EACH_SECOND)
            at_least(1, server, name)

    assert [task.task_id for task in tasks(server, "daily")] == [
        f"daily:{run}" for run in story.values() if run
    ]
