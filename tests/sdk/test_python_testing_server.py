"""`ripieno.testing.Server`, as a user's tests meet it."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import anthropic
import openai
import psutil
import pytest
from harness.environment import BINARY, child_environment
from harness.process import Process
from harness.waiting import PATIENCE, until

from ripieno import Client, Context, InvalidArgument, SyncContext, TaskFailed, Worker
from ripieno.testing import Chunks, HttpError, Server, ToolCall

worker = Worker("https://unused.invalid", key="the-workers-own-key")


@worker.tool
def refund(order: int) -> str:
    return f"refunded {order}"


@worker.agent
async def streamer(ctx: Context, input: str) -> list[str]:
    return [piece async for piece in ctx.chat_stream(input, [{"role": "user", "content": "Go"}])]


@worker.agent
def clients(ctx: SyncContext, input: str) -> list:
    """Each API through the server, whole and as a stream."""
    first = openai.OpenAI(base_url=ctx.base_url, api_key=ctx.api_key, _strict_response_validation=True)
    second = anthropic.Anthropic(base_url=ctx.base_url.removesuffix("/v1"), api_key=ctx.api_key)
    messages = [{"role": "user", "content": input}]
    got = [first.responses.create(model="gpt-4o", instructions="Be brief.", input=input).output_text]
    with first.responses.stream(model="gpt-4o", input=input + "!") as stream:
        got.append([event.delta for event in stream if event.type == "response.output_text.delta"])
        got.append(stream.get_final_response().output[1].arguments)
    with first.chat.completions.stream(model="gpt-4o", messages=messages) as stream:
        got.append(stream.get_final_completion().choices[0].message.tool_calls[0].function.arguments)
    with second.messages.stream(model="claude-haiku-4-5", max_tokens=9, messages=messages) as stream:
        got.append(stream.get_final_message().content[0].input)
    return got


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def asking(model="any", **keys):
    """A plan of one prompt agent."""
    return {
        "agents": {"asked": {"model": model, **keys}},
        "steps": {"ask": {"agent": "asked", "input": "${{ input }}", "retries": 0}},
        "output": "${{ steps.ask.output }}",
    }


def calling(agent):
    step = {"agent": agent, "input": "${{ input }}", "retries": 0}
    return {"steps": {"a": step}, "output": "${{ steps.a.output }}"}


def run(server, plan, input="Hello"):
    return server.client.run(plan, input, timeout=PATIENCE)


def server_process(url):
    port = int(url.rpartition(":")[2])

    def listens(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE and any(
                one.laddr.port == port and one.status == "LISTEN" for one in process.net_connections("tcp")
            )
        except psutil.NoSuchProcess:
            # The PostgreSQL of other tests is a child too, and its own children come and go.
            return False

    [found] = filter(listens, psutil.Process().children(recursive=True))
    return found


def store_of(process):
    words = process.cmdline()
    return Path(words[words.index("--db") + 1])


@pytest.mark.parametrize("model", ["gpt-4o", "claude-haiku-4-5"])
def test_a_list_gives_tool_calls_json_and_streams_in_order(model):
    calls = ["One moment.", ToolCall("refund", {"order": 7}), ToolCall("refund", {"order": 8})]
    plan = asking(model, prompt="Help.", tools=["refund"], output_schema={"type": "object"})

    with Server(replies=[calls, {"done": "是"}, Chunks("Hel", "lo")], worker=worker) as server:
        task = server.client.submit({**plan, "budget": {"usd": 1}}, "Refund both")
        assert task.result(PATIENCE) == {"done": "是"}
        assert task.spent().usd > 0
        assert run(server, calling("streamer"), model) == ["Hel", "lo"]

    first, second, _ = server.requests
    assert (first.model, first.text, first.tools) == (model, "Refund both", ["refund"])
    assert first.system.startswith("Help.")
    results = [message["content"] for message in second.messages if message["role"] == "tool"]
    assert (results, second.text) == (["refunded 7", "refunded 8"], "Refund both")


def test_a_mapping_goes_by_model_or_text_and_a_function_sees_each_request():
    each = {"for_each": "${{ input }}", "agent": "asked", "input": "${{ item }}"}
    replies = {"large": "by model", "Count": ["one", "two"], "": lambda request: request.text.upper()}
    words = [f"word {number}" for number in range(30)]

    with Server(replies) as server:
        assert run(server, asking("large", prompt="Count.")) == "by model"
        assert [run(server, asking(prompt="Count.")), run(server, asking(), "Count")] == ["one", "two"]
        assert run(server, {**asking(), "steps": {"ask": each}}, words) == [word.upper() for word in words]


def test_the_providers_own_clients_get_the_replies_and_never_the_users_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-users-key")
    before, call = dict(os.environ), ToolCall("look", {"at": 1})

    with Server(["one", [Chunks("t", "wo"), call], call, call, "direct"], worker=worker) as server:
        assert run(server, calling("clients")) == ["one", ["t", "wo"], '{"at":1}', '{"at":1}', {"at": 1}]

        direct = openai.OpenAI()
        assert (direct.base_url.host, direct.api_key) == ("127.0.0.1", "not-a-real-key")
        assert direct.responses.create(model="any", input="Hi").output_text == "direct"
        vectors = direct.embeddings.create(model="any", input=["red fox", "Red fox", "tax"]).data
        assert vectors[0].embedding == vectors[1].embedding != vectors[2].embedding
        with Client() as unnamed:
            assert len(list(unnamed.tasks())) == 1

    assert server.requests[0].system == "Be brief."
    assert dict(os.environ) == before


def test_a_missing_reply_fails_the_task_and_the_block_even_if_the_plan_goes_on():
    said = "the replies ran out at request 2, to 'any', with the prompt 'Write.' and the message 'Again'"

    with pytest.raises(AssertionError, match=re.escape(said)), Server(["only"]) as server:
        assert run(server, asking()) == "only"
        with pytest.raises(TaskFailed, match=re.escape(said)):
            run(server, asking(prompt="Write."), "Again")


def test_what_a_function_raises_reaches_the_test_with_its_traceback():
    def reply(request):
        return {}[request.text]

    with pytest.raises(AssertionError, match="KeyError") as raised, Server(reply) as server:
        run(server, asking())

    assert isinstance(raised.value.__cause__, KeyError)


CONFIG = """
[server]
listen = "{address}"
db = "real.db"
tls = {{ cert = "absent.pem", key = "absent.pem" }}

[providers]
one = {{ preset = "anthropic", base_url = "http://{address}", api_key_env = "FIRST_KEY", rpm = 1 }}
two.base_url = "http://{address}/v1"

[models.large]
provider = "one"
name = "claude-haiku-4-5"
fallback = ["small"]

[models.careful]
provider = "one"
name = "claude-haiku-4-5"

[models.small]
provider = "two"

[tools.billing]
url = "http://{address}/mcp"
api_key_env = "BILLING_KEY"

[tools.files]
command = ["absent-program"]
pass_env = ["FILES_KEY"]

[agents.clerk]
model = "careful"
prompt = "帮助客户"
tools = ["billing.*"]

[agents.streamer]
a2a = "http://{address}"

[agents.travel]
a2a = "http://{address}"
api_key_env = "TRAVEL_KEY"

[webhook]
url = "http://{address}"
api_key_env = "WEBHOOK_KEY"
"""


@pytest.fixture
def real_service(tmp_path, monkeypatch):
    """The address in ripieno.toml, which is saved as Windows would. Nothing may connect to it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        (tmp_path / "ripieno.toml").write_text(CONFIG.format(address=address), "utf-8-sig", newline="\r\n")
        for name in ("FIRST", "BILLING", "FILES", "OPENAI_API", "GEMINI_API", "RIPIENO", "RIPIENO_ADMIN"):
            monkeypatch.setenv(f"{name}_KEY", "the-users-own-secret")
        for name in ("OPENAI_BASE_URL", "OTEL_EXPORTER_OTLP_ENDPOINT", "RIPIENO_SERVER"):
            monkeypatch.setenv(name, f"http://{address}")
        yield
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert [path.name for path in tmp_path.iterdir()] == ["ripieno.toml"]


def test_a_users_config_holds_but_reaches_none_of_its_services(real_service):
    replies = {
        "large": HttpError(503),
        "small": "the fallback",
        "careful": [ToolCall("billing.find", {"order": 7}), lambda request: request.messages[-1]["content"]],
    }
    tools = {"billing.find": lambda arguments: {"paid": arguments["order"]}}

    with Server(replies, worker=worker, tools=tools) as server:
        assert run(server, asking("large")) == "the fallback"
        assert run(server, calling("clerk")) == '{"paid":7}'
        assert run(server, calling("streamer"), "small") == ["the fallback"]
        assert not [value for value in server_process(server.url).environ().values() if "secret" in value]

    assert [request.model for request in server.requests] == ["large", "small", "careful", "careful", "small"]


@pytest.mark.parametrize(("agent", "advice"), [("clerk", "tools={'billing.TOOL'"), ("travel", "['travel']")])
def test_a_service_that_the_test_did_not_give_is_named(real_service, agent, advice):
    with pytest.raises(AssertionError, match=re.escape(advice)), Server() as server:
        run(server, calling(agent))


def test_a_connected_tool_server_runs_in_its_configs_folder_with_its_variables(tmp_path, monkeypatch):
    folder = tmp_path / "项目"
    folder.mkdir()
    (folder / "time.sh").write_text(f'test "$TIME_KEY" = set && exec "{sys.executable}" -m mcp_server_time')
    config = '[tools.time]\ncommand = ["sh", "time.sh"]\npass_env = ["TIME_KEY"]\n'
    (folder / "my.toml").write_text(config + '[agents."@plan"]\nallow_tools = ["time.*"]\n')
    monkeypatch.setenv("TIME_KEY", "set")
    plan = {"steps": {"now": {"tool": "time.get_current_time", "input": {"timezone": "Asia/Tokyo"}}}}

    with Server(config=folder / "my.toml", connect=["time"]) as server:
        assert "+09:00" in str(run(server, plan))
        [program] = server_process(server.url).children()

    until(lambda: has_ended(program), "the tool's program to end")
    assert sorted(path.name for path in folder.iterdir()) == ["my.toml", "time.sh"]


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_failing_test_leaves_nothing_behind():
    waiting = {"steps": {"a": {"agent": "nobody"}}}

    with pytest.raises(ZeroDivisionError), Server(worker=worker) as server:
        process = server_process(server.url)
        store = store_of(process)
        server.client.submit(waiting)
        raise ZeroDivisionError

    assert has_ended(process) and not store.parent.exists()


def test_a_killed_test_leaves_nothing_behind(tmp_path):
    program = "from ripieno.testing import *\nwith Server() as s: print(s.url, flush=True); input()"
    tests = Process([sys.executable, "-c", program], tmp_path, stdin=subprocess.PIPE)
    try:
        process = server_process(tests.until(lambda: tests.stdout.strip(), "the server to start"))
        store = store_of(process)
    finally:
        tests.kill()
        tests.popen.stdin.close()

    until(lambda: has_ended(process) and not store.parent.exists(), "the server and its store to go")


@pytest.mark.parametrize(
    ("arguments", "error", "said"),
    [
        ({"replies": "Hello"}, TypeError, "put a single reply in a list"),
        ({"worker": refund}, TypeError, "is a ripieno.Worker"),
        ({"worker": Worker()}, ValueError, "has no agents"),
        ({"config": "absent.toml"}, FileNotFoundError, "absent.toml"),
        ({"config": {"providers": {"one": 1}}}, ValueError, "providers.one must be a table"),
        ({"config": {"server": {"leese": "1s"}}}, RuntimeError, "`config`: unknown field `leese`"),
        ({"connect": ["time"]}, ValueError, "no tool server or A2A agent"),
        ({"tools": {"refund": refund}}, ValueError, "belongs to the worker"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_running(arguments, error, said):
    before = set(psutil.Process().children()), dict(os.environ)

    with pytest.raises(error, match=said), Server(**arguments):
        pass

    assert set(psutil.Process().children()) <= before[0] and dict(os.environ) == before[1]


def test_the_program_is_found_on_path_and_a_missing_one_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("RIPIENO_BIN", "absent")
    with pytest.raises(FileNotFoundError, match="RIPIENO_BIN is not a program: absent"), Server():
        pass
    monkeypatch.delenv("RIPIENO_BIN")
    with pytest.raises(FileNotFoundError, match="make wheel"), Server():
        pass

    (tmp_path / "ripieno").symlink_to(BINARY)
    with Server() as server, pytest.raises(InvalidArgument):
        run(server, {"steps": {"a": {"agnet": "x"}}})


def test_the_plugin_imports_nothing_for_other_tests(tmp_path):
    check = (
        "import sys\ndef test(pytestconfig):\n    assert pytestconfig.pluginmanager.has_plugin('ripieno')\n"
    )
    (tmp_path / "test_other.py").write_text(check + "    assert not {'ripieno', 'grpc'} & set(sys.modules)")
    env = child_environment({"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1})

    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "ripieno", "-W", "error"], env=env, check=True
    )
