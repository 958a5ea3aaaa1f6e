"""Each starter, and a team that is made through dialogs, from the form to a result on a real model."""

from collections.abc import Iterator

import pytest
from harness.environment import ROOT
from harness.rig import Rig
from harness.server import Server, output_of
from playwright.sync_api import Page, expect

from dashboard.browsing import Visit, build_team, button, field, follow, press, section, shown_task
from scripts import local_model

# The first run downloads the model.
pytestmark = [pytest.mark.slow, pytest.mark.stores("sqlite"), pytest.mark.timeout(1800)]

PATIENCE_MS = 600_000


@pytest.fixture(scope="module")
def server(shared_rig: Rig) -> Iterator[Server]:
    with local_model.serve("135M", shared_rig.directory / "model.log") as base_url:
        config = (ROOT / "examples/demo/local.toml").read_text("utf-8")
        yield shared_rig.server(config.replace("http://127.0.0.1:8080/v1", base_url))


def run_to_a_result(server: Server, page: Page, label: str, steps: list[str]) -> None:
    field(page, label).fill("Why does the sea have tides?")
    press(page, "Run")
    task_id = shown_task(page)
    ended = page.locator("h1 .badge:is(.succeeded, .failed)")
    # A critic this small may never be satisfied, and then a person is asked about the draft too.
    approve = button(page.locator(".wait:not(.ended)"), "Approve")
    while True:
        expect(ended.or_(approve)).to_be_visible(timeout=PATIENCE_MS)
        if ended.count():
            break
        answered = page.locator(".wait.ended").count()
        approve.click()
        expect(page.locator(".wait.ended")).to_have_count(answered + 1)

    output = output_of(server.wait(task_id))
    follow(page, "Result")
    members = section(page, "Output").locator(".value > .members > div")
    expect(members.locator("> dt")).to_have_text(steps)
    assert list(output) == steps
    for member in members.all():
        expect(member.locator(".prose").first).not_to_be_empty()
    expect(section(page, "Output")).not_to_contain_text("\\n")


@pytest.mark.parametrize(
    ("starter", "label", "steps"),
    [
        ("One agent", "Question", ["answer"]),
        ("Writer and critic", "Topic", ["draft", "sign_off"]),
        ("Two views and a verdict", "Idea", ["reasons", "risks", "verdict"]),
    ],
)
def test_a_starter_runs(server: Server, visit: Visit, starter: str, label: str, steps: list[str]) -> None:
    page = visit(f"{server.url}/#/plans")
    page.get_by_role("link").filter(has=page.get_by_text(starter, exact=True)).click()

    run_to_a_result(server, page, label, steps)


def test_a_team_that_is_made_through_dialogs_runs(server: Server, visit: Visit) -> None:
    page = visit(f"{server.url}/#/plans")
    build_team(page, "lesson", "Subject", "teacher", "Explain this to a child.")
    press(page, "Add an agent")
    field(page, "Agent’s name").fill("editor")
    field(page, "Instructions").fill("Say this in one sentence.")
    field(page, "The output of teacher").check()
    press(page, "Add")
    expect(page.get_by_role("dialog")).to_have_count(0)

    run_to_a_result(server, page, "Subject", ["teacher", "editor"])
