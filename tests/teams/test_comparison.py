"""A suite's judge, `ignore`, and `eval --against`."""

import json

import pytest
from harness.crew import Crew
from harness.provider import Answer

# The command line does all of this.
pytestmark = pytest.mark.stores("sqlite")
crew = Crew()


@crew.agent
async def stamper(ctx, input):
    return {"text": input, "file": ctx.task_id, "items": [{"id": ctx.task_id, "n": 1}]}


@crew.agent
async def talker(ctx, input):
    await ctx.chat("small", [{"role": "user", "content": "hi"}])
    return input


@crew.agent
async def grader(ctx, input):
    await ctx.chat("small", [{"role": "user", "content": "hi"}])
    rude = "!" in input["output"]
    return {"issues": [{"item": next(iter(input["checklist"])), "detail": "it shouts"}] if rude else []}


@pytest.fixture
def evaluate(node, tmp_path):
    def run(suite, *flags, code=0, **plans):
        for name, plan in plans.items():
            (tmp_path / f"{name}.yaml").write_text(json.dumps(plan))
        (tmp_path / "suite.yaml").write_text(suite if isinstance(suite, str) else json.dumps(suite))
        flags = [tmp_path / flag if flag.endswith((".yaml", ".json")) else flag for flag in flags]
        return node.cli("eval", tmp_path / "suite.yaml", *flags, code=code)

    return run


def giving(output, agent="echo"):
    return {"steps": {"a": {"agent": agent, "input": output}}, "output": "${{ steps.a.output }}"}


NUMBERS = {"plan": "new.yaml", "cases": [{"name": f"n{n}", "input": n, "expect": n} for n in range(12)]}
RIGHT, HALF = giving("${{ input }}"), giving("${{ input if input < 4 else -1 }}", "talker")


def test_a_plan_that_passes_more_for_less_is_better_and_the_other_way_round_fails_the_run(evaluate):
    found = json.loads(evaluate(NUMBERS, "--against", "old.yaml", "--json", new=RIGHT, old=HALF).stdout)
    quality, cost = found["comparison"]["quality"], found["comparison"]["cost"]

    assert (quality["verdict"], quality["before"], quality["after"]) == ("better", 4 / 12, 1)
    assert 0 < quality["low"] < 8 / 12 < quality["high"] <= 1
    assert (cost["verdict"], cost["before"], cost["after"]) == ("better", 20_000, 0)
    assert [case["name"] for case in found["comparison"]["changed"]] == [f"n{n}" for n in range(4, 12)]

    done = evaluate(NUMBERS, "--against", "old.yaml", code=1, new=HALF, old=RIGHT)

    assert "WORSE n4; passed 100% → 0%\n  output: 4 → -1\n" in done.stdout
    assert "quality   worse: 100% → 33.3% passed; -66.7 points (95% interval: -" in done.stdout
    assert "the quality is worse" in done.stderr


def test_a_plan_cannot_be_told_from_itself_and_its_failures_do_not_fail_the_run(evaluate):
    done = evaluate(NUMBERS, "--against", "new.yaml", "--repeat", "2", new=HALF)

    assert "12 cases, 0 changed" in done.stdout
    assert "quality   cannot tell" in done.stdout and "cost      cannot tell" in done.stdout


def test_a_changed_text_is_shown_by_its_words_in_any_script(evaluate):
    filler = "and so on " * 30
    old = {"en": f"{filler}The fee is 10 dollars a month. {filler}", "zh": "每月的费用是十元。", "n": [1, 2]}
    new = {
        "en": f"{filler}The fee is 12 dollars a month. {filler}",
        "zh": "每年的费用是十元。\x1b",
        "n": [1, 3],
    }
    suite = {"plan": "new.yaml", "cases": [{"name": "fee"}]}

    shown = evaluate(suite, "--against", "old.yaml", new=giving(new), old=giving(old)).stdout

    assert (
        "CHANGED fee\n  output.en: …and so on The fee is [-10 -]{+12 +}dollars a month. and so …\n" in shown
    )
    assert "  output.zh: 每[-月-]{+年+}的费用是十元。{+\\u{1b}+}\n  output.n[1]: 2 → 3\n" in shown


def test_ignored_parts_count_in_no_comparison(evaluate):
    case = {"input": "a", "expect": {"text": "a", "file": "then", "items": [{"id": "then", "n": 1}]}}
    suite = {"agent": "stamper", "cases": [case], "ignore": ["output.file", "output.items[*].id"]}
    evaluate(suite, "--save-baseline", "base.json")

    flags = ["--baseline", "base.json", "--max-drift", "0", "--against", "old.yaml"]
    assert "0 changed" in evaluate(suite, *flags, old=giving("${{ input }}", "stamper")).stdout
    assert "output.file" in evaluate({**suite, "ignore": []}, code=1).stdout
    assert "write a path such as" in evaluate({**suite, "ignore": ["file"]}, code=2).stderr


def test_a_judge_fails_a_case_by_its_checklist_and_is_paid_for_apart(evaluate):
    cases = [{"input": "fine"}, {"input": "no!"}, {"input": "wrong", "expect": "right"}]
    suite = {
        "agent": "echo",
        "judge": {"agent": "grader", "checklist": {"calm": "It is calm."}},
        "cases": cases,
    }

    report = json.loads(evaluate(suite, "--json", code=1).stdout)

    assert [case["runs"][0]["outcome"] for case in report["cases"]] == ["passed", "failed", "failed"]
    assert report["cases"][1]["runs"][0]["problems"] == ["the judge objects: calm: it shouts"]
    assert (report["totals"]["calls"], report["totals"]["judge"]["calls"]) == (0, 2)


def test_a_judge_that_fails_passes_nothing(evaluate):
    suite = {"agent": "echo", "judge": {"agent": "broken", "checklist": ["Calm."]}, "cases": [{"input": 1}]}

    assert "the judge failed: agent_error" in evaluate(suite, code=1).stdout
    assert "either an `agent`" in evaluate({**suite, "judge": {"checklist": ["Calm."]}}, code=2).stderr


@pytest.mark.parametrize("judge", [{"model": "small"}, {"agent": "own"}])
def test_a_judge_may_be_a_model_or_a_prompt_agent_of_the_plan(evaluate, models, judge):
    plan = {**giving("你好"), "agents": {"own": {"model": "small", "prompt": "Be strict."}}}
    models.script(Answer('{"issues": [{"item": "It is in English.", "detail": "Chinese"}]}'))
    suite = {"plan": "new.yaml", "judge": {**judge, "checklist": ["It is in English."]}, "cases": [{}]}

    assert "It is in English.: Chinese" in evaluate(suite, code=1, new=plan).stdout
    system, asked = (message["content"] for message in models.calls[-1].body["messages"])
    assert ("Be strict." in system) == ("agent" in judge)
    assert json.loads(asked)["output"] == "你好"
