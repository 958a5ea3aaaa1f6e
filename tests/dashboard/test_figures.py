"""Budgets, quality and agents, beside what the server and the command line say."""

import json
import re
import time
from collections.abc import Iterator

import pytest
from harness.api import pb
from harness.crew import Crew
from harness.provider import Answer
from harness.rig import Rig
from harness.server import Server
from harness.waiting import until
from playwright.sync_api import Locator, Page, expect

from dashboard.browsing import Site, Visit, field, follow, press, section

pytestmark = pytest.mark.stores("sqlite")


def asking(agent: str, first: object = None) -> dict[str, object]:
    """A plan whose one model call comes after the step `first`."""
    steps = {"first": first or {"value": 1}, "ask": {"agent": agent, "input": "hi", "after": "first"}}
    return {
        "name": agent,
        "agents": {agent: {"model": "small", "prompt": "Go.", "max_tokens": 9}},
        "steps": steps,
    }


@pytest.fixture(scope="module")
def server(site: Site) -> Iterator[Server]:
    with Crew().serving(site.server):
        yield site.server


@pytest.fixture
def one_day(server: Server) -> None:
    """What is spent in the test must still be today's at its end."""
    until(lambda: time.time() % 86_400 < 86_400 - 90, "midnight in UTC to pass", timeout=120)


def row(page: Page | Locator, name: str) -> Locator:
    return page.get_by_role("row").filter(has_text=name)


@pytest.mark.usefixtures("one_day")
def test_spending_goes_by_when_it_was_spent_and_each_period_is_named(
    site: Site, server: Server, shared_rig: Rig, visit: Visit
) -> None:
    server.output(asking("yesterday"))
    shared_rig.store.sql("UPDATE spending SET began = began - 1440, nano_usd = 7000000000")
    old = server.submit(asking("top", {"wait": "go"}))
    newer = [server.api.SubmitTask(plan="steps: {a: {value: 1}}", future=True) for _ in range(100)]
    assert all(each.result().created for each in newer)
    server.output(asking("small"))
    site.provider.answer = lambda call: Answer(input_tokens=40)
    server.api.SignalTask(task_id=old, name="go")
    server.wait(old)
    site.provider.answer = lambda call: Answer()
    server.api.SetBudget(scope="agent:top", limit={"nano_usd": 10**9}, period=pb.PERIOD_DAY)

    page = visit("budgets", "eve", timezone_id="Asia/Shanghai")

    spending = section(page, "Spending")
    expect(spending.locator(".total")).to_have_text("$0.00007 Today, in UTC")
    expect(spending.locator(".legend > span")).to_have_text(["top $0.00005", "small $0.00002"])
    follow(page, "30 days")
    expect(spending.locator(".legend > span").first).to_have_text("yesterday $7.00")
    expect(row(section(page, "Spent today (UTC)"), "agent:")).to_contain_text(["agent:top"])
    expect(section(page, "Spent in all")).to_contain_text("agent:small")


@pytest.mark.usefixtures("one_day")
def test_a_budget_is_set_before_any_call_and_shows_every_unit_and_when_it_is_used_up(
    server: Server, visit: Visit
) -> None:
    page = visit("budgets")
    press(page, "Add a budget")
    page.get_by_label("Name").fill("写手")
    field(page, "Calls").fill("１")
    page.keyboard.press("Escape")
    press(page, "Add a budget")
    expect(field(page, "Calls")).to_have_value("１")
    press(page, "Save")
    capped = row(section(page, "Spent today (UTC)"), "agent:写手")
    expect(capped).to_contain_text("0 / 1")

    server.output(asking("写手"))

    expect(capped).to_contain_text("used up")
    expect(capped).to_contain_text("$0.00002")
    expect(capped.locator(".meter .failed")).to_have_count(1)
    press(page, "Set the budget of agent:写手")
    field(page, "Calls").fill("")
    field(page, "Dollars").fill("2.50")
    page.get_by_role("dialog").get_by_label("Period").select_option(label="a month")
    press(page, "Save")
    expect(row(section(page, "Spent this month (UTC)"), "agent:写手")).to_contain_text("$0.00002 / $2.50")


def test_quality_has_the_figures_of_the_command_line(server: Server, visit: Visit) -> None:
    plan = asking("judged", {"agent": "mended", "input": "${{ input }}"})
    tasks = [server.run(plan, word) for word in ["good"] * 4 + ["bad"] * 2]
    for task, score in zip(tasks, [4, 4, 4, 5], strict=False):
        server.api.RateTask(task_id=task.task_id, score=score)
    printed = server.cli("stats", "--plan", "judged", "--by", "plan,agent").stdout
    lines = [
        re.split(r"\s{2,}", line) for line in printed.splitlines() if line.startswith(("judged", "mended"))
    ]

    page = visit("quality")
    expect(page.get_by_role("link", name="judged")).to_be_visible()
    # The page also repeats its call for all plans.
    with page.expect_request(lambda sent: b"judged" in (sent.post_data_buffer or b"")) as asked:
        follow(page, "judged")

    # No window is sent, so that the server's default holds for both.
    assert pb.GetStatsRequest.FromString(asked.value.post_data_buffer[5:]) == pb.GetStatsRequest(
        plan_name="judged"
    )
    assert [lines[0][2], lines[0][-1]] == ["66.7%", "4.2 (4)"]
    for name, cells in zip(["Not stored", "judged", "mended"], lines, strict=True):
        expect(row(page, name)).to_have_count(1)
        shown = json.dumps(
            [cell.replace(" ", "") for cell in row(page, name).locator("td").all_inner_texts()]
        )
        figures = [cell.split(",")[0].replace(" ", "") for cell in cells[1:] if re.match(r"[\d$]", cell)]
        assert len(figures) >= 6
        assert [figure for figure in figures if f'"{figure}"' not in shown] == [], shown
    follow(page, "Agents")
    expect(row(page, "mended").first).to_contain_text("66.7%")
