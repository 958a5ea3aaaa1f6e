"""Decisions, questions and signals, and who is offered them."""

import json
from collections.abc import Iterator

import pytest
from harness.api import pb
from harness.crew import Crew
from harness.server import output_of
from playwright.sync_api import Locator, Page, expect

from dashboard.browsing import Held, Site, Visit, button, field, follow, lose_reply, move, press, section

pytestmark = pytest.mark.stores("sqlite")

REFUND = """
name: refund
steps: {sign: {approval: Refund this?, input: "${{ input }}"}}
output: ${{ steps.sign.output.value }}
"""


@pytest.fixture(autouse=True)
def empty_inbox(site: Site) -> Iterator[None]:
    yield
    for task in site.server.api.ListTasks(status=pb.TASK_STATUS_WAITING).tasks:
        site.server.api.CancelTask(task_id=task.task_id)


def card(page: Page, task_id: str) -> Locator:
    return page.get_by_role("article").filter(has_text=task_id)


def waits(site: Site, task_id: str) -> bool:
    return bool(site.server.api.ListApprovals(task_id=task_id).approvals)


def test_an_answered_card_stays_in_place_and_says_who_decided(site: Site, visit: Visit) -> None:
    first, second, third = (site.server.submit(REFUND, {"usd": usd}) for usd in (5, 7, 9000))
    page = visit("inbox", "ann")
    last = button(card(page, third), "Approve")
    place = last.bounding_box()

    button(card(page, first), "Approve").dblclick()
    expect(card(page, first).get_by_role("status")).to_have_text("Approved by ann")

    aim = button(card(page, second), "Approve").bounding_box()
    site.server.api.DecideApproval(task_id=second, step="sign", comment="no " * 200, key=site.keys["bob"])
    expect(card(page, second).get_by_role("status")).to_contain_text("Rejected by bob · no")
    page.mouse.click(aim["x"] + 5, aim["y"] + 5)

    assert last.bounding_box() == place
    press(page, "Clear the answered")
    expect(page.get_by_role("article")).to_have_count(1)
    assert waits(site, third)


def test_a_double_click_does_not_reach_the_next_wait_of_the_same_step(site: Site, visit: Visit) -> None:
    task_id = site.server.submit(
        "steps: {pay: {for_each: [5, 9000], concurrency: 1, approval: 'Pay?', input: '${{ item }}'}}"
    )
    page = visit(f"tasks/{task_id}", "ann")
    aim = button(page, "Approve").bounding_box()

    page.mouse.click(aim["x"] + 5, aim["y"] + 5)
    expect(page.get_by_role("article", name="pay[1]")).to_contain_text("9000")
    page.mouse.click(aim["x"] + 5, aim["y"] + 5)

    expect(page.get_by_role("article", name="pay[0]")).to_contain_text("Approved by ann")
    assert waits(site, task_id)


def test_whoever_loses_a_race_is_told_who_won(site: Site, visit: Visit) -> None:
    task_id = site.server.submit(REFUND, "9000")
    page = visit("inbox", "ann")
    held = Held(page, "DecideApproval")

    press(page, "Reject")
    held.wait()
    site.server.api.DecideApproval(task_id=task_id, step="sign", approved=True, key=site.keys["bob"])
    held.release()

    expect(card(page, task_id).get_by_role("status")).to_have_text(
        "Your answer was not used. Approved by bob"
    )


def test_what_is_shown_is_what_is_approved(site: Site, visit: Visit) -> None:
    texts = [
        "pay 100",
        "line one\r\nline two",
        "pay \u202e001",
        "[**100**](https://example.com/9000)",
        "x" * 150_000 + "the end",
    ]
    plain, crlf, hidden, marked_up, long = (site.server.submit(REFUND, text) for text in texts)
    page = visit("inbox", "ann")

    press(card(page, plain), "Edit")
    box = card(page, plain).get_by_label("Text to approve")
    box.fill("")
    press(card(page, plain), "Approve")
    expect(card(page, plain).get_by_role("alert")).to_contain_text("The box is empty")
    assert waits(site, plain)
    box.fill("pay \u202e1")
    page.reload()
    expect(box).to_have_value("pay \\u202e1")
    press(card(page, plain), "Approve")
    expect(card(page, plain).get_by_role("status")).to_have_text("Approved with changes by ann")

    press(card(page, crlf), "Edit")
    card(page, crlf).get_by_label("Text to approve").fill("line one\nline 2")
    press(card(page, crlf), "Approve")

    expect(section(card(page, hidden), "Content")).to_contain_text("pay \\u202e001")
    press(card(page, hidden), "Edit")
    expect(card(page, hidden).get_by_label("JSON to approve")).to_have_value('"pay \\u202e001"')

    expect(section(card(page, marked_up), "Content")).to_contain_text(texts[3])

    expect(button(card(page, long), "Approve")).to_be_disabled()
    press(card(page, long), "Show it all")
    expect(section(card(page, long), "Content")).to_contain_text("the end")
    expect(button(card(page, long), "Approve")).to_be_enabled()

    assert [output_of(site.server.wait(task)) for task in (plain, crlf)] == [
        "pay \\u202e1",
        "line one\r\nline 2",
    ]


def test_signing_out_reaches_every_tab_and_a_viewer_is_offered_nothing(site: Site, visit: Visit) -> None:
    site.server.api.PutPlan(plan=REFUND)
    task_id = site.server.submit(REFUND, 1)

    def sign_in(tab: Page, secret: str) -> None:
        field(tab, "Key").fill(secret)
        press(tab, "Sign in")

    page = visit("inbox", "")
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_be_visible()
    sign_in(page, site.keys["ann"])
    other = page.context.new_page()
    other.goto(page.url)
    sign_in(other, site.keys["ann"])
    expect(button(other, "Approve")).to_be_visible()
    expect(other.get_by_role("link", name="Budgets")).to_have_count(0)

    press(page, "Sign out")
    expect(other.get_by_role("heading", name="Sign in")).to_be_visible()
    other.reload()
    expect(other.get_by_role("heading", name="Sign in")).to_be_visible()
    other.close()

    sign_in(page, site.keys["eve"])
    expect(page.locator(".caller")).to_have_text("eve viewer")
    for place, sign, offered in [
        ("inbox", "Only an approver", ["JSON", "Clear the answered"]),
        (f"tasks/{task_id}?step=sign", "Only an approver", ["JSON"]),
        ("plans", "refund", []),
        ("plans/refund", "Worst case", []),
        ("conversations", "No conversations", []),
        ("budgets", "No budgets", []),
    ]:
        move(page, place)
        expect(page.locator("main")).to_contain_text(sign)
        assert set(page.locator("main button").all_inner_texts()) == set(offered), place


def test_the_inbox_is_not_called_empty_while_anything_waits(site: Site, visit: Visit) -> None:
    tasks = [site.server.submit(REFUND, number) for number in range(22)]
    page = visit("inbox", "ann")
    expect(page.get_by_role("article")).to_have_count(20)
    press(page, "Show more")

    for task_id in tasks[20:]:
        press(card(page, task_id), "Approve")
        expect(card(page, task_id)).to_contain_text("Approved by ann")

    expect(page.locator(".wait:not(.ended)")).to_have_count(20)
    expect(page.get_by_text("Nothing waits for you")).to_have_count(0)
    for task_id in tasks[:20]:
        site.server.api.CancelTask(task_id=task_id)
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    expect(card(page, tasks[0])).to_contain_text("This no longer waits")


def test_a_failed_steps_card_names_its_task_and_resumes_it_once(site: Site, visit: Visit) -> None:
    crew = Crew()
    with crew.serving(site.server):
        task_id = site.server.submit("steps: {a: {agent: broken, on_failure: ask}}", key=site.keys["app"])
        page = visit("inbox", "ann")
        expect(card(page, task_id)).to_contain_text("submitted by app")
        expect(card(page, task_id)).to_contain_text("out of order")

        press(page, "Resume")
        lose_reply(page, "ResumeTask")
        press(page, "Resume the task")
        expect(page.get_by_role("dialog")).to_contain_text("did not answer")
        expect(card(page, task_id)).to_have_count(2)
        press(page, "Resume the task")

        expect(card(page, task_id).first).to_contain_text("Resumed by ann")
        assert site.server.steps(task_id)["a"].attempts == len(crew.runs(task_id)) == 2


def test_questions_are_answered_and_signals_sent_once(site: Site, visit: Visit) -> None:
    plan = """
    steps:
      size:
        question: How many?
        output_schema: {type: object, required: [count], properties: {count: {type: integer, maximum: 9}}}
      name: {question: For whom?, after: size}
      paid: {wait: 付款, after: name}
    """
    task_id = site.server.submit(plan, key=site.keys["app"])
    page = visit("inbox", "app")

    field(page, "count").fill("12")
    press(page, "Answer")
    expect(page.get_by_role("alert")).to_contain_text("still open")
    field(page, "count").fill("3")
    press(page, "Answer")
    expect(page.get_by_role("article", name="size")).to_contain_text("Answered by app")

    follow(page.get_by_role("article", name="name"), "(unnamed plan) › name")
    # Until it is gone, the inbox has the same field.
    expect(page.get_by_role("link", name="Back to the task")).to_be_visible()
    field(page, "Your answer").fill("李医生")
    press(page, "Answer")
    follow(page, "Back to the task")
    expect(section(page, "Waiting for a signal")).to_contain_text("付款")

    move(page, "inbox")
    press(page, "Send it")
    field(page, "Value (optional)").fill("42")
    field(page, "This is JSON").check()
    lose_reply(page, "SignalTask")
    press(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text("did not answer")
    with page.expect_response("**/SignalTask"):
        press(page, "Send")

    assert json.loads(site.server.wait(task_id).output_json) == {
        "size": {"count": 3},
        "name": "李医生",
        "paid": 42,
    }
    assert [event.text for event in site.server.events(task_id, "signal.received")] == ["付款"]
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_the_buttons_come_after_all_that_is_approved(site: Site, visit: Visit) -> None:
    site.server.submit(REFUND, "pay 100" + "\n" * 200 + "and 9000")
    page = visit("inbox", "ann")

    content = section(page, "Content").get_by_text("and 9000").bounding_box()

    assert button(page, "Approve").bounding_box()["y"] > content["y"] + content["height"]


def test_a_draft_outlasts_signing_out_and_only_its_key_can_read_it(site: Site, visit: Visit) -> None:
    site.server.submit(REFUND, 1)
    page = visit("inbox", "ann")
    field(page, "Comment").fill("private 意见")

    for who, comment in [("bob", ""), ("ann", "private 意见")]:
        press(page, "Sign out")
        kept = page.evaluate("JSON.stringify([{...localStorage}, {...sessionStorage}])")
        assert "ripieno.draft" in kept
        assert [text for text in ("private", "意见", "decision", site.keys["ann"]) if text in kept] == []
        page.reload()
        field(page, "Key").fill(site.keys[who])
        press(page, "Sign in")
        expect(field(page, "Comment")).to_have_value(comment)

    other = page.context.new_page()
    other.goto(page.url)
    field(other, "Key").fill(site.keys["ann"])
    press(other, "Sign in")
    field(other, "Comment").fill("from another tab")
    expect(field(page, "Comment")).to_have_value("from another tab")
