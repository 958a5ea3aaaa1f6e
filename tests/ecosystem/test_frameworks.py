"""The examples on other frameworks, each in an environment of its own."""

import json

import pytest
from harness.environment import ROOT
from harness.provider import Answer
from harness.server import output_of

from scripts import local_model
from scripts.environments import python_with

pytestmark = [pytest.mark.slow, pytest.mark.stores("sqlite"), pytest.mark.timeout(1800)]

FOLDER = ROOT / "examples/frameworks"
AGENTS = {
    "langgraph": "researcher",
    "crewai": "author",
    "agentscope": "translator",
    "openai_agents": "headliner",
}
NO_TELEMETRY = {
    **{f"CREWAI_DISABLE_{what}": "true" for what in ("TELEMETRY", "TRACKING", "VERSION_CHECK")},
    "CREWAI_TRACING_ENABLED": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


def serve(rig, server, framework):
    python = python_with(FOLDER / f"with_{framework}.txt", "--editable", str(ROOT / "clients/python"))
    env = {**server.client_env, **NO_TELEMETRY, "HOME": rig.directory}
    process = rig.process(python, FOLDER / f"with_{framework}.py", env=env)
    process.until(lambda: AGENTS[framework] in server.agents(), f"{framework} to connect")


def alone(framework, **keys):
    step = {"agent": AGENTS[framework], "input": "tides", **keys}
    return {"steps": {"one": step}, "output": "${{ steps.one.output }}"}


@pytest.fixture(scope="module")
def models(shared_rig):
    return shared_rig.provider(Answer(["潮水", " rises."]))


@pytest.fixture(scope="module")
def node(shared_rig, models):
    server = shared_rig.server(models.config())
    for framework in AGENTS:
        serve(shared_rig, server, framework)
    return server


@pytest.mark.parametrize("framework", AGENTS)
def test_its_calls_are_charged_to_the_step_and_its_text_is_streamed(node, framework):
    events = node.watch(types=["live.delta", "task"])
    task = node.run(alone(framework))

    assert output_of(task) == "潮水 rises."
    assert node.steps(task.task_id)["one"].spent.tokens == 15
    streamed = ""
    while (event := next(events)).type != "task.succeeded":
        streamed += event.text
    assert streamed == "潮水 rises."


@pytest.mark.parametrize("framework", AGENTS)
def test_a_budget_stops_it_at_the_first_attempt(node, models, framework):
    before = len(models.calls)

    task = node.run(alone(framework, budget={"tokens": 20}))

    assert task.error.code == "budget_exhausted"
    assert len(node.events(task.task_id, "attempt.assigned")) == 1
    assert len(models.calls) == before


def test_all_of_them_and_a_go_agent_share_one_budget(shared_rig, node):
    shared_rig.process("go", "run", "-C", ROOT / "examples", ".", env=node.client_env)
    plan = (FOLDER / "newsroom.yaml").read_text("utf-8")

    task = node.run(plan, "tides", timeout=300)
    assert (output_of(task)["length"], task.spent.calls) == (9, 4)

    short = node.run(plan.replace("calls: 8", "calls: 3"), "tides")
    assert (short.error.code, short.spent.calls <= 3) == ("budget_exhausted", True)


def test_langgraph_runs_on_the_real_model(rig):
    base_url = rig.enter_context(local_model.serve("135M", rig.directory / "model.log"))
    config = (ROOT / "examples/demo/local.toml").read_text("utf-8")
    server = rig.server(config.replace("http://127.0.0.1:8080/v1", base_url))
    serve(rig, server, "langgraph")

    task = server.run(alone("langgraph"), timeout=120)

    assert len(json.loads(task.output_json).split()) > 3
    assert task.spent.calls == 1 and task.spent.tokens > 20
