"""Traces, as a collector receives them."""

import base64
import http.server
import json
import ssl
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme
from harness.api import pb
from harness.environment import CLOSED_ADDRESS
from harness.server import output_of
from harness.waiting import PATIENCE, until
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from ripieno.v1 import task_pb2_grpc


def collect(rig, tls=None):
    """A collector: its `spans`, the last request's `resource` and `headers`, and the `env` that names it."""
    seen = SimpleNamespace(spans=[], resource=None, headers=None, answering=threading.Event())
    seen.answering.set()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(
                self.rfile.read(int(self.headers["content-length"]))
            )
            if (self.path, self.headers["x-team"]) == ("/v1/traces", "a b"):
                for group in request.resource_spans:
                    seen.resource, seen.headers = attributes(group.resource), self.headers
                    seen.spans.extend(span for scope in group.scope_spans for span in scope.spans)
            seen.answering.wait()
            self.send_response(200)
            self.end_headers()

    web = rig.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Handler))
    if tls:
        web.socket = tls.wrap_socket(web.socket, server_side=True)
    threading.Thread(target=web.serve_forever, args=[0.05], daemon=True).start()
    rig.callback(web.shutdown)
    rig.callback(seen.answering.set)
    url = f"{'https' if tls else 'http'}://127.0.0.1:{web.server_port}"
    seen.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_EXPORTER_OTLP_HEADERS": "x-team=a%20b"}
    return seen


@pytest.fixture
def collector(rig):
    return collect(rig)


def attributes(owner):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in owner.attributes}


def lineage(spans, name):
    by_id = {span.span_id: span for span in spans}
    [span] = (span for span in spans if span.name == name)
    return [name, *lineage(spans, by_id[span.parent_span_id].name)] if span.parent_span_id else [name]


def test_one_trace_joins_the_submitter_the_server_and_agents_in_python_and_go(rig, provider, collector):
    spans, env = collector.spans, collector.env
    server = rig.server(provider.config(model_keys='name = "qwen3-8b"'), env=env)
    rig.worker(server, ["gopher"], language="go")
    steps = {
        "py": {"agent": "traced", "input": "私密"},
        "go": {"agent": "gopher", "input": {"run": "{name: inner, steps: {deep: {value: 1}}}"}},
    }
    plan = rig.write("plan.json", json.dumps({"name": "outer", "steps": steps}))

    program = rig.process(
        sys.executable, Path(__file__).parent / "traced.py", plan, env=env | server.client_env
    )
    assert program.wait() == 0, program.stderr
    assert server.terminate() == 0

    top = ["invoke_workflow outer", "the submitter"]
    assert len({span.trace_id for span in spans}) == 1
    assert lineage(spans, "in the handler")[1:] == ["invoke_agent traced", "step py", *top]
    assert lineage(spans, "chat qwen3-8b")[1:] == ["invoke_agent traced", "step py", *top]
    assert lineage(spans, "step deep")[1:] == [
        "invoke_workflow inner",
        "invoke_agent gopher",
        "step go",
        *top,
    ]
    [chat] = (attributes(span) for span in spans if span.name == "chat qwen3-8b")
    expected = {
        "gen_ai.request.model": "qwen3-8b",
        "gen_ai.provider.name": "openai",
        "gen_ai.usage.input_tokens": 10,
        "server.address": "127.0.0.1",
        "ripieno.model": "small",
        "ripieno.provider": "scripted",
    }
    assert {key: chat[key] for key in expected} == expected
    assert not any("私密".encode() in span.SerializeToString() for span in spans)


@pytest.mark.stores("sqlite")
def test_a_span_names_the_provider_behind_a_preset(rig, collector):
    provider = rig.provider(kind="mistral")
    config = provider.config(model_keys='name = "mistral-small-latest"')
    server = rig.server(config, env=collector.env | provider.env)

    server.output("agents: {a: {model: small, prompt: Hi.}}\nsteps: {a: {agent: a, input: go}}")

    [chat] = until(lambda: [span for span in collector.spans if span.name == "chat mistral-small-latest"])
    assert attributes(chat)["gen_ai.provider.name"] == "mistral_ai"


def with_reporter(rig, env):
    """A server with the agent `env`, whose output is the traceparent that it was given."""
    server = rig.server(env=env)
    command = ["sh", "-c", "echo $TRACEPARENT"]
    rig.background_cli(server, "agent", "exec", "env", "--text", "--", *command)
    return server


def told(server, traceparent=None):
    run = task_pb2_grpc.TaskServiceStub(server.api.channel).RunTask
    request = pb.RunTaskRequest(plan="name: t\nsteps: {a: {agent: env}}")
    metadata = [("traceparent", traceparent)] if traceparent else []
    return output_of(run(request, metadata=metadata, timeout=PATIENCE).task)["a"]


@pytest.mark.stores("sqlite")
def test_a_program_as_an_agent_is_told_its_span(rig, collector):
    given = told(with_reporter(rig, collector.env))

    [span] = until(lambda: [span for span in collector.spans if span.name == "invoke_agent env"])
    assert given == f"00-{span.trace_id.hex()}-{span.span_id.hex()}-01"


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("sampler", "ratio", "decisions"),
    [
        (None, None, [True, True, False, False, True]),
        ("always_on", None, [True] * 5),
        ("always_off", None, [False] * 5),
        ("traceidratio", "0.5", [True, False, True, False]),
        ("parentbased_traceidratio", "0", [True, True, False, False, False]),
    ],
)
def test_the_sampler_decides_for_a_whole_task_and_handlers_are_told(
    rig, collector, sampler, ratio, decisions
):
    env = {"OTEL_TRACES_SAMPLER": sampler, "OTEL_TRACES_SAMPLER_ARG": ratio}
    server = with_reporter(rig, collector.env | env)
    # A ratio keeps the low ids. The submitter samples the first two, and the last task has no submitter.
    parents = [f"00-{digit * 32}-{'a' * 16}-0{flag}" for digit, flag in ["11", "e1", "20", "d0"]] + [None]

    given = [told(server, parent).split("-") for parent in parents[: len(decisions)]]
    assert server.terminate() == 0

    assert [flags == "01" for *_, flags in given] == decisions
    sent = [span.trace_id.hex() for span in collector.spans]
    assert [sent.count(trace) for _, trace, *_ in given] == [3 * sampled for sampled in decisions]


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("env", "logged"),
    [
        ({"OTEL_TRACES_EXPORTER": "none"}, ""),
        ({"OTEL_SDK_DISABLED": "TRUE"}, ""),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, "zipkin"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "http/protobuf"),
    ],
    ids=["none", "disabled", "another exporter", "another protocol"],
)
def test_with_export_off_nothing_is_sent_and_handlers_get_the_submitters_span(rig, collector, env, logged):
    server = with_reporter(rig, collector.env | env)
    parent = f"00-{'1' * 32}-{'a' * 16}-01"

    assert told(server, parent) == parent
    assert server.terminate() == 0
    assert collector.spans == [] and logged in server.logs


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("given", "name", "expected"),
    [("", None, "ripieno"), ("service.name=a,", "", "a"), ("service.name=a,", "b", "b")],
)
def test_the_resource_has_the_attributes_that_the_variables_give(rig, collector, given, name, expected):
    env = {"OTEL_RESOURCE_ATTRIBUTES": f"{given}team=%E7%94%B2%2C b", "OTEL_SERVICE_NAME": name}

    rig.server(env=collector.env | env).output("steps: {a: {value: 1}}")

    resource = until(lambda: collector.resource)
    assert (resource["service.name"], resource["team"]) == (expected, "甲, b")


@pytest.mark.stores("sqlite")
def test_spans_that_wait_for_their_batch_are_sent_at_shutdown_within_the_limits(rig, collector):
    env = {"OTEL_BSP_SCHEDULE_DELAY": "3600000", "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "1"}
    server = rig.server(env=collector.env | env | {"OTEL_TRACES_SAMPLER": "sometimes"})
    server.output("steps: {a: {value: 1}}")
    assert collector.spans == []

    assert server.terminate() == 0

    assert [len(span.attributes) for span in collector.spans] == [1, 1]
    assert "OTEL_TRACES_SAMPLER" in server.logs


@pytest.mark.stores("sqlite")
def test_a_collector_can_have_a_private_authority_and_ask_for_a_certificate_and_a_password(rig):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    collector, client = collect(rig, tls), authority.issue_cert("ripieno.test")
    files = {
        "CERTIFICATE": authority.cert_pem,
        "CLIENT_CERTIFICATE": client.cert_chain_pems[0],
        "CLIENT_KEY": client.private_key_pem,
    }
    env = {f"OTEL_EXPORTER_OTLP_{name}": rig.write(name, pem.bytes().decode()) for name, pem in files.items()}
    url = collector.env["OTEL_EXPORTER_OTLP_ENDPOINT"].replace("//", "//ada:p%40ss@")
    env["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = f"{url}/v1/traces"

    rig.server(env=collector.env | env).output("steps: {a: {value: 1}}")

    until(lambda: collector.spans)
    assert collector.headers["authorization"] == f"Basic {base64.b64encode(b'ada:p@ss').decode()}"


@pytest.mark.stores("postgres")
def test_a_task_that_outlives_its_node_has_one_trace(rig, collector):
    first, second = (rig.server(env=collector.env) for _ in range(2))
    task = first.submit("name: t\nsteps: {a: {value: 1}, b: {agent: echo, input: '${{ steps.a.output }}'}}")
    assert first.terminate() == 0

    rig.worker(second)
    second.wait(task)
    assert second.terminate() == 0

    assert len({span.trace_id for span in collector.spans}) == 1
    assert lineage(collector.spans, "step a") == ["step a", "invoke_workflow t"]
    assert lineage(collector.spans, "invoke_agent echo")[1:] == ["step b", "invoke_workflow t"]


@pytest.mark.stores("sqlite")
def test_a_collector_that_hangs_holds_up_neither_tasks_nor_shutdown(rig, collector):
    collector.answering.clear()
    env = {"OTEL_EXPORTER_OTLP_TIMEOUT": "3600000", "OTEL_BSP_MAX_QUEUE_SIZE": "2"}
    server = rig.server(env=collector.env | env)
    server.output("steps: {a: {value: 1}}")
    until(lambda: collector.spans)

    assert [server.output("steps: {a: {value: 1}}") for _ in range(3)] == [{"a": 1}] * 3
    assert server.terminate() == 0


@pytest.mark.stores("sqlite")
def test_a_collector_that_is_down_holds_up_no_task(rig):
    server = rig.server(env={"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{CLOSED_ADDRESS}"})

    assert server.output("steps: {a: {value: 1}}") == {"a": 1}
    until(lambda: "did not take some spans" in server.logs)
