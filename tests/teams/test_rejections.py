"""An approval that is not given stops whatever depends on it without looking at the verdict."""

import json
import re

import pytest
from harness.crew import Crew, failure, output, question

pytestmark = pytest.mark.stores("sqlite")

crew = Crew()


@crew.agent
async def pay(ctx, input):
    return "paid"


SIGN = {"approval": "Pay?", "input": {"cents": 900, "approved": True}}
STORED = {"name": "gate", "steps": {"sign": SIGN}}


def paying(**keys):
    return {"agent": "pay", **keys}


def value(source):
    return {"value": source}


BOOK = {"agent": "echo", "when": "<steps.sign.output.approved>"}
BOOKING = {"sign": SIGN, "book": BOOK, "other": value(1)}
SUMMARY = {"ok": "<steps.sign.output.approved>", "amount": "<steps.sign.output.value>"}

# In each, `<…>` is an expression.
STOPPED = {
    "its value": {"sign": SIGN, "pay": paying(input="<steps.sign.output.value>")},
    "its comment": {"sign": SIGN, "pay": paying(input="<steps.sign.output.comment>")},
    "after": {"sign": SIGN, "pay": paying(after="sign")},
    "its status": {"sign": SIGN, "pay": paying(when="<steps.sign.status == 'succeeded'>")},
    "its error": {"sign": SIGN, "pay": paying(when="<not steps.sign.error>")},
    "its output as a condition": {"sign": SIGN, "pay": paying(when="<steps.sign.output>")},
    "a field of the content": {"sign": SIGN, "pay": paying(when="<steps.sign.output.value.approved>")},
    "another condition": {"sign": SIGN, "pay": paying(after="sign", when="<input.approved | default(true)>")},
    "a value step": {
        "sign": SIGN,
        "kept": value("<steps.sign.output>"),
        "pay": paying(input="<steps.kept.output.value>"),
    },
    "after a step that only computes": {
        "sign": SIGN,
        "ok": value("<steps.sign.output.approved>"),
        "pay": paying(after="ok"),
    },
    "a skipped step": {
        "sign": SIGN,
        "other": value(1),
        "extra": {"when": False, "value": "<steps.sign.output.value>"},
        "pay": paying(after=["extra", "other"]),
    },
    "a step beside one that looks": {
        "sign": SIGN,
        "tell": {"agent": "echo", "when": "<not steps.sign.output.approved>"},
        "pay": paying(after="tell", input="<steps.sign.output.value>"),
    },
    "inside a group": {"sign": SIGN, "g": {"after": "sign", "steps": {"pay": paying()}}},
    "after a group": {"g": {"steps": {"sign": SIGN}}, "pay": paying(after="g")},
    "a group's output": {"g": {"steps": {"sign": SIGN}}, "pay": paying(input="<steps.g.output.sign.value>")},
    "a group's other output": {
        "g": {"steps": {"draft": value(1), "sign": SIGN}, "output": "<steps.draft.output>"},
        "pay": paying(input="<steps.g.output>"),
    },
    "a group that fails and continues": {
        "g": {"steps": {"sign": SIGN}, "output": "<steps.sign.output.value>", "on_failure": "continue"},
        "pay": paying(after="g"),
    },
    "a group's fallback agent": {
        "g": {"steps": {"sign": SIGN, "pay": paying(after="sign")}, "on_failure": {"agent": "pay"}},
    },
    "its own fallback agent": {"sign": SIGN, "pay": paying(after="sign", on_failure={"agent": "pay"})},
    "a stored plan": {"g": {"plan": "gate"}, "pay": paying(after="g")},
    "a loop of approvals": {
        "sign": {**SIGN, "for_each": [1]},
        "pay": paying(for_each="<steps.sign.output>", input="<item.value>"),
    },
    "a repeated approval": {"sign": {**SIGN, "repeat": {"max": 1}}, "pay": paying(after="sign")},
    "after a step that it skipped": {**BOOKING, "pay": paying(after="book", input="<steps.other.output>")},
    "reading a step that it skipped": {
        **BOOKING,
        "pay": paying(input=["<steps.book.output>", "<steps.other.output>"]),
    },
    "another condition after a step that it skipped": {**BOOKING, "pay": paying(after="book", when=True)},
    "a chain of steps that it skipped": {
        **BOOKING,
        "next": value("<steps.book.output>"),
        "g": {"steps": {"inner": value("<steps.next.output>")}},
        "pay": paying(after=["g", "other"]),
    },
    "a field beside the verdict": {
        "sign": SIGN,
        "kept": value(SUMMARY),
        "pay": paying(input="<steps.kept.output.amount>"),
    },
    "a copy of a field beside the verdict": {
        "g": {"steps": {"sign": SIGN}, "output": SUMMARY},
        "copy": value({"it": "<steps.g.output>"}),
        "pay": paying(input="<steps.copy.output.it.amount>"),
    },
    "a remedy that gives the rejected content": {
        "sign": {
            **SIGN,
            "repeat": {"until": "<output.approved>", "max": 1},
            "on_failure": value("<output.value>"),
        },
        "pay": paying(input="<steps.sign.output>"),
    },
    "a failure that asks and continues": {
        "sign": {"value": [], "repeat": {"until": False, "max": 1}, "on_failure": ["ask", "continue"]},
        "pay": paying(after="sign"),
    },
    "a pattern": {"sign": SIGN, "pay": {"vote": {"agents": ["pay", "pay"]}, "after": "sign"}},
}

# With what `pay` gives after a rejection.
UNCHANGED = {
    "when approved": ({"sign": SIGN, "pay": paying(when="<steps.sign.output.approved>")}, None),
    "when rejected": ({"sign": SIGN, "pay": paying(when="<not steps.sign.output['approved']>")}, "paid"),
    "the verdict as input": (
        {"sign": SIGN, "pay": paying(input={"ok": "<steps.sign.output.approved>"})},
        "paid",
    ),
    "the whole output": ({"sign": SIGN, "pay": paying(input="<steps.sign.output>")}, "paid"),
    "through a value step": (
        {
            "sign": SIGN,
            "no": value("<not steps.sign.output.approved>"),
            "pay": paying(when="<steps.no.output>", input="<steps.sign.output.comment>"),
        },
        "paid",
    ),
    "after the branches join": (
        {
            "sign": SIGN,
            "yes": {"when": "<steps.sign.output.approved>", "value": 1},
            "no": {"when": "<not steps.sign.output.approved>", "value": 2},
            "pay": paying(after=["yes", "no"]),
        },
        "paid",
    ),
    "a group's condition": (
        {
            "sign": SIGN,
            "pay": {
                "when": "<not steps.sign.output.approved>",
                "steps": {"inner": paying(input="<steps.sign.output.comment>")},
                "output": "<steps.inner.output>",
            },
        },
        "paid",
    ),
    "a group that has acted": (
        {
            "g": {"steps": {"sign": SIGN, "yes": {"when": "<steps.sign.output.approved>", "value": 1}}},
            "pay": paying(after="g"),
        },
        "paid",
    ),
    "a filter over a loop": (
        {
            "sign": {**SIGN, "for_each": [1]},
            "pay": paying(
                for_each="<steps.sign.output | selectattr('approved') | list>", input="<item.value>"
            ),
        },
        [],
    ),
    "each element of a loop": (
        {
            "sign": {**SIGN, "for_each": [1]},
            "pay": {"for_each": "<steps.sign.output>", "steps": {"it": paying(when="<item.approved>")}},
        },
        [{"it": None}],
    ),
    "joining with the branch that ran": (
        {
            **BOOKING,
            "no": {"when": "<not steps.sign.output.approved>", "value": 2},
            "pay": paying(input=["<steps.book.output>", "<steps.no.output>", "<steps.other.output>"]),
        },
        "paid",
    ),
    "a skip that travels": ({**BOOKING, "pay": paying(after="book")}, None),
    "the status of a skipped step": (
        {**BOOKING, "pay": paying(input=["<steps.book.status>", "<steps.other.output>"])},
        "paid",
    ),
    "a default for a skipped step": (
        {**BOOKING, "pay": paying(input="<steps.book.output | default(steps.other.output)>")},
        "paid",
    ),
    "a step skipped for another reason": (
        {
            "sign": SIGN,
            "no": {"when": "<not steps.sign.output.approved>", "value": 0},
            "extra": {"when": "<steps.no.output>", "value": 1},
            "other": value(1),
            "pay": paying(after=["extra", "other"]),
        },
        "paid",
    ),
    "the field with the verdict": (
        {
            "sign": SIGN,
            "kept": value(SUMMARY),
            "pay": paying(when="<not steps.kept.output.ok>", input="<steps.kept.output.amount>"),
        },
        "paid",
    ),
    "the status of a failure that asks": (
        {
            "a": {"agent": "broken", "on_failure": ["ask", "continue"]},
            "pay": paying(when="<steps.a.status == 'failed'>"),
        },
        "paid",
    ),
    "no dependency": ({"sign": SIGN, "pay": paying()}, "paid"),
}


def plan(steps, **keys):
    text = json.dumps({"name": "test", "steps": steps, **keys})
    return re.sub(r"<(.*?)>", r"${{ \1 }}", text)


def start(desk, steps, **keys):
    desk.store(json.dumps(STORED))
    return desk.client.task(desk.server.submit(plan(steps, **keys)))


@pytest.mark.parametrize("way", STOPPED)
def test_a_rejection_stops_a_step_that_depends_on_it_by(desk, way):
    rejected, approved = start(desk, STOPPED[way]), start(desk, STOPPED[way])

    rejected.reject(question(rejected), comment="too much")
    approved.approve(question(approved))

    error = failure(rejected)
    assert error.code == "rejected" and "sign" in error.message
    assert crew.runs(rejected, "pay") == []
    desk.server.wait(approved.id)
    assert approved.status() == "succeeded" and crew.runs(approved, "pay")


@pytest.mark.parametrize("way", UNCHANGED)
def test_a_plan_that_looks_at_the_verdict_goes_on(desk, way):
    steps, expected = UNCHANGED[way]
    task = start(desk, steps)

    task.reject(question(task))

    assert output(task)["pay"] == expected


def test_the_error_gives_the_comment_and_the_condition_to_add(desk):
    task = start(desk, STOPPED["its value"])

    task.reject(question(task), comment="太多了")

    message = failure(task).message
    assert "太多了" in message and "when: ${{ steps.sign.output.approved }}" in message


def test_a_rejected_value_is_not_the_tasks_output(desk):
    task = start(desk, {"sign": SIGN}, output="<steps.sign.output.value>")

    task.reject(question(task))

    assert failure(task).code == "rejected"


def test_looking_at_one_approval_does_not_pass_another(desk):
    pay = paying(when="<steps.first.output.approved>", input="<steps.sign.output.value>")
    task = start(desk, {"first": SIGN, "sign": SIGN, "pay": pay})

    task.approve(question(task, "first"))
    task.reject(question(task, "sign"))

    assert failure(task).code == "rejected" and crew.runs(task, "pay") == []


@pytest.mark.parametrize(
    "remedy", ["continue", *map(value, [{"approved": False}, False, "rejected", {"approved": "no"}, []])]
)
def test_an_approval_that_nobody_gave_in_time_stops_it_too(desk, remedy):
    task = start(
        desk, {"sign": {**SIGN, "timeout": "10ms", "on_failure": remedy}, "pay": paying(after="sign")}
    )

    assert failure(task).code == "rejected" and crew.runs(task, "pay") == []


def test_a_plan_can_escalate_an_approval_that_timed_out(desk):
    sign = {**SIGN, "timeout": "10ms", "on_failure": "continue"}

    assert output(start(desk, {"sign": sign, "pay": paying(when="<steps.sign.status == 'failed'>")}))["pay"]


def test_a_plan_can_approve_by_default_or_read_its_own_word_for_no_answer(desk):
    for remedy, keys in [
        ({"approved": True}, {"after": "sign"}),
        ("late", {"when": "<steps.sign.output == 'late'>"}),
    ]:
        sign = {**SIGN, "timeout": "10ms", "on_failure": value(remedy)}

        assert output(start(desk, {"sign": sign, "pay": paying(**keys)}))["pay"] == "paid"


CUT_SHORT = {
    "a timeout": {"timeout": "50ms", "steps": {"sign": SIGN}},
    "a timeout further out": {
        "timeout": "50ms",
        "steps": {"h": {"steps": {"sign": {**SIGN, "for_each": [1]}}}},
    },
    "the timeout of a stored plan": {"timeout": "50ms", "plan": "gate"},
    "a failure beside it": {"steps": {"sign": SIGN, "b": {"agent": "broken"}}},
    "a failure before it": {"steps": {"b": {"agent": "broken"}, "h": {"plan": "gate", "after": "b"}}},
}


@pytest.mark.parametrize("way", CUT_SHORT)
def test_a_group_that_ends_before_its_approval_is_answered_stops_what_follows(desk, way):
    group = {**CUT_SHORT[way], "on_failure": "continue"}

    task = start(desk, {"g": group, "pay": paying(after="g")})
    escalated = start(desk, {"g": group, "pay": paying(when="<steps.g.status == 'failed'>")})

    assert failure(task).code == "rejected" and crew.runs(task, "pay") == []
    assert output(escalated)["pay"] == "paid"


def test_a_group_that_fails_after_its_approval_was_given_can_continue(desk):
    group = {"steps": {"sign": SIGN, "b": {"agent": "broken", "after": "sign"}}, "on_failure": "continue"}
    task = start(desk, {"g": group, "pay": paying(after="g")})

    task.approve(question(task))

    assert output(task)["pay"] == "paid"


@pytest.mark.parametrize(
    "step",
    [
        {**SIGN, "finish": {"output": "PAID <output.value>"}},
        {**SIGN, "finish": {"output": "PAID"}},
        {"steps": {"inner": SIGN}, "finish": {"output": "PAID <output.inner.value>"}},
    ],
)
def test_a_plan_does_not_finish_on_a_rejection_that_it_ignores(desk, step):
    rejected, approved = start(desk, {"sign": step}), start(desk, {"sign": step})

    rejected.reject(question(rejected))
    approved.approve(question(approved))

    assert failure(rejected).code == "rejected"
    assert output(approved).startswith("PAID")


@pytest.mark.parametrize(
    "finish", [{"when": "<not output.approved>", "output": "<output.comment>"}, {"when": True}]
)
def test_a_plan_finishes_on_a_rejection_that_it_sees(desk, finish):
    task = start(desk, {"sign": {**SIGN, "finish": finish}, "pay": paying(after="sign")})

    task.reject(question(task), comment="too much")

    assert "too much" in str(output(task)) and crew.runs(task, "pay") == []


def test_a_later_round_that_is_approved_lets_the_work_go_on(desk):
    sign = {**SIGN, "repeat": {"until": "<output.approved>", "max": 3}}
    task = start(desk, {"sign": sign, "pay": paying(input="<steps.sign.output.value>")})

    task.reject(question(task, "sign#1"))
    task.approve(question(task, "sign#2"))

    assert output(task)["pay"] == "paid"


def test_neither_a_resumption_nor_a_fork_gets_past_a_rejection(desk):
    task = start(desk, STOPPED["its value"])
    task.reject(question(task))
    failure(task)

    task.resume()
    fork = task.fork("pay")

    assert (failure(task).code, failure(fork).code) == ("rejected", "rejected")
    assert crew.runs(task, "pay") + crew.runs(fork, "pay") == []


@pytest.mark.stores("sqlite", "postgres")
def test_a_rejection_is_remembered_over_a_restart(rig, server):
    steps = {"sign": SIGN, "slow": {"agent": "slow"}, "pay": paying(after=["sign", "slow"])}
    task_id = server.submit(plan(steps))
    server.api.DecideApproval(task_id=task_id, step="sign", approved=False)
    server.kill()
    server.start()

    worker = rig.raw_worker(server, ["slow", "pay"])
    worker.succeed(worker.take())

    assert server.wait(task_id).error.code == "rejected"
    assert len(worker.assignments) == 1
