"""Every RPC and HTTP route against every kind of caller. An RPC with no row in `RPCS` fails."""

import json
import re
import secrets
import sys
from types import SimpleNamespace

import grpc
import pytest
from google.protobuf import descriptor_pb2, empty_pb2, message_factory
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from harness.api import METHODS, pb
from harness.environment import ROOT
from harness.waiting import PATIENCE

from security import web
from security.cast import (
    CONVERSATION,
    ENDLESS,
    HELLO,
    INSTANT,
    WITH_KEYS,
    begin_attempt,
    both_apis,
    create_key,
)

ROLES = {"admin", "client", "worker", "approver", "viewer"}
KNOWN = ROLES | {"attempt"}
UNKNOWN = {"no key", "wrong key", "revoked key", "ended attempt"}
ANYONE = KNOWN | UNKNOWN

ADMINS = {"admin"}
CLIENTS = {"admin", "client"}
READERS = {"admin", "client", "approver", "viewer"}
AUDITORS = {"admin", "viewer"}
ATTEMPTS = {"attempt"}
SPENDERS = {"admin", "client", "attempt"}

# Who may make each call.
RPCS = {
    "grpc.health.v1.Health/Check": ANYONE,
    "grpc.health.v1.Health/Watch": ANYONE,
    "grpc.reflection.v1.ServerReflection/ServerReflectionInfo": ROLES,
    "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": ROLES,
    "ripieno.v1.AgentService/Connect": {"admin", "worker"},
    "ripieno.v1.AgentService/ListAgents": READERS,
    "ripieno.v1.AuditService/CreateCheckpoint": AUDITORS,
    "ripieno.v1.AuditService/EraseTask": ADMINS,
    "ripieno.v1.AuditService/ExportAudit": AUDITORS,
    "ripieno.v1.AuditService/PruneTasks": ADMINS,
    "ripieno.v1.AuditService/VerifyAudit": AUDITORS,
    "ripieno.v1.BudgetService/ListBudgets": AUDITORS,
    "ripieno.v1.BudgetService/SetBudget": ADMINS,
    "ripieno.v1.ConversationService/CreateConversationToken": CLIENTS,
    "ripieno.v1.ConversationService/GetConversation": READERS,
    "ripieno.v1.ConversationService/GetTurn": READERS,
    "ripieno.v1.ConversationService/ListConversations": READERS,
    "ripieno.v1.ConversationService/ListTurns": READERS,
    "ripieno.v1.ConversationService/SubmitTurn": CLIENTS,
    "ripieno.v1.EventService/WatchEvents": READERS,
    "ripieno.v1.FileService/ReadFile": READERS | ATTEMPTS,
    "ripieno.v1.FileService/WriteFile": SPENDERS | {"approver"},
    "ripieno.v1.JournalService/AbandonWait": ATTEMPTS,
    "ripieno.v1.JournalService/GetRemainingBudget": ATTEMPTS,
    "ripieno.v1.JournalService/GetResult": ATTEMPTS,
    "ripieno.v1.JournalService/GetSignalUrl": ATTEMPTS,
    "ripieno.v1.JournalService/RecordResult": ATTEMPTS,
    "ripieno.v1.JournalService/Wait": ATTEMPTS,
    "ripieno.v1.KeyService/CreateKey": ADMINS,
    "ripieno.v1.KeyService/GetCaller": ROLES,
    "ripieno.v1.KeyService/ListKeys": ADMINS,
    "ripieno.v1.KeyService/RevokeKey": ADMINS,
    "ripieno.v1.MemoryService/GetMemory": READERS | ATTEMPTS,
    "ripieno.v1.MemoryService/ListMemory": READERS | ATTEMPTS,
    "ripieno.v1.MemoryService/PutMemory": SPENDERS,
    "ripieno.v1.MemoryService/SearchMemory": READERS | ATTEMPTS,
    "ripieno.v1.MessageService/SendMessage": ATTEMPTS,
    "ripieno.v1.ModelService/Chat": SPENDERS,
    "ripieno.v1.ModelService/ListModels": READERS | ATTEMPTS,
    "ripieno.v1.ModelService/StreamChat": SPENDERS,
    "ripieno.v1.PlanService/CheckPlan": READERS,
    "ripieno.v1.PlanService/GetPlan": READERS,
    "ripieno.v1.PlanService/GetPlanSchema": READERS,
    "ripieno.v1.PlanService/ListPlans": READERS,
    "ripieno.v1.PlanService/ListPlanVersions": READERS,
    "ripieno.v1.PlanService/PromotePlan": ADMINS,
    "ripieno.v1.PlanService/PutPlan": ADMINS,
    "ripieno.v1.PlanService/RollBackPlan": ADMINS,
    "ripieno.v1.ProvenanceService/ForkTask": CLIENTS,
    "ripieno.v1.ProvenanceService/GetReport": READERS,
    "ripieno.v1.ProvenanceService/ListClaims": READERS,
    "ripieno.v1.ProvenanceService/ReplayStep": CLIENTS,
    "ripieno.v1.ProvenanceService/TraceTask": READERS,
    "ripieno.v1.ReplyService/WatchReply": READERS,
    "ripieno.v1.StatsService/AdvisePlan": READERS,
    "ripieno.v1.StatsService/GetStats": READERS,
    "ripieno.v1.StatsService/RateTask": CLIENTS | {"approver"},
    "ripieno.v1.TaskService/AnswerQuestion": CLIENTS,
    "ripieno.v1.TaskService/CancelTask": CLIENTS,
    "ripieno.v1.TaskService/DecideApproval": {"admin", "approver"},
    "ripieno.v1.TaskService/GetPayload": READERS,
    "ripieno.v1.TaskService/GetTask": READERS,
    "ripieno.v1.TaskService/ListApprovals": READERS,
    "ripieno.v1.TaskService/ListAttempts": READERS,
    "ripieno.v1.TaskService/ListCalls": READERS,
    "ripieno.v1.TaskService/ListSteps": READERS,
    "ripieno.v1.TaskService/ListTasks": READERS,
    "ripieno.v1.TaskService/ResumeTask": CLIENTS | {"approver"},
    "ripieno.v1.TaskService/RunTask": CLIENTS,
    "ripieno.v1.TaskService/SignalTask": CLIENTS,
    "ripieno.v1.TaskService/SubmitTask": CLIENTS,
    "ripieno.v1.ToolService/CallTool": ATTEMPTS,
    "ripieno.v1.ToolService/ListTools": READERS | ATTEMPTS,
    "ripieno.v1.TriggerService/ListTriggers": AUDITORS | {"approver"},
    "ripieno.v1.TriggerService/PauseTriggers": ADMINS,
    "ripieno.v1.TriggerService/Publish": SPENDERS,
    "ripieno.v1.TriggerService/ResumeTriggers": ADMINS,
}

# Who may use each route, and a body that it takes.
ROUTES = {
    **{f"GET /{file}": (ANYONE, None) for file in ["", "app.js", "style.css", "icon.svg", "licenses.txt"]},
    "GET /a2a/{plan}/.well-known/agent-card.json": (ANYONE, None),
    "POST /a2a/{plan}": (READERS, {"jsonrpc": "2.0", "id": 1, "method": "ListTasks"}),
    "POST /a2a/{plan}/": (READERS, {"jsonrpc": "2.0", "id": 1, "method": "ListTasks"}),
    "GET /metrics": (AUDITORS, None),
    "POST /v1/tasks": (CLIENTS, {"plan": INSTANT}),
    "GET /v1/tasks/{id}": (READERS, None),
    "GET /v1/tasks/{id}/events": (READERS, None),
    "POST /v1/tasks/{id}/signals/{name}": (CLIENTS, {}),
    "POST /v1/tasks/{id}/answer": (CLIENTS, {}),
    "POST /v1/signals/{token}": (ANYONE, {}),
    "POST /v1/files": (SPENDERS | {"approver"}, None),
    "GET /v1/files/{id}": (READERS | ATTEMPTS, None),
    "POST /v1/topics/{topic}": (SPENDERS, {"total": 1}),
    "GET /v1/tasks/{id}/text": (READERS, None),
    "POST /v1/ag-ui/{plan}": (
        CLIENTS,
        {"threadId": "t", "runId": "r", "messages": [{"id": "m", **HELLO[0]}]},
    ),
    "POST /mcp": (CLIENTS, {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}),
    "GET /healthz": (ANYONE, None),
    "GET /readyz": (ANYONE, None),
    "GET /v1/models": (SPENDERS, None),
    "POST /v1/chat/completions": (SPENDERS, web.CHAT_BODY),
    "POST /v1/embeddings": (SPENDERS, {"model": "small", "input": "hello"}),
    "POST /v1/messages": (SPENDERS, {"model": "claude", "messages": HELLO, "max_tokens": 8}),
    "GET /v1/v1/models": (SPENDERS, None),
    "POST /v1/v1/messages": (SPENDERS, {"model": "claude", "messages": HELLO, "max_tokens": 8}),
    "GET /v1/models/{model}": (SPENDERS, None),
    "GET /v1/v1/models/{model}": (SPENDERS, None),
    "POST /v1/messages/count_tokens": (SPENDERS, {"model": "claude", "messages": HELLO}),
    "POST /v1/v1/messages/count_tokens": (SPENDERS, {"model": "claude", "messages": HELLO}),
    "POST /v1/responses/input_tokens": (SPENDERS, {"model": "small", "input": "hello"}),
    "POST /v1/responses": (SPENDERS, {"model": "small", "input": "hello", "max_output_tokens": 16}),
}

MORE_CONFIG = f"""
[tools.time]
command = {json.dumps([sys.executable, "-m", "mcp_server_time", "--local-timezone", "UTC"])}
[agents.busy]
allow_tools = ["time.*"]
[a2a]
plans = ["instant"]
"""


@pytest.fixture(scope="module")
def world(shared_rig):
    """A server, a key of every kind, and a task of the client's."""
    provider = shared_rig.provider()
    server = shared_rig.server(both_apis(provider) + MORE_CONFIG, env=WITH_KEYS)
    keys = {role: create_key(server, f"the-{role}", role) for role in ROLES - {"worker"}}
    keys["worker"] = create_key(server, "the-worker", "worker", agents=["idle"])
    keys["attempt"] = begin_attempt(shared_rig, server, "busy")[1].api_key
    # Both the attempt's task and one of the client's hold it.
    file = server.api.WriteFile(last=True, key=keys["client"]).file.id
    server.run(INSTANT, {"$file": file}, key=keys["client"])
    busy = {"task_id": server.api.ListTasks(plan_name="one").tasks[0].task_id}
    server.api.PutMemory(pb.PutMemoryRequest(place=busy, key="file", value_json=json.dumps({"$file": file})))
    keys["no key"] = None
    keys["wrong key"] = keys["admin"][:-4] + "0000"
    keys["revoked key"] = create_key(server, "revoked", "admin")
    server.api.RevokeKey(name="revoked")
    worker, assignment = begin_attempt(shared_rig, server, "done")
    worker.succeed(assignment)
    keys["ended attempt"] = assignment.api_key
    server.api.PutPlan(plan=INSTANT)
    server.api.PutPlan(plan="name: tried\nsteps: {a: {value: 1}}")
    server.api.PutPlan(plan="name: tried\nsteps: {a: {value: 2}}", share=0.5)
    server.api.PutPlan(plan="name: reader\ntriggers: {topic: news}\nsteps: {a: {value: 1}}")
    shared_rig.worker(server, language="go")
    task = server.run("steps: {a: {agent: echo}}", key=keys["client"])
    server.run(INSTANT, conversation="begun", key=keys["client"])
    endless = server.submit(ENDLESS, key=keys["client"])
    return SimpleNamespace(server=server, provider=provider, keys=keys, task=task, endless=endless, file=file)


def request_for(rpc, world, who):
    """A request that succeeds for whoever may send it."""
    name, fresh = rpc.split("/")[1], secrets.token_hex(8)
    if rpc.startswith("grpc.health"):
        return health_pb2.HealthCheckRequest()
    if rpc.startswith("grpc.reflection"):
        return reflection_pb2.ServerReflectionRequest(list_services="*")
    if name == "RevokeKey":
        create_key(world.server, fresh, "viewer")
    if name in ("DecideApproval", "EraseTask"):
        world.server.submit("steps: {a: {approval: Well?}}" if name[0] == "D" else INSTANT, task_id=fresh)
    if name == "AnswerQuestion":
        world.server.submit("steps: {a: {question: Well?}}", task_id=fresh, key=world.keys["client"])
    if name == "AbandonWait":
        world.server.api.Wait(request_id=fresh, sleep={}, key=world.keys["attempt"])
    task = {"task_id": world.task.task_id}
    place = {} if "attempt" in who else {"place": {"task_id": world.endless}}
    fields = {
        **dict.fromkeys(["CancelTask", "ExportAudit", "GetTask", "ListSteps", "WatchEvents"], task),
        **{each: {"plan": INSTANT} for each in ["AdvisePlan", "CheckPlan", "RunTask", "SubmitTask"]},
        **{each: {"conversation": CONVERSATION} for each in ["Chat", "StreamChat"]},
        **{each: {**task, "step": "a"} for each in ["ForkTask", "ReplayStep", "TraceTask"]},
        **{each: {**task, "step": "a"} for each in ["GetReport", "ListClaims"]},
        "GetMemory": {**place, "key": "k"},
        "ListMemory": place,
        "SearchMemory": {"place": {**place.get("place", {}), "layer": "MEMORY_LAYER_WORKING"}, "query": "k"},
        **{each: {**task, "step": "a"} for each in ["ListAttempts", "ListCalls"]},
        "AbandonWait": {"request_id": fresh},
        "AnswerQuestion": {"task_id": fresh, "value_json": "1"},
        "GetResult": {"place": {"key": "k", "occurrence": 0}},
        "GetSignalUrl": {"name": "go"},
        "RecordResult": {"place": {"key": "k", "occurrence": 0}, "value_json": "1"},
        "SignalTask": {"task_id": world.endless, "name": "go"},
        "Wait": {"request_id": fresh, "sleep": {}},
        **{each: {"conversation": "begun"} for each in ["GetConversation", "ListTurns"]},
        "CreateConversationToken": {"conversation": fresh, "plan_name": "instant"},
        "GetTurn": task,
        "WatchReply": task,
        "SubmitTurn": {"conversation": fresh, "plan_name": "instant", "input_json": "1"},
        "CallTool": {
            "name": "time.get_current_time",
            "arguments_json": '{"timezone": "UTC"}',
            "request_id": fresh,
        },
        "DecideApproval": {"task_id": fresh, "step": "a"},
        "EraseTask": {"task_id": fresh},
        **{each: {"plan": "reader"} for each in ["PauseTriggers", "ResumeTriggers"]},
        "Publish": {"topic": "news"},
        "PruneTasks": {"older_than": {"seconds": 3600}},
        "PutMemory": {**place, "key": "k", "value_json": "1"},
        "ReadFile": {"file_id": world.file},
        "WriteFile": {"last": True},
        "RateTask": {**task, "score": 3},
        "ResumeTask": {"task_id": world.endless},
        "SendMessage": {"agent": "absent", "request_id": fresh},
        "Connect": {"hello": {"worker_id": fresh, "agents": [{"name": "idle"}]}},
        "CreateKey": {"name": fresh, "role": pb.ROLE_ADMIN},
        "GetPayload": {**task, "digest": world.task.input.digest},
        **{each: {"name": "instant"} for each in ["GetPlan", "ListPlanVersions", "PromotePlan"]},
        "RollBackPlan": {"name": "tried"},
        "PutPlan": {"plan": INSTANT.replace("instant", f"plan_{fresh}")},
        "RevokeKey": {"name": fresh},
        "SetBudget": {"scope": f"agent:{fresh}", "limit": {"calls": 1}},
    }
    return message_factory.GetMessageClass(METHODS[name].input_type)(**fields.get(name, {}))


def over_grpc(server, path, message, headers):
    """How a call begins: "OK" once it has sent a message, or else the name of its code."""
    call = server.api.channel.unary_stream(path)(
        message.SerializeToString(), metadata=list(headers.items()), timeout=PATIENCE
    )
    try:
        next(call)
    except grpc.RpcError as error:
        return error.code().name
    finally:
        call.cancel()
    return "OK"


on_both_transports = pytest.mark.parametrize("send", [over_grpc, web.grpc_web], ids=["grpc", "grpc-web"])


def outcomes(allowed, granted, denied, unknown):
    # Whether an attempt has ended is looked up only for a call that its key could make.
    known = KNOWN if "attempt" in allowed else KNOWN | {"ended attempt"}
    return {who: granted if who in allowed else denied if who in known else unknown for who in ANYONE}


def test_every_rpc_that_the_server_describes_has_a_rule(world):
    stub = reflection_pb2_grpc.ServerReflectionStub(world.server.api.channel)

    def reflect(**question):
        questions = iter([reflection_pb2.ServerReflectionRequest(**question)])
        (answer,) = stub.ServerReflectionInfo(
            questions, metadata=list(web.bearer(world.server.key).items()), timeout=PATIENCE
        )
        return answer

    served = set()
    for listed in reflect(list_services="*").list_services_response.service:
        files = reflect(file_containing_symbol=listed.name).file_descriptor_response.file_descriptor_proto
        assert files, f"{listed.name} is listed and not described"
        for file in map(descriptor_pb2.FileDescriptorProto.FromString, files):
            served |= {f"{file.package}.{s.name}/{method.name}" for s in file.service for method in s.method}

    # Each version of reflection lists only itself.
    assert served | {"grpc.reflection.v1.ServerReflection/ServerReflectionInfo"} == set(RPCS)


def test_the_manual_gives_the_same_rules():
    table = (ROOT / "docs/security.md").read_text().split("| Calls |")[1].split("\n\n")[0]
    documented = {}
    for calls, who in re.findall(r"^\| (.*) \| (.*) \|$", table, re.M):
        allowed = ANYONE if "anyone" in who else set(re.findall(r"`(\w+)`", who))
        allowed |= set() if "not even" in who else ADMINS
        documented |= dict.fromkeys(re.findall(r"`(\S+?)`", calls), allowed)
    walked = {rpc.split("/")[1]: allowed for rpc, allowed in RPCS.items()}
    walked |= {route.split()[1].replace("/v1/v1", "/v1"): allowed for route, (allowed, _) in ROUTES.items()}
    assert documented == walked


def test_every_route_that_the_server_allows_is_walked():
    # HTTP has no reflection, but a route that this file of rules leaves out is refused to everyone.
    allowed = set(re.findall(r'"(/(?!grpc\.|ripieno\.|lf\.)[^"]*)"', (ROOT / "src/api/rules.rs").read_text()))
    assert allowed == {route.split()[1] for route in ROUTES}


def test_every_role_that_the_api_names_is_walked():
    assert set(pb.Role.keys()) == {"ROLE_UNSPECIFIED", *(f"ROLE_{role.upper()}" for role in ROLES)}


@on_both_transports
@pytest.mark.parametrize("rpc", RPCS)
def test_an_rpc_answers_only_those_whom_its_rule_names(world, rpc, send):
    seen = {
        who: send(world.server, f"/{rpc}", request_for(rpc, world, who), web.bearer(key))
        for who, key in world.keys.items()
    }
    assert seen == outcomes(RPCS[rpc], "OK", "PERMISSION_DENIED", "UNAUTHENTICATED")


@pytest.mark.parametrize("header", [web.bearer, lambda key: {"x-api-key": key}], ids=["bearer", "x-api-key"])
@pytest.mark.parametrize("route", ROUTES)
def test_a_route_answers_only_those_whom_its_rule_names(world, route, header):
    allowed, body = ROUTES[route]
    calls = len(world.provider.calls)
    task_id = world.file if "/files/" in route else world.task.task_id
    if route.startswith("POST /v1/tasks/"):
        questions = "steps: {a: {for_each: [1, 2], concurrency: 1, question: Well?}, b: {wait: never}}"
        task_id = world.server.submit(questions, key=world.keys["client"])
    token = world.server.api.GetSignalUrl(name="go", key=world.keys["attempt"]).path.split("/")[-1]
    path = route.format(plan="instant", model="small", id=task_id, name="go", token=token, topic="news")
    seen = {
        who: web.fetch(world.server, *path.split(), body, header(key) if key else {}).status
        for who, key in world.keys.items()
    }
    assert seen == outcomes(allowed, 201 if route in ("POST /v1/tasks", "POST /v1/files") else 200, 403, 401)
    assert len(world.provider.calls) - calls == (len(allowed) if body and "model" in body else 0)


def test_a_conversations_token_is_refused_everywhere_else(world):
    own = {"SubmitTurn", "GetTurn", "ListTurns", "WatchReply"}
    own |= {"POST /v1/tasks", "GET /v1/tasks/{id}", "GET /v1/tasks/{id}/text", "POST /v1/ag-ui/{plan}"}
    token = web.bearer(world.server.api.CreateConversationToken(conversation="c", plan_name="instant").token)
    for rpc, allowed in RPCS.items():
        if allowed != ANYONE and rpc.split("/")[1] not in own:
            outcome = over_grpc(world.server, f"/{rpc}", request_for(rpc, world, "token"), token)
            assert outcome == "PERMISSION_DENIED", rpc
    for route, (allowed, body) in ROUTES.items():
        if allowed != ANYONE and route not in own:
            path = re.sub(r"{\w+}", "instant", route)
            assert web.fetch(world.server, *path.split(), body, token).status == 403, route


@on_both_transports
def test_a_denied_call_changes_nothing(world, send):
    denied = [
        (rpc, request_for(rpc, world, who), world.keys[who]) for rpc in RPCS for who in ANYONE - RPCS[rpc]
    ]
    log, calls = world.server.audit(), len(world.provider.calls)
    for rpc, request, key in denied:
        assert send(world.server, f"/{rpc}", request, web.bearer(key)) != "OK"
    assert world.server.audit() == log
    assert len(world.provider.calls) == calls


@on_both_transports
@pytest.mark.parametrize("rpc", ["ripieno.v1.TaskService/Nothing", "ripieno.v1.Nothing/GetTask"])
def test_an_unknown_rpc_is_unimplemented_for_everyone(world, rpc, send):
    seen = {send(world.server, f"/{rpc}", empty_pb2.Empty(), web.bearer(key)) for key in world.keys.values()}
    assert seen == {"UNIMPLEMENTED"}


@pytest.mark.parametrize(
    "path",
    [
        "/nothing",
        "/v1/nothing",
        "/ripieno.toml",
        "/healthz/../v1/models",
        "/healthz/%2e%2e/v1/models",
        "//v1/models",
        "/V1/MODELS",
    ],
)
def test_an_unknown_path_is_not_found_for_everyone(world, path):
    seen = {web.fetch(world.server, "GET", path, None, web.bearer(key)).status for key in world.keys.values()}
    assert seen == {404}


@pytest.mark.parametrize(
    "path",
    [
        "/grpc.health.v1.Health/../ripieno.v1.KeyService/ListKeys",
        "/ripieno.v1.KeyService/ListKeys?/healthz",
        "/ripieno.v1.KeyService/ListKeys/",
        "/ripieno.v1.KeyService/%4cistKeys",
        "//ripieno.v1.KeyService/ListKeys",
    ],
)
def test_another_spelling_of_a_path_does_not_escape_its_rule(world, path):
    for who in ["no key", "viewer"]:
        outcome = web.grpc_web(world.server, path, pb.ListKeysRequest(), web.bearer(world.keys[who]))
        assert outcome in {"UNIMPLEMENTED", "UNAUTHENTICATED", "PERMISSION_DENIED"}


@pytest.mark.parametrize("value", ["", "Bearer", "Bearer ", "Basic {key}", "Bearer {key}x", "Bearer é"])
def test_a_malformed_authorization_is_no_key(world, value):
    headers = {"authorization": value.format(key=world.server.key)}
    assert web.fetch(world.server, "GET", "/v1/models", None, headers).status == 401
