"""`ripieno eval`, `stats` and ratings."""

import json
from xml.etree import ElementTree

import pytest
from harness.api import refusal
from harness.crew import Crew

from ripieno import Fatal

crew = Crew()
DRIFT = {"by": 0}


@crew.agent
async def doubler(ctx, input):
    if input < 0:
        raise Fatal("<negative>")
    await ctx.chat("small", [{"role": "user", "content": "hi"}])
    return {"twice": 2 * input + DRIFT["by"], "note": "好"}


@crew.agent
async def critic(ctx, input):
    return {"issues": [{"item": "all", "detail": "again"}] if ctx.step.endswith("#1") else []}


@crew.agent
async def sleeper(ctx, input):
    await crew.gate(ctx.task_id)
    return "Of 12 and 34"


SUITE = """
agent: doubler
assert: ${{ task.calls <= 1 }}
cases:
  - {name: exact, input: 2, expect: {twice: 4}}
  - {name: 近似, input: 50, expect: {twice: 101}, tolerance: 2%}
  - {name: refused, input: -1, status: failed, assert: "${{ 'negative' in task.error.message }}"}
"""


@pytest.fixture
def evaluate(node, tmp_path):
    def run(text, *flags, name="suite.yaml", **options):
        (tmp_path / name).write_bytes(text.encode())
        return node.cli("eval", tmp_path / name, *flags, **options)

    yield run
    DRIFT["by"] = 0


def test_a_suite_reports_its_pass_rate_and_cost(evaluate):
    totals = json.loads(evaluate(SUITE, "--repeat", "2", "--json").stdout)["totals"]

    assert (totals["runs"], totals["pass_rate"], totals["calls"], totals["tokens"]) == (6, 1, 4, 60)


def test_a_failure_is_named_in_the_text_the_junit_file_and_the_exit_code(evaluate, tmp_path):
    wrong = SUITE.replace("twice: 4", "twice: 5").replace("status: failed, ", "")
    done = evaluate(wrong, "--junit", tmp_path / "junit.xml", code=1)

    assert "output.twice is 4, not 5" in done.stdout and "1 of 3" in done.stdout
    cases = ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
    assert {case.get("name"): case[0].tag for case in cases} == {
        "exact": "failure",
        "近似": "system-out",
        "refused": "error",
    }
    evaluate(wrong, "--min-pass-rate", "30%")


def test_drift_from_a_baseline_is_reported_and_can_fail_the_run(evaluate, tmp_path):
    cases, baseline = (
        "agent: doubler\ncases: [{input: 1}, {input: 100, tolerance: 1%}]",
        tmp_path / "base.json",
    )
    evaluate(cases, "--save-baseline", baseline)
    DRIFT["by"] = 1

    done = evaluate(cases, "--baseline", baseline)

    assert "CHANGED case 1: output.twice is 3, not 2" in done.stdout and "50% of outputs" in done.stdout
    assert "max_drift" in evaluate(cases, "--baseline", baseline, "--max-drift", "10%", code=1).stderr


def test_a_past_task_is_saved_as_a_case_in_a_file_that_may_have_a_bom_and_crlf(evaluate, desk, node):
    task = desk.finish("steps: {a: {agent: doubler, input: 9007199254740993}}")
    line = node.cli("task", "case", task.id, "a").stdout.strip()

    assert json.loads(line)["expect"]["twice"] == 18014398509481986
    done = evaluate(f"\ufeff\r\n{line}\r\n\r\n", "--agent", "doubler", name="cases.jsonl")
    assert "1 of 1" in done.stdout


def test_a_mistake_in_a_suite_is_named_before_anything_runs(evaluate, models):
    calls = len(models.calls)

    assert 'did you mean "expect"' in evaluate(SUITE.replace("expect", "expct"), code=2).stderr
    assert len(models.calls) == calls


def test_stats_are_by_plan_version_and_agent_with_ratings(desk, node):
    plan = """
        name: measured
        steps:
          slow: {agent: sleeper}
          draft: {agent: doubler, input: "${{ input }}", review: {agent: critic}}
          last: {agent: echo, input: "${{ steps.slow.output[:5] }}", after: draft}
        output: ${{ steps.last.output }}
    """
    desk.store(plan)
    good = desk.client.submit("measured", 1)
    node.event(good.id, "step.succeeded", step="draft")
    assert refusal(node.api.RateTask, task_id=good.id, score=3).reason == "FAILED_PRECONDITION"
    crew.open(good)
    assert good.result() == "Of 12"
    desk.store(plan + "    description: second")
    node.wait(desk.client.submit("measured", -1).id)
    node.cli("task", "rate", good.id, "1")
    good.rate(4, comment="on second thoughts")

    stats = node.api.GetStats(plan_name="measured")

    [whole] = stats.plans
    assert (whole.completion_rate, whole.review_rounds, whole.spent_per_task.tokens) == (0.5, 2, 15)
    assert [(each.plan_version, each.completion_rate) for each in stats.versions] == [(1, 1), (2, 0)]
    assert {each.agent for each in whole.critical_path} == {"sleeper", "echo"}
    longest, shortest = (each.time.ToTimedelta() for each in whole.critical_path)
    assert longest >= shortest
    assert (whole.ratings.count, whole.ratings.mean) == (1, 4)
    agents = {agent.agent: agent for agent in stats.agents}
    assert (agents["sleeper"].upstream_figures, agents["sleeper"].retained_figures) == (2, 1)
    assert (agents["doubler"].succeeded, agents["doubler"].failed) == (2, 1)
    assert "measured v2" in node.cli("stats", "--plan", "measured").stdout
