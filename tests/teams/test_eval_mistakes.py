"""Slips in a suite or a command that must not lose a file, run a real agent or pass for a result."""

import json

import pytest
from harness.crew import Crew
from harness.provider import Answer

pytestmark = pytest.mark.stores("sqlite")
crew = Crew()

CONFIG = """
[agents."@plan"]
allow_tools = ["refund"]
"""
SENT = []


@crew.agent
async def mailer(ctx, input):
    SENT.append(input)


def calling(agent, input="${{ input }}"):
    return {"steps": {"a": {"agent": agent, "input": input}}, "output": "${{ steps.a.output }}"}


def numbers(count):
    return [{"input": number, "expect": number} for number in range(count)]


@pytest.fixture
def run(node, tmp_path):
    def run(*arguments, code=0, **files):
        for name, content in files.items():
            (tmp_path / f"{name}.yaml").write_text(json.dumps(content))
        return node.cli(*arguments, code=code, cwd=tmp_path)

    return run


def test_a_misspelt_stand_in_does_not_let_the_agent_run(run):
    plan = {"steps": {"group": calling("mailer")}}
    suite = {"plan": "plan.yaml", "tools": {"mailler": "sent"}, "cases": [{"input": "hello"}]}
    against = ["--agent", "echo", "--against", "plan.yaml"]

    assert 'did you mean "mailer"?' in run("eval", "suite.yaml", code=2, suite=suite, plan=plan).stderr
    assert 'did you mean "mailer"?' in run("eval", "suite.yaml", *against, code=2).stderr
    run("eval", "suite.yaml", suite={**suite, "tools": {"mailer": 1, "mailler": 2, "unrelated": 3}})
    assert SENT == []

    run("eval", "suite.yaml", suite={**suite, "real_tools": ["mailer"]})
    assert SENT == ["hello"]


def test_a_case_that_must_fail_does_not_pass_because_isolation_stopped_a_tool(run, shared_rig, node):
    shared_rig.raw_worker(node, {"refund": {"tool": True, "input_schema_json": '{"type": "object"}'}})
    plan = {"steps": {"a": {"tool": "refund", "input": {}}}}
    suite = {"plan": "plan.yaml", "cases": [{"name": "too late", "status": "failed"}]}

    shown = run("eval", "suite.yaml", code=1, suite=suite, plan=plan).stdout

    assert "ERROR too late" in shown and "give the tool a stand-in" in shown


def test_errors_are_shown_for_both_plans_and_errors_alone_are_no_pass(run):
    suite = {"plan": "plan.yaml", "cases": numbers(2)}
    command = ["eval", "suite.yaml", "--against", "old.yaml"]

    shown = run(*command, suite=suite, plan=calling("echo"), old=calling("broken")).stdout

    assert "ERROR in 2 of 2 runs of old.yaml" in shown and "out of order" in shown
    assert "every run ended in an error" in run(*command, code=1, plan=calling("broken")).stderr


@pytest.mark.parametrize(("cases", "verdict"), [(4, "cannot tell"), (5, "better")])
def test_a_verdict_needs_five_cases(run, cases, verdict):
    files = {"suite": {"agent": "echo", "cases": numbers(cases)}, "old": calling("echo", "wrong")}

    assert f"quality   {verdict}:" in run("eval", "suite.yaml", "--against", "old.yaml", **files).stdout


def test_no_result_is_written_over_cases(run, tmp_path):
    more = tmp_path / "more.jsonl"
    more.write_text('{"input": 7}\n')
    suite = {"agent": "echo", "cases": [*numbers(5), "more.jsonl"]}

    for command in [
        ["improve", "suite.yaml", "--budget", "usd=1", "--output", "./suite.yaml"],
        ["eval", "suite.yaml", "--save-baseline", "more.jsonl"],
        ["eval", "suite.yaml", "--junit", "suite.yaml"],
    ]:
        assert "holds cases" in run(*command, code=2, suite=suite).stderr
        assert json.loads((tmp_path / "suite.yaml").read_text()) == suite
    assert more.read_text() == '{"input": 7}\n'
    for _ in range(2):
        run("eval", "suite.yaml", "--save-baseline", "base.json", "--junit", "results.xml")


def test_a_rewritten_prompt_that_cannot_run_is_explained_in_a_line(run, models, monkeypatch):
    monkeypatch.setattr(models, "answer", Answer("Say ${{ input }}"))
    plan = {**calling("own"), "agents": {"own": {"model": "small", "max_tokens": 50}}}
    command = ["improve", "suite.yaml", "--budget", "usd=1", "--output", "better.yaml", "--rounds", "1"]

    said = run(*command, suite={"plan": "plan.yaml", "cases": numbers(3)}, plan=plan).stderr

    assert "not tried, as the plan cannot run: line 1: a prompt is plain text" in said
