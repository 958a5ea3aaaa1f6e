"""A tool's reply arrives exactly, or the call fails at once with the cause, on every transport."""

import json
import sys
from pathlib import Path

import pytest
from harness.crew import Crew
from harness.environment import free_port
from harness.provider import Answer

from ripieno import RipienoError

pytestmark = pytest.mark.stores("sqlite")

RAW = [sys.executable, str(Path(__file__).with_name("raw_tool.py"))]
WEI = 123456789012345678901
on_every_transport = pytest.mark.parametrize("tool", ["stdio.say", "events.say", "plain.say"])

crew = Crew()


@crew.agent
async def user(ctx, input):
    try:
        return repr(await ctx.tool(input["tool"], {"text": input["text"]}))
    except RipienoError as error:
        return f"{error.code}: {error.message}"


@pytest.fixture(scope="module")
def node(shared_rig, models):
    port = free_port()
    http = shared_rig.process(*RAW, port)
    http.until(lambda: "listening" in http.stdout, "the tool server to listen")
    config = models.config() + '[agents."*"]\nallow_tools = ["*"]\n'
    config += f"[tools.stdio]\ncommand = {json.dumps(RAW)}\n"
    config += "".join(f'[tools.{it}]\nurl = "http://127.0.0.1:{port}/{it}"\n' for it in ("events", "plain"))
    server = shared_rig.server(config)
    shared_rig.enter_context(crew.serving(server))
    return server


def result(*texts, **fields):
    return '"result": ' + json.dumps({"content": [{"type": "text", "text": it} for it in texts], **fields})


def call(desk, tool, text):
    plan = "steps: {a: {agent: user, input: '${{ input }}'}}\noutput: ${{ steps.a.output }}"
    return desk.output(plan, {"tool": tool, "text": text})


def shown_to_model(desk, models, text, *later):
    models.script(Answer("", [{"name": "stdio_say", "arguments": {"text": text}}]), *later)
    desk.output("agents: {solo: {model: small, tools: [stdio.say]}}\nsteps: {a: {agent: solo, input: go}}")
    return models.calls[-1].body["messages"][-1]["content"]


@on_every_transport
@pytest.mark.parametrize("texts", [[], [json.dumps({"wei": WEI})], ["Stale."]])
def test_a_wide_number_keeps_its_digits(desk, tool, texts):
    assert call(desk, tool, result(*texts, structuredContent={"wei": WEI})) == repr({"wei": WEI})


def test_a_model_is_shown_every_digit_once(desk, models):
    text = result(json.dumps({"wei": WEI}), structuredContent={"wei": WEI})
    assert shown_to_model(desk, models, text) == f'{{"wei":{WEI}}}'


@on_every_transport
def test_half_a_character_is_replaced(desk, tool):
    assert call(desk, tool, result("🙂 cut \ud83d")) == repr("🙂 cut \ufffd")


@on_every_transport
@pytest.mark.parametrize("value", ["NaN", "-Infinity"])
def test_a_value_that_json_lacks_fails_the_call_by_name(desk, tool, value):
    said = call(desk, tool, result(structuredContent={"mean": float(value)}))
    assert said.startswith("tool_error") and f"it has {value}" in said


@on_every_transport
def test_a_refusal_keeps_its_data(desk, tool):
    error = {"code": -32602, "message": "Invalid params", "data": {"most": WEI}}
    assert call(desk, tool, f'"error": {json.dumps(error)}').endswith(f'Invalid params\n{{"most":{WEI}}}')


def test_a_long_error_keeps_its_start_and_its_end(desk, models):
    text = result("Traceback " + "潮" * 30_000 + " disk full", isError=True)
    for said in (call(desk, "stdio.say", text), shown_to_model(desk, models, text)):
        assert "Traceback" in said and "bytes are left out" in said and said.endswith("disk full")
