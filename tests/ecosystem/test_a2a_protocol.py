"""A2A's rules for answers, lists, streams and errors, on the wire and through the official SDK."""

import asyncio
import concurrent.futures
import uuid

import grpc
import httpx
import pytest
from a2a import helpers, types
from a2a.types import TaskState, a2a_pb2_grpc
from a2a.utils import errors
from google.protobuf import json_format

from tests.ecosystem.test_a2a import ADMIN, BINDINGS, client_of, said, sent

PLANS = {
    "twice": "steps: {one: {approval: First?}, two: {approval: Second?, after: one}}",
    "mixed": "steps: {sign: {approval: Well?, when: \"${{ input == 'wait' }}\"}}",
    "echo": "steps: {a: {value: '${{ input }}'}}\noutput: ${{ steps.a.output }}",
}
CONFIG = f"[a2a]\nplans = {list(PLANS)}"
HEADERS = {"authorization": f"Bearer {ADMIN}", "a2a-version": "1.0"}
HTTP = httpx.Client(headers=HEADERS, timeout=30)
SQLITE = pytest.mark.stores("sqlite")


def start(rig):
    server = rig.server(CONFIG, env={"RIPIENO_ADMIN_KEY": ADMIN})
    for name, plan in PLANS.items():
        server.api.PutPlan(plan=f"name: {name}\n{plan}")
    return server


@pytest.fixture(scope="module")
def node(shared_rig):
    return start(shared_rig)


def rpc(node, path, method, params, **options):
    body = {"jsonrpc": "2.0", "id": 1, "method": method} | ({} if params is None else {"params": params})
    return HTTP.post(f"{node.url}/a2a/{path}", json=body, **options).json()


def message(*contents, **fields):
    parts = [{"text" if isinstance(content, str) else "data": content} for content in contents]
    return {"message": {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": parts, **fields}}


def send(node, plan, params):
    return rpc(node, plan, "SendMessage", params)["result"]["task"]


def waiting(node, task):
    return [approval.step for approval in node.api.ListApprovals(task_id=task["id"]).approvals]


def test_one_message_decides_one_approval_at_once_on_two_nodes_and_after_a_restart(rig):
    first = start(rig)
    nodes = [first, start(rig) if rig.store.kind == "postgres" else first]
    task = send(first, "twice", message("go"))
    yes = message("yes", taskId=task["id"], contextId=task["contextId"])

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda node: send(node, "twice", yes), nodes * 4))
    first.kill()
    first.start()
    replies.append(send(first, "twice", yes))

    assert {reply["status"]["message"]["parts"][0]["text"] for reply in replies} == {"Second?"}
    changed = {"message": {**yes["message"], "parts": [{"text": "no"}]}}
    assert "already used" in rpc(first, "twice", "SendMessage", changed)["error"]["message"]
    assert waiting(first, task) == ["two"]
    last = message("yes", taskId=task["id"])
    assert [send(first, "twice", last)["status"]["state"] for _ in range(2)] == ["TASK_STATE_COMPLETED"] * 2
    assert rpc(first, "twice", "SendMessage", message("yes", taskId=task["id"]))["error"]["code"] == -32004


@SQLITE
@BINDINGS
def test_a_message_with_the_wrong_context_is_refused(node, binding):
    async def run():
        async with client_of(node, "twice", binding, streaming=False) as client:
            request = said("go", context_id="mine")
            task = await sent(client, request)
            request.message.context_id = "theirs"
            for wrong in [said("yes", task_id=task.id, context_id="theirs"), request]:
                with pytest.raises(errors.InvalidParamsError, match="contextId"):
                    await sent(client, wrong)
            return task

    assert waiting(node, {"id": asyncio.run(run()).id}) == ["one"]


@SQLITE
def test_an_answer_that_could_mean_something_else_decides_nothing(node):
    task = send(node, "twice", message("go"))
    unclear = [
        *(["yes, but don't pay"], ["no problem"], ["no, go ahead"], ["yes?"], ["yes", "but not today"]),
        *(["是不是太贵了"], ["不错"], ["是，但不要付款"], ["不 用问，同意"], ["approve: no"], ["{yes"]),
        *([{"approved": "false"}], [{"approved": 1}], [{"approved": True, "vlaue": 1}]),
        *(
            [{"approved": True, "step": 2}],
            ["no", {"approved": True}],
            [{"approved": True}, {"approved": False}],
        ),
    ]

    for contents in unclear:
        error = rpc(node, "twice", "SendMessage", message(*contents, taskId=task["id"]))["error"]
        assert error["code"] == -32602 and "Send only the word yes or no" in error["message"], contents

    assert waiting(node, task) == ["one"]


@SQLITE
def test_a_plain_answer_gives_its_verdict(node):
    approving = [
        "yes",
        " YES!\r\n",
        "yes, please",
        "是",
        "同意。",
        {"approved": True, "comment": "no problem"},
    ]
    rejecting = [
        "No.",
        "no thanks",
        "不",
        "不同意",
        {"approved": False},
        '{"approved": false, "comment": "x"}',
    ]

    for answer in approving + rejecting:
        task = send(node, "mixed", message("wait"))
        [artifact] = send(node, "mixed", message(answer, taskId=task["id"]))["artifacts"]
        assert artifact["parts"][0]["data"]["sign"]["approved"] is (answer in approving), answer


@SQLITE
def test_an_answer_that_names_its_question_does_not_fall_on_the_next(node):
    task = send(node, "twice", message("go"))
    answer = {"approved": True, "approval_id": task["status"]["message"]["parts"][1]["data"]["approval_id"]}
    send(node, "twice", message(answer, taskId=task["id"]))

    error = rpc(node, "twice", "SendMessage", message(answer, taskId=task["id"]))["error"]

    assert "no longer open" in error["message"] and waiting(node, task) == ["two"]


@SQLITE
def test_text_beside_data_reaches_the_plan(node):
    [artifact] = send(node, "echo", message("not before May", {"amount": 3}))["artifacts"]

    assert artifact["parts"][0]["data"] == {"text": "not before May", "data": {"amount": 3}}


@BINDINGS
def test_a_list_is_filtered_before_it_is_paged_and_starts_with_the_last_change(node, binding):
    context = uuid.uuid4().hex
    waits = [send(node, "mixed", message("wait", contextId=context)) for _ in range(4)]
    done = [send(node, "mixed", message("pass", contextId=context)) for _ in range(2)]
    for _ in range(3):
        send(node, "mixed", message("wait"))
    answered = send(node, "mixed", message("yes", taskId=waits[0]["id"]))

    async def pages(**fields):
        found, token = [], ""
        async with client_of(node, "mixed", binding) as client:
            while not found or token:
                request = types.ListTasksRequest(context_id=context, page_size=2, page_token=token, **fields)
                page = await client.list_tasks(request)
                found.append(([task.id for task in page.tasks], page.total_size))
                token = page.next_page_token
        return found

    ids = [task["id"] for task in [answered, *reversed(waits[1:] + done)]]
    assert asyncio.run(pages()) == [(ids[:2], 6), (ids[2:4], 6), (ids[4:], 6)]
    assert asyncio.run(pages(status=TaskState.TASK_STATE_INPUT_REQUIRED)) == [(ids[3:5], 3), (ids[5:], 3)]
    since = {"contextId": context, "statusTimestampAfter": answered["status"]["timestamp"]}
    assert [task["id"] for task in rpc(node, "mixed", "ListTasks", since)["result"]["tasks"]] == ids[:1]


@BINDINGS
def test_a_subscription_lasts_through_every_wait_until_the_task_ends(node, binding):
    task = send(node, "twice", message("go"))

    async def run():
        seen = []
        async with client_of(node, "twice", binding) as client:
            async for event in client.subscribe(types.SubscribeToTaskRequest(id=task["id"])):
                status = event.task.status if event.HasField("task") else event.status_update.status
                if status.state == TaskState.TASK_STATE_INPUT_REQUIRED:
                    assert (status.message.task_id, status.message.context_id) == (
                        task["id"],
                        task["contextId"],
                    )
                    seen.append(helpers.get_message_text(status.message))
                    await asyncio.to_thread(send, node, "twice", message("yes", taskId=task["id"]))
                elif event.HasField("artifact_update"):
                    seen.append("artifact")
        return seen, status.state

    assert asyncio.run(run()) == (["First?", "Second?", "artifact"], TaskState.TASK_STATE_COMPLETED)


@SQLITE
def test_each_wrong_request_gets_the_code_that_the_specification_gives(node):
    ended = send(node, "echo", message("hi"))["id"]
    push = {"configuration": {"taskPushNotificationConfig": {"url": "http://127.0.0.1:1/"}}}
    cases = [
        ("SendMessage", {}, -32602),
        ("SendMessage", message(), -32602),
        ("SendMessage", message(parts=[{}]), -32602),
        ("SendMessage", message("hi", messageId=""), -32602),
        ("SendMessage", message("hi", role="ROLE_AGENT"), -32602),
        ("SendStreamingMessage", message("hi", role="ROLE_UNSPECIFIED"), -32602),
        ("SendMessage", message("hi") | {"tenant": "twice"}, -32602),
        ("SendMessage", message("hi") | push, -32003),
        (
            "SendMessage",
            message(parts=[{"url": "http://127.0.0.1:1/a.png", "mediaType": "image/png"}]),
            -32005,
        ),
        ("SendMessage", message("hi", taskId="no such task"), -32001),
        ("SendMessage", message("more", taskId=ended), -32004),
        ("GetTask", {"id": "没有/这个"}, -32001),
        ("GetTask", {}, -32602),
        ("GetTask", {"id": ended, "historyLength": -1}, -32602),
        ("CancelTask", {"id": ended}, -32002),
        ("SubscribeToTask", {"id": ended}, -32004),
        *(("ListTasks", {"pageSize": size}, -32602) for size in [-1, 0, 101]),
        ("ListTasks", {"pageToken": "damaged"}, -32602),
        ("GetExtendedAgentCard", None, -32004),
    ]
    before = rpc(node, "echo", "ListTasks", None)["result"]["totalSize"]

    for method, params, code in cases:
        assert rpc(node, "echo", method, params).get("error", {}).get("code") == code, (method, params)

    assert rpc(node, "echo", "ListTasks", None)["result"]["totalSize"] == before


@SQLITE
def test_a_role_or_a_version_that_does_not_fit_gets_its_own_status(node):
    viewer = {"authorization": "Bearer " + node.cli("key", "create", "v", "--role", "viewer").stdout.strip()}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": message("hi")}
    assert HTTP.post(f"{node.url}/a2a/echo", json=body, headers=viewer).status_code == 403

    request = said("hi")
    request.tenant = "echo"
    with grpc.insecure_channel(node.address) as channel:
        for headers, code in [(viewer, "PERMISSION_DENIED"), ({"a2a-version": "2.0"}, "FAILED_PRECONDITION")]:
            with pytest.raises(grpc.RpcError) as refused:
                a2a_pb2_grpc.A2AServiceStub(channel).SendMessage(
                    request, metadata=list((HEADERS | headers).items())
                )
            assert refused.value.code().name == code


@SQLITE
def test_the_url_may_end_in_a_slash_and_carry_the_version(node):
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": message("hi")}

    reply = httpx.post(
        f"{node.url}/a2a/echo/?A2A-Version=1.0",
        json=body,
        headers={"authorization": HEADERS["authorization"]},
    )

    assert reply.json()["result"]["task"]["status"]["state"] == "TASK_STATE_COMPLETED"


@SQLITE
def test_a_card_is_cached_until_its_plan_changes(node):
    url = f"{node.url}/a2a/echo/.well-known/agent-card.json"
    card = HTTP.get(url)
    assert list(json_format.Parse(card.text, types.AgentCard()).security_requirements[0].schemes) == ["key"]
    assert "max-age=" in card.headers["cache-control"]
    known = {"if-none-match": card.headers["etag"]}
    assert HTTP.get(url, headers=known).status_code == 304

    node.api.PutPlan(plan=f"name: echo\ndescription: New.\n{PLANS['echo']}")

    assert HTTP.get(url, headers=known).json()["description"] == "New."
