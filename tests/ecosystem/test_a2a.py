"""A2A, against the official Python SDK as client and as server."""

import asyncio
import contextlib
import threading

import grpc
import httpx
import pytest
import uvicorn
from a2a import helpers, types
from a2a.client import ClientConfig, create_client
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import Role, TaskState
from harness.api import pb
from harness.environment import free_port
from harness.waiting import until
from starlette.applications import Starlette
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Route

ADMIN = "an-admin-key-that-is-long-enough-for-a2a"
PLANS = {
    "greet": "description: Hi.\nsteps: {a: {value: 'Hello, ${{ input }}'}}\noutput: ${{ steps.a.output }}",
    "add": "steps: {sum: {value: '${{ input.a + input.b }}'}}",
    "signed": "steps: {a: {approval: Send it?, input: '${{ input }}'}}\noutput: ${{ steps.a.output }}",
    "stuck": "steps: {a: {agent: nobody}}",
    "hidden": "steps: {a: {value: 1}}",
}


@pytest.fixture(scope="module")
def node(shared_rig):
    config = '[a2a]\nplans = ["greet", "add", "signed", "stuck"]'
    server = shared_rig.server(config, env={"RIPIENO_ADMIN_KEY": ADMIN})
    for name, plan in PLANS.items():
        server.api.PutPlan(plan=f"name: {name}\n{plan}")
    return server


@contextlib.asynccontextmanager
async def client_of(node, plan, binding="JSONRPC", key=ADMIN, **options):
    class Keyed(grpc.aio.UnaryUnaryClientInterceptor):
        async def intercept_unary_unary(self, proceed, details, request):
            metadata = grpc.aio.Metadata(*(details.metadata or ()), ("authorization", f"Bearer {key}"))
            return await proceed(details._replace(metadata=metadata), request)

    class KeyedStream(grpc.aio.UnaryStreamClientInterceptor):
        intercept_unary_stream = Keyed.intercept_unary_unary

    config = ClientConfig(
        httpx_client=httpx.AsyncClient(headers={"authorization": f"Bearer {key}"}, timeout=30),
        grpc_channel_factory=lambda url: grpc.aio.insecure_channel(
            url, interceptors=[Keyed(), KeyedStream()]
        ),
        supported_protocol_bindings=[binding],
        **options,
    )
    async with await create_client(f"{node.url}/a2a/{plan}", config) as client:
        yield client


def said(content, **fields):
    make = helpers.new_text_message if isinstance(content, str) else helpers.new_data_message
    return types.SendMessageRequest(message=make(content, role=Role.ROLE_USER, **fields))


async def sent(client, request):
    """The task as it stands once the replies have ended."""
    [first, *_] = [reply async for reply in client.send_message(request)]
    return await client.get_task(types.GetTaskRequest(id=first.task.id))


BINDINGS = pytest.mark.parametrize("binding", ["JSONRPC", "GRPC"])


@BINDINGS
@pytest.mark.parametrize("streaming", [True, False])
def test_the_official_client_runs_a_plan(node, binding, streaming):
    async def run():
        async with client_of(node, "greet", binding, streaming=streaming) as client:
            request = said("世界", context_id="chat-1")
            return await sent(client, request), await sent(client, request)

    task, again = asyncio.run(run())

    assert (task.status.state, task.context_id) == (TaskState.TASK_STATE_COMPLETED, "chat-1")
    assert helpers.get_artifact_text(task.artifacts[0]) == "Hello, 世界"
    assert again.id == task.id and node.task(task.id).owner == "admin"


def test_data_parts_keep_whole_numbers_whole(node):
    async def run():
        async with client_of(node, "add") as client:
            return await sent(client, said({"a": 2, "b": 3}))

    task = asyncio.run(run())

    assert helpers.get_data_parts(task.artifacts[0].parts) == [{"sum": 5}]
    assert node.task(task.id).output_json == '{"sum":5}'


@BINDINGS
def test_an_approval_is_input_required_and_only_an_approver_may_answer(node, binding):
    key = node.cli("key", "create", f"app-{binding}", "--role", "client").stdout.strip()

    async def run():
        async with client_of(node, "signed", binding, key) as app, client_of(node, "signed", binding) as boss:
            task = await sent(app, said("draft"))
            assert task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
            assert helpers.get_message_text(task.status.message) == "Send it?"
            with pytest.raises(Exception, match=r"403|role client"):
                await sent(app, said("yes", task_id=task.id))
            return await sent(boss, said("Yes, fine", task_id=task.id))

    [output] = helpers.get_data_parts(asyncio.run(run()).artifacts[0].parts)
    assert output == {"approved": True, "comment": "fine", "value": "draft"}


@BINDINGS
def test_a_stream_ends_when_its_task_is_cancelled(node, binding):
    async def run():
        async with client_of(node, "stuck", binding) as client:
            replies = client.send_message(said("go"))
            task = (await anext(replies)).task
            await client.cancel_task(types.CancelTaskRequest(id=task.id))
            return [reply.status_update.status.state async for reply in replies]

    assert asyncio.run(run()) == [TaskState.TASK_STATE_CANCELED]


def test_only_published_plans_have_a_card_and_it_asks_for_a_key(node):
    card = httpx.get(f"{node.url}/a2a/greet/.well-known/agent-card.json").json()
    assert card["description"] == "Hi." and card["securitySchemes"]

    assert httpx.get(f"{node.url}/a2a/hidden/.well-known/agent-card.json").status_code == 404
    assert httpx.post(f"{node.url}/a2a/greet", json={}).status_code == 401


def texts(*chunks, **fields):
    return [types.Part(text=chunk, **fields) for chunk in chunks]


# The chunks of each artifact.
ANSWERS = {
    "chunks": {"a": texts("Hel", "lo", " 世", "界"), "b": texts("Bye")},
    "json": {"a": texts('{"n": 9007199', "254740993}", media_type="application/json")},
    "both": {"a": [*texts("Not ", "booked."), helpers.new_data_part({"seats": 2})]},
    "rows": {"a": [helpers.new_data_part({"row": 1}), helpers.new_data_part({"row": 2})]},
}


class Shouter(AgentExecutor):
    def __init__(self):
        self.heard, self.cancelled = [], []
        # For each method, what a proxy answers to its next requests in the agent's place.
        self.outages = {"GetTask": [], "CancelTask": []}
        self.may_reply = threading.Event()
        self.may_reply.set()

    async def execute(self, context, queue):
        text = context.get_user_input()
        self.heard.append((text, context.call_context.state["headers"].get("authorization")))
        await asyncio.to_thread(self.may_reply.wait, 30)
        task = helpers.new_task_from_user_message(context.message)
        await queue.enqueue_event(task)
        updater = TaskUpdater(queue, task.id, task.context_id)
        await updater.start_work()
        if text == "hang":
            await asyncio.Event().wait()
        elif text == "refuse":
            await updater.reject(helpers.new_text_message("not today"))
        elif text in ANSWERS:
            for name, parts in ANSWERS[text].items():
                for number, part in enumerate(parts):
                    await updater.add_artifact([part], artifact_id=name, append=number > 0)
            await updater.complete()
        else:
            await updater.add_artifact([helpers.new_text_part(text.upper())])
            await updater.complete()

    async def cancel(self, context, queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


@pytest.fixture
def outside(rig):
    """Starts an agent whose card names `host`, and a server that has it as `shouter`."""

    def start(host="127.0.0.1"):
        port, agent = free_port(), Shouter()
        interface = {
            "url": f"http://{host}:{port}/",
            "protocol_binding": "JSONRPC",
            "protocol_version": "1.0",
        }
        card = types.AgentCard(
            name="shouter",
            description="Shouts.",
            version="1",
            supported_interfaces=[interface],
            capabilities={"streaming": True},
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            skills=[{"id": "shout", "name": "shout", "description": "Shouts.", "tags": ["text"]}],
        )
        handler = DefaultRequestHandler(agent, InMemoryTaskStore(), card)
        [rpc] = create_jsonrpc_routes(handler, "/")

        async def behind_a_proxy(request):
            outages = agent.outages.get((await request.json())["method"])
            return outages.pop() if outages else await rpc.endpoint(request)

        app = Starlette(
            routes=[*create_agent_card_routes(card), Route("/", behind_a_proxy, methods=["POST"])]
        )
        web = uvicorn.Server(uvicorn.Config(app, port=port, log_level="error"))
        threading.Thread(target=web.run, daemon=True).start()
        rig.callback(setattr, web, "should_exit", True)
        until(lambda: web.started)
        config = f'[agents.shouter]\na2a = "http://127.0.0.1:{port}"\napi_key_env = "THEIRS"'
        return agent, rig.server(config, env={"THEIRS": "their-key"})

    return start


SHOUT = "steps: {a: {agent: shouter, input: '${{ input }}', backoff: 1ms}}"


def test_an_official_server_serves_a_step_and_is_told_of_a_cancellation(outside):
    agent, server = outside()

    assert server.output(SHOUT, "hi 你好") == {"a": "HI 你好"}
    assert "not today" in server.run(SHOUT, "refuse").error.message
    assert agent.heard == [("hi 你好", "Bearer their-key"), ("refuse", "Bearer their-key")]

    task_id = server.submit(SHOUT, "hang")
    until(lambda: len(agent.heard) == 3)
    server.api.CancelTask(task_id=task_id)
    until(lambda: agent.cancelled)


@pytest.mark.stores("sqlite")
def test_an_outside_task_is_cancelled_even_if_its_id_comes_after_the_step_has_ended(outside):
    agent, server = outside()
    agent.may_reply.clear()
    task_id = server.submit(SHOUT, "hang")
    until(lambda: agent.heard)

    server.api.CancelTask(task_id=task_id)
    agent.may_reply.set()

    until(lambda: agent.cancelled)


@pytest.mark.stores("sqlite")
def test_a_failed_poll_or_cancellation_is_repeated_and_the_task_is_sent_once(outside):
    agent, server = outside()
    internal = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32603, "message": "the database is away"}}
    agent.outages["GetTask"] += [
        JSONResponse(internal),
        *(PlainTextResponse("", code) for code in [429, 502, 503]),
    ]
    agent.outages["CancelTask"] += [PlainTextResponse("", 503)]

    task_id = server.submit(SHOUT, "hang")
    until(lambda: not agent.outages["GetTask"])
    server.api.CancelTask(task_id=task_id)
    until(lambda: agent.cancelled)

    assert len(agent.heard) == len(agent.cancelled) == 1 and not agent.outages["CancelTask"]


@pytest.mark.stores("sqlite")
def test_a_task_that_the_agent_has_lost_is_sent_again(outside):
    agent, server = outside()
    lost = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32001, "message": "no such task"}}
    agent.outages["GetTask"].append(JSONResponse(lost))

    server.submit(SHOUT, "hang")

    until(lambda: len(agent.heard) == 2)


@pytest.mark.stores("sqlite")
def test_an_answer_in_chunks_or_with_text_beside_data_arrives_whole(outside):
    _, server = outside()

    assert {name: server.output(SHOUT, name)["a"] for name in ANSWERS} == {
        "chunks": "Hello 世界\nBye",
        "json": {"n": 9007199254740993},
        "both": {"text": "Not booked.", "data": {"seats": 2}},
        "rows": [{"row": 1}, {"row": 2}],
    }


@pytest.mark.stores("sqlite")
def test_a_card_cannot_send_the_input_to_another_address(outside):
    agent, server = outside("localhost")

    task = server.run(SHOUT, "secret")

    assert task.status == pb.TASK_STATUS_FAILED and "that the config names" in task.error.message
    assert agent.heard == []
