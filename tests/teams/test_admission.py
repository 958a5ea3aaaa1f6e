"""What is sure to fail is refused at once: a plan at its submission, and a person's edit of a tool call."""

import json
import sys
from pathlib import Path

import pytest
from harness.api import refusal
from harness.crew import Crew, output, question

from ripieno import RipienoError

pytestmark = pytest.mark.stores("sqlite")

crew = Crew()

CONFIG = f"""
[tools.shop]
command = {json.dumps([sys.executable, str(Path(__file__).with_name("toolshed.py"))])}
confirm = ["pay"]
[agents.cashier]
allow_tools = ["shop.pay"]
[agents.restricted]
allow_models = []
"""


@crew.agent
async def cashier(ctx, input):
    return await ctx.tool("shop.pay", input)


def with_agent(name, **keys):
    steps = {"paid_for": {"agent": "echo"}, "a": {"agent": name, "after": "paid_for"}}
    return json.dumps({"name": "inner", "agents": {name: {"model": "small", **keys}}, "steps": steps})


SUPERVISED = {"steps": {"a": {"supervise": {"agent": "echo", "models": ["smal"]}}}}


@pytest.mark.parametrize(
    ("plan", "advice"),
    [
        (
            with_agent("clerk", tools=["shop.refund"]),
            'add allow_tools = ["shop.refund"] under [agents.clerk]',
        ),
        (with_agent("店员", tools=["shop.*"]), 'under [agents."店员"]'),
        (with_agent("clerk", tools=["shp.refund"]), 'did you mean the tool server "shop"?'),
        (with_agent("clerk", tools=["bank.pay"]), "add [tools.bank]"),
        (with_agent("clerk", model="smal"), 'did you mean "small"?'),
        (with_agent("restricted"), "allow_models"),
        (json.dumps(SUPERVISED), 'did you mean "small"?'),
    ],
)
def test_a_plan_that_lacks_a_model_or_a_grant_starts_no_task(node, plan, advice):
    error = refusal(node.api.SubmitTask, plan=plan, task_id="never")

    assert error.reason == "INVALID_PLAN" and advice in error.message
    assert refusal(node.api.GetTask, task_id="never").reason == "NOT_FOUND"


def test_so_does_one_that_runs_such_a_stored_plan_or_is_given_to_a_fork(desk, node):
    plan = with_agent("clerk", tools=["shop.refund"])
    node.api.PutPlan(plan=plan)
    task = desk.finish("steps: {a: {value: 1}}")

    assert "allow_tools" in refusal(node.api.SubmitTask, plan="steps: {a: {plan: inner}}").message
    assert "allow_tools" in refusal(node.api.ForkTask, task_id=task.id, step="a", plan=plan).message


def test_a_slip_is_not_sent_to_a_provider_from_the_environment(rig, provider):
    env = {"OPENAI_BASE_URL": provider.base_url, "OPENAI_API_KEY": "scripted"}
    server = rig.server(provider.config(), env=env)

    assert '"small"' in refusal(server.api.SubmitTask, plan=with_agent("clerk", model="smal")).message
    assert server.submit(with_agent("clerk", model="a-model-of-next-year"))


@pytest.mark.parametrize("edit", [{"cents": "lots"}, {}, [5]])
def test_edited_arguments_that_fail_the_tools_schema_are_refused_and_the_wait_stays_open(desk, edit):
    task = desk.start("steps: {a: {agent: cashier, input: {cents: 900}}}")
    asked = question(task)

    with pytest.raises(RipienoError, match="still waits") as raised:
        task.approve(asked, edit)

    assert raised.value.code == "invalid_argument" and task.approvals() == [asked]
    task.approve(asked, {"cents": 5})
    assert output(task) == {"a": "paid"} and len(crew.runs(task)) == 1
