"""What a prompt agent sends its model, and which replies it takes for an answer."""

import json
import sys
from pathlib import Path

import pytest
from harness.api import pb
from harness.crew import Crew, failure
from harness.provider import Answer

pytestmark = pytest.mark.stores("sqlite")

crew = Crew()
crew.agent(lambda ctx, input: "译文", name="翻译")
crew.agent(lambda ctx, input: "校样", name="校对")


@crew.agent
async def looper(ctx, input):
    messages = [{"role": "user", "content": "Is it raining?"}]
    tools = [{"type": "function", "function": {"name": "look"}}]
    while (reply := await ctx.chat("claude", messages, tools=tools)).tool_calls:
        messages.append(reply.message)
        messages += [
            {"role": "tool", "tool_call_id": call["id"], "content": "dry"} for call in reply.tool_calls
        ]
    return reply.text


SHED = json.dumps([sys.executable, str(Path(__file__).with_name("toolshed.py"))])
VERDICT = "output_schema: {type: object, required: [approve], properties: {approve: {type: boolean}}}"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@pytest.fixture(scope="module")
def node(shared_rig, models):
    config = models.config() + models.config("claude", name="claude", api="anthropic")
    config += models.config("responder", name="responder", provider_keys="responses_api = true")
    config += f"""
        [tools.shed]
        command = {SHED}
        [tools.down]
        command = {json.dumps([sys.executable, "-c", "raise SystemExit(1)"])}
        [agents.solo]
        allow_tools = ["shed.*", "down.*"]
    """
    server = shared_rig.server(config)
    shared_rig.enter_context(crew.serving(server))
    return server


@pytest.fixture(autouse=True)
def forget_calls(models):
    models.calls.clear()


def solo(agent="", step="", model="small"):
    return f"""
        agents:
          solo: {{model: {model}, prompt: Help., {agent}}}
        steps:
          a: {{agent: solo, input: "${{{{ input }}}}", backoff: 1ms, {step}}}
        output: ${{{{ steps.a.output }}}}
    """


def calling(name, **arguments):
    return Answer("", tool_calls=[{"name": name, "arguments": arguments}])


@pytest.mark.parametrize(
    "text",
    [
        '```json\n{"approve": true}\n```\nOn reflection:\n{"approve": false}',
        '{"approve": true} or [see below] rather {"approve": false}',
        '```json\n{"approve": true}\n```\nFinal: {"approve": False}',
        '```json\n{"approve": true}\n```\nFinal:\n```json\n{"approve": "no"}\n```',
    ],
)
def test_a_draft_beside_a_different_final_value_is_retried(desk, models, text):
    models.script(Answer(text), Answer('{"approve": false}'))
    assert desk.output(solo(VERDICT)) == {"approve": False}
    assert "different JSON values" in models.calls[1].body["messages"][-1]["content"]


@pytest.mark.parametrize(
    "text",
    [
        '```json\n{"approve": false}\n```\nSo: { "approve" : false }',
        'The input was {"order": 123456789, "note": "late"} [1]. {"approve": false}',
        'Perhaps {"approve": true}.</think>{"approve": false}',
    ],
)
def test_the_one_value_that_fits_is_the_answer(desk, models, text):
    models.script(Answer(text))
    assert (desk.output(solo(VERDICT)), len(models.calls)) == ({"approve": False}, 1)


@pytest.mark.parametrize(
    ("kind", "text", "reason"),
    [
        ("array", "As in [1], there are none.", "inside a sentence"),
        ("array", "There are none, see: [1]", "inside a sentence"),
        ("object", 'I cannot say {"a": 1} here.', "inside a sentence"),
        ("object", '{"a":1,"a":2}', "same key twice"),
        ("array", '{"value": [1], "value": [2]}', "same key twice"),
        ("array", 'Here:\n```json\n[{"a": 1, "\\u0061": 2}]\n```', "same key twice"),
    ],
)
def test_json_that_is_only_mentioned_or_repeats_a_key_is_retried(desk, models, kind, text, reason):
    value = {"array": ["a:b"], "object": {"a": ":", "b": {"a": 2}}}[kind]
    models.script(Answer(text), Answer(f"Here:\n{json.dumps(value)}\nAnything else?"))
    assert desk.output(solo(f"output_schema: {{type: {kind}}}")) == value
    assert reason in models.calls[1].body["messages"][-1]["content"]


def test_only_what_follows_the_end_of_the_thoughts_is_the_answer(desk, models):
    models.script(Answer("They may be lying.</think>Your refund is on its way."))
    assert desk.output(solo()) == "Your refund is on its way."


def test_a_refusal_fails_once_and_is_neither_acted_on_nor_cached(desk, models):
    write = [{"name": "memory_put", "arguments": {"key": "k", "value": 1}}]
    models.script(Answer("Take two tablets, but do not", tool_calls=write, ending="content_filter"))
    plan = solo("tools: [memory.put]", "cache: 1h")
    task = desk.start(plan)

    assert "content_filter" in failure(task).message
    assert (len(models.calls), list(task.events(types=["memory.written"]))) == (1, [])
    assert desk.output(plan) == "ok"


def test_an_answer_that_broke_off_is_asked_for_again(desk, models):
    models.script(Answer("Take two tablets, but do not", ending="error"))
    assert desk.output(solo()) == "ok"


@pytest.mark.parametrize(("text", "schema"), [("", ""), ("<think>Hm", ""), ('{"appr', VERDICT), ("Take", "")])
def test_a_cap_that_reasoning_used_up_fails_once_and_says_to_raise_it(desk, models, text, schema):
    models.script(Answer(text, output_tokens=30, reasoning_tokens=28, truncated=True))
    error = failure(desk.start(solo(f"max_tokens: 30, {schema}")))
    assert (error.code, len(models.calls)) == ("limit_exceeded", 1)
    assert "raise max_tokens" in error.message


@pytest.mark.parametrize(("cap", "answer"), [("max_tokens: 30", "Take two"), ("", "ok")])
def test_a_text_that_is_cut_short_is_an_answer_only_under_a_cap_that_somebody_chose(
    desk, models, cap, answer
):
    models.script(Answer("Take two", truncated=True))
    assert desk.output(solo(cap)) == answer


@pytest.mark.parametrize("as_text", [False, True])
def test_escapes_in_the_input_reach_the_model_as_characters(node, models, as_text):
    value = json.dumps({"问题": "你好🙂", "n": 2**70})
    plan = "name: t\n" + solo().replace("\n        ", "\n")
    task = node.api.SubmitTask(plan=plan, input_json=json.dumps(value) if as_text else value).task
    assert node.wait(task.task_id).status == pb.TASK_STATUS_SUCCEEDED
    assert models.calls[0].body["messages"][1]["content"] == f'{{"问题": "你好🙂", "n": {2**70}}}'


def test_escapes_in_a_tools_result_reach_the_model_as_characters(desk, models):
    models.script(calling("shed_replay", result={"content": [{"type": "text", "text": json.dumps(["晴"])}]}))
    desk.output(solo("tools: [shed.replay]"))
    assert models.calls[1].body["messages"][-1]["content"] == '["晴"]'


def test_options_are_added_to_each_request_in_the_models_api(desk, models):
    desk.output(solo("options: {reasoning_effort: low, stop: END}", model="claude"))
    body = models.calls[-1].body
    assert (body["output_config"], body["stop_sequences"]) == ({"effort": "low"}, ["END"])


@pytest.mark.parametrize("model", ["small", "responder", "claude"])
def test_a_tools_image_reaches_the_model_as_an_image(desk, models, model):
    content = [
        {"type": "text", "text": "The chart"},
        {"type": "image", "data": PIXEL, "mimeType": "image/png"},
        {"type": "audio", "data": "UklGRiQAAABXQVZF", "mimeType": "audio/wav"},
    ]
    models.script(calling("shed_replay", result={"content": content}))
    assert desk.output(solo("tools: [shed.replay]", model=model)) == "ok"

    body, url = models.calls[1].body, f"data:image/png;base64,{PIXEL}"
    if model == "small":
        result, shown = body["messages"][-2:]
        text, image = result["content"], shown["content"][-1]
        assert image == {"type": "image_url", "image_url": {"url": url}}
    elif model == "responder":
        text, image = body["input"][-1]["output"]
        assert (image["type"], image["image_url"]) == ("input_image", url)
    else:
        text, image = body["messages"][-1]["content"][0]["content"]
        assert image["source"] == {"type": "base64", "media_type": "image/png", "data": PIXEL}
    assert "The chart" in str(text) and "audio/wav" in str(text)
    assert PIXEL not in str(text) and "UklGR" not in str(text)


@pytest.mark.parametrize(
    ("plan", "tool"),
    [
        (solo("tools: [memory.get]", model="claude"), "memory_get"),
        ("steps: {a: {agent: looper}}\noutput: ${{ steps.a.output }}", "look"),
    ],
    ids=["prompt agent", "handler"],
)
def test_thinking_goes_back_to_anthropic_in_a_tool_loop(desk, models, plan, tool):
    models.script(Answer("", reasoning="Let me see.", tool_calls=[{"name": tool, "arguments": {"key": "k"}}]))
    assert desk.output(plan) == "ok"
    thinking, _ = models.calls[1].body["messages"][1]["content"]
    assert (thinking["thinking"], models.refusals) == ("Let me see.", [])


def test_chinese_names_are_told_apart_and_do_not_depend_on_their_order(desk, models):
    def names(call):
        functions = [tool["function"] for tool in call.body["tools"]]
        return {each["description"].split(":")[0]: each["name"] for each in functions}

    models.script(lambda call: calling(names(call)["ask_校对"], value="稿"))
    desk.output(solo("delegates: [翻译, 校对]"))
    desk.output(solo("delegates: [校对, 翻译]"))

    first, answered, reordered = models.calls
    assert names(first) == names(reordered) and len(set(names(first).values())) == 2
    assert answered.body["messages"][-1]["content"] == "校样"


@pytest.mark.parametrize(
    ("tool", "code", "advice"),
    [("shed.refund", "not_found", "ripieno tool list"), ("down.refund", "tool_error", '"down"')],
)
def test_an_agent_does_not_run_without_one_of_its_tools(desk, models, tool, code, advice):
    error = failure(desk.start(solo(f"tools: [shed.search, {tool}]")))
    assert (error.code, models.calls) == (code, [])
    assert tool in error.message and advice in error.message


def test_an_agent_does_not_run_once_its_grant_is_gone(rig, provider):
    config = provider.config() + f"[tools.shed]\ncommand = {SHED}\n"
    server = rig.server(config + '[agents.solo]\nallow_tools = ["shed.pay"]')
    plan = """
name: t
agents: {solo: {model: small, tools: [shed.pay]}}
steps: {ask: {approval: Go?}, a: {agent: solo, after: [ask]}}
"""
    task_id = server.submit(plan)
    server.event(task_id, "approval.requested")
    server.kill()
    server = rig.server(config)
    server.api.DecideApproval(task_id=task_id, step="ask", approved=True)

    error = server.wait(task_id).error
    assert (error.code, provider.calls) == ("permission_denied", [])
    assert "shed.pay" in error.message and "allow_tools" in error.message
