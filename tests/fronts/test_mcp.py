"""The official MCP client runs plans as tools, under the newest revision and the one before."""

import asyncio
import contextlib
import json

import httpx2
import pytest
from harness.api import pb
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from mcp_types import ElicitResult
from security import web

from fronts.cast import approve, client_key, crew, fresh, store_plans, tasks_of

CONFIG = '[mcp]\nplans = ["scripted", "asking", "refund", "add", "shout", "later"]\nwait = "1s"\n'
NUMBERS = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}

both_revisions = pytest.mark.parametrize("mode", ["auto", "legacy"])


@pytest.fixture(scope="module", autouse=True)
def plans(node):
    def plan(name, schema, value):
        steps, output = {"it": {"value": value}}, "${{ steps.it.output }}"
        return {
            "name": name,
            "description": f"It can {name}.",
            "input_schema": schema,
            "steps": steps,
            "output": output,
        }

    store_plans(node, [plan("add", NUMBERS, {"sum": "${{ input.a + 1 }}"})])
    store_plans(node, [plan("shout", {"type": "string"}, "${{ input | upper }}")])


@contextlib.asynccontextmanager
async def connected(node, key, **options):
    async with (
        httpx2.AsyncClient(headers=web.bearer(key), timeout=60) as http,
        Client(streamable_http_client(f"{node.url}/mcp", http_client=http), **options) as client,
    ):
        yield client


def call(node, key, tool, arguments, **options):
    """Calls again for as long as a busy machine keeps the task from ending or asking."""

    async def run():
        async with connected(node, key, **options) as client:
            result = await client.call_tool(tool, arguments)
            while patient and (result.structured_content or {}).get("status") == "running":
                result = await client.call_tool(
                    "wait_for_task", {"task_id": result.structured_content["task_id"]}
                )
            return result

    patient = options.pop("patient", True)
    return asyncio.run(run())


def saying(words):
    return {"messages": [{"role": "user", "content": words}]}


@both_revisions
def test_the_published_plans_are_tools(node, key, mode):
    async def run():
        async with connected(node, key, mode=mode) as client:
            with pytest.raises(MCPError, match=r"mcp\.plans"):
                await client.call_tool("prompted", {})
            return client.protocol_version, (await client.list_tools()).tools

    version, tools = asyncio.run(run())
    assert version == {"auto": "2026-07-28", "legacy": "2025-11-25"}[mode]
    own = ["wait_for_task", "answer_task", "cancel_task"]
    assert [tool.name for tool in tools] == ["scripted", "asking", "refund", "add", "shout", *own]
    assert (tools[3].description, tools[3].input_schema) == ("It can add.", NUMBERS)

    added = call(node, key, "add", {"a": 9007199254740992}, mode=mode)
    assert added.structured_content == json.loads(added.content[0].text) == {"sum": 9007199254740993}
    assert call(node, key, "shout", {"input": "hi 你"}, mode=mode).content[0].text == "HI 你"
    for tool, arguments, words in [
        ("add", {"a": "x"}, "input_schema"),
        ("scripted", saying("fail"), "a detail"),
    ]:
        failed = call(node, key, tool, arguments, mode=mode)
        assert failed.is_error and words in failed.content[0].text


def test_a_task_that_outlasts_the_call_is_waited_for_or_cancelled_by_its_own_key(node, key):
    gate = fresh()
    states = [call(node, key, "scripted", saying(f"gate:{gate} say:done"), patient=False) for _ in range(2)]
    assert [state.structured_content["status"] for state in states] == ["running"] * 2
    kept, dropped = ({"task_id": state.structured_content["task_id"]} for state in states)
    assert call(node, client_key(node), "cancel_task", kept).is_error
    assert call(node, key, "cancel_task", dropped).structured_content["status"] == "cancelled"
    crew.open(gate)
    assert call(node, key, "wait_for_task", kept).content[0].text == "done"
    unpublished = node.submit("name: add\nsteps: {a: {value: 1}}", key=key)
    assert call(node, key, "wait_for_task", {"task_id": unpublished}).is_error


def test_a_question_is_an_elicitation(node, key):
    asked = []

    async def answer(context, params):
        asked.append((params.message, params.requested_schema["properties"]))
        return ElicitResult(action="accept", content={"answer": 7})

    assert call(node, key, "asking", {}, elicitation_callback=answer).content[0].text == "order 7"
    assert asked == [("Which order?", {"answer": {"type": "integer"}})]
    assert len(tasks_of(node, key)) == 1


async def decline(context, params):
    return ElicitResult(action="decline")


@pytest.mark.parametrize("options", [{"mode": "legacy"}, {}, {"elicitation_callback": decline}])
def test_without_an_elicitation_the_model_gets_the_question_and_a_tool_to_answer(node, key, options):
    state = call(node, key, "asking", {}, **options).structured_content
    assert (state["status"], state["question"]) == ("waiting", "Which order?")
    ids = {"task_id": state["task_id"], "question_id": state["question_id"]}
    assert call(node, key, "answer_task", {**ids, "answer": "no idea"}, **options).is_error
    assert call(node, key, "answer_task", {**ids, "answer": "7"}, **options).content[0].text == "order 7"


def test_no_tool_gives_an_approval_even_to_an_admin(node):
    async def accept(context, params):
        return ElicitResult(action="accept", content={"answer": True})

    state = call(node, node.key, "refund", {}, elicitation_callback=accept).structured_content
    task = {"task_id": state["task_id"]}
    (approval,) = node.api.ListApprovals(**task).approvals
    forged = {**task, "question_id": approval.approval_id, "answer": '{"approved": true}'}
    assert call(node, node.key, "answer_task", forged).is_error
    assert node.task(**task).status == pb.TASK_STATUS_WAITING
    approve(node, **task)
    node.wait(**task)
    assert call(node, node.key, "wait_for_task", task).content[0].text == "paid"


def post(node, key, body, **headers):
    return web.fetch(node, "POST", "/mcp", body, {**web.bearer(key), **headers})


def test_a_request_that_is_sent_again_joins_its_task(node, key):
    start = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": "2025-06-18"}}
    sessions = [post(node, key, start).headers["mcp-session-id"] for _ in range(2)]
    request = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "add", "arguments": {"a": 1}},
    }
    for headers in [
        {"mcp-session-id": sessions[0]},
        {"mcp-session-id": sessions[1]},
        {"idempotency-key": "k"},
    ]:
        before = len(tasks_of(node, key))
        assert [post(node, key, request, **headers).status for _ in range(2)] == [200, 200]
        assert len(tasks_of(node, key)) == before + 1


def test_a_malformed_request_gets_its_json_rpc_error(node, key):
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    for body, headers, status, code in [
        (b"{", {}, 400, -32700),
        (json.dumps([listing]).encode(), {}, 400, -32600),
        ({**listing, "method": "nothing"}, {}, 200, -32601),
        (listing, {"mcp-method": "ping"}, 400, -32020),
        (listing, {"mcp-protocol-version": "1999-01-01"}, 400, -32022),
    ]:
        reply = post(node, key, body, **headers)
        assert (reply.status, reply.code) == (status, code)
