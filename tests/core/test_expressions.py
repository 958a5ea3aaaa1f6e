"""Expressions, and the YAML round them."""

import json

import pytest
from harness.api import pb, refusal
from harness.server import output_of

pytestmark = pytest.mark.stores("sqlite")

INPUT = {"n": 2, "text": "a b", "list": [1, "x"], "none": None, "名": "你好"}


def value_plan(value):
    return {"steps": {"a": {"value": value}}, "output": "${{ steps.a.output }}"}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("${{ input.n * 2 }}", 4),
        ("${{ input.list }}", [1, "x"]),
        ("${{ input.n > 1 }}", True),
        ("${{ input.none }}", None),
        ("${{ input.名 }}", "你好"),
        ({"deep": [{"er": "${{ input.n }}"}]}, {"deep": [{"er": 2}]}),
        ("${{ input.text }}: ${{ input.none }} ${{ input.n > 1 }} ${{ ['x'] }}", 'a b: null true ["x"]'),
        ("${% for x in input.list %}<${{ x }}>${% endfor %}${# unseen #}", "<1><x>"),
        ("${{ input.text[:1] }}", "a"),
        ("<${{ input.list[1:][0][::-1] | default(7) }}>", "<x>"),
        ("${{ [{'a': 1}, 2][input.n - 1:] }}", [2]),
        ("${{ input.gone | default(7) }}", 7),
        ("${{ input.none | default(7) }}", 7),
        ("${{ input.none.field | default(7) }}", 7),
        ("${{ input.text | upper | split(' ') }}", ["A", "B"]),
    ],
)
def test_a_value_is_computed_in_the_server(node, value, expected):
    assert node.output(value_plan(value), INPUT) == expected


@pytest.mark.parametrize("value", ["${{ input.gone }}", "${{ input.none.field }}", "say ${{ input.gone }}"])
def test_something_missing_fails_the_step_and_names_the_expression(node, value):
    task = node.run(value_plan(value), INPUT)

    assert (task.status, task.error.code) == (pb.TASK_STATUS_FAILED, "expression_error")
    assert value in task.error.message


def test_expressions_see_the_id_of_the_task(node):
    task = node.run(value_plan("${{ task.id }}"))

    assert output_of(task) == task.task_id


def test_literal_braces_and_expressions_in_data_arrive_unchanged(node, worker):
    plan = """
    steps:
      a:
        agent: echo
        input: 'Answer as {"a": {"b": 1}} or {{ this }} {% that %}: ${{ input }}'
      b:
        agent: echo
        input: ["${{ steps.a.output }}", "again ${{ steps.a.output }}"]
    output: ${{ steps.b.output }}
    """
    data = "${{ input }} ${% broken"
    prompt = 'Answer as {"a": {"b": 1}} or {{ this }} {% that %}: ' + data

    assert node.output(plan, data) == [prompt, f"again {prompt}"]


def test_a_plan_reads_as_yaml_1_2_with_a_bom_crlf_anchors_and_merge_keys(node):
    lines = [
        "\ufeffsteps:",
        "  a:",
        "    value: &base {country: no, switch: on, version: 1.10, day: 2024-03-05}",
        "  b:",
        "    value:",
        "      <<: *base",
        "      switch: off",
        "output: ${{ steps.b.output }}",
    ]
    task = node.run("\r\n".join(lines))

    assert output_of(task) == {"country": "no", "switch": "off", "version": 1.1, "day": "2024-03-05"}


def test_a_plan_may_be_json(node):
    plan = json.dumps({"steps": {"步": {"value": "🙂 ${{ input }}"}}}, indent="\t")

    assert node.output(plan, 1) == {"步": "🙂 1"}


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        ("steps:\n  a: {value: 1}\n  a: {value: 2}\n", ["line 3", "duplicate"]),
        ("steps:\n  a:\n    agent: echo\n    retrys: 1\n", ["line 4", "retrys", "retries"]),
    ],
)
def test_a_duplicate_step_or_a_misspelt_key_is_refused_with_its_line(node, plan, words):
    refused = refusal(node.submit, plan, task_id="never")

    assert (refused.code, refused.reason) == ("INVALID_ARGUMENT", "INVALID_PLAN")
    assert [word for word in words if word not in refused.message] == []
    assert refusal(node.task, "never").code == "NOT_FOUND"
