"""MCP servers as they really are: their results, protocols, launchers, redeploys and failures."""

import json
import os
import socket
import sys
import uuid
from pathlib import Path

import pytest
from harness.api import pb
from harness.crew import Crew, Desk, failure, output, question, steps
from harness.environment import CLOSED_ADDRESS, free_port
from harness.provider import Answer
from harness.waiting import until

from ripieno import Client, RipienoError

crew = Crew()

SHED = [sys.executable, str(Path(__file__).with_name("toolshed.py"))]
GRANT = '[agents."*"]\nallow_tools = ["*"]\n'


def program(name, command, more=""):
    return f"[tools.{name}]\ncommand = {json.dumps([str(word) for word in command])}\n{more}\n"


CONFIG = (
    GRANT
    + program("shed", SHED)
    + program("brief", SHED, 'timeout = "3s"')
    + program("guarded", SHED, 'confirm = ["linger"]')
    + program("modern", [*SHED, "--only-2026"])
)


@crew.agent
async def user(ctx, input):
    try:
        return await ctx.tool(input["tool"], input["arguments"], **input["options"])
    except RipienoError as error:
        return [error.code, error.message]


@crew.agent
async def lister(ctx, input):
    try:
        return [tool.name for tool in await ctx.tools()]
    except RipienoError as error:
        return error.message


def start(desk, tool, arguments=None, *, keys="", **options):
    plan = (
        f"steps: {{a: {{agent: user, input: '${{{{ input }}}}', {keys}}}}}\noutput: ${{{{ steps.a.output }}}}"
    )
    return desk.start(plan, {"tool": tool, "arguments": arguments, "options": options})


def call(desk, tool, arguments=None, **options):
    return output(start(desk, tool, arguments, **options))


def noted(directory, name):
    path = directory / "calls"
    lines = path.read_text().splitlines() if path.exists() else []
    return [line.split()[0] for line in lines if line.endswith(name)]


def served(rig, config, **options):
    server = rig.server(GRANT + config, **options)
    rig.enter_context(crew.serving(server))
    return Desk(server, rig.enter_context(Client(server.address)))


def listed(server):
    return {tool.name for tool in server.api.ListTools(pb.ListToolsRequest(page_size=1000)).tools}


def text(words):
    return {"type": "text", "text": words}


IMAGE = {"type": "image", "data": "iVBORw0KGgoAAAANSUhEUg==", "mimeType": "image/png"}
LINK = {"type": "resource_link", "uri": "file:///a.pdf", "name": "a.pdf"}
FIGURES = {"sales": 1200, "单位": "件"}


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("result", "value"),
    [
        ({"content": [text("a"), text("b")]}, "a\nb"),
        ({"content": [], "structuredContent": FIGURES}, FIGURES),
        ({"content": [text(json.dumps(FIGURES, indent=2))], "structuredContent": FIGURES}, FIGURES),
        ({"content": [text("notes")], "structuredContent": {"content": "notes"}}, {"content": "notes"}),
        ({"content": [text("A chart:"), IMAGE, LINK]}, [text("A chart:"), IMAGE, LINK]),
    ],
    ids=["text", "structured", "repeated as JSON", "repeated in a wrapper", "image"],
)
def test_a_result_of_one_kind_is_the_output_of_its_step(desk, result, value):
    task = start(desk, "shed.replay", {"result": result})

    assert output(task) == value
    assert task.load(steps(task)["a:tool[0]"].output) == value


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("value", ["words", 1.5, None, [], ["a", {"b": 1}, [2, None]]], ids=repr)
def test_the_text_beside_a_value_that_the_python_sdk_wraps_adds_nothing(desk, value):
    task = start(desk, "shed.plain", {"value": value})

    assert output(task) == task.load(steps(task)["a:tool[0]"].output) == {"result": value}


@pytest.mark.parametrize("more", [[text("These figures are provisional.")], [IMAGE]], ids=["text", "image"])
def test_what_comes_beside_structured_content_is_kept_and_a_handler_chooses(desk, more):
    arguments = {"result": {"content": [text(json.dumps(FIGURES)), *more], "structuredContent": FIGURES}}

    assert call(desk, "shed.replay", arguments) == FIGURES
    first, *rest = call(desk, "shed.replay", arguments, content=True)
    assert (json.loads(first["text"]), rest) == (FIGURES, more)


@pytest.mark.stores("sqlite")
def test_an_image_that_is_copied_into_structured_content_is_not_given_as_text(desk):
    arguments = {"result": {"content": [IMAGE], "structuredContent": {"content": [IMAGE]}}}

    assert call(desk, "shed.replay", arguments) == {"content": [IMAGE]}
    first, image = call(desk, "shed.replay", arguments, content=True)
    assert image == IMAGE and IMAGE["data"] not in first["text"]


@pytest.mark.stores("sqlite")
def test_a_model_is_shown_structured_content_and_the_text_and_image_beside_it(desk, models):
    result = {"content": [text("Provisional."), IMAGE], "structuredContent": FIGURES | {"chart": IMAGE}}
    wanted = {"name": "shed_replay", "arguments": {"result": result}}
    models.script(Answer("", tool_calls=[wanted]), Answer("seen"))

    desk.output(
        "agents: {a: {model: small, prompt: Hi., tools: [shed.replay]}}\nsteps: {a: {agent: a, input: go}}"
    )

    told, shown = models.calls[-1].body["messages"][-2:]
    assert '"单位":"件"' in told["content"] and "Provisional." in told["content"]
    assert IMAGE["data"] not in told["content"]
    assert shown["content"][-1]["image_url"]["url"].endswith(IMAGE["data"])


@pytest.mark.stores("sqlite")
def test_any_result_can_be_read_as_content_blocks(desk):
    assert call(desk, "shed.search", {"query": "x"}, content=True) == [
        text("Results for x: sales were 1,200 units.")
    ]
    assert call(desk, "shed.plain", {"value": "a"}, content=True) == [text('{"result":"a"}')]


@pytest.mark.stores("sqlite")
def test_structured_content_that_looks_like_content_blocks_arrives_as_it_is(desk):
    blocks = [text("1") | {"_meta": {"ripieno/structured": {}}}]

    assert call(desk, "modern.replay", {"result": {"content": [], "structuredContent": blocks}}) == blocks


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("result", "message"),
    [
        ({"content": [], "structuredContent": {"code": 7}}, '{"code":7}'),
        ({"content": [text("Declined.")], "structuredContent": {"code": 7}}, 'Declined.\n{"code":7}'),
        (
            {"content": [text("See:"), IMAGE]},
            'See:\n{"type":"image","data":"(binary data)","mimeType":"image/png"}',
        ),
        ({"content": []}, "the tool reported an error, and gave no message"),
    ],
    ids=["structured", "both", "image", "nothing"],
)
def test_a_tools_error_says_all_that_the_tool_did(desk, result, message):
    assert call(desk, "shed.replay", {"result": result | {"isError": True}}) == ["tool_error", message]


@pytest.mark.stores("sqlite")
def test_a_tool_whose_schema_has_a_look_ahead_is_called_and_the_rest_of_the_schema_is_checked(desk):
    assert call(desk, "shed.invite", {"email": "ada@example.com"}) == "invited ada@example.com"
    assert call(desk, "shed.invite", {"email": 7})[0] == "invalid_argument"


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("announce", [True, False], ids=["announced", "unannounced"])
def test_a_tool_that_a_server_gains_can_be_called_and_is_listed(desk, node, announce):
    called, shown = f"called_{announce}", f"shown_{announce}"

    call(desk, "shed.change", {"add": called, "announce": announce})
    assert call(desk, f"shed.{called}") == f"this is {called}"

    call(desk, "shed.change", {"add": shown, "announce": announce})
    assert f"shed.{shown}" in desk.output("steps: {a: {agent: lister}}")["a"]


@pytest.mark.stores("sqlite")
def test_a_tool_that_a_server_withdraws_is_not_found(desk):
    call(desk, "shed.change", {"add": "passing"})
    assert call(desk, "shed.passing") == "this is passing"

    call(desk, "shed.change", {"remove": "passing"})

    until(lambda: call(desk, "shed.passing")[0] == "not_found")


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("flags", [[], ["--only-2026"]], ids=["with sessions", "2026-07-28"])
def test_a_server_over_http_is_cancelled_and_redeployed_in_either_protocol(rig, flags):
    port = free_port()
    desk = served(rig, f'[tools.shed]\nurl = "http://127.0.0.1:{port}/mcp"\n')
    [down] = desk.server.api.ListTools(pb.ListToolsRequest()).unavailable_servers
    assert "refused" in down.message

    shed = rig.process(*SHED, *flags, port)
    shed.until(lambda: "shed.linger" in listed(desk.server), "its tools")
    task = start(desk, "shed.linger", {"name": "one"})
    until(lambda: noted(rig.directory, "one"))
    task.cancel()
    until(lambda: noted(rig.directory, "one") == ["began", "cancelled"])

    shed.kill()
    shed = rig.process(*SHED, *flags, "--with", "fresh", port)
    shed.until(lambda: accepts(port), "the new server to listen")
    assert call(desk, "shed.fresh") == "this is fresh"


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.stores("sqlite")
def test_servers_that_are_mute_or_do_not_start_are_named_and_the_others_are_listed(rig):
    config = (
        program("shed", SHED)
        + program("mute", ["sleep", "60"], 'timeout = "1h"')
        + program("absent", ["no-such-program"])
        + program("crash", ["sh", "-c", "echo out of luck >&2"])
        + f'[tools.away]\nurl = "http://{CLOSED_ADDRESS}/mcp"\n'
    )
    desk = served(rig, config)
    call(desk, "shed.search", {"query": "x"})

    done = desk.server.cli("tool", "list", code=1)

    assert "shed.search" in done.stdout
    absent, away, crash, mute = done.stderr.splitlines()
    assert '"absent"' in absent and 'no program "no-such-program"' in absent
    assert '"away"' in away and "refused" in away
    assert '"crash"' in crash and "exited" in crash and "out of luck" in desk.server.logs
    assert '"mute" has not answered' in mute
    # An agent is not left to work on with only some of its tools.
    assert "cannot be used" in desk.output("steps: {a: {agent: lister}}")["a"]


@pytest.fixture
def name(desk):
    """For a call of `linger`."""
    return uuid.uuid4().hex


@pytest.mark.stores("sqlite")
def test_a_call_that_runs_past_the_tools_timeout_is_cancelled(desk, node, name):
    assert call(desk, "brief.linger", {"name": name})[0] == "timeout"

    until(lambda: noted(node.directory, name) == ["began", "cancelled"])


def test_a_call_is_cancelled_when_its_step_times_out(desk, node, name):
    call(desk, "shed.search", {"query": "x"})

    task = start(desk, "shed.linger", {"name": name}, keys="timeout: 3s, retries: 0")

    assert failure(task).code == "timeout"
    until(lambda: noted(node.directory, name) == ["began", "cancelled"])


@pytest.mark.parametrize("server_name", ["shed", "modern"])
def test_a_call_is_cancelled_with_its_task(desk, node, name, server_name):
    task = start(desk, f"{server_name}.linger", {"name": name})
    until(lambda: noted(node.directory, name))

    task.cancel()

    until(lambda: noted(node.directory, name) == ["began", "cancelled"])


@pytest.mark.stores("postgres")
def test_a_call_is_cancelled_with_its_task_through_another_node(desk, node, shared_rig, name):
    task = start(desk, "shed.linger", {"name": name})
    until(lambda: noted(node.directory, name))

    other = shared_rig.server(node.config)
    other.cli("task", "cancel", task.id)

    until(lambda: noted(node.directory, name) == ["began", "cancelled"])
    other.terminate()


def test_a_call_outlives_an_attempt_that_is_retried_and_is_made_once(desk, node, name):
    task = start(desk, "shed.linger", {"name": name}, keys="timeout: 2s, retries: 10")
    until(lambda: noted(node.directory, name))
    attempts = len(crew.runs(task))
    until(lambda: len(crew.runs(task)) > attempts)

    (node.directory / name).touch()

    assert output(task) == "done"
    assert noted(node.directory, name) == ["began"]


def test_a_person_is_asked_again_before_a_cancelled_call_is_repeated(desk, node, name):
    task = start(desk, "guarded.linger", {"name": name})
    task.approve(question(task))
    until(lambda: noted(node.directory, name))
    task.cancel()
    until(lambda: noted(node.directory, name) == ["began", "cancelled"])

    task.resume()

    task.reject(question(task))
    assert output(task)[0] == "rejected"
    assert noted(node.directory, name) == ["began", "cancelled"]


@pytest.mark.stores("sqlite")
def test_servers_from_their_makers_run_through_npx_and_uvx_with_no_setting_but_the_command(rig):
    rig.write("notes.txt", "销量 1,200")
    config = program(
        "files", ["npx", "-y", "@modelcontextprotocol/server-filesystem@2026.8.31", rig.directory]
    )
    config += program("time", ["uvx", "mcp-server-time@2026.10.19"])
    # pip put uvx beside this Python.
    desk = served(rig, config, env={"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"})
    # Both are downloaded first.
    until(lambda: {"files.read_text_file", "time.convert_time"} <= listed(desk.server), timeout=240)

    task = start(desk, "files.read_text_file", {"path": str(rig.directory / "notes.txt")})
    assert output(task) == task.load(steps(task)["a:tool[0]"].output) == {"content": "销量 1,200"}
    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Shanghai"}
    assert "T20:00:00+08:00" in str(call(desk, "time.convert_time", noon))


@pytest.mark.stores("sqlite")
def test_a_launcher_gets_the_settings_of_the_network_without_their_credentials(rig):
    launcher = rig.write("uvx", "#!/bin/sh\nenv > environment\n")
    launcher.chmod(0o755)
    passed = {
        "SSL_CERT_FILE": ("/etc/company.pem",) * 2,
        "npm_config_registry": ("https://npm.example/repository/npm-group/",) * 2,
        "HTTPS_PROXY": ("http://ada:se@cret one@proxy.example:3128", "http://proxy.example:3128"),
        "all_proxy": ("ada:secret@proxy.example:1080", "proxy.example:1080"),
        "UV_INDEX": (
            "own=https://secret@a.example/simple https://b.example/simple?key=secret",
            "own=https://a.example/simple https://b.example/simple",
        ),
        "UV_DEFAULT_INDEX": ("https://c.example/secret0123456789/team/simple/", "https://c.example/"),
        "PIP_INDEX_URL": ("https://ada:named@d.example/simple",) * 2,
    }
    withheld = dict.fromkeys(
        ["NPM_TOKEN", "UV_INDEX_OWN_PASSWORD", "npm_config__authToken", "PGPASSWORD"], "secret"
    )
    env = {name: given for name, (given, _) in passed.items()} | withheld
    server = rig.server(program("own", [launcher], 'pass_env = ["PIP_INDEX_URL"]'), env=env)

    said = server.cli("tool", "list", code=1).stderr

    written = (server.directory / "environment").read_text()
    got = dict(line.split("=", 1) for line in written.splitlines())
    assert {name: got[name] for name in passed} == {name: wanted for name, (_, wanted) in passed.items()}
    assert "secret" not in written + said + server.logs
    assert "HTTPS_PROXY" in said and "pass_env" in said and "PIP_INDEX_URL" not in said
