"""A narrow screen, Chinese, and the keyboard alone."""

import re

import pytest
from harness.server import output_of
from playwright.sync_api import Locator, Page, expect

from dashboard.browsing import Site, Visit, button, move, node, press

pytestmark = pytest.mark.stores("sqlite")

PLAN = """
name: 周报
agents: {写手: {model: small, prompt: 写。, max_tokens: 9}}
steps:
  草稿: {agent: 写手, input: 你好}
  签字: {approval: 可以吗？, input: "${{ steps['草稿'].output }}"}
output: ${{ steps['签字'].output.approved }}
"""
UNTRANSLATED = {"English", "JSON", "Token", "token", "UTC", "YAML"}
# Whatever has text of its own and lies beyond an edge of the screen. The graph is dragged sideways.
OFF_SCREEN = """() => [...document.querySelectorAll("body *:not(.graph *, option)")].filter((each) => {
    const {left, right, width} = each.getBoundingClientRect();
    return width > 0 && (left < 0 || right > innerWidth) && !each.closest(".line");
}).map((each) => each.outerHTML.slice(0, 80))"""


def test_every_page_fits_a_narrow_screen_and_is_in_the_browsers_language(site: Site, visit: Visit) -> None:
    site.server.api.PutPlan(plan=PLAN)
    task_id = site.server.submit(None, plan_name="周报", conversation="一")
    site.server.event(task_id, "approval.requested")
    page = visit("tasks", locale="zh-TW", viewport={"width": 390, "height": 800})

    for place, sign in {
        "tasks": "步骤“签字”等待人工处理",
        f"tasks/{task_id}": "批准",
        f"tasks/{task_id}?view=timeline": "关键路径",
        "inbox": "可以吗？",
        "plans": "保存时间",
        "conversations": "轮数",
        "conversations/一": "这一轮正在等待审批",
        "agents": "成功率",
        "quality": "任务结果分布",
        "budgets": "累计支出",
        "plans/周报?view=versions": "当前",
        "plans/周报": "最坏情况",
    }.items():
        move(page, place)
        expect(page.locator("main")).to_contain_text(sign)
        assert page.evaluate(OFF_SCREEN) == [], place
        labels = page.locator("h1, h2, h3, th, dt, button, .bar nav a").all_text_contents()
        assert set(re.findall("[A-Za-z]{2,}", " ".join(labels))) <= UNTRANSLATED

    assert page.get_by_role("textbox", name="计划").bounding_box()["width"] > 300
    expect(button(page, "退出")).to_be_in_viewport(ratio=1)
    press(page, "English")
    expect(page.get_by_role("heading", name="Worst case")).to_be_visible()
    expect(page.locator("html")).to_have_attribute("lang", "en")
    site.server.api.CancelTask(task_id=task_id)


def tab_to(page: Page, target: Locator) -> None:
    expect(target).to_be_enabled()
    for _ in range(40):
        page.keyboard.press("Tab")
        if target.evaluate("target => target.matches(':focus')"):
            return
    raise AssertionError(f"Tab does not reach {target}")


def test_a_plan_is_run_and_approved_by_keyboard_alone(site: Site, visit: Visit) -> None:
    site.server.api.PutPlan(plan=PLAN)
    page = visit("agents")
    expect(page.get_by_role("heading", name="Agents")).to_be_visible()

    page.keyboard.press("3")
    tab_to(page, page.get_by_role("link", name="周报"))
    page.keyboard.press("Enter")
    tab_to(page, button(page, "Run"))
    page.keyboard.press("Enter")
    tab_to(page, button(page, "Approve"))
    page.keyboard.press("Enter")

    expect(page.get_by_role("status").filter(has_text="Approved by admin")).to_be_focused()
    assert output_of(site.server.wait(site.server.api.ListTasks().tasks[0].task_id)) is True
    expect(node(page, "succeeded", "草稿")).to_be_visible()
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.get_by_role("complementary").get_by_role("heading", name="草稿")).to_be_visible()
