"""The examples on other frameworks, each in an environment of its own."""

import json
from collections import Counter
from pathlib import Path

import pytest
from durable.python_support import begin_drain, printed, statuses, until_suspended, wordy
from harness.crew import output, question
from harness.environment import CLOSED_ADDRESS, ROOT
from harness.provider import Answer
from harness.server import output_of

from ripieno import Client
from scripts import local_model
from scripts.environments import python_with

pytestmark = [pytest.mark.slow, pytest.mark.stores("sqlite"), pytest.mark.timeout(1800)]

FOLDER = ROOT / "examples/frameworks"
AGENTS = {
    "langgraph": "researcher",
    "crewai": "author",
    "agentscope": "translator",
    "openai_agents": "headliner",
    "pydantic_ai": "summarizer",
}
NO_TELEMETRY = {
    **{f"CREWAI_DISABLE_{what}": "true" for what in ("TELEMETRY", "TRACKING", "VERSION_CHECK")},
    "CREWAI_TRACING_ENABLED": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}


def python_for(framework):
    return python_with(FOLDER / f"with_{framework}.txt", "--editable", str(ROOT / "clients/python"))


def serve(rig, server, framework, program=None):
    env = {**server.client_env, **NO_TELEMETRY, "HOME": rig.directory}
    # No request may go there, whatever a library's default is.
    env["OPENAI_BASE_URL"] = f"http://{CLOSED_ADDRESS}/v1"
    process = rig.process(python_for(framework), program or FOLDER / f"with_{framework}.py", env=env)

    def listed():
        workers = (worker for agent in server.agents().values() for worker in agent.workers)
        return any(worker.name.endswith(f":{process.pid}") for worker in workers)

    process.until(listed, f"{framework} to connect")
    return process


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


class Graphs:
    """The graphs of `langgraph_worker.py`, on a provider that words every reply differently."""

    def __init__(self, rig):
        self.rig, self.provider, self.workers = rig, rig.provider(wordy()), []
        self.server = rig.server(f'[server]\nlease = "3s"\nsuspend_after = "200ms"\n{self.provider.config()}')
        self.client = rig.enter_context(Client(self.server.address))
        self.echo = rig.worker(self.server)

    def deploy(self):
        self.workers.append(
            serve(self.rig, self.server, "langgraph", Path(__file__).with_name("langgraph_worker.py"))
        )
        return self.workers[-1]

    def submit(self, agent, input):
        step = {"agent": agent, "input": input}
        return self.client.submit(
            {"name": "graph", "steps": {"one": step}, "output": "${{ steps.one.output }}"}
        )

    def runs(self):
        return Counter(line for worker in self.workers for line in worker.stdout.splitlines())


@pytest.fixture
def graphs(rig):
    return Graphs(rig)


def test_a_graphs_checkpoints_and_questions_survive_the_death_of_its_worker_and_server(rig, graphs):
    first = graphs.deploy()
    task = graphs.submit("article", {"gate": "gate"})
    printed(first, "write")
    first.kill()
    rig.write("gate", "")
    second = graphs.deploy()

    assert question(task).question == "Is reply 6 good?"
    until_suspended(task)
    second.kill()
    graphs.server.kill()
    graphs.server.start()
    graphs.deploy()
    task.answer("yes")
    assert json.loads(question(task).question) == {"choose": ["a", "b"]}
    until_suspended(task)
    task.answer("b")

    notes = output(task)["notes"]
    assert sorted(notes[:2]) == ["reply 1", "reply 2"] and notes[2:] == ["reply 5", "reply 6", "yes", "b"]
    assert len(graphs.provider.calls) == 6
    # LangGraph runs a node again for each answer.
    assert graphs.runs() == {"left": 1, "right": 1, "outline": 1, "write": 2, "confirm": 3}
    assert len(graphs.echo.started(task.id)) == 1


def test_a_graph_ends_the_same_from_wherever_it_was_cut_off(rig):
    program = Path(__file__).with_name("langgraph_prefixes.py")
    process = rig.process(python_for("langgraph"), program, env=NO_TELEMETRY)

    assert (process.wait(120), process.stdout.split()) == (0, ["recovered"] * 3)


def test_a_drain_lets_the_running_node_finish(rig, graphs):
    first = graphs.deploy()
    task = graphs.submit("article", {"gate": "gate"})
    printed(first, "write")

    begin_drain(first)
    rig.write("gate", "")
    assert first.wait() == 0

    graphs.deploy()
    for answer in ("yes", "b"):
        task.answer(answer, step=question(task))
    assert output(task)["notes"][2:] == ["reply 5", "reply 6", "yes", "b"]
    assert (graphs.runs()["write"], statuses(task)[0]) == (1, "released")
    assert "failed" not in statuses(task)


def test_a_node_that_fails_on_a_reply_gets_a_new_one_and_earlier_nodes_do_not_run_again(graphs):
    graphs.provider.script(Answer("an idea"), Answer("not a number"), Answer("7"))
    graphs.deploy()

    assert output(graphs.submit("numbers", {"notes": []})) == {"notes": ["an idea", 7]}
    assert graphs.runs() == {"left": 1}


def test_langgraph_runs_on_the_real_model(rig):
    base_url = rig.enter_context(local_model.serve("135M", rig.directory / "model.log"))
    config = (ROOT / "examples/demo/local.toml").read_text("utf-8")
    server = rig.server(config.replace("http://127.0.0.1:8080/v1", base_url))
    serve(rig, server, "langgraph")

    task = server.run(alone("langgraph"), timeout=120)

    assert len(json.loads(task.output_json).split()) > 3
    assert task.spent.calls == 1 and task.spent.tokens > 20
