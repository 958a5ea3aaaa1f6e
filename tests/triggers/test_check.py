"""Mistakes in triggers are found before the plan is stored."""

import json

import pytest
from harness.process import cli

MISTAKES = {
    "{cron: '0 25 * * *'}": 'the cron line "0 25 * * *" cannot be read',
    "{cron: '0 7 * *'}": "needs 5 fields",
    "{cron: '0 0 7 * * *'}": "and has 6",
    "{cron: '0 0 30 2 *'}": "never comes",
    "{cron: '0 7 * * *', timezone: Asia/Shangai}": 'did you mean "Asia/Shanghai"',
    "{cron: '0 7 * * *', timezone: ../../etc/localtime}": "there is no time zone",
    "{cron: '0 7 * * *', timezone: Asia/Beijing}": "a name such as Asia/Shanghai",
    "{cron: '0 7 * * *', timezone: CST}": "a name such as Asia/Shanghai",
    "{cron: '*/90 * * * *'}": "a step of 90 in a field of 60 values",
    "{cron: '0 7\uff0c19 * * *'}": "not an ASCII character",
    "{cron: '@every 5m'}": "under the key every",
    "{every: 1M}": "cannot count months",
    "{every: 1month}": "cannot count months",
    "{cron: '0 7 * * *', every: 1h}": "exactly one of",
    "{input: 1}": "exactly one of",
    "{every: 1500ms}": "whole number of seconds",
    "{every: 0s}": "1s or more",
    "{every: 1h, timezone: UTC}": "it goes with cron",
    "{every: 1h, overlap: queu}": 'did you mean "queue"',
    "{every: 1h, when: true}": "it goes with topic",
    "{every: 1h, input: '${{ input }}'}": "has no expressions",
    "{every: 1h, input: 7}": "does not match input_schema",
    "{topic: a/b}": "contains '/'",
    "{topic: a, overlap: skip}": "it goes with cron or every",
    "{topic: a, when: '${{ steps.a.output }}'}": "means nothing here",
    "{topic: a, when: input.total > 1}": "must be true, false or one expression",
}


@pytest.mark.parametrize(("trigger", "message"), MISTAKES.items())
def test_check_names_the_mistake_and_its_line(tmp_path, trigger, message):
    text = f"name: p\ninput_schema: {{type: object}}\nsteps: {{a: {{value: 1}}}}\ntriggers:\n  - {trigger}\n"
    (tmp_path / "plan.yaml").write_text(text)

    result = cli("--json", "check", "plan.yaml", cwd=tmp_path, code=2)

    problem = json.loads(result.stdout)["problems"][0]
    assert message in f"{problem['message']} {problem.get('suggestion')}"
    assert problem["line"] == 5


@pytest.mark.parametrize("name", ["", "name: " + "n" * 81])
def test_a_plan_with_triggers_needs_a_name_that_leaves_room_for_the_time(tmp_path, name):
    (tmp_path / "plan.yaml").write_text(f"{name}\nsteps: {{a: {{value: 1}}}}\ntriggers: {{every: 1h}}")

    assert "needs a name" in cli("--json", "check", "plan.yaml", cwd=tmp_path, code=2).stdout
