"""Schemas of plans, steps and agents, and the feedback that a miss gives."""

import json

import pytest
from harness.api import refusal
from harness.server import output_of

pytestmark = pytest.mark.stores("sqlite")

COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


def step(agent, **keys):
    return {"steps": {"a": {"agent": agent, "input": "${{ input }}", "backoff": "1ms", **keys}}}


def test_an_input_that_misses_the_plans_schema_starts_no_task(node):
    plan = {"input_schema": COUNT, "steps": {"a": {"value": "${{ input.count }}"}}}

    refused = refusal(node.submit, plan, {"count": "three"}, task_id="counted")

    assert (refused.code, refused.reason) == ("INVALID_ARGUMENT", "INVALID_INPUT")
    assert "/count" in refused.message and "integer" in refused.message
    assert node.output(plan, {"count": 3}, task_id="counted") == {"a": 3}


def test_an_output_that_misses_the_steps_schema_is_retried_with_feedback(shared_rig, node, language):
    worker = shared_rig.worker(node, [language], language=language)
    task = node.run(step(language, output_schema=COUNT), {"outputs": [{"count": "three"}, {"count": 3}]})

    assert output_of(task) == {"a": {"count": 3}}
    first, second = (record["feedback"] for record in worker.started(task.task_id))
    assert first is None
    assert second["output"] == {"count": "three"}
    [issue] = second["issues"]
    assert issue["item"] == "/count" and "integer" in issue["detail"]


def test_an_output_that_never_fits_fails_the_step_after_its_retries(node, worker):
    task = node.run(step("echo", output_schema=COUNT), {"total": 3})

    assert task.error.code == "invalid_output"
    assert "count" in task.error.message
    assert len(worker.started(task.task_id)) == 3


@pytest.mark.parametrize("kind", [{"value": {"count": "x"}}, {"steps": {"count": {"value": "x"}}}])
def test_the_output_of_a_value_or_a_group_is_checked_too(node, kind):
    task = node.run({"steps": {"a": {**kind, "output_schema": COUNT}}})

    assert task.error.code == "invalid_output"


def test_an_input_that_misses_the_agents_schema_never_reaches_the_worker(shared_rig, node):
    raw = shared_rig.raw_worker(node, {"picky": {"input_schema_json": json.dumps(COUNT)}})

    task = node.run(step("picky"), {"count": "three"})
    node.submit(step("picky"), {"count": 3})

    assert task.error.code == "invalid_input"
    assert "/count" in task.error.message
    assert json.loads(raw.take().input_json) == {"count": 3}


def test_an_output_must_fit_the_agents_schema_as_well_as_the_steps(shared_rig, node):
    raw = shared_rig.raw_worker(node, {"counter": {"output_schema_json": json.dumps(COUNT)}})
    task_id = node.submit(step("counter", output_schema={"required": ["unit"]}))

    raw.succeed(raw.take(), {"unit": "words"})
    second = raw.take()
    raw.succeed(second, {"count": 3})
    third = raw.take()
    raw.succeed(third, {"count": 3, "unit": "words"})

    assert "count" in json.loads(second.feedback_json)["issues"][0]["detail"]
    assert "unit" in json.loads(third.feedback_json)["issues"][0]["detail"]
    assert output_of(node.wait(task_id)) == {"a": {"count": 3, "unit": "words"}}


def test_an_output_that_is_not_json_is_retried_with_feedback(shared_rig, node):
    raw = shared_rig.raw_worker(node, ["garbled"])
    task_id = node.submit(step("garbled"))

    raw.answer(raw.take(), output_json='{"unfinished": ')
    retry = raw.take()
    raw.succeed(retry, "whole")

    assert json.loads(retry.feedback_json)["issues"]
    assert node.event(task_id, "attempt.failed").error.code == "invalid_output"
    assert output_of(node.wait(task_id)) == {"a": "whole"}


def test_an_agent_with_an_unusable_schema_is_refused_at_its_hello(shared_rig, node):
    raw = shared_rig.raw_worker(node, {"confused": {"input_schema_json": '{"type": "integr"}'}})

    assert raw.ended.code == "INVALID_ARGUMENT"
    assert "confused" in raw.ended.message
