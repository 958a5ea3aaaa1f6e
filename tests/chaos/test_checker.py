"""The checker passes a sound record, and names each way of doctoring it."""

from dataclasses import replace

import pytest

from tests.chaos.checker import check
from tests.chaos.evidence import Account, Entry, Evidence, Execution, Order, Reply, Request, amount

HOLD, CHARGE = amount(100, 100, 1), amount(60, 60, 1)


@pytest.fixture
def record():
    """Two steps. The first loses an attempt, which returns late, and the second calls a model."""
    a, b = {"step": "a", "agent": "quick"}, {"step": "b", "agent": "talker", "attempt": 1}
    output = {"a": "t/a/2", "b": "t/b/1"}
    facts = [
        ("task.submitted", {}),
        ("attempt.assigned", {**a, "attempt": 1}),
        ("attempt.failed", {**a, "attempt": 1, "code": "worker_lost"}),
        ("attempt.assigned", {**a, "attempt": 2}),
        ("step.succeeded", {**a, "attempt": 2, "output": "t/a/2"}),
        ("attempt.assigned", b),
        ("call.started", {**b, "call": "c", "hold": HOLD}),
        ("call.ended", {**b, "call": "c", "hold": HOLD, "charge": CHARGE}),
        ("step.succeeded", {**b, "output": "t/b/1"}),
        ("task.succeeded", {"output": output}),
    ]
    record = Evidence(
        orders={"t": Order("t", {}, steps=("a", "b"), reads={"b": "a"}, budgets={"": {"tokens": 100}})},
        replies=[Reply("t", "running", created=True), Reply("t", "succeeded", output=output)],
        executions=[
            Execution("t", "a", 1, "key-a", output="t/a/1", end_time=1),
            Execution("t", "a", 2, "key-a", output="t/a/2", end_time=2),
            Execution("t", "b", 1, "key-b", previous="t/a/2", output="t/b/1", end_time=3),
        ],
        requests=[Request("t", "b", "talker", CHARGE)],
        watched={},
        tasks={"t": Reply("t", "succeeded", output=output, spent=CHARGE)},
        accounts={"talker": Account({"calls": 1}, CHARGE, amount())},
        log=[Entry("t", 0, type, **fields) for type, fields in facts],
        exported=[],
        flaws=[],
    )
    reseal(record)
    return record


def reseal(record):
    """Makes the export and the watcher agree with the log, as they would if the server had written it so."""
    record.log = [replace(entry, sequence=n, hash=f"h{n}") for n, entry in enumerate(record.log, 1)]
    record.exported = [entry.mark for entry in record.log]
    record.watched = {"watcher": list(record.exported)}


def rules(record):
    return {violation.rule for violation in check(record)}


def change(subject, **fields):
    vars(subject).update(fields)


def test_a_sound_record_passes(record):
    assert check(record) == []


DOCTORED_LOGS = {
    "a second result": ("step recorded twice", lambda log: log.insert(5, log[4])),
    "a result of the lost attempt": ("ended attempt heard", lambda log: change(log[4], attempt=1)),
    "a failure of the lost attempt": ("ended attempt heard", lambda log: log.insert(4, log[2])),
    "the lost attempt adopted": (
        "ended attempt heard",
        lambda log: log.insert(4, replace(log[1], type="attempt.adopted")),
    ),
    "a call after the step's end": ("ended attempt heard", lambda log: log.insert(6, log.pop(8))),
    "a late output under the new attempt": ("result miscredited", lambda log: change(log[4], output="t/a/1")),
    "an assignment after the result": (
        "finished step ran again",
        lambda log: log.insert(5, replace(log[3], attempt=3)),
    ),
    "two attempts at once": ("attempts overlap", lambda log: log.pop(2)),
    "an assignment dropped": ("assignment not durable", lambda log: log.pop(5)),
    "a call never settled": ("hold leaked", lambda log: log.pop(7)),
    "a call settled twice": ("hold leaked", lambda log: log.insert(7, log[7])),
    "a hold over the limit": ("budget exceeded", lambda log: change(log[6], hold=amount(101, 0, 1))),
    "a charge below the bill": ("call not charged", lambda log: change(log[7], charge=amount(59, 60, 1))),
    "a step left open": ("task stuck", lambda log: log.pop(8)),
    "a second ending": ("wrong ending", lambda log: log.append(replace(log[9], type="task.failed"))),
    "an output that no step gave": ("wrong ending", lambda log: change(log[8], output="t/b/2")),
    "no events": ("task lost", lambda log: log.clear()),
}


@pytest.mark.parametrize(("rule", "doctor"), DOCTORED_LOGS.values(), ids=DOCTORED_LOGS)
def test_a_wrong_log_is_caught_although_it_verifies(record, rule, doctor):
    doctor(record.log)
    reseal(record)
    assert rule in rules(record)


DOCTORED_WITNESSES = {
    "the task is gone": ("task lost", lambda r: r.tasks.clear()),
    "a node denied the task": ("task lost", lambda r: r.replies.insert(1, Reply("t", "not_found"))),
    "the task was created twice": ("task lost", lambda r: r.replies.insert(0, r.replies[0])),
    "no node took the task": ("task stuck", lambda r: r.replies.clear()),
    "the task never ended": (
        "task stuck",
        lambda r: (r.replies.pop(), change(r.tasks["t"], status="running")),
    ),
    "the task should have failed": (
        "wrong ending",
        lambda r: change(r.orders["t"], endings=[("failed", "x")]),
    ),
    "a cancellation was undone": ("reply taken back", lambda r: r.replies.insert(1, Reply("t", "cancelled"))),
    "a client got another output": ("reply taken back", lambda r: change(r.replies[1], output={})),
    "a node saw an ended task run": ("reply taken back", lambda r: r.replies.append(Reply("t", "running"))),
    "the credited attempt never returned": (
        "result miscredited",
        lambda r: change(r.executions[1], output=None, end_time=None),
    ),
    "a finished step ran": (
        "finished step ran again",
        lambda r: r.executions.append(Execution("t", "a", 3, "key-a")),
    ),
    "an attempt ran twice": ("assignment not durable", lambda r: r.executions.append(r.executions[0])),
    "a step read a late output": (
        "assignment not durable",
        lambda r: change(r.executions[2], previous="t/a/1"),
    ),
    "a retry had a new key": ("idempotency key", lambda r: change(r.executions[1], idempotency_key="new")),
    "two steps shared a key": ("idempotency key", lambda r: change(r.executions[2], idempotency_key="key-a")),
    "the task's budget is too small": (
        "budget exceeded",
        lambda r: change(r.orders["t"], budgets={"": {"tokens": 99}}),
    ),
    "the step's budget is too small": (
        "budget exceeded",
        lambda r: change(r.orders["t"], budgets={"b": {"calls": 0}}),
    ),
    "the agent's budget is too small": (
        "budget exceeded",
        lambda r: change(r.accounts["talker"], limit={"nano_usd": 99}),
    ),
    "the provider saw a call that is not logged": (
        "call not charged",
        lambda r: r.requests.append(Request("t", "a", "quick", amount(1, 1, 1))),
    ),
    "the task still holds": ("hold leaked", lambda r: change(r.tasks["t"], held=HOLD)),
    "the agent still holds": ("hold leaked", lambda r: change(r.accounts["talker"], held=HOLD)),
    "the agent's total is off": ("wrong total", lambda r: change(r.accounts["talker"], spent=HOLD)),
    "the watcher skipped an event": ("event missed", lambda r: r.watched["watcher"].pop(3)),
    "the watcher stopped short": ("event missed", lambda r: r.watched["watcher"].pop()),
    "the watcher got an event twice": ("event missed", lambda r: r.watched["watcher"].append(r.exported[-1])),
    "the watcher got an event that was undone": (
        "event missed",
        lambda r: change(r, watched={"watcher": [("t", 1, "other"), *r.exported[1:]]}),
    ),
    "the audit has a flaw": ("audit fails", lambda r: r.flaws.append("t event 3: the hash differs")),
    "a node exited": ("surprise", lambda r: r.surprises.append("server exited with 101")),
}


@pytest.mark.parametrize(("rule", "doctor"), DOCTORED_WITNESSES.values(), ids=DOCTORED_WITNESSES)
def test_a_witness_against_the_log_is_heard(record, rule, doctor):
    doctor(record)
    assert rules(record) == {rule}


def test_a_bill_over_the_budget_is_caught_although_the_log_is_within_it(record):
    record.requests *= 2
    assert rules(record) == {"budget exceeded", "call not charged"}


def test_a_gap_in_a_task_is_caught_although_every_reader_has_it(record):
    record.log[-1].sequence += 1
    record.exported = record.watched["watcher"] = [entry.mark for entry in record.log]
    assert rules(record) == {"audit fails"}
