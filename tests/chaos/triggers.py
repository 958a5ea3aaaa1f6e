"""The checker's rules for schedules and topics. Each task of these plans gives its input as its output."""

from collections import Counter
from datetime import datetime
from itertools import pairwise

SCHEDULED = "ticker"
SUBSCRIBERS = ("reader", "archiver")


def submissions(log, plan):
    return [entry for entry in log if entry.type == "task.submitted" and entry.task.startswith(f"{plan}:")]


def _due(entry):
    return datetime.fromisoformat(entry.task.removeprefix(f"{SCHEDULED}:")[:20]).timestamp()


def check_triggers(evidence, lost_tasks):
    """Each time runs at most once and never early, and each message starts each subscriber once."""
    runs = submissions(evidence.log, SCHEDULED)
    for run in runs:
        if run.time < _due(run):
            yield "schedule", f"{run.task} was started early, at {run.time}"
    for earlier, later in pairwise(runs):
        # That also rules out a second run of one time, and catching up more than once.
        if _due(later) <= earlier.time:
            yield "schedule", f"{later.task} was already past when {earlier.task} started"

    started = [entry.task for plan in (SCHEDULED, *SUBSCRIBERS) for entry in submissions(evidence.log, plan)]
    for task in started:
        if evidence.tasks[task].status != "succeeded":
            yield "task stuck", f"{task} is {evidence.tasks[task].status}"

    heard = [
        Counter(evidence.tasks[entry.task].output for entry in submissions(evidence.log, plan))
        for plan in SUBSCRIBERS
    ]
    for message in {*evidence.published, *heard[0], *heard[1]}:
        counts = [each[message] for each in heard]
        is_lost = lost_tasks.issuperset(evidence.published.get(message, ["never acknowledged"]))
        if counts != [1, 1] and not (counts == [0, 0] and is_lost):
            yield "message", f"message {message} started its subscribers {counts} times"
