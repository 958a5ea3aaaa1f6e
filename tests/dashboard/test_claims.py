"""A result with its marks and its sources."""

from typing import Any

import pytest
from harness.crew import Crew
from playwright.sync_api import expect

from dashboard.browsing import Site, Visit, move, press, section
from ripieno import Context

pytestmark = pytest.mark.stores("sqlite")

STEEL = "The Acme kettle is made of steel."
crew = Crew()


@crew.agent
async def author(ctx: Context, input: Any) -> Any:
    return {"report": ctx.message.metadata["say"]}


@crew.agent
async def lister(ctx: Context, input: Any) -> Any:
    return {"rows": ["x"] * 2100, "last": 'A "big"\nsum of 4242'}


@crew.agent
async def checker(ctx: Context, input: Any) -> Any:
    """Supports what speaks of steel."""
    found = ["steel" in claim["text"] for claim in input["claims"]]
    return {"verdicts": [{"supported": each, "passage": 0 if each else None} for each in found]}


def test_marks_go_by_position_and_a_sentence_shows_its_source(site: Site, visit: Visit) -> None:
    figures = '🙂 It sold 1500, and\n\n5. **5** came back\n6. one said "it never boils at all"'
    marked = """
    steps:
      a: {agent: author, input: It sold 1500, grounded: mark}
      b: {approval: Well?, input: "${{ steps.a.output }}"}
    """
    words = "# Kettle\n\nAcme builds its kettle from **steel**. The Acme kettle is a luxury product."
    judged = "steps: {a: {agent: author, input: '${{ input }}', grounded: {judge: checker}}}"
    with crew.serving(site.server):
        first = site.server.submit(marked, metadata={"say": figures})
        site.server.event(first, "approval.requested")
        second = site.server.run(judged, {"title": "Manual", "text": STEEL}, metadata={"say": words})

    page = visit(f"tasks/{first}?step=a")
    expect(section(page, "Output").locator("li mark")).to_contain_text(["5", "it never boils at all"])
    expect(section(page, "Output").locator("mark")).to_have_count(2)
    press(section(page, "Sources"), "Trace")
    page.get_by_role("searchbox").fill("never boils")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("first appears here")
    move(page, "inbox")
    marks = section(page, "Content").locator("mark")
    expect(marks).to_contain_text(["5", "it never boils at all"])
    assert marks.first.evaluate("mark => mark.previousSibling.data").endswith("5. **")

    move(page, f"tasks/{second.task_id}?view=result")
    expect(section(page, "Output").locator("mark")).to_have_text("The Acme kettle is a luxury product.")
    page.get_by_role("button", name="Acme builds its kettle").press("Enter")
    expect(section(page, "Source passage")).to_contain_text(STEEL)
    expect(section(page, "Source passage")).to_contain_text("Manual")


def test_marks_show_in_a_large_value_in_json_in_a_table_and_in_a_chat(site: Site, visit: Visit) -> None:
    plan = "name: said\nsteps: {a: {agent: AGENT, grounded: mark}}\noutput: ${{ steps.a.output }}"
    table = '| a |\n|-|\n| He said "the **kettle** never \\| ever boils" |'
    with crew.serving(site.server):
        large = site.server.run(plan.replace("AGENT", "lister"))
        site.server.api.PutPlan(plan=plan.replace("AGENT", "author"))
        turn = site.server.run(None, plan_name="said", conversation="c", metadata={"say": table})

    page = visit(f"tasks/{large.task_id}?view=result")
    expect(page.locator(".json mark")).to_have_text([r"\"big\"", "4242"])
    move(page, "conversations/c")
    expect(page.locator(".bubble mark")).to_contain_text(["ever boils"])
    move(page, f"tasks/{turn.task_id}?view=result")
    press(section(page, "Output"), "JSON")
    expect(page.locator(".json mark")).to_contain_text(["ever boils"])
