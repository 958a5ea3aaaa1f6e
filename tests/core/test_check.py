"""`ripieno check`, which needs no server, and the RPC behind the same checks."""

import json

import pytest
from harness.process import cli

pytestmark = pytest.mark.stores("sqlite")

FAULTY = """\
name: faulty
steps:
  translate:
    agent: translator
    retrys: 1
    input: {text: ${{ input.text }}}
  summarize:
    agent: summarizer
    input: ${{ steps.translat.output }}
  hen: {value: 1, after: egg}
  egg: {value: "${{ steps.hen.output }}"}
  egg: {value: 2}
  sum:
    value: ${{ 1 + }}
"""

# The line of each problem in FAULTY, and words that its message or suggestion has.
PROBLEMS = [
    (5, ["unknown key", "retrys", '"retries"']),
    (6, ["quotes"]),
    (9, ["steps.translat", 'did you mean "translate"']),
    (10, ["cycle", "hen", "egg"]),
    (12, ["duplicate", "egg"]),
    (14, ["bad expression"]),
]

BOUNDED = """\
steps:
  each:
    for_each: [a, b, c]
    agent: writer
    retries: 4
    budget: {tokens: 700, usd: 0.25, calls: 9}
"""


@pytest.fixture
def check(tmp_path):
    def run(plan, *flags, code):
        (tmp_path / "plan.yaml").write_text(plan, "utf-8")
        return cli(*flags, "check", "plan.yaml", cwd=tmp_path, code=code)

    return run


def test_check_shows_every_problem_at_once_with_its_line_excerpt_and_suggestion(check):
    report = check(FAULTY, code=2).stderr

    for line, words in PROBLEMS:
        expected = [f"plan.yaml:{line}:", FAULTY.split("\n")[line - 1].strip(), *words]
        assert [text for text in expected if text not in report] == []


def test_check_prints_problems_as_json(check):
    problems = json.loads(check(FAULTY, "--json", code=2).stdout)["problems"]

    assert [problem["line"] for problem in problems] == [line for line, _ in PROBLEMS]


def test_the_server_reports_the_same_problems(node):
    reply = node.api.CheckPlan(plan=FAULTY)

    assert not reply.HasField("worst_case")
    for problem, (line, words) in zip(reply.problems, PROBLEMS, strict=True):
        assert problem.line == line
        assert [word for word in words if word not in f"{problem.message} {problem.suggestion}"] == []
    assert reply.problems[0].column == 5


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        ("", "empty"),
        ("steps: [", "not valid YAML"),
        ("steps:\n\ta: {value: 1}", "not valid YAML: tab"),
        ("name: nothing", "at least one"),
        ("steps: {a: {input: 1}}", "does nothing"),
        ("steps: {a: {agent: x, value: 1}}", "both"),
        ("steps: {a-b: {value: 1}}", "a-b"),
        ("steps: {a: {value: 1, after: a}}", "cycle"),
        ("steps: {a: {steps: {a: {value: 1}}}}", "shadows"),
        ("steps: {a: {steps: {b: {value: 1}}}, c: {value: '${{ steps.b.output }}'}}", "does not exist"),
        ("steps: {a: {value: '${{ item }}'}}", "for_each"),
        ("steps: {a: {agent: x, concurrency: 2}}", "for_each"),
        ("steps: {a: {agent: x, when: input.go}}", "one expression"),
        ("steps: {a: {agent: x, timeout: soon}}", "timeout"),
        ("steps: {a: {agent: x, priority: urgent}}", "low, normal, high"),
        ("steps: {a: {agent: x, budget: {dollars: 1}}}", "dollars"),
        ("steps: {a: {agent: x, output_schema: {type: integr}}}", "JSON Schema"),
    ],
)
def test_check_names_the_mistake(check, plan, words):
    assert words in check(plan, code=2).stderr


def test_check_prints_the_worst_case_of_a_sound_plan(check):
    worst = json.loads(check(BOUNDED, "--json", code=0).stdout)["worstCase"]

    assert worst == {"attempts": "15", "spend": {"tokens": "2100", "nanoUsd": "750000000", "calls": "27"}}
    report = check(BOUNDED, code=0).stdout.replace(",", "")
    assert [figure for figure in ["15", "2100", "0.75", "27"] if figure not in report] == []


def test_check_names_the_step_that_nothing_bounds(check):
    assert '"spender"' in check("steps: {spender: {agent: x}}", code=0).stdout


def test_check_of_a_missing_file_names_it(tmp_path):
    assert "absent.yaml" in cli("check", "absent.yaml", cwd=tmp_path, code=2).stderr
