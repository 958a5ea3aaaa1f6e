"""The work that is open in a store of format 2 or later is finished, and no effect is repeated."""

import urllib.request
from datetime import UTC, datetime

import pytest
from harness.crew import Desk, failure, output, question
from harness.provider import Answer
from harness.waiting import until

from ripieno import Client
from tests.formats import open_work
from tests.formats.cast import KEY
from tests.formats.open_work import FALSE, LARGE, RECALL, WAITS, crew, effects, say, trigger
from tests.formats.test_formats import FORMATS, opened, verify


def finish_waits(client, signal_url):
    urllib.request.urlopen(signal_url, b'"green"').close()
    client.task("question").answer("this one")
    client.task("approval").approve(question(client.task("approval")), "edited")
    client.task("tool").approve(question(client.task("tool")))
    results = [["green", True], "this one", "edited", "refunded B2", None]
    for wait, result in zip(WAITS, results, strict=True):
        assert output(client.task(wait)) == ["then", result, "now", 1]
        assert not crew.runs(wait, "echo")

    task = client.task("steps")
    task.signal("early", "again", id="once")
    task.signal("go", 1)
    task.answer(2)
    task.approve("tool")
    assert output(task) == {"tool": "refunded A17", "wait": 1, "question": 2, "unread": "kept", "sleep": None}


def finish_large_tasks(client):
    files, long = client.task("files"), client.task("long")
    files.signal("go", 1)
    long.signal("go", 1)
    assert output(files)["read"] is True
    assert files.load(files.info().input)["large"] == LARGE
    assert output(long) == 1001


def finish_conversation(client):
    crew.open("turn-two")
    assert output(client.task("turn-three")) == "now 3 5"
    assert [turn.output for turn in client.turns("c1")] == ["now 3 5", "then 2 3", "then 1 1"]
    assert failure(say(client, "four")).code == "budget_exhausted"


def finish_grounding(desk):
    crew.open("judged")
    assert output(desk.client.task("judged")) == [FALSE]
    assert [hit.key for hit in desk.client.knowledge("facts").search("bridge")] == ["bridge"]
    assert desk.finish(RECALL).info().unsupported == ["4711"]


def finish_isolated_task_and_trial(client):
    client.task("isolated").signal("go")
    assert output(client.task("isolated"))["a"] == [5, "stood in"]
    assert client.knowledge("facts").get("stock") == (6, 2)

    versions = [(each.status, each.share) for each in client.plan_versions("tried")]
    assert versions == [("trial", 0.5), ("current", 0.5)]
    client.promote_plan("tried")
    assert client.run("tried") == {"a": "trial"}


def fire_triggers(client):
    now = datetime.now(UTC)
    until(lambda: trigger(client, "scheduled").next_run_time > now)
    assert output(client.task(trigger(client, "scheduled").last_task_id)) == {"a": 7}

    assert client.publish("orders", 2, id="first").duplicate
    assert output(client.task(client.publish("orders", 3).tasks["subscriber"])) == {"a": 3}


@pytest.mark.parametrize("number", FORMATS[1:])
def test_the_open_work_of_a_recorded_store_is_finished_without_repeating_an_effect(rig, provider, number):
    provider.answer = Answer("now")
    server, facts = opened(rig, provider, number)

    with open_work.serving(server), Client(server.address, KEY) as client:
        finish_waits(client, server.url + facts["signal_path"])
        finish_large_tasks(client)
        finish_conversation(client)
        finish_grounding(Desk(server, client))
        finish_isolated_task_and_trial(client)
        fire_triggers(client)

    expected = [*((wait, "after") for wait in WAITS), ("tool", "refund"), ("steps", "refund")]
    assert sorted(effects) == sorted(expected)
    # One after each wait, and one in the turn that was queued.
    assert len(provider.calls) == len(WAITS) + 1
    verify(server, facts)
