"""The rules for triggers pass a sound record, and name each way of doctoring it."""

from types import SimpleNamespace

import pytest

from tests.chaos.evidence import Entry, Reply
from tests.chaos.triggers import check_triggers

# Each task's time of submission, and its output.
SOUND = {
    "ticker:1970-01-01T00:00:01Z": (1.1, None),
    "ticker:1970-01-01T00:00:05Z": (5.7, None),
    "reader:a": (6, 0),
    "archiver:a": (6, 0),
}


def rules(tasks, lost=()):
    evidence = SimpleNamespace(
        log=[Entry(task, 1, "task.submitted", time=time) for task, (time, _) in tasks.items()],
        tasks={task: Reply(task, "succeeded", output=output) for task, (_, output) in tasks.items()},
        published={0: ["reader:a", "archiver:a"]},
    )
    return {rule for rule, _ in check_triggers(evidence, set(lost))}


@pytest.mark.parametrize(
    ("task", "facts", "rule"),
    [
        ("ticker:1970-01-01T00:00:09Z", (8.9, None), "schedule"),
        ("ticker:1970-01-01T00:00:05Z:again", (5.8, None), "schedule"),
        ("ticker:1970-01-01T00:00:01Z", (5.6, None), "schedule"),
        ("reader:b", (7, 0), "message"),
        ("reader:b", (7, 1), "message"),
    ],
    ids=["early", "twice", "two after an outage", "a subscriber twice", "only one subscriber"],
)
def test_a_wrong_task_is_named(task, facts, rule):
    assert rules(SOUND) == set()
    assert rules(SOUND | {task: facts}) == {rule}


def test_only_a_restore_excuses_a_lost_message():
    assert rules({}) == {"message"}
    assert rules({}, lost=["reader:a", "archiver:a"]) == set()
