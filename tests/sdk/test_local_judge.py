"""`python -m ripieno.judge` as an agent of a real server."""

import os
import sys

import pytest
from harness.environment import ROOT
from harness.server import output_of
from harness.waiting import until

from scripts.environments import python_with

pytestmark = pytest.mark.stores("sqlite")

PLAN = {"steps": {"ask": {"agent": "judge", "input": "${{ input }}"}}, "output": "${{ steps.ask.output }}"}
ON_A_STAND_IN = """
from ripieno.judge.__main__ import serve
from ripieno.judge._verdicts import Scores

class Literal:
    def fits(self, pair):
        return True

    def score(self, pairs):
        return {pair: Scores(float(pair.claim in pair.premise), 0) for pair in pairs}

serve(Literal(), "stand-in")
"""
WITHOUT_TORCH = (
    "import runpy, sys; sys.modules['torch'] = None; runpy.run_module('ripieno.judge', run_name='__main__')"
)


def ask(rig, command, claims):
    server = rig.server()
    judge = rig.process(
        *command, env={**server.client_env, "HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}
    )
    until(lambda: "judge" in server.agents() or not judge.running, timeout=900)
    assert judge.running, judge.stderr
    task = server.submit(
        PLAN, {"claims": [{"text": text, "passages": passages} for text, passages in claims]}
    )
    answer = output_of(server.wait(task, timeout=300))
    assert judge.terminate() == 0
    return [(each["supported"], each["passage"]) for each in answer["verdicts"]]


def test_the_agent_answers_with_a_verdict_for_each_claim(rig):
    claims = [("天气很好", ["It rained.", "今天天气很好。"]), ("It snowed.", ["It rained."]), ("It is.", [])]
    verdicts = ask(rig, [sys.executable, "-c", ON_A_STAND_IN], claims)
    assert verdicts == [(True, 1), (False, None), (False, None)]


def test_without_the_extra_it_says_how_to_install_that(rig):
    judge = rig.process(sys.executable, "-c", WITHOUT_TORCH)
    assert judge.wait() == 1
    assert (
        judge.stderr == "error: torch is missing. In a checkout, run: pip install './clients/python[judge]'\n"
    )


@pytest.fixture(scope="module")
def python():
    """JUDGE_PYTHON names an interpreter that has the extra already, which saves a large download."""
    return os.environ.get("JUDGE_PYTHON") or python_with(
        ROOT / "tests/sdk/judge.txt", "--editable", f"{ROOT}/clients/python[judge]"
    )


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_default_model_judges_english_and_chinese(rig, python):
    english = ["The product was launched in May.", "Acme opened a plant in Oslo last year."]
    chinese = ["公司第三季度售出了一千台设备。", "公司在上海开设了办事处。"]
    long = "The weather was mild that day. " * 90 + english[1]
    expected = [
        ("Acme has a factory in Oslo.", english, 1),
        ("The product is high-end.", english, None),
        ("Acme did not open a plant.", english, None),
        ("公司在上海设有办公室。", chinese, 1),
        ("公司即将破产。", chinese, None),
        ("该产品于五月推出。", english, 0),
        ("Acme has a factory in Oslo.", [long], 0),
    ]
    verdicts = ask(rig, [python, "-m", "ripieno.judge"], [(text, passages) for text, passages, _ in expected])
    assert verdicts == [(passage is not None, passage) for _, _, passage in expected]


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_a_folder_with_another_kind_of_model_is_refused(rig, python):
    config = rig.write("config.json", '{"model_type": "bert", "id2label": {"0": "sad", "1": "glad"}}')
    judge = rig.process(python, "-m", "ripieno.judge", "--model", config.parent)
    assert judge.wait(timeout=300) == 1
    assert "it needs a class named 'entailment', and has sad, glad" in judge.stderr
