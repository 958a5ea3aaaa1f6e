"""Chatting with a stored plan, and reading what others said."""

import pytest
from harness.provider import Answer, Gate
from playwright.sync_api import expect

from dashboard.browsing import Site, Visit, button, field, follow, lose_reply, press, section

pytestmark = pytest.mark.stores("sqlite")

SUPPORT = """
name: support
agents: {clerk: {model: small, prompt: Help., max_tokens: 20}}
steps:
  order: {question: Which order?, when: "${{ input == 'refund' }}"}
  reply:
    agent: clerk
    input: {messages: "${{ conversation.messages }}"}
    when: ${{ steps.order.status != 'failed' }}
output: ${{ steps.reply.output }}
"""


def test_a_stored_plan_is_talked_to_and_its_transcript_leads_to_each_task(site: Site, visit: Visit) -> None:
    site.server.api.PutPlan(plan=SUPPORT)
    gate = Gate()
    site.provider.answer = lambda call: Answer(["您好，", "**请讲**"], gate=gate, gate_after=2)
    page = visit("conversations", "app")
    press(page, "New conversation")
    expect(page.get_by_role("option", name="support")).to_be_attached()
    press(page, "Start")
    turns = page.get_by_role("article")

    lose_reply(page, "SubmitTurn")
    field(page, "Message").fill("你好")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("did not answer")
    page.keyboard.press("Enter")
    expect(field(page, "Message")).to_be_empty()
    expect(turns.locator(".streaming")).to_contain_text("您好，")
    gate.open()
    expect(turns).to_contain_text(["succeeded"])

    field(page, "Message").fill("refund")
    press(page, "Send")
    expect(turns.last).to_contain_text("Which order?")
    field(page, "Your answer").fill("A-17")
    press(page, "Send")
    expect(turns.locator(".badge")).to_have_text(["succeeded"] * 2)

    reader = visit("conversations", "eve")
    reader.get_by_role("link", name="chat-").click()
    expect(reader.get_by_role("article").locator("strong")).to_have_text(["请讲"] * 2)
    bubbles = reader.get_by_role("article").last.locator(".bubble")
    expect(bubbles).to_contain_text(["refund", "Which order?", "A-17", "请讲"])
    expect(button(reader, "Send")).to_have_count(0)
    follow(reader.get_by_role("article").last, "See its task")
    expect(section(reader, "Input")).to_contain_text("refund")
    reader.get_by_role("link", name="In the conversation").click()
    expect(reader.get_by_role("article")).to_have_count(2)
