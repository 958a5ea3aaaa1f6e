"""The API from a shell, with nothing but reflection to go by."""

import json
import re
import subprocess

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2
from harness.api import METHODS
from harness.tools import tool
from harness.waiting import PATIENCE

pytestmark = pytest.mark.stores("sqlite")

SERVICES = {method.containing_service.full_name for method in METHODS.values()}
PLAN = "name: digest\nsteps: {a: {agent: echo, input: '${{ input }}'}}\noutput: ${{ steps.a.output }}"


def grpcurl(node, *words, data=None):
    request = [] if data is None else ["-d", json.dumps(data, ensure_ascii=False)]
    command = [tool("grpcurl"), "-plaintext", *request, node.address, *words]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=PATIENCE, check=False)


def replies(node, method, data):
    done = grpcurl(node, method, data=data)
    assert done.returncode == 0, done.stderr
    # grpcurl indents each reply, so only its last brace starts a line.
    return json.loads("[" + re.sub(r"(?m)^(\}|\{\})\n(?=\{)", r"\1,", done.stdout) + "]")


def test_grpcurl_lists_the_services_and_shows_their_comments(node):
    assert {*SERVICES, "grpc.health.v1.Health"} <= set(grpcurl(node, "list").stdout.split())
    assert "Starts a task" in grpcurl(node, "describe", "ripieno.v1.TaskService.RunTask").stdout


def test_grpcurl_runs_a_task_and_watches_its_events(node, worker):
    replies(node, "ripieno.v1.PlanService/PutPlan", {"plan": PLAN})

    request = {"plan_name": "digest", "input": {"text": "你好", "n": 3}}
    [reply] = replies(node, "ripieno.v1.TaskService/RunTask", request)
    watched = replies(node, "ripieno.v1.EventService/WatchEvents", {"task_id": reply["task"]["taskId"]})

    assert reply["task"]["status"] == "TASK_STATUS_SUCCEEDED"
    assert json.loads(reply["task"]["outputJson"], parse_float=str) == request["input"]
    assert [event["type"] for response in watched for event in response.get("events", [])] == [
        "task.submitted",
        "step.started",
        "attempt.assigned",
        "step.succeeded",
        "task.succeeded",
    ]


def test_grpcurl_shows_the_code_and_the_reason_of_a_refusal(node):
    refused = grpcurl(node, "ripieno.v1.TaskService/GetTask", data={"task_id": "no-such-task"}).stderr

    assert "NotFound" in refused and "no-such-task" in refused


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_answers_in_both_versions(node, version):
    # The two versions differ only in name.
    reflect = node.api.channel.stream_stream(
        f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
        reflection_pb2.ServerReflectionRequest.SerializeToString,
        reflection_pb2.ServerReflectionResponse.FromString,
    )
    requests = [{"list_services": ""}, {"file_containing_symbol": "ripieno.v1.TaskService"}]

    listed, found = reflect(
        (reflection_pb2.ServerReflectionRequest(**each) for each in requests), timeout=PATIENCE
    )

    assert {service.name for service in listed.list_services_response.service} >= SERVICES
    assert b"ripieno/v1/task.proto" in found.file_descriptor_response.file_descriptor_proto[0]


def test_health_is_served_on_the_same_port(node):
    reply = health_pb2_grpc.HealthStub(node.api.channel).Check(
        health_pb2.HealthCheckRequest(), timeout=PATIENCE
    )

    assert reply.status == health_pb2.HealthCheckResponse.SERVING
    assert replies(node, "grpc.health.v1.Health/Check", {}) == [{"status": "SERVING"}]
