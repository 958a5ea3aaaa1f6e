"""Traces, as a collector receives them."""

import http.server
import json
import sys
import threading
from pathlib import Path

import pytest
from harness.environment import CLOSED_ADDRESS
from harness.waiting import until
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@pytest.fixture
def collector(rig):
    """The spans that have come, and the variables that send them here."""
    spans = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(
                self.rfile.read(int(self.headers["content-length"]))
            )
            if (self.path, self.headers["x-team"]) == ("/v1/traces", "a b"):
                for resource in request.resource_spans:
                    spans.extend(span for scope in resource.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    web = rig.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=web.serve_forever, daemon=True).start()
    rig.callback(web.shutdown)
    settings = {"ENDPOINT": f"http://127.0.0.1:{web.server_port}", "HEADERS": "x-team=a%20b"}
    return spans, {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in settings.items()}


def lineage(spans, name):
    by_id = {span.span_id: span for span in spans}
    [span] = (span for span in spans if span.name == name)
    return [name, *lineage(spans, by_id[span.parent_span_id].name)] if span.parent_span_id else [name]


def test_one_trace_joins_the_submitter_the_server_and_agents_in_python_and_go(rig, provider, collector):
    spans, env = collector
    server = rig.server(provider.config(), env=env)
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
    assert lineage(spans, "chat small")[1:] == ["invoke_agent traced", "step py", *top]
    assert lineage(spans, "step deep")[1:] == [
        "invoke_workflow inner",
        "invoke_agent gopher",
        "step go",
        *top,
    ]
    [chat] = (span for span in spans if span.name == "chat small")
    assert {each.key: each.value.int_value for each in chat.attributes}["gen_ai.usage.input_tokens"] == 10
    assert not any("私密".encode() in span.SerializeToString() for span in spans)


@pytest.mark.stores("sqlite")
def test_a_program_as_an_agent_is_told_its_span(rig, collector):
    spans, env = collector
    server = rig.server(env=env)
    rig.background_cli(server, "agent", "exec", "env", "--text", "--", "printenv", "TRACEPARENT")

    told = server.output("steps: {a: {agent: env}}")["a"]

    [span] = until(lambda: [span for span in spans if span.name == "invoke_agent env"])
    assert told == f"00-{span.trace_id.hex()}-{span.span_id.hex()}-01"


@pytest.mark.stores("sqlite")
def test_a_collector_that_is_down_holds_up_no_task(rig):
    server = rig.server(env={"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{CLOSED_ADDRESS}"})

    assert server.output("steps: {a: {value: 1}}") == {"a": 1}
    until(lambda: "did not take some spans" in server.logs)
