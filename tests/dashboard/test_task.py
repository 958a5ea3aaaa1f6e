"""A task's page, and the list of tasks."""

import json
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import pytest
from harness.crew import Crew
from harness.server import Server
from playwright.sync_api import expect

from dashboard.browsing import Site, Visit, button, field, follow, lose_reply, move, node, press, section
from ripieno import Context

pytestmark = pytest.mark.stores("sqlite")

crew = Crew()


@crew.agent
async def unlucky(ctx: Context, input: Any) -> None:
    """Fails in the first try of its group."""
    if "#" not in ctx.step:
        raise RuntimeError("not yet")


@crew.agent
async def writer(ctx: Context, input: Any) -> str:
    return "revised" if ctx.feedback else "rough"


@crew.agent
async def critic(ctx: Context, input: Any) -> Any:
    return {"issues": [{"item": "all", "detail": "again"}] if ctx.step.endswith("#1") else []}


@crew.agent
async def builder(ctx: Context, input: Any) -> Any:
    await ctx.step("measure", lambda: "42 cm")
    ctx.log(f"try {ctx.attempt} has begun")
    if ctx.attempt == 1:
        raise ValueError("the saw slipped")
    return await ctx.files.put(b"a,b\n", name="清单.csv")


@pytest.fixture(scope="module")
def server(site: Site) -> Iterator[Server]:
    with crew.serving(site.server):
        yield site.server


def test_users_text_stays_text_and_agents_markdown_is_safe(server: Server, visit: Visit) -> None:
    markup = "<script>alert(1)</script><img src=x onerror=alert(2)>"
    report = (
        "# Tides\n\nTwo **high** tides, 5~6 or 7~8 m.\n\n- [chart](https://example.com/c)\n"
        "- [bad](javascript:alert(3))\n"
        f"- ![leak](https://example.com/p.png)\n\n| a | b |\n|-|-|\n| 1 | 2 |\n\n{markup}"
    )
    plan = "steps: {a: {agent: echo, input: '${{ input }}'}, b: {approval: '${{ input.text }}', after: a}}"
    task_id = server.submit(
        plan, {"text": markup, "id": 9007199254740993, "report": report}, metadata={markup: markup}
    )

    page = visit(f"tasks/{task_id}?step=a")
    output = section(page, "Output")
    expect(output.get_by_role("heading", name="Tides")).to_be_visible()
    expect(output.locator("strong")).to_have_text("high")
    expect(output.get_by_role("cell")).to_have_text(["1", "2"])
    expect(output.get_by_role("link")).to_have_text(["chart", "leak"])
    expect(output).to_contain_text("5~6 or 7~8")
    expect(output).not_to_contain_text("\\n")
    press(output, "JSON")
    expect(output).to_contain_text('"id": 9007199254740993')
    for place in (f"tasks/{task_id}", f"tasks/{task_id}?view=messages", "inbox"):
        move(page, place)
        expect(page.locator("main")).to_contain_text(markup)
        expect(page.locator("main script, main img")).to_have_count(0)


def test_character_references_are_decoded_in_text_and_not_in_code(server: Server, visit: Visit) -> None:
    paragraphs = {
        "R&amp;D &#x4F60;&#22909; &copy; 5~6 &lt; 7~8": "R&D 你好 © 5~6 < 7~8",
        "&lt;img src=x&gt; &#42;a&#42; &#x202E;": "<img src=x> *a* \\u202e",
        r"&amp;lt; &#38;lt; \&lt; `&lt;`": "&lt; &lt; &lt; &lt;",
        "&copy &nosuch; &#87654321;": "&copy &nosuch; &#87654321;",
        "[Q&amp;A](https://example.com/?a&amp;b) [bad](&#106;avascript:a)": "Q&A [bad](&#106;avascript:a)",
    }
    text = "\n\n".join([*paragraphs, "```\n&amp;\n```"])
    task_id = server.run("steps: {a: {value: '${{ input }}'}}", text).task_id

    output = section(visit(f"tasks/{task_id}?step=a"), "Output")

    expect(output.locator(".prose p")).to_have_text(list(paragraphs.values()))
    expect(output.locator(".prose pre")).to_have_text("&amp;")
    expect(output.get_by_role("link")).to_have_attribute("href", "https://example.com/?a&b")


def test_a_dialog_that_has_just_closed_does_not_close_the_next(server: Server, visit: Visit) -> None:
    task_id = server.submit("steps: {a: {approval: Well?}}")
    page = visit(f"tasks/{task_id}")
    press(page, "Cancel")
    server.api.CancelTask(task_id=task_id)

    button(page, "Resume").evaluate("""resume => new Promise((resolve) => {
        const dialog = document.querySelector("dialog");
        dialog.addEventListener("close", () => resolve());
        dialog.close();
        resume.click();
    })""")

    expect(page.get_by_role("dialog", name="Resume this task")).to_be_visible()


def test_a_task_is_cancelled_resumed_and_forked_once(server: Server, visit: Visit) -> None:
    plan = (
        'name: forked\nsteps: {a: {value: "one\\ntwo"}, b: {approval: Well?, input: "${{ steps.a.output }}"}}'
    )
    task_id = server.submit(plan)
    page = visit(f"tasks/{task_id}")
    status = page.locator("h1 .badge")

    press(page, "Cancel")
    press(page, "Cancel the task")
    expect(status).to_have_text("cancelled")
    press(page, "Resume")
    press(page, "Resume the task")
    expect(status).to_have_text("waiting")

    node(page, "succeeded", "a").click()
    press(page, "Fork")
    output = page.get_by_role("dialog", name="Fork from a").get_by_role("textbox", name="Output")
    expect(output).to_have_value("one\ntwo")
    output.fill("one\nthree")
    lose_reply(page, "ForkTask")
    press(page, "Start the fork")
    expect(page.get_by_role("alert")).to_contain_text("did not answer")
    page.reload()
    press(page, "Fork")
    expect(output).to_have_value("one\nthree")
    press(page, "Start the fork")

    expect(page.get_by_role("link", name=f"Fork of {task_id}")).to_be_visible()
    expect(section(page, "Content")).to_contain_text("three")
    assert len(server.api.ListTasks(plan_name="forked").tasks) == 2


def test_the_fork_dialog_gets_an_output_that_comes_while_it_is_open(server: Server, visit: Visit) -> None:
    task_id = server.submit("steps: {a: {agent: held, input: late}}")
    page = visit(f"tasks/{task_id}?step=a")
    press(page, "Fork")
    output = page.get_by_role("textbox", name="Output")
    expect(output).to_be_empty()

    crew.open(task_id)

    expect(output).to_have_value("late")


@pytest.mark.slow
def test_a_task_of_ten_thousand_steps_keeps_the_page_small(server: Server, visit: Visit) -> None:
    plan = "steps: {each: {for_each: '${{ input }}', value: '${{ item * 2 }}'}}"
    task = server.api.RunTask(plan=plan, input_json=json.dumps(list(range(10_000))), timeout=120).task
    page = visit(f"tasks/{task.task_id}")
    expect(node(page, "succeeded", "each")).to_contain_text("10,000 / 10,000")

    follow(page, "Timeline")
    press(page, "Steps inside each")
    expect(page.get_by_role("link", name="each[3]", exact=True)).to_be_visible()
    page.locator(".rows").evaluate("rows => rows.scrollTo(0, rows.scrollHeight)")
    follow(page, "each[9999]")

    expect(section(page, "Output")).to_contain_text("19998")
    assert page.locator("*").count() < 2000


def test_steps_that_a_resumption_drops_leave_the_page(server: Server, visit: Visit) -> None:
    plan = """
    steps:
      list: {agent: mended, input: [bad], on_failure: continue}
      each: {for_each: "${{ steps.list.output or [1, 2, 3] }}", value: "${{ item }}"}
    """
    task_id = server.run(plan).task_id
    page = visit(f"tasks/{task_id}")
    expect(node(page, "succeeded", "each")).to_contain_text("3 / 3")
    crew.open(task_id)

    press(page, "Resume")
    press(page, "Resume the task")

    expect(node(page, "succeeded", "each")).to_contain_text("1 / 1")
    expect(button(page, "Resume")).to_have_count(0)


def test_a_group_that_succeeds_on_its_retry_is_green_and_a_first_draft_can_be_read(
    server: Server, visit: Visit
) -> None:
    plan = """
    steps:
      g: {retries: 1, backoff: 1ms, steps: {a: {agent: unlucky, retries: 0}}}
      text: {agent: writer, review: {agent: critic}}
    """
    page = visit(f"tasks/{server.run(plan).task_id}?step=text")

    expect(node(page, "succeeded", "g.a")).to_be_visible()
    expect(button(page, "Resume")).to_have_count(0)
    expect(section(page, "First draft")).to_contain_text("rough")
    expect(section(page, "Output")).to_contain_text("revised")


def test_a_cancelled_loop_is_not_shown_as_done_nor_its_pause_as_queueing(
    server: Server, visit: Visit
) -> None:
    task_id = server.submit("steps: {each: {for_each: '${{ range(20) | list }}', agent: absent}}")
    server.event(task_id, "step.started", step="each[19]")
    server.api.CancelTask(task_id=task_id)
    page = visit(f"tasks/{task_id}")
    expect(node(page, "cancelled", "each")).to_contain_text("0 / 20")

    server.api.ResumeTask(task_id=task_id)
    follow(page, "Timeline")
    press(page, "Steps inside each")

    row = page.locator(".span-row", has=page.get_by_role("link", name="each[0]", exact=True))
    expect(row.locator(".track .idle")).to_have_count(2)


def test_a_step_shows_its_journal_traceback_log_and_files_and_its_task_is_rated(
    server: Server, visit: Visit
) -> None:
    task_id = server.run("name: shelf\nsteps: {a: {agent: builder, backoff: 1ms}}").task_id
    page = visit(f"tasks/{task_id}?step=a")

    section(page, "Attempts").get_by_text("Attempt 1").click()
    expect(section(page, "Traceback")).to_contain_text('raise ValueError("the saw slipped")')
    expect(section(page, "Log")).to_contain_text("try 1 has begun")
    section(page, "Journal").get_by_text("measure").first.click()
    expect(section(page, "Value")).to_contain_text("42 cm")
    with page.expect_download() as download:
        section(page, "Files").get_by_role("button", name="清单.csv").click()
    assert Path(download.value.path()).read_bytes() == b"a,b\n"

    follow(page, "Result")
    field(page, "Comment").fill("很好")
    press(page, "4 of 5")
    expect(section(page, "Rating")).to_contain_text("admin · 4 of 5 很好")
    assert server.api.GetStats(plan_name="shelf").total.ratings.mean == 4


def test_tasks_are_found_by_part_of_a_name_an_id_or_a_day_and_say_what_they_are(
    server: Server, visit: Visit
) -> None:
    cached = "name: 每周报告\nsteps: {a: {agent: echo, input: 1, cache: 1h}}"
    first, second = (server.run(cached, task_id=task_id) for task_id in ("week-1", "week-2"))
    server.api.ForkTask(task_id=first.task_id, step="a", new_task_id="week-3")
    server.run("steps: {a: {value: secret}}", task_id="week-4")
    server.api.EraseTask(task_id="week-4")
    page = visit("tasks", timezone_id="UTC")
    titles = page.locator("tbody td:first-child")

    field(page, "Plan or task id").fill("周报")
    expect(titles).to_have_text(["每周报告fork", "每周报告", "每周报告"])
    field(page, "Plan or task id").fill("EEK-4")
    expect(titles).to_have_text(["(unnamed plan)erased"])
    day = server.task("week-4").create_time.ToDatetime().date()
    field(page, "Day").fill(str(day - timedelta(1)))
    expect(page.get_by_text("No task matches")).to_be_visible()
    field(page, "Day").fill(str(day))
    follow(page, "(unnamed plan)")
    expect(page.get_by_text("This task was erased")).to_be_visible()

    move(page, f"tasks/{second.task_id}?step=a")
    expect(node(page, "succeeded", "a")).to_contain_text("from the cache")
    expect(page.get_by_text("This output came from the cache")).to_be_visible()
