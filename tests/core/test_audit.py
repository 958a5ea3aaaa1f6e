"""The log as evidence: its export, and the detection of changes to it."""

import json

import pytest
from harness.compressed import event_text
from harness.server import json_lines

PLAN = "steps: {a: {value: 'pay ${{ input }}'}, b: {value: 2, after: a}}"


def test_the_export_has_each_event_in_order_with_its_hash_and_each_payload_once(server):
    for task_id in ["one", "two"]:
        server.run(PLAN, "你好", task_id=task_id)
    events = server.events("one") + server.events("two")

    lines = json_lines(server.cli("audit", "export").stdout)

    assert [(line["task_id"], line["sequence"], line["type"], line["hash"]) for line in lines] == [
        (event.task_id, event.sequence, event.type, event.hash) for event in events
    ]
    positions = [line["position"] for line in lines]
    assert positions == sorted(set(positions))
    assert all(line["event"] for line in lines)
    assert ["salt" in line for line in lines] == [event.sequence == 1 for event in events]

    one = json_lines(server.cli("audit", "export", "--task", "one").stdout)
    assert one[0].pop("filter") == {"task_id": "one"}
    assert one == lines[:4]
    payloads = {digest: text for line in one for digest, text in line.get("payloads", {}).items()}
    assert payloads[events[1].output.digest] == '"pay 你好"'
    assert json.loads(payloads[server.task("one").plan.digest]) == PLAN


def test_equal_payloads_of_two_tasks_have_different_digests(node):
    assert node.run(PLAN, 1).input.digest != node.run(PLAN, 1).input.digest


def test_stored_events_hold_no_user_content(server, store):
    server.run(
        "steps: {a: {value: '${{ input }}'}, b: {after: a, value: '${{ input.needle }}'}}", {"k": "needle"}
    )

    bodies = [event_text(body) for (body,) in store.sql("SELECT body FROM events")]

    assert bodies and all(map(json.loads, bodies)) and not any(b"needle" in body for body in bodies)


def test_an_untouched_log_verifies(server):
    for task_id in ["one", "two"]:
        server.run(PLAN, 1, task_id=task_id)

    assert server.cli_json("audit", "verify") == [{"events": "8", "chains": "2"}]
    assert server.cli_json("audit", "verify", "--task", "two") == [{"events": "4", "chains": "1"}]
    assert "8" in server.cli("audit", "verify").stdout


def change_event(store):
    [(body,)] = store.sql("SELECT body FROM events WHERE chain = 'victim' AND sequence = 2")
    store.sql("UPDATE events SET body = ? WHERE chain = 'victim' AND sequence = 2", event_text(body) + b" ")


def change_payload(store):
    store.sql("UPDATE payloads SET body = ? WHERE chain = 'victim' AND body = ?", b'"pay 999"', b'"pay 100"')


def statement(text):
    return lambda store: store.sql(text)


@pytest.mark.parametrize(
    "tamper",
    [
        change_event,
        change_payload,
        statement("UPDATE events SET type = 'step.failed' WHERE chain = 'victim' AND sequence = 2"),
        statement("DELETE FROM events WHERE chain = 'victim' AND sequence = 2"),
        statement("DELETE FROM events WHERE chain = 'victim' AND sequence = 4"),
        statement("DELETE FROM payloads WHERE chain = 'victim'"),
    ],
    ids=["event", "payload", "type", "middle event removed", "last event removed", "payloads removed"],
)
def test_verify_names_the_task_whose_record_was_changed(server, store, tamper):
    for task_id in ["victim", "bystander"]:
        server.run(PLAN, 100, task_id=task_id)

    tamper(store)

    assert {flaw.task_id for flaw in server.api.VerifyAudit().flaws} - {""} == {"victim"}
    failed = server.cli("audit", "verify", "--task", "victim", code=1)
    assert "victim" in failed.stdout + failed.stderr
    server.cli("audit", "verify", "--task", "bystander")


def test_verify_names_the_first_event_that_does_not_hold(server, store):
    server.run(PLAN, 100, task_id="victim")

    change_event(store)

    assert [(flaw.task_id, flaw.sequence) for flaw in server.api.VerifyAudit().flaws] == [("victim", 2)]
