"""The editor, versions and trials, the form that runs a plan, and teams that are made through dialogs."""

import json
from urllib.parse import quote

import pytest
from harness.api import pb
from harness.provider import Answer
from harness.server import output_of
from playwright.sync_api import LocatorAssertions, Page, expect

from dashboard.browsing import (
    Held,
    Site,
    Visit,
    append,
    build_team,
    button,
    field,
    follow,
    lose_reply,
    move,
    press,
    section,
    shown_task,
    source,
)

pytestmark = pytest.mark.stores("sqlite")

ORDER = {
    "type": "object",
    "required": ["customer", "lines", "rush"],
    "properties": {
        "customer": {"$ref": "#/$defs/Customer"},
        "lines": {"type": "array", "items": {"type": "object", "properties": {"id": {"type": "integer"}}}},
        "tags": {"type": "array", "items": {"type": "string"}},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
        "limit": {"anyOf": [{"type": "string"}, {"type": "number"}]},
        "rush": {"type": "boolean"},
        "gift": {"type": "object", "required": ["to"], "properties": {"to": {"type": "string"}}},
        "scan": {"type": "object", "properties": {"$file": {"type": "string"}}},
    },
    "$defs": {
        "Customer": {"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}}}
    },
}


def plan(name: str, value: str) -> str:
    return f"name: {name}\nsteps:\n  a: {{value: {value}}}\noutput: ${{{{ steps.a.output }}}}\n"


def stored(site: Site, name: str) -> tuple[int, str]:
    found = site.server.api.GetPlan(name=name).plan
    return found.version, found.text


def state(page: Page) -> LocatorAssertions:
    return expect(page.locator(".heading p"))


def test_the_editor_completes_keys_marks_problems_and_undoes(site: Site, visit: Visit) -> None:
    site.server.api.PutPlan(plan=plan("typed", "1"))
    page = visit("plans/typed")

    source(page).press("Control+End")
    page.keyboard.type("bud")
    page.get_by_role("option", name="budget").click()
    page.keyboard.insert_text("{tokns: 5}")

    expect(page.get_by_role("group", name="Problems")).to_contain_text('did you mean "tokens"')
    expect(page.locator(".cm-lintRange-error")).to_have_text("tokns")
    expect(button(page, "Run")).to_be_disabled()
    for _ in range(5):
        page.keyboard.press("Control+z")
    state(page).not_to_contain_text("Not saved")
    append(page, "description: point #1\n")
    expect(page.locator(".cm-lintRange-warning")).to_be_visible()


def test_no_work_in_the_editor_is_lost(site: Site, visit: Visit) -> None:
    site.server.api.PutPlan(plan=plan("kept", "1"))
    closed = visit("plans/kept")
    append(closed, "# one\n")
    press(closed, "Discard changes")
    expect(source(closed)).not_to_contain_text("# one")
    press(closed, "Bring the changes back")
    state(closed).to_contain_text("Not saved")
    page = closed.context.new_page()
    page.goto(f"{site.server.url}/#/plans")
    closed.close()
    page.reload()
    follow(section(page, "Unsaved drafts in this browser"), "kept")

    held = Held(page, "PutPlan")
    press(page, "Save")
    held.wait()
    append(page, "# two\n")
    held.release()

    state(page).to_have_text("Version 2currentNot saved")
    assert stored(site, "kept") == (2, plan("kept", "1") + "# one\n")
    page.keyboard.press("Control+s")
    state(page).to_have_text("Version 3current")
    assert stored(site, "kept") == (3, plan("kept", "1") + "# one\n# two\n")


def test_a_save_never_undoes_somebody_elses(site: Site, visit: Visit) -> None:
    site.server.api.PutPlan(plan=plan("answer", "mine"))
    page = visit("plans?new=single")
    field(page, "Question").fill("为什么？")
    press(page, "Save")
    expect(page.get_by_role("dialog")).to_contain_text("A plan named answer is already stored")
    press(page, "Save under this name")
    page.wait_for_url("**/#/plans/answer_2")
    expect(field(page, "Question")).to_have_value("为什么？")
    assert stored(site, "answer") == (1, plan("answer", "mine"))

    move(page, "plans/answer")
    expect(source(page)).to_contain_text("mine")
    append(page, "# edited\n")
    site.server.api.PutPlan(plan=plan("answer", "theirs"))
    page.reload()
    press(page, "Save")
    differences = page.get_by_role("group", name="Differences")
    expect(differences.locator("del")).to_have_text(["a: {value: theirs}"])
    assert stored(site, "answer")[0] == 2
    press(page, "Replace version 2 with mine")
    state(page).to_have_text("Version 3current")


def test_versions_are_listed_compared_run_and_restored(site: Site, visit: Visit) -> None:
    site.server.api.PutPlan(plan=plan("aged", "old"))
    first = site.server.run(None, plan_name="aged")
    site.server.api.PutPlan(plan=plan("aged", "new"))
    page = visit(f"tasks/{first.task_id}")

    follow(page, "Version 1")
    expect(source(page)).to_contain_text("value: old")
    press(page, "Run")
    again = site.server.wait(shown_task(page))
    assert (again.plan_version, output_of(again)) == (1, "old")

    move(page, "plans/aged?view=versions")
    expect(page.locator(".diff del")).to_have_text("a: {value: old}")
    expect(page.locator(".diff ins")).to_have_text("a: {value: new}")
    press(page, "Restore version 1")
    press(page.get_by_role("dialog"), "Restore")
    expect(page.get_by_role("row", name="Version 3")).to_contain_text("current")
    assert stored(site, "aged") == (3, plan("aged", "old"))


def test_a_trial_is_started_shown_side_by_side_and_promoted(site: Site, visit: Visit) -> None:
    site.server.api.PutPlan(plan=plan("tried", "1"))
    page = visit("plans/tried")
    append(page, "# better\n")
    press(page, "Save as a trial")
    page.get_by_label("Share of new tasks").fill("25")
    press(page, "Start the trial")
    state(page).to_contain_text("on trial with 25%")
    for version in (1, 1, 2):
        site.server.run(None, plan_name="tried", plan_version=version)

    follow(page, "Versions")

    trial = section(page, "Trial")
    expect(trial.get_by_role("columnheader")).to_contain_text(["Version 1 · 75%", "Version 2 · 25%"])
    expect(trial.get_by_role("row").nth(1).get_by_role("cell")).to_have_text(["Tasks", "2", "1"])
    press(trial, "Promote")
    press(page.get_by_role("dialog"), "Promote")
    expect(trial).to_have_count(0)
    assert stored(site, "tried")[0] == 2


def test_the_form_has_real_fields_keeps_them_and_sends_what_was_typed_once(site: Site, visit: Visit) -> None:
    site.server.api.PutPlan(plan=plan("order", "'${{ input }}'") + f"input_schema: {json.dumps(ORDER)}\n")
    page = visit("plans/order")

    field(page, "name").fill("李\n医生")
    press(page.get_by_role("group", name="lines"), "Add")
    field(page, "id").fill("9007199254740993")
    for index, tag in enumerate(["a", "wrong", "b", ""]):
        press(page.get_by_role("group", name="tags"), "Add")
        page.get_by_role("group", name="tags").get_by_role("textbox").nth(index).fill(tag)
    button(page.get_by_role("group", name="tags"), "Remove").nth(1).click()
    page.locator("[id$=limit__anyof_select]").select_option(label="Number")
    field(page, "Number").fill("1,5")
    field(page, "rush").select_option(label="No")
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("limit must be a number")
    field(page, "Number").fill("１.5")
    field(page, "scan").set_input_files({"name": "单.txt", "mimeType": "text/plain", "buffer": b"hello"})
    expect(section(page, "Input")).to_contain_text("单.txt")

    append(page, "# saved\n")
    press(page, "Save")
    state(page).to_have_text("Version 2current")
    press(page, "As JSON")
    assert '"id": 9007199254740993' in field(page, "Input").input_value()
    press(page, "As JSON")
    lose_reply(page, "SubmitTask")
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("did not answer")
    press(page, "Run")

    given = output_of(site.server.wait(shown_task(page)))
    assert site.server.api.ReadFile(file_id=given.pop("scan")["$file"]).data == b"hello"
    lines = [{"id": 9007199254740993}]
    assert given == {
        "customer": {"name": "李\n医生"},
        "lines": lines,
        "tags": ["a", "b"],
        "limit": 1.5,
        "rush": False,
    }
    assert len(site.server.api.ListTasks(plan_name="order").tasks) == 1
    page.go_back()
    expect(field(page, "id")).to_have_value("9007199254740993")


def test_the_form_asks_for_a_value_of_any_type_and_tells_choices_apart(site: Site, visit: Visit) -> None:
    schema = {"properties": {"extra": {}, "code": {"enum": [1, "1", 9007199254740993]}}}
    site.server.api.PutPlan(plan=plan("loose", "'${{ input }}'") + f"input_schema: {json.dumps(schema)}\n")
    page = visit("plans/loose")

    expect(field(page, "code").get_by_role("option")).to_have_text(["", "1", '"1"', "9007199254740993"])
    field(page, "code").select_option(label='"1"')
    field(page, "extra").fill("007")
    press(page, "Run")

    assert output_of(site.server.wait(shown_task(page))) == {"extra": "007", "code": "1"}


def test_a_team_is_made_through_dialogs_and_gives_a_readable_result(site: Site, visit: Visit) -> None:
    site.provider.answer = lambda call: Answer(f"**{call.body['messages'][0]['content'][:9]}**")
    page = visit("plans")
    build_team(page, "my team", "Topic: any", "writer", "Write")

    press(page, "Add an agent")
    field(page, "Instructions").fill("Translate: into Chinese")
    field(page, "The output of writer").check()
    for name, refusal in [("Dr. Li", "cannot be a name"), ("writer", "already has a step")]:
        field(page, "Agent’s name").fill(name)
        press(page, "Add")
        expect(page.get_by_role("alert")).to_contain_text(refusal)
    field(page, "Agent’s name").fill("译者")
    press(page, "Add")
    expect(page.locator('[data-edge="writer 译者"]')).to_be_attached()
    expect(section(page, "Worst case")).to_contain_text("50,000")
    field(page, "Topic: any").fill('["潮汐"]')
    page.keyboard.press("Control+Enter")

    expect(section(page, "Output").locator("strong")).to_have_text(["Write", "Translate"])
    assert [call.body["messages"][1]["content"] for call in site.provider.calls[-2:]] == [
        '["潮汐"]',
        "**Write**",
    ]


def test_advice_names_a_step_that_nothing_reads_with_its_cost(site: Site, visit: Visit) -> None:
    site.provider.answer = lambda call: Answer()
    agents = "agents: {idler: {model: small, prompt: Go., max_tokens: 9}}\n"
    site.server.api.PutPlan(
        plan=agents + plan("wasteful", "1").replace("  a:", "  spare: {agent: idler}\n  a:")
    )
    for number in range(3):
        site.server.run(None, number, plan_name="wasteful")
    findings = site.server.api.AdvisePlan(plan_name="wasteful").findings
    [finding] = [each for each in findings if each.kind == pb.FINDING_KIND_UNREAD_OUTPUT]

    card = visit("plans/wasteful?view=advice").get_by_role("article", name="Nothing reads this output")

    for text in ("spare", "$0.00006", finding.evidence.replace("`", ""), finding.edit.replace("`", "")):
        expect(card).to_contain_text(text)
    expect(card.get_by_role("link").first).to_have_attribute("href", f"#/tasks/{finding.task_ids[0]}")


def test_triggers_show_their_next_and_last_runs_and_are_paused(site: Site, visit: Visit) -> None:
    triggers = 'triggers: [{cron: "0 7 1 6 *", timezone: Asia/Shanghai}, {topic: orders}]\n'
    site.server.api.PutPlan(plan=plan("daily", "1") + triggers)
    started = site.server.api.Publish(topic="orders").deliveries[0].task_id
    page = visit("plans", timezone_id="Asia/Shanghai")
    rows = section(page, "Triggers").get_by_role("row")

    expect(rows.nth(1)).to_contain_text("07:00:00")
    expect(rows.nth(2).get_by_role("link").last).to_have_attribute("href", f"#/tasks/{quote(started)}")
    press(rows.nth(1), "Pause the triggers of daily")

    expect(rows.nth(1)).to_contain_text("paused")
    assert all(trigger.paused for trigger in site.server.api.ListTriggers().triggers)
