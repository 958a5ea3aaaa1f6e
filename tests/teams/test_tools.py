"""Tools from MCP servers, for remote agents and prompt agents."""

import json
import socket
import sys
from pathlib import Path

import pytest
from harness.crew import Crew, Desk, output, question, steps
from harness.provider import Answer, Gate
from harness.waiting import until

from ripieno import Client, RipienoError

crew = Crew()

SHED = [sys.executable, str(Path(__file__).with_name("toolshed.py"))]
BASIC = {"HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"}
ENV = {
    "PASSED": "to the tool",
    "KEPT": "from the tool",
    "LOGNAME": "a",
    "USER": "a",
    "SHELL": "sh",
    "TERM": "x",
}
CONFIG = f"""
[tools.time]
command = {json.dumps([sys.executable, "-m", "mcp_server_time", "--local-timezone", "UTC"])}
[tools.shed]
command = {json.dumps(SHED)}
env = {{ GIVEN = "1" }}
pass_env = ["PASSED"]
confirm = ["pay"]
[agents."*"]
allow_tools = ["time.convert_time", "shed.*"]
[agents.outsider]
allow_tools = []
"""
NOON = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Shanghai"}


async def use(ctx, input):
    try:
        return await ctx.tool(input["tool"], input["arguments"])
    except RipienoError as error:
        return [error.code, error.message]


crew.agent(use, name="user")
crew.agent(use, name="outsider")


def start(desk, tool, agent="user", **arguments):
    plan = f"steps: {{a: {{agent: {agent}, input: '${{{{ input }}}}'}}}}\noutput: ${{{{ steps.a.output }}}}"
    return desk.start(plan, {"tool": tool, "arguments": arguments})


def calls(server):
    path = server.directory / "calls"
    return path.read_text().splitlines() if path.exists() else []


def prompted(tools, more=""):
    return f"""
        agents:
          helper: {{model: small, prompt: Help., tools: {tools}, {more}}}
        steps: {{a: {{agent: helper, input: go}}}}
        output: ${{{{ steps.a.output }}}}
    """


def wants(name, **arguments):
    return Answer("", tool_calls=[{"name": name, "arguments": arguments}])


def repeats(call):
    return Answer(call.body["messages"][-1]["content"])


def test_a_python_agent_calls_a_real_server_and_the_call_is_a_step(desk):
    task = start(desk, "time.convert_time", **NOON)

    assert "T20:00:00+08:00" in str(output(task))
    step = steps(task)["a:tool[0]"]
    assert (step.tool, task.load(step.input)) == ("time.convert_time", NOON)


def test_a_prompt_agent_sees_only_its_granted_tools_and_calls_a_real_server(desk, models):
    models.script(wants("time_convert_time", **NOON), repeats)

    assert "T20:00:00+08:00" in desk.output(prompted("[time.*]"))
    assert [tool["function"]["name"] for tool in models.calls[-1].body["tools"]] == ["time_convert_time"]


def test_an_ungranted_tool_and_bad_arguments_never_reach_the_server(desk, node):
    before = calls(node)
    denied = start(desk, "shed.search", "outsider", query="x")

    assert output(denied)[0] == "permission_denied"
    assert output(start(desk, "time.get_current_time", timezone="UTC"))[0] == "permission_denied"
    code, message = output(start(desk, "shed.search", query=7))
    assert code == "invalid_argument" and "/query" in message
    assert calls(node) == before
    assert len(list(denied.events(types=["tool.refused"]))) == 1


def test_a_models_mistakes_go_back_to_it(desk, node, models):
    before = calls(node)
    models.script(wants("shed_pay", cents=1), wants("shed_search", query=7), Answer("sorry"))

    assert desk.output(prompted("[shed.search]")) == "sorry"
    told = [message["content"] for message in models.calls[-1].body["messages"] if message["role"] == "tool"]
    assert "no tool" in told[0] and "/query" in told[1]
    assert calls(node) == before


def test_a_long_result_is_stored_whole_and_the_model_can_read_on(desk, models):
    models.script(wants("shed_tome"), wants("read_more", result=1, offset=15999), repeats)
    task = desk.start(prompted("[shed.tome]"))

    assert output(task).endswith("甲the end")
    assert "read_more" in models.calls[-2].body["messages"][-1]["content"]
    assert task.load(steps(task)["a:tool[0]"].output) == "甲" * 6000 + "the end"


def test_over_its_context_budget_the_oldest_turns_go_each_with_its_result(desk, models):
    models.script(*(wants("shed_search", query=f"q{n} " * 30) for n in range(6)), Answer("done"))
    task = desk.start(prompted("[shed.search]", "context_tokens: 600"))

    assert output(task) == "done"
    messages = models.calls[-1].body["messages"]
    roles = [message["role"] for message in messages]
    assert roles == ["system", "user"] + ["assistant", "tool"] * (len(roles) // 2 - 1)
    assert "q0" not in str(messages) and "q5" in str(messages)
    assert list(task.events(types=["context.trimmed"]))


def test_a_call_under_confirm_waits_for_a_person_who_sees_its_arguments(desk, node):
    refused, agreed = start(desk, "shed.pay", cents=901), start(desk, "shed.pay", cents=902)
    asked = question(agreed)
    assert (asked.kind, agreed.load(asked.content)) == ("tool", {"cents": 902})

    refused.reject(question(refused))
    agreed.approve(asked, {"cents": 903})

    assert (output(refused)[0], output(agreed)) == ("rejected", "paid")
    assert [call for call in calls(node) if call.startswith("pay 90")] == ["pay 903"]


@pytest.mark.stores("sqlite")
def test_a_server_gets_only_basic_and_named_variables_and_is_restarted_if_it_dies(desk):
    assert output(start(desk, "shed.die"))[0] == "tool_error"

    names = set(output(start(desk, "shed.environment")).split())

    # Python sets the last one itself.
    assert names - {"LC_CTYPE"} == {"GIVEN", "PASSED", *BASIC}


@pytest.mark.stores("sqlite")
def test_a_server_is_reached_over_http_and_a_call_has_a_timeout(rig):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shed = rig.process(*SHED, port)
    tools = f'[tools.shed]\nurl = "http://127.0.0.1:{port}/mcp"\ntimeout = "2s"\n'
    server = rig.server(tools + '[agents.user]\nallow_tools = ["shed.*"]')
    shed.until(lambda: "shed.pay" in server.cli("tool", "list", code=None).stdout, "its tools")

    with crew.serving(server), Client(server.address) as client:
        assert "1,200" in output(start(Desk(server, client), "shed.search", query="x"))
        assert output(start(Desk(server, client), "shed.pay", cents=1, hang=True))[0] == "timeout"


def test_a_person_is_asked_again_when_a_crash_leaves_a_confirmed_call_in_doubt(rig):
    server = rig.server('[server]\nlease = "2s"\n' + CONFIG, env=ENV)
    with crew.serving(server), Client(server.address) as client:
        task = start(Desk(server, client), "shed.pay", cents=5, hang=True)
        task.approve(question(task))
        until(lambda: calls(server))
        server.kill()
        server.start()

        again = question(task)
        assert "outcome unknown" in again.question and calls(server) == ["pay 5"]
        task.reject(again)
        assert output(task)[0] == "rejected"


def test_a_kill_between_two_turns_repeats_no_finished_call(rig, provider):
    server = rig.server('[server]\nlease = "2s"\n' + provider.config() + CONFIG, env=ENV)
    provider.script(wants("shed_search", query="once"), Answer(gate=Gate()), repeats)
    with Client(server.address) as client:
        task = Desk(server, client).start(prompted("[shed.search]"))
        until(lambda: len(provider.calls) == 2)
        server.kill()
        server.start()

        assert "1,200" in output(task)
        assert calls(server) == ["search once"]
        assert [len(call.body["messages"]) for call in provider.calls] == [2, 4, 4]
        assert len(list(task.events(types=["call.reused"]))) == 1
