"""Agents that are a model and a prompt."""

import json
from pathlib import Path

import pytest
from harness.api import refusal
from harness.crew import Crew, failure, output, question
from harness.environment import ROOT
from harness.provider import Answer, Gate

from scripts import local_model

crew = Crew()

CONFIG = """
[models.large]
provider = "scripted"
usd_per_mtok = { input = 1.0, output = 2.0 }
[agents.resident]
model = "small"
prompt = "You live in the config."
"""


@pytest.fixture(autouse=True)
def forget_calls(request):
    if "models" in request.fixturenames:
        request.getfixturevalue("models").calls.clear()


def solo(agent="", step=""):
    return f"""
        agents:
          solo: {{model: small, prompt: 'Answer as {{"n": 1}}.', {agent}}}
        steps:
          a: {{agent: solo, input: "${{{{ input }}}}", backoff: 1ms, {step}}}
        output: ${{{{ steps.a.output }}}}
    """


COUNT = "output_schema: {type: object, required: [n], properties: {n: {type: integer}}}"


def said(call):
    return [(message["role"], message["content"]) for message in call.body["messages"]]


def test_it_sees_only_its_prompt_and_input_and_streams_its_tokens(desk, node, models):
    gate = Gate()
    models.script(Answer(["你", "好"], gate=gate))
    task = desk.start(solo("temperature: 0.5, max_tokens: 3"), "嗨")
    tokens = node.watch(task.id, types=["live.token"])
    gate.open()

    assert "".join(event.text for event in tokens) == output(task) == "你好"
    [call] = models.calls
    assert said(call) == [("system", 'Answer as {"n": 1}.'), ("user", "嗨")]
    assert (call.body["temperature"], call.cap, task.spent().calls) == (0.5, 3, 1)


def test_messages_are_sent_as_the_conversation(desk, models):
    turns = [
        {"role": "user", "content": [{"type": "text", "text": "a"}]},
        {"role": "assistant", "content": "b"},
    ]
    desk.output(solo(), {"messages": turns})

    assert models.calls[0].body["messages"][1:] == turns


@pytest.mark.parametrize("text", ['Here:\n```json\n{"n": 7}\n```', '<think>{"n": 0}?</think>\n{"n": 7}'])
def test_p8_fenced_json_and_json_after_thoughts_pass(desk, models, text):
    models.script(Answer(text))

    assert desk.output(solo(COUNT)) == {"n": 7}
    assert [call.body["response_format"]["type"] for call in models.calls] == ["json_schema"]


def test_p8_an_answer_that_is_cut_short_is_retried_with_the_reason_a_bounded_number_of_times(desk, models):
    models.script(*[Answer('{"n": 1', truncated=True)] * 3)

    error = failure(desk.start(solo(COUNT)))

    assert error.code == "invalid_output" and len(models.calls) == 3
    assert "cut short" in said(models.calls[1])[-1][1]


def test_a_schema_whose_root_is_no_object_is_wrapped_and_still_enforced(desk, models):
    models.script(Answer('{"value": [1, "x"]}'), Answer('{"value": [1, 2]}'))

    assert desk.output(solo("output_schema: {type: array, items: {type: integer}}")) == [1, 2]
    assert models.calls[0].body["response_format"]["json_schema"]["schema"]["required"] == ["value"]


def test_delegates_and_memory_are_tools_and_max_turns_bounds_the_loop(desk, models):
    ask = Answer("", tool_calls=[{"name": "ask_echo", "arguments": {"value": "hi"}}])
    put = Answer("", tool_calls=[{"name": "memory_put", "arguments": {"key": "k", "value": 1}}])
    models.script(ask, put, ask)
    task = desk.start(solo("delegates: [echo], tools: [memory.put], max_turns: 3"))

    error = failure(task)

    assert error.code == "bound_reached" and "max_turns (3)" in error.message
    assert [run.input for run in crew.runs(task)] == ["hi"]
    assert [event.memory.writer for event in task.events(types=["memory.written"])] == ["solo"]
    assert len(models.calls) == 3


def test_an_agent_of_the_config_serves_any_plan_and_no_plan_redefines_an_agent(desk, node, models):
    assert desk.output("steps: {a: {agent: resident}}") == {"a": "ok"}
    assert said(models.calls[0])[0] == ("system", "You live in the config.")
    for name in ["resident", "echo"]:
        plan = {"agents": {name: {"model": "small"}}, "steps": {"a": {"agent": name}}}
        assert "cannot define" in refusal(node.submit, plan).message


def test_a_supervisor_defines_roles_on_the_models_that_it_is_given(desk, models):
    def direction(model):
        roles = {"poet": {"model": model, "prompt": "Rhyme."}}
        return Answer(json.dumps({"plan": {"agents": roles, "steps": {"verse": {"agent": "poet"}}}}))

    models.script(direction("large"), direction("small"), Answer("a verse"), Answer('{"done": "enough"}'))
    plan = """
        agents: {boss: {model: large, prompt: Lead.}}
        steps: {a: {supervise: {agent: boss, allow: [echo], models: [small], max_rounds: 3}}}
    """

    assert desk.output(plan) == {"a": "enough"}
    assert said(models.calls[2])[0] == ("system", "Rhyme.")
    refused, ran = json.loads(said(models.calls[3])[1][1])["results"]
    assert "large" in refused["error"]["message"] and ran["output"] == {"verse": "a verse"}


@crew.agent
async def collector(ctx, input):
    return f"{input['question']}: 1.2万 units"


crew.agent(lambda ctx, input: f"published: {input}", name="publisher")


def test_the_research_plan_runs_and_its_critic_and_approver_see_what_is_unsupported(desk, models):
    objection = {"issues": [{"item": "sourced", "detail": "Where is that share from?"}]}
    answers = [
        '["sales", "costs"]',
        "12,000 units, 40% up",
        json.dumps(objection),
        "12,000 units, 9% up",
        '{"issues": []}',
    ]
    models.script(*map(Answer, answers))
    task = desk.start((Path(__file__).parent / "plans/research.yaml").read_text(), {"topic": "bikes"})

    asked = question(task, "sign_off")
    task.approve(asked)

    assert output(task) == "published: 12,000 units, 9% up"
    critic = models.calls[2]
    assert json.loads(said(critic)[1][1])["unsupported"] == ["40%"]
    assert critic.body["response_format"]["json_schema"]["schema"]["required"] == ["issues"]
    assert asked.unsupported == task.info().unsupported == ["9%"]


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(("kind", "name"), [("openai", "gpt-6-luna"), ("anthropic", "claude-sonnet-5-5")])
def test_the_example_of_three_roles_runs_on_a_model_that_reasons(rig, kind, name):
    def answer(call):
        text = '{"value": "build"}' if b"JSON" in call.raw else "A sentence."
        return Answer(text, reasoning="Hm.", reasoning_tokens=900, truncated=call.cap < 905)

    provider = rig.provider(answer, kind=kind)
    server = rig.server(provider.config(model_keys=f'name = "{name}"'), env=provider.env)

    assert server.output((ROOT / "examples/roles.yaml").read_text("utf-8"), "A lamp")["verdict"] == "build"
    assert (len(provider.calls), provider.refusals) == (3, [])


@pytest.mark.stores("sqlite")
@pytest.mark.timeout(1800)  # The first run downloads the model.
def test_three_roles_reach_a_result_on_a_real_model_with_no_worker(rig):
    base_url = rig.enter_context(local_model.serve("135M", rig.directory / "model.log"))
    config = (ROOT / "examples/demo/local.toml").read_text("utf-8")
    server = rig.server(config.replace("http://127.0.0.1:8080/v1", base_url))
    plan = ROOT / "examples/roles.yaml"

    [task] = server.cli_json("run", plan, "--input", '"A reading lamp for children"', timeout=250)

    result = json.loads(task["outputJson"])
    assert result["need"].strip() and result["design"].strip() and result["verdict"] in ("build", "revise")
    assert int(task["spent"]["calls"]) >= 3
