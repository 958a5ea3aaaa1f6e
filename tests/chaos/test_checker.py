"""The checker passes a sound record, and names each way of doctoring it."""

from dataclasses import replace

import pytest

from tests.chaos.checker import check
from tests.chaos.evidence import (
    Account,
    Entry,
    Evidence,
    Execution,
    Order,
    Reply,
    Request,
    Restore,
    Stepped,
    amount,
    brief,
)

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


def test_a_step_that_read_a_late_output_is_caught_and_so_is_its_result(record):
    change(record.executions[2], previous="t/a/1")
    assert rules(record) == {"assignment not durable", "result miscredited"}


def test_a_bill_over_the_budget_is_caught_although_the_log_is_within_it(record):
    record.requests *= 2
    assert rules(record) == {"budget exceeded", "call not charged"}


def test_a_gap_in_a_task_is_caught_although_every_reader_has_it(record):
    record.log[-1].sequence += 1
    record.exported = record.watched["watcher"] = [entry.mark for entry in record.log]
    assert rules(record) == {"audit fails"}


def test_large_values_that_differ_in_one_character_differ_in_brief():
    text = "word " * 100_000
    assert brief({"a": [text]}) == brief({"a": [text[:-1] + " "]}) != brief({"a": [text[:-1] + "!"]})
    assert len(brief(text)) < 200


RESTORE_TIME = 100
OTHER_OUTPUT = {"a": "t/a/1", "b": "t/b/1"}


@pytest.fixture
def restored(record):
    """A backup was taken after the first assignment. In what was then lost that attempt succeeded, the second
    step called a model and succeeded, and a task `gone` was submitted. The client and the watcher saw it all.
    """
    a, b = {"step": "a", "agent": "quick", "attempt": 1}, {"step": "b", "agent": "talker", "attempt": 1}
    facts = [
        ("t", "step.succeeded", {**a, "output": "t/a/1"}),
        ("t", "attempt.assigned", b),
        ("t", "call.started", {**b, "call": "c", "hold": HOLD}),
        ("t", "call.ended", {**b, "call": "c", "hold": HOLD, "charge": CHARGE}),
        ("t", "step.succeeded", {**b, "output": "t/b/1"}),
        ("t", "task.succeeded", {"output": OTHER_OUTPUT}),
        ("gone", "task.submitted", {}),
    ]
    lost = [Entry(task, n, type, f"lost{n}", **fields) for n, (task, type, fields) in enumerate(facts, 3)]
    record.restores = [Restore(RESTORE_TIME, [record.log[1], *lost])]
    record.refused = {"watcher": [entry.mark for entry in reversed(lost)]}
    record.orders["gone"] = Order("gone", {})
    record.replies[1].ask_time = RESTORE_TIME + 1
    record.replies.insert(1, Reply("t", "succeeded", output=OTHER_OUTPUT, ask_time=RESTORE_TIME - 1))
    record.replies += [
        Reply("gone", "running", created=True),
        Reply("gone", "not_found", time=RESTORE_TIME + 1),
    ]
    record.executions.append(Execution("t", "b", 1, "key-b", previous="t/a/1", output="t/b/1", end_time=2))
    for number, run in enumerate(record.executions):
        run.tokens = (f"id{number}", f"key{number}")
    record.requests *= 2
    return record


def test_a_restore_excuses_what_rested_on_the_events_that_it_lost(restored):
    assert check(restored) == []
    restored.restores = []
    assert rules(restored) == {
        "task lost",
        "reply taken back",
        "assignment not durable",
        "budget exceeded",
        "call not charged",
        "cursor refused",
    }


def forget(record, type):
    """As if no such event had been committed after the backup."""
    [restore] = record.restores
    restore.tail = [entry for entry in restore.tail if entry.type != type or entry in record.log]
    record.refused = {}


DOCTORED_RESTORES = {
    "the answer to a lost input was taken": (
        "result miscredited",
        lambda r: change(r.executions[2], output=None, end_time=None),
    ),
    "an attempt id came again": (
        "attempt id recurs",
        lambda r: change(r.executions[3], tokens=("id2", "new")),
    ),
    "a key came again": ("attempt id recurs", lambda r: change(r.executions[3], tokens=("key2",))),
    "a cursor of the lost part was taken": (
        "event missed",
        lambda r: change(
            r, watched={"watcher": [*r.exported[:2], r.refused["watcher"].pop(), *r.exported[3:]]}
        ),
    ),
    "a cursor of the kept part was refused": (
        "cursor refused",
        lambda r: r.refused["watcher"].append(r.exported[1]),
    ),
    "a task that was opened again hangs": (
        "task stuck",
        lambda r: (r.replies.pop(2), change(r.tasks["t"], status="running")),
    ),
    "the restore left a hole": ("event missed", lambda r: r.restores[0].tail.append(r.log[2])),
    "a task from before the backup is gone": ("task lost", lambda r: forget(r, "task.submitted")),
    "a task was denied before the restore": (
        "task lost",
        lambda r: change(r.replies[-1], time=RESTORE_TIME - 1),
    ),
    "a lost task was created three times": ("task lost", lambda r: r.replies.extend([r.replies[-2]] * 2)),
    "a lost ending was told after the restore": (
        "reply taken back",
        lambda r: change(r.replies[1], ask_time=RESTORE_TIME + 1),
    ),
    "an ending was told that was never committed": (
        "reply taken back",
        lambda r: forget(r, "task.succeeded"),
    ),
    "a handler ran on no assignment": ("assignment not durable", lambda r: forget(r, "attempt.assigned")),
    "a handler read what was never committed": (
        "assignment not durable",
        lambda r: forget(r, "step.succeeded"),
    ),
    "a step's key changed": ("idempotency key", lambda r: change(r.executions[3], idempotency_key="new")),
    "the bill is over what was lost": (
        "call not charged",
        lambda r: r.requests.append(Request("t", "b", "talker", amount(tokens=1))),
    ),
}


@pytest.mark.parametrize(("rule", "doctor"), DOCTORED_RESTORES.values(), ids=DOCTORED_RESTORES)
def test_a_restore_excuses_nothing_else(restored, rule, doctor):
    doctor(restored)
    assert rules(restored) == {rule}


@pytest.fixture
def looped():
    """A loop of one turn. Its first model call breaks off, and it is then suspended until a signal comes."""
    first, second = ({"step": "only", "agent": "go-looper", "attempt": attempt} for attempt in (1, 2))
    child = {"step": "only:call[0]", "agent": "effect", "attempt": 1}
    facts = [
        ("task.submitted", {}),
        ("attempt.assigned", first),
        ("call.started", {**first, "call": "broken", "turn": "turn 1"}),
        ("call.ended", {**first, "call": "broken", "code": "provider_error"}),
        ("call.started", {**first, "call": "whole", "turn": "turn 1"}),
        ("call.ended", {**first, "call": "whole"}),
        ("attempt.assigned", child),
        ("step.succeeded", {**child, "output": "turn 1"}),
        ("result.recorded", {**first, "turn": "turn 1"}),
        ("attempt.suspended", first),
        ("signal.received", {"output": "s"}),
        ("step.succeeded", {"step": "only:wait[1]", "output": "s"}),
        ("attempt.assigned", second),
        ("step.succeeded", {**second, "output": "done"}),
        ("task.succeeded", {"output": "done"}),
    ]
    record = Evidence(
        orders={"t": Order("t", {}, steps=("only",), turns=1, signals={"s": 0})},
        replies=[Reply("t", "running", created=True)],
        executions=[
            Execution("t", "only", 1, "key"),
            Execution("t", "only:call[0]", 1, "child's key", output="turn 1", end_time=1),
            Execution("t", "only", 2, "key", output="done", end_time=2),
        ],
        requests=[],
        watched={},
        tasks={"t": Reply("t", "succeeded", output="done")},
        accounts={},
        log=[Entry("t", 0, type, **fields) for type, fields in facts],
        exported=[],
        flaws=[],
        stepped=[Stepped("t", "only", 1, "turn 1")],
    )
    reseal(record)
    return record


def test_a_sound_loop_passes(looped):
    assert check(looped) == []


DOCTORED_LOOPS = {
    "a second child": ("effect repeated", lambda r: r.log.insert(13, replace(r.log[7], step="only:call[2]"))),
    "a second result": ("effect repeated", lambda r: r.log.insert(8, r.log[8])),
    "a recorded step ran": ("effect repeated", lambda r: r.stepped.append(Stepped("t", "only", 2, "turn 1"))),
    "a step ran twice in one attempt": ("effect repeated", lambda r: r.stepped.append(r.stepped[0])),
    "a result of no run": ("effect missing", lambda r: r.stepped.clear()),
    "a turn left out": ("effect missing", lambda r: change(r.orders["t"], turns=2)),
    "a reply asked for again": ("reply paid twice", lambda r: change(r.log[3], code="")),
    "a signal counted twice": ("signal miscounted", lambda r: r.log.insert(10, r.log[10])),
    "a signal taken twice": (
        "signal miscounted",
        lambda r: r.log.insert(12, replace(r.log[11], step="only:wait[2]")),
    ),
    "a wait ended with no signal": ("signal miscounted", lambda r: r.log.pop(10)),
    "a suspended attempt recorded": ("ended attempt heard", lambda r: r.log.insert(9, r.log.pop(8))),
}


@pytest.mark.parametrize(("rule", "doctor"), DOCTORED_LOOPS.values(), ids=DOCTORED_LOOPS)
def test_a_wrong_loop_is_caught(looped, rule, doctor):
    doctor(looped)
    reseal(looped)
    assert rule in rules(looped)


def test_a_hole_in_a_journal_is_excused_only_if_its_attempt_outlived_a_restore(looped):
    result = looped.log.pop(8)
    reseal(looped)
    looped.restores = [Restore(RESTORE_TIME, [replace(result, hash="lost")])]
    assert rules(looped) == {"effect missing"}

    looped.log.insert(8, replace(result, type="attempt.adopted", turn=""))
    reseal(looped)
    assert check(looped) == []

    looped.log.insert(9, replace(looped.log[7], step="only:call[2]", agent="effect"))
    reseal(looped)
    assert "effect repeated" in rules(looped)
