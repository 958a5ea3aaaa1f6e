"""Users' JSON comes back as it was sent, and its size is bounded and paid for once."""

import json

import pytest
from harness.api import pb, refusal
from harness.server import output_of

ACROSS = """
steps:
  a: {agent: python, input: "${{ input }}"}
  b: {agent: go, input: "${{ steps.a.output }}"}
output: ${{ steps.b.output }}
"""

LIMIT = 100_000


@pytest.fixture(scope="module")
def node(shared_rig):
    server = shared_rig.server(f"[limits]\npayload_bytes = {LIMIT}")
    for language in ["python", "go"]:
        shared_rig.worker(server, [language], language=language)
    return server


def one_step(agent):
    return {"steps": {"a": {"agent": agent, "input": "${{ input }}"}}}


def test_integers_are_exact_from_python_to_go_the_log_and_the_command_line(node):
    numbers = [1, 9007199254740993, -(2**63), 10**30]
    exact = json.dumps(numbers).replace(" ", "")

    task = node.run(ACROSS, numbers)

    texts = [task.output_json, node.cli("task", "wait", task.task_id).stdout]
    texts += [event.output.json for event in node.events(task.task_id, "step.succeeded", "task.succeeded")]
    assert ["".join(text.split()) for text in texts] == [exact] * 5
    stored = [text for line in node.audit(task.task_id) for text in line.get("payloads", {}).values()]
    assert exact in [text.replace(" ", "") for text in stored]


def test_json_text_passes_through_the_server_byte_for_byte(shared_rig, node):
    text = '{"z": 1.10,  "a": [1e2, -0.0, "\\u4f60好\\u0000"], "m": 12345678901234567890123}'
    raw = shared_rig.raw_worker(node, ["copier"])
    plan = {**one_step("copier"), "output": "${{ steps.a.output }}"}
    task_id = node.submit(plan, input_json=text)

    assignment = raw.take()
    raw.answer(assignment, output_json=assignment.input_json)

    assert assignment.input_json == node.wait(task_id).output_json == text


def test_a_nul_in_an_output_or_an_error_is_kept_and_harms_no_other_task(node, language):
    inputs = [{"k\0": "a\0b"}, {"fail": "a\0b", "fatal": True}, "plain"]
    ids = [node.submit(one_step(language), input, metadata={"m": "\0"}) for input in inputs]

    with_nul, failed, beside = (node.wait(task_id) for task_id in ids)

    assert output_of(with_nul) == {"a": {"k\0": "a\0b"}}
    assert "a\0b" in failed.error.message
    assert "a\0b" in node.event(failed.task_id, "attempt.failed").error.message
    assert output_of(beside) == {"a": "plain"}
    assert not node.api.VerifyAudit().flaws


@pytest.mark.parametrize("padding", ["", "x", "xx"])
def test_a_long_chinese_error_is_shortened_between_characters(node, language, padding):
    task = node.run(one_step(language), {"fail": padding + "错误🙂" * 3000, "fatal": True})

    for error in [
        task.error,
        node.event(task.task_id, "attempt.failed").error,
        node.steps(task.task_id)["a"].error,
    ]:
        assert "错误🙂" * 10 in error.message
        assert "\ufffd" not in error.message
        assert len(error.message.encode()) < 17 * 1024


def test_an_output_at_the_limit_passes_and_one_over_it_fails_once(node, language):
    plan = {**one_step(language), "output": "${{ steps.a.output }}"}
    workers = node.agents()[language].workers

    over = node.run(plan, {"output_bytes": LIMIT + 1})
    at = node.run(plan, {"output_bytes": LIMIT})

    assert over.error.code == "limit_exceeded"
    message = over.error.message.replace(",", "")
    assert [word for word in [str(LIMIT + 1), str(LIMIT), "payload_bytes"] if word not in message] == []
    assert node.steps(over.task_id)["a"].attempts == 1
    assert len(at.output_json) == LIMIT
    assert node.agents()[language].workers == workers


def test_an_oversized_output_that_is_sent_anyway_fails_its_step_and_spares_the_stream(shared_rig, node):
    raw = shared_rig.raw_worker(node, {"careless": {"slots": 2}})
    large, small = node.submit(one_step("careless")), node.submit(one_step("careless"))

    raw.succeed(raw.take(), "x" * LIMIT)
    raw.succeed(raw.take(), "x")

    assert node.wait(large).error.code == "limit_exceeded"
    assert output_of(node.wait(small)) == {"a": "x"}
    assert (len(raw.assignments), raw.ended) == (2, None)


def test_small_outputs_that_join_into_an_oversized_input_fail_that_step_once(node):
    plan = """
    steps:
      parts: {for_each: [1, 2, 3], agent: go, input: {output_bytes: 40000}}
      merge: {agent: go, input: "${{ steps.parts.output }}"}
    """
    task = node.run(plan)

    assert task.error.code == "limit_exceeded"
    message = task.error.message.replace(",", "")
    assert [word for word in ["merge", "120004", str(LIMIT), "payload_bytes"] if word not in message] == []
    steps = node.steps(task.task_id)
    assert (steps["parts"].status, steps["merge"].attempts) == (pb.STEP_STATUS_SUCCEEDED, 0)


def test_a_large_payload_shows_as_a_preview_and_is_fetched_by_its_digest(node):
    text = json.dumps("长" * 5000, ensure_ascii=False)
    task = node.run(one_step("go"), input_json=text)

    shown = node.steps(task.task_id)["a"].input

    assert (shown.json, shown.size_bytes) == ("", len(text.encode()))
    assert shown.preview and text.startswith(shown.preview.rstrip("…"))
    assert node.api.GetPayload(task_id=task.task_id, digest=shown.digest).json == text
    other = node.run(one_step("go"), input_json=text)
    assert refusal(node.api.GetPayload, task_id=other.task_id, digest=shown.digest).code == "NOT_FOUND"


def test_an_input_passed_a_thousand_times_is_stored_once_and_pages_stay_small(rig, server):
    raw = rig.raw_worker(server, {"reader": {"slots": 50}})
    plan = "steps: {each: {for_each: '${{ range(1000) | list }}', agent: reader, input: '${{ input }}'}}"
    task_id = server.submit(plan, "x" * 100_000)
    # Outputs just small enough to be shown whole make the largest pages.
    for _ in range(1000):
        raw.send(results=[{"attempt_id": raw.take().attempt_id, "output_json": json.dumps("y" * 4090)}])
    assert server.wait(task_id).status == pb.TASK_STATUS_SUCCEEDED

    assert rig.store.sql("SELECT count(*) FROM payloads")[0][0] < 10
    assert rig.store.sql("SELECT sum(length(body)) FROM events")[0][0] < 2_000_000
    server.api = server.connect(options={"grpc.max_receive_message_length": 4 * 1024 * 1024})
    assert len(server.steps(task_id)) == 1001
    assert len(server.events(task_id, "step.succeeded")) == 1001
    assert len(server.audit(task_id)) == len(server.events(task_id))
