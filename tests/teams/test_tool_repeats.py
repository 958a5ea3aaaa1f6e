"""`tool` steps, what an MCP server is told of a call, and calls whose outcome is unknown."""

import json
import sys
from pathlib import Path

import pytest
from harness.api import refusal
from harness.crew import Crew, Desk, failure, output, question, steps
from harness.provider import Answer
from harness.waiting import until

from ripieno import Client, RipienoError

crew = Crew()

SHED = json.dumps([sys.executable, str(Path(__file__).with_name("toolshed.py"))])
CONFIG = f"""
[tools.shed]
command = {SHED}
confirm = ["pay"]
idempotent = ["hold_listed"]
pass_metadata = ["customer", "absent"]
[tools.hasty]
command = {SHED}
timeout = "1s"
[agents."*"]
allow_tools = ["shed.*", "hasty.*"]
[agents."@plan"]
allow_tools = ["shed.hold*", "shed.pay", "shed.search", "shed.replay", "hasty.hold"]
"""
KEY = "ripieno/idempotency_key"


class Held:
    """The argument of the tools that wait for a file, and what their calls have been told."""

    def __init__(self, directory, name="gate"):
        self.path = directory / name
        self.arguments = {"name": str(self.path)}

    def metas(self):
        notes = self.path.with_suffix(".meta")
        return [json.loads(line) for line in notes.read_text().splitlines()] if notes.exists() else []

    def keys(self):
        return [meta[KEY] for meta in self.metas()]

    def open(self):
        self.path.touch()


@pytest.fixture
def held(tmp_path):
    return Held(tmp_path)


def step(tool, more=""):
    return f"""
        steps: {{a: {{tool: {tool}, input: '${{{{ input }}}}', backoff: 1ms, {more}}}}}
        output: ${{{{ steps.a.output }}}}
    """


@crew.agent
async def twice(ctx, input):
    """Makes the same call twice, whatever comes of the first."""
    results = []
    for _ in range(input.get("times", 2)):
        try:
            results.append(await ctx.tool(input["tool"], input["arguments"]))
        except RipienoError as error:
            results.append(error.code)
    return results


def by_handler(desk, tool, held, **more):
    plan = "steps: {a: {agent: twice, input: '${{ input }}'}}\noutput: ${{ steps.a.output }}"
    return desk.start(plan, {"tool": tool, "arguments": held.arguments, **more})


def test_a_step_calls_a_tool_which_is_told_the_task_the_step_and_the_passed_metadata(desk, held):
    held.open()
    task = desk.start(step("shed.hold"), held.arguments, metadata={"customer": "c7", "secret": "s"})

    assert output(task) == {
        "ripieno/task": task.id,
        "ripieno/step": "a",
        KEY: held.keys()[0],
        "ripieno/metadata": {"customer": "c7"},
    }
    shown = [line.split()[:3] for line in desk.server.cli("task", "show", task.id).stdout.splitlines()]
    assert ["a", "succeeded", "shed.hold"] in shown
    assert "ripieno/metadata" not in desk.output(
        step("hasty.hold"), held.arguments, metadata={"customer": "c"}
    )


def test_equal_calls_have_different_keys(desk, held):
    held.open()
    output(by_handler(desk, "shed.hold", held))
    desk.output("steps: {a: {for_each: [1, 2], tool: shed.hold, input: '${{ input }}'}}", held.arguments)

    assert len(set(held.keys())) == 4


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        (step("shed.tome"), 'add allow_tools = ["shed.tome"] under [agents."@plan"]'),
        (step("refund"), 'add allow_tools = ["refund"] under [agents."@plan"]'),
        (step("shd.pay"), 'did you mean the tool server "shed"?'),
        (step("shed"), "write shed.TOOL"),
        (step("memory.get"), "is for prompt agents"),
        (step("'shed.*'"), "contains '*'"),
        (step("'${{ input.tool }}'"), "cannot be an expression"),
    ],
)
def test_a_step_with_a_tool_that_plans_are_not_granted_is_refused(node, plan, words):
    assert words in refusal(node.submit, plan).message


def test_a_step_fails_on_bad_arguments_at_once_and_on_a_tools_error_after_its_retries(desk):
    unfit = desk.start(step("shed.search"), {"query": 7})
    result = {"content": [{"type": "text", "text": "no stock"}], "isError": True}
    failing = desk.start(step("shed.replay", "retries: 1"), {"result": result})

    assert (failure(unfit).code, steps(unfit)["a"].attempts) == ("invalid_input", 1)
    assert (failure(failing).code, failure(failing).message) == ("tool_error", 'step "a" failed: no stock')
    assert sorted(steps(failing)) == ["a", "a:tool[0]", "a:tool[1]"]


def test_a_step_under_confirm_is_approved_by_its_own_name(desk, node):
    task = desk.start(step("shed.pay"), {"cents": 41})
    assert question(task).question == 'Step "a" wants to call the tool shed.pay.'
    task.approve("a", {"cents": 42})

    assert output(task) == "paid"
    assert (node.directory / "calls").read_text().splitlines()[-1] == "pay 42"


def test_a_fork_keeps_a_tools_result_unless_its_plan_names_another_and_a_replay_calls_it(desk, held):
    held.open()
    plan = "name: t\nsteps: {a: {tool: shed.hold, input: '${{ input }}'}, b: {after: a, value: 1}}"
    task = desk.finish(plan, held.arguments)

    output(task.fork("b"))
    assert len(held.keys()) == 1
    fork = desk.server.api.ForkTask(task_id=task.id, step="b", plan=plan.replace("hold", "hold_listed"))
    desk.server.wait(fork.task.task_id)
    assert len(held.keys()) == 2
    assert task.replay("a").task.status == "succeeded"
    assert held.metas()[2]["ripieno/step"] == "replay"


def test_after_a_crash_only_a_tool_that_may_do_harm_waits_for_a_person(rig):
    server = rig.server('[server]\nlease = "2s"\n' + CONFIG)
    tools = {
        name: Held(rig.directory, name) for name in ("hold", "hold_listed", "hold_reading", "hold_idempotent")
    }
    with Client(server.address) as client:
        desk = Desk(server, client)
        tasks = {name: desk.start(step(f"shed.{name}"), held.arguments) for name, held in tools.items()}
        until(lambda: all(held.keys() for held in tools.values()))
        server.kill()
        for held in tools.values():
            held.open()
        server.start()

        harmful = tasks.pop("hold")
        for task in tasks.values():
            output(task)
        asked = question(harmful)
        assert "outcome unknown" in asked.question and len(tools["hold"].keys()) == 1
        harmful.approve(asked)
        output(harmful)

    assert [(len(held.keys()), len(set(held.keys()))) for held in tools.values()] == [(2, 1)] * 4


@pytest.mark.stores("postgres")
def test_another_node_takes_up_a_step_whose_node_is_lost(rig, held):
    config = '[server]\nlease = "2s"\n' + CONFIG
    first = rig.server(config)
    task_id = first.submit(step("shed.hold"), held.arguments)
    until(held.keys)
    second = rig.server(config)
    first.kill()
    held.open()
    with Client(second.address) as client:
        task = client.task(task_id)
        task.approve(question(task))

        assert [output(task)[KEY]] * 2 == held.keys()


def test_a_resumed_task_asks_before_it_repeats_a_cancelled_call_however_often_it_was_refused(desk, held):
    task = desk.start(step("shed.hold"), held.arguments)
    until(held.keys)
    task.cancel()
    held.open()

    for fresh in (False, False, True):
        desk.server.api.ResumeTask(task_id=task.id, fresh=fresh)
        task.reject(question(task))
        assert failure(task).code == "rejected"
    assert len(held.keys()) == 1
    task.resume()
    task.approve(question(task))
    assert [output(task)[KEY]] * 2 == held.keys()


def test_a_retry_asks_before_it_repeats_a_call_that_timed_out(desk, held):
    task = desk.start(step("hasty.hold"), held.arguments)
    asked = question(task)
    assert "a timeout left the outcome unknown" in asked.question
    held.open()
    task.approve(asked)

    assert [output(task)[KEY]] * 2 == held.keys()


def test_a_retry_asks_before_it_repeats_a_call_whose_server_died(desk, held):
    held.path.with_suffix(".die").touch()
    task = desk.start(step("shed.hold"), held.arguments)
    asked = question(task)
    held.open()
    task.approve(asked)

    assert [output(task)[KEY]] * 2 == held.keys()


def test_a_handler_that_repeats_a_call_that_timed_out_waits_for_a_person_until_one_agrees(desk, held):
    task = by_handler(desk, "hasty.hold", held, times=4)
    task.reject(question(task, "a:tool[1]"))
    held.open()
    task.approve(question(task, "a:tool[2]"))

    first, again, other = held.keys() if output(task) else ()
    assert output(task)[:2] == ["timeout", "rejected"]
    assert first == again != other


def test_a_model_that_repeats_a_call_that_timed_out_waits_for_a_person(desk, models, held):
    wants = Answer("", tool_calls=[{"name": "hasty_hold", "arguments": held.arguments}])
    models.script(wants, wants, Answer("gave up"))
    task = desk.start("agents: {helper: {model: small, tools: [hasty.hold]}}\nsteps: {a: {agent: helper}}")
    task.reject(question(task))

    assert (output(task), len(held.keys())) == ({"a": "gave up"}, 1)


def test_a_groups_retry_asks_before_it_repeats_a_call_of_unknown_outcome(desk, held):
    plan = """
    steps:
      g: {retries: 1, backoff: 1ms, steps: {x: {tool: hasty.hold, input: "${{ input }}", retries: 0}}}
    """
    task = desk.start(plan, held.arguments)

    assert "a timeout left the outcome unknown" in question(task).question
    assert len(held.keys()) <= 1
    task.cancel()
