"""The dashboard in a real browser."""

import json

import pytest
from harness.browser import chromium
from harness.crew import Crew
from harness.provider import Answer
from harness.server import output_of
from playwright.sync_api import expect

pytestmark = pytest.mark.stores("sqlite")

ADMIN = "an-admin-key-that-is-long-enough-to-use"
LIVE = """
name: live
steps:
  write: {agent: echo, input: {progress: 写作中, stream: [你好, 世界], gate: g, output: draft}}
  sign: {approval: Send it?, input: "${{ steps.write.output }}"}
output: ${{ steps.sign.output.value }}
"""

crew = Crew()


@crew.agent
async def unlucky(ctx, input):
    """Fails in the first try of its group."""
    if "#" not in ctx.step:
        raise RuntimeError("not yet")


@crew.agent
async def writer(ctx, input):
    return "revised" if ctx.feedback else "rough"


@crew.agent
async def critic(ctx, input):
    return {"issues": [{"item": "all", "detail": "again"}] if ctx.step.endswith("#1") else []}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page, which must end with no uncaught error, no breach of its policy and no request elsewhere."""
    faults = []
    with browser.new_context(viewport={"width": 1400, "height": 900}) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
        yield page
    assert faults == []


def node(page, status, step):
    return page.locator(f'.node.{status} > a[data-step="{step}"]')


def section(page, title):
    return page.get_by_role("region", name=title, exact=True)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


@pytest.mark.stores("sqlite", "postgres")
def test_a_task_is_watched_live_through_a_restart_and_approved(rig, server, page):
    page.goto(server.url)
    expect(page.get_by_text("No tasks yet")).to_be_visible()
    task_id = server.submit(LIVE)
    page.get_by_role("link", name="live", exact=True).click()
    node(page, "queued", "write").click()

    worker = rig.worker(server)
    expect(node(page, "running", "write")).to_be_visible()
    expect(section(page, "Live")).to_contain_text("你好世界")

    server.kill()
    expect(page.get_by_role("status")).to_contain_text("Connection lost")
    worker.open_gate("g")
    server.start()
    expect(node(page, "waiting", "sign")).to_be_visible()
    expect(section(page, "Output")).to_contain_text("draft")

    page.keyboard.press("2")
    expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
    press(page, "Edit")
    page.get_by_label("Text to approve").fill("定稿")
    press(page, "Approve")
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    assert output_of(server.wait(task_id)) == "定稿"


def test_a_team_is_built_and_run_without_code(rig, provider, page):
    provider.answer = lambda call: Answer(f"<{call.body['messages'][0]['content'][:9]}>")
    server = rig.server(provider.config())
    page.goto(f"{server.url}/#/plans")
    page.get_by_role("link", name="An agent answers a question").click()
    press(page, "Add an agent")
    page.get_by_label("Name").fill("译者")
    page.get_by_label("Instructions").fill("Translate: into Chinese")
    page.get_by_label("answer", exact=True).check()
    press(page, "Add")
    expect(page.locator('[data-edge="answer 译者"]')).to_be_attached()
    expect(section(page, "Worst case")).to_contain_text("50,000")

    source = page.get_by_role("textbox", name="Plan")
    sound = source.input_value()
    source.fill(sound.replace("budget:", "budgte:"))
    expect(page.get_by_role("group", name="Problems")).to_contain_text('did you mean "budget"')
    expect(page.get_by_role("button", name="Run")).to_be_disabled()
    source.fill(sound)
    press(page, "Save")
    page.wait_for_url("**/#/plans/answer")
    expect(page.get_by_role("button", name="Save")).to_be_disabled()
    page.get_by_label("Question").fill("为什么？")
    press(page, "Run")

    expect(section(page, "Output")).to_contain_text('"译者": "<Translate>"')
    assert provider.calls[0].body["messages"][1]["content"] == "为什么？"


def test_users_text_and_numbers_show_exactly_as_sent(rig, server, page):
    markup = "<script>alert(1)</script><img src=x onerror=alert(2)>"
    rig.worker(server)
    plan = "steps: {a: {agent: echo, input: '${{ input }}'}, b: {approval: '${{ input.text }}', after: a}}"
    task_id = server.submit(plan, {"text": markup, "id": 9007199254740993}, metadata={markup: markup})

    page.goto(f"{server.url}/#/tasks/{task_id}?step=a")
    expect(section(page, "Output")).to_contain_text(f'"text": "{markup}"')
    expect(section(page, "Output")).to_contain_text('"id": 9007199254740993')
    for place in (f"tasks/{task_id}", f"tasks/{task_id}?view=messages", "inbox"):
        page.goto(f"{server.url}/#/{place}")
        expect(page.locator("main")).to_contain_text(markup)
        expect(page.locator("main script, main img")).to_have_count(0)


def test_a_figure_without_a_source_is_marked_and_traced(rig, server, page):
    rig.worker(server, {"guesser": {"script": {"output": "1200 sold, up 37%"}}})
    plan = "steps: {a: {agent: guesser, input: 1200 sold, grounded: mark}}"

    page.goto(f"{server.url}/#/tasks/{server.run(plan).task_id}?step=a")

    expect(section(page, "Output").locator("mark")).to_contain_text("37")
    section(page, "Sources").get_by_title("Trace it").click()
    expect(page.get_by_role("dialog")).to_contain_text("first appears here")


def test_a_task_is_cancelled_resumed_and_forked(server, page):
    task_id = server.submit("steps: {a: {value: 1}, b: {approval: Well?, input: '${{ steps.a.output }}'}}")
    page.goto(f"{server.url}/#/tasks/{task_id}")
    status = page.locator("h1 .badge")

    press(page, "Cancel")
    press(page, "Cancel the task")
    expect(status).to_have_text("cancelled")
    press(page, "Resume")
    press(page, "Resume the task")
    expect(status).to_have_text("waiting")

    node(page, "succeeded", "a").click()
    press(page, "Fork")
    page.get_by_label("Output as JSON").fill("77")
    press(page, "Start the fork")
    expect(section(page, "Metadata")).to_contain_text(task_id)
    node(page, "waiting", "b").click()
    expect(section(page, "Content")).to_contain_text("77")


def test_a_key_signs_in_and_agents_budgets_and_quality_show_their_figures(rig, provider, page):
    server = rig.server(provider.config(), env={"RIPIENO_ADMIN_KEY": ADMIN})
    rig.worker(server, ["写手"])
    server.output({"name": "报告", "steps": {"a": {"agent": "写手", "input": {"chat": {}}}}})
    page.goto(f"{server.url}/#/agents")

    page.get_by_label("Key", exact=True).fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_be_visible()
    page.get_by_label("Key", exact=True).fill(ADMIN)
    press(page, "Sign in")
    expect(page.get_by_role("row", name="写手").first).to_contain_text("100%")

    page.get_by_role("link", name="Budgets").click()
    press(page, "Set the budget of agent:写手")
    page.get_by_label("Dollars").fill("２.50")
    page.get_by_label("Period").select_option(label="a day")
    press(page, "Save")
    expect(page.get_by_role("row", name="agent:写手")).to_contain_text("$2.50 a day")

    page.get_by_role("link", name="Quality").click()
    expect(page.get_by_role("row", name="报告")).to_contain_text("$0.00002")


def test_a_task_of_ten_thousand_steps_keeps_the_page_small(server, page):
    plan = "steps: {each: {for_each: '${{ input }}', value: '${{ item * 2 }}'}}"
    task = server.api.RunTask(plan=plan, input_json=json.dumps(list(range(10_000))), timeout=120).task
    page.goto(f"{server.url}/#/tasks/{task.task_id}")
    expect(node(page, "succeeded", "each")).to_contain_text("10,000 / 10,000")

    page.get_by_role("link", name="Timeline").click()
    press(page, "Steps inside each")
    expect(page.get_by_role("link", name="each[3]", exact=True)).to_be_visible()
    page.locator(".rows").evaluate("rows => rows.scrollTo(0, rows.scrollHeight)")
    page.get_by_role("link", name="each[9999]").click()

    expect(section(page, "Output")).to_contain_text("19998")
    assert page.locator("*").count() < 2000


def test_steps_that_a_resumption_drops_leave_the_page(server, page):
    plan = """
    steps:
      list: {agent: mended, input: [bad], on_failure: continue}
      each: {for_each: "${{ steps.list.output or [1, 2, 3] }}", value: "${{ item }}"}
    """
    with crew.serving(server):
        task_id = server.run(plan).task_id
        page.goto(f"{server.url}/#/tasks/{task_id}")
        expect(node(page, "succeeded", "each")).to_contain_text("3 / 3")
        crew.open(task_id)

        press(page, "Resume")
        press(page, "Resume the task")

        expect(node(page, "succeeded", "each")).to_contain_text("1 / 1")
        expect(page.get_by_role("button", name="Resume")).to_have_count(0)


def test_a_group_that_succeeds_on_its_retry_is_green_and_a_first_draft_can_be_read(server, page):
    plan = """
    steps:
      g: {retries: 1, backoff: 1ms, steps: {a: {agent: unlucky, retries: 0}}}
      text: {agent: writer, review: {agent: critic}}
    """
    with crew.serving(server):
        page.goto(f"{server.url}/#/tasks/{server.run(plan).task_id}?step=text")

    expect(node(page, "succeeded", "g.a")).to_be_visible()
    expect(page.get_by_role("button", name="Resume")).to_have_count(0)
    expect(section(page, "First draft")).to_contain_text("rough")
    expect(section(page, "Output")).to_contain_text("revised")


def test_a_cancelled_loop_is_not_shown_as_done_nor_its_pause_as_queueing(server, page):
    task_id = server.submit("steps: {each: {for_each: '${{ range(20) | list }}', agent: absent}}")
    server.event(task_id, "step.started", step="each[19]")
    server.api.CancelTask(task_id=task_id)
    page.goto(f"{server.url}/#/tasks/{task_id}")
    expect(node(page, "cancelled", "each")).to_contain_text("0 / 20")

    server.api.ResumeTask(task_id=task_id)
    page.get_by_role("link", name="Timeline").click()

    row = page.locator(".span-row", has=page.get_by_role("link", name="each[0]", exact=True))
    expect(row.locator(".track .idle")).to_have_count(2)
