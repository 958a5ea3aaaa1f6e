"""The rules for conversations pass a sound log, and name each way of doctoring it."""

from types import SimpleNamespace

import pytest

from tests.chaos.evidence import Entry
from tests.chaos.turns import check_turns

# A turn's number, what happened, and for `seen` the turns that it saw.
SOUND = "0:submitted 1:submitted 2:submitted 0:seen:0 0:succeeded 1:seen:01 1:failed 2:seen:02 2:succeeded"


def rules(story):
    log = []
    for number, what, *seen in (word.split(":") for word in story.split()):
        entry = Entry(f"talk-a-{number}", len(log), f"task.{what}")
        if seen:
            entry.type, entry.step = "step.succeeded", "seen"
            entry.output = [f"talk-a-{each}" for each in seen[0]]
        log.append(entry)
    return {rule for rule, _ in check_turns(SimpleNamespace(log=log))}


@pytest.mark.parametrize(
    ("sound", "doctored", "rule"),
    [
        ("0:succeeded 1:seen:01", "1:seen:1 0:succeeded", "turn out of order"),
        ("1:submitted 2:submitted", "2:submitted 1:submitted", "turn out of order"),
        ("1:seen:01", "1:seen:1", "turn's history"),
        ("2:seen:02", "2:seen:012", "turn's history"),
    ],
    ids=["two at once", "swapped", "a turn forgotten", "a failed turn remembered"],
)
def test_a_wrong_turn_is_named(sound, doctored, rule):
    assert rules(SOUND) == set()
    assert rules(SOUND.replace(sound, doctored)) == {rule}
