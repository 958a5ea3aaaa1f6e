"""`task_budget`, which bounds each task whose plan has no budget."""

import json

import pytest
from harness.crew import Crew
from harness.provider import Answer

crew = Crew()


@crew.agent
async def spender(ctx, input):
    for made in range(input["calls"]):
        messages = [{"role": "user", "content": f"call {made} of attempt {ctx.attempt}"}]
        await ctx.chat(input.get("model", "small"), messages, max_tokens=500, **input.get("options", {}))
    return input["calls"]


def plan(**keys):
    return {"steps": {"a": {"agent": "spender", "input": "${{ input }}"}}, **keys}


def dollar_a_call(provider):
    """500 tokens of output cost $1, and the input is free."""
    return provider.config().replace("input = 1.0, output = 2.0", "input = 0, output = 2000")


@pytest.fixture
def provider(rig):
    return rig.provider(lambda call: Answer("spent", output_tokens=500))


def test_a_plan_without_a_budget_stops_at_25_dollars_and_goes_on_when_it_is_raised(rig, provider):
    server = rig.server(dollar_a_call(provider))
    with crew.serving(server):
        task = server.run(plan(), {"calls": 30})

        assert (task.error.code, len(provider.calls)) == ("budget_exhausted", 25)
        assert "task_budget" in task.error.message
        assert f"ripieno task resume {task.task_id} --budget" in task.error.message

        server.cli("task", "resume", task.task_id, "--budget", "usd=100")
        assert json.loads(server.wait(task.task_id).output_json) == {"a": 30}


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("setting", "keys", "calls"),
    [
        ("task_budget = false", {}, 30),
        ("task_budget = { usd = 3 }", {}, 3),
        ("task_budget = { usd = 3 }", {"budget": {}}, 3),
        ("task_budget = { calls = 28 }", {}, 25),
        ("task_budget = { usd = 3 }", {"budget": {"calls": 27}}, 27),
    ],
)
def test_the_config_and_a_plans_own_budget_replace_it(rig, provider, setting, keys, calls):
    server = rig.server(f"[server]\n{setting}\n{dollar_a_call(provider)}")
    with crew.serving(server):
        server.run(plan(**keys), {"calls": 30})

    assert len(provider.calls) == calls


@pytest.mark.stores("sqlite")
def test_it_refuses_no_call_for_being_unpriced_or_unbounded_and_counts_their_tokens(rig, provider):
    unpriced = '[models.free]\nprovider = "scripted"\n'
    server = rig.server(f"[server]\ntask_budget = {{ tokens = 5000 }}\n{provider.config()}{unpriced}")
    input = {"calls": 2, "model": "free", "options": {"web_search_options": {}}}
    with crew.serving(server):
        assert server.output(plan(), input) == {"a": 2}
        assert server.run(plan(), {**input, "calls": 20}).error.code == "budget_exhausted"
        assert server.run(plan(budget={"usd": 25}), input).error.code in ("unbounded_call", "agent_error")


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("value", ["true", "25", "{ usd = -1 }", "{ dollars = 1 }"])
def test_a_wrong_setting_names_its_line(rig, value):
    process = rig.server(f"[server]\ntask_budget = {value}", start=False).launch()

    assert process.wait() == 2 and "line 2: task_budget" in process.stderr
