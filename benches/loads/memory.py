"""Cases in which the server holds much at once."""

import json
import sqlite3
import subprocess
import threading
from contextlib import closing

from benches.loads.agents import megabyte
from benches.loads.case import PEAK, STORE, Bench, Case, Plan, expect, single
from benches.programs import LOAD
from scripts.prose import prose

_DOCUMENT_BYTES = 5_000_000
_WITH_DOCUMENT = {"doc": "${{ input.doc }}", "question": "${{ item }}"}
_EACH = {"for_each": "${{ input.questions }}"}
_READ = single({**_EACH, "agent": "reader", "input": _WITH_DOCUMENT})
_LOCKED_SECONDS = 3


def _input(document_bytes: int, questions: int) -> Plan:
    return {"doc": prose(document_bytes), "questions": [*range(questions)]}


def _leave_open(bench: Bench, plan: Plan, input: object) -> None:
    task = bench.client.submit(plan, input)
    bench.server.settle()
    if task.info().end_time:
        task.result()
    expect(task.info().end_time, None)


def document(bench: Bench, size: int) -> None:
    _leave_open(bench, _READ, _input(_DOCUMENT_BYTES, size))


def document_served(bench: Bench, size: int) -> None:
    bench.worker()
    output = bench.client.run(_READ, _input(_DOCUMENT_BYTES, size))
    expect(output, [[question, _DOCUMENT_BYTES] for question in range(size)])


def queued_tasks(bench: Bench, size: int) -> None:
    for number in range(size):
        bench.client.submit(single({"agent": "absent", "input": "${{ input }}"}), megabyte(number))
    bench.server.settle()


def approvals(bench: Bench, size: int) -> None:
    _leave_open(
        bench, single({**_EACH, "approval": "Right?", "input": _WITH_DOCUMENT}), _input(100_000, size)
    )


def commands(bench: Bench, size: int) -> None:
    """All are sent at once while the store is locked, so that they have to queue."""
    text = json.dumps(" ".join(map(megabyte, range(17)))[: (16 << 20) - 2])
    flood = [str(LOAD), "flood", "-urls", bench.server.url, "-tasks", str(size)]
    with closing(sqlite3.connect(bench.db, check_same_thread=False)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        release = threading.Timer(_LOCKED_SECONDS, connection.rollback)
        release.start()
        answers = subprocess.check_output(
            [*flood, "-seconds", str(2 * _LOCKED_SECONDS)], input=text, text=True
        )
        release.join()
    bench.note = ", ".join(f"{count} {code}" for code, count in json.loads(answers).items())
    bench.server.settle()
    expect(bench.client.run(single({"value": 1})), 1)


def first_element(bench: Bench, size: int) -> None:
    expect(bench.client.run(single({"value": "${{ input[0] }}"}), [0] * size), 0)


def same_output(bench: Bench, size: int) -> None:
    plan = single({**_EACH, "value": "${{ input.doc }}"}, "steps.a.output | length")
    expect(bench.client.run(plan, _input(1_000_000, size)), size)


_SMALL = {PEAK: 200}
_EITHER = ("done", "refused")
CASES = [
    Case("document", document, 1000, "questions", _SMALL | {STORE: 50}, restart=True),
    Case("document-served", document_served, 1000, "questions", _SMALL | {STORE: 50}, restart=True),
    Case("queued-tasks", queued_tasks, 1000, "tasks", restart=True),
    Case("approvals", approvals, 2000, "waits", outcomes=_EITHER, restart=True, limits={"task_bytes": 10**7}),
    Case("commands", commands, 8192, "requests", restart=True),
    Case("first-element", first_element, 8_000_000, "zeros", _SMALL, restart=True),
    Case("same-output", same_output, 1500, "elements", _SMALL, outcomes=_EITHER, restart=True),
]
