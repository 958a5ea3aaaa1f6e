"""Files pass through A2A, with the official Python SDK at the other end, and between two servers."""

import asyncio
import json
import threading

import httpx
import pytest
import uvicorn
from a2a import helpers, types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from ecosystem.test_a2a import ADMIN, client_of, sent
from harness.environment import free_port
from harness.waiting import until
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from files.helpers import MIB, PASS_ON, get, noise, put

pytestmark = pytest.mark.stores("sqlite")

CONTENT = noise(2 * MIB + 1)
ASK = "steps: {a: {agent: far, input: '${{ input }}', retries: 0}}\noutput: ${{ steps.a.output }}"


@pytest.fixture(scope="module")
def node(shared_rig):
    server = shared_rig.server('[a2a]\nplans = ["pass"]', env={"RIPIENO_ADMIN_KEY": ADMIN})
    server.api.PutPlan(plan=PASS_ON)
    return server


def send(node, binding, *parts):
    async def run():
        async with client_of(node, "pass", binding) as client:
            request = types.SendMessageRequest(message=helpers.new_message(parts, role=types.Role.ROLE_USER))
            return await sent(client, request), await sent(client, request)

    task, again = asyncio.run(run())
    assert task.id == again.id
    return json.loads(node.task(task.id).output_json), task.artifacts[0].parts


@pytest.mark.parametrize("binding", ["JSONRPC", "GRPC"])
def test_a_published_plan_takes_a_file_part_and_gives_a_link(node, binding):
    part = types.Part(raw=CONTENT, filename="C:\\scans\\a.png")

    value, (_, link) = send(node, binding, types.Part(text="Look"), part)

    [file] = value["files"]
    assert (value["text"], file["name"], file["size"]) == ("Look", "a.png", len(CONTENT))
    assert (link.filename, link.media_type) == ("a.png", "image/png")
    assert httpx.get(link.url, headers={"authorization": f"Bearer {ADMIN}"}).content == CONTENT
    assert httpx.get(link.url).status_code == 401
    assert send(node, binding, link) == (file, [link])


def test_a_published_plan_fetches_no_link(node):
    with pytest.raises(Exception, match="links to a file elsewhere"):
        send(node, "JSONRPC", types.Part(url=f"{node.url}/icon.svg"))


def test_a_value_with_files_comes_through_another_server_in_the_same_shape(rig, node):
    server = rig.server(f'[agents.far]\na2a = "{node.url}/a2a/pass"\napi_key_env = "FAR"', env={"FAR": ADMIN})
    first, empty = put(server, CONTENT, "甲.bin"), put(server, b"", "empty")

    output = server.output(ASK, {"n": 1, "files": [first, empty, first]})
    alone = server.output(ASK, first)

    ids = [file["$file"] for file in output["files"]]
    assert output == {
        "n": 1,
        "files": [{**it, "$file": id} for it, id in zip([first, empty, first], ids, strict=True)],
    }
    assert [get(server, file) for file in [*output["files"], alone]] == [CONTENT, b"", CONTENT, CONTENT]


class Reverser(AgentExecutor):
    """Answers with each file backwards, and with a link to each address in the data."""

    async def execute(self, context, queue):
        task = helpers.new_task_from_user_message(context.message)
        await queue.enqueue_event(task)
        parts = context.message.parts
        files = [types.Part(raw=part.raw[::-1], filename=part.filename) for part in parts if part.raw]
        links = [types.Part(url=data["link"], filename="far.txt") for data in helpers.get_data_parts(parts)]
        updater = TaskUpdater(queue, task.id, task.context_id)
        await updater.add_artifact(files + links)
        await updater.complete()

    async def cancel(self, context, queue):
        raise NotImplementedError


def test_an_outside_agent_gets_bytes_and_answers_with_bytes_or_a_link_of_its_own(rig):
    port, fetched = free_port(), []
    url = f"http://127.0.0.1:{port}"
    interface = {"url": url, "protocol_binding": "JSONRPC", "protocol_version": "1.0"}
    card = types.AgentCard(
        name="far",
        description="Reverses.",
        version="1",
        supported_interfaces=[interface],
        capabilities={"streaming": True},
        default_input_modes=["*/*"],
        default_output_modes=["*/*"],
        skills=[{"id": "far", "name": "far", "description": "Reverses.", "tags": ["files"]}],
    )

    async def download(request):
        fetched.append(request.headers.get("authorization"))
        return Response(b"from afar")

    rpc = create_jsonrpc_routes(DefaultRequestHandler(Reverser(), InMemoryTaskStore(), card), "/")
    app = Starlette(routes=[*create_agent_card_routes(card), *rpc, Route("/far", download)])
    web = uvicorn.Server(uvicorn.Config(app, port=port, log_level="error"))
    threading.Thread(target=web.run, daemon=True).start()
    rig.callback(setattr, web, "should_exit", True)
    until(lambda: web.started)
    server = rig.server(f'[agents.far]\na2a = "{url}"\napi_key_env = "FAR"', env={"FAR": "their-key"})

    backwards = server.output(ASK, put(server, CONTENT, "a.bin"))
    linked = server.output(ASK, {"link": f"{url}/far"})

    assert (backwards["name"], get(server, backwards)) == ("a.bin", CONTENT[::-1])
    assert (linked["media_type"], get(server, linked)) == ("text/plain", b"from afar")
    assert "HTTP 404" in server.run(ASK, {"link": f"{url}/absent"}).error.message
    assert "scheme, host and port" in server.run(ASK, {"link": f"http://localhost:{port}/far"}).error.message
    assert fetched == ["Bearer their-key"]
