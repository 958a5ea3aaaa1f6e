"""Tasks over plain HTTP, and the metrics."""

import json

import httpx
import pytest
from harness.waiting import until
from prometheus_client.openmetrics.parser import text_string_to_metric_families

PASS = {"steps": {"a": {"value": "${{ input }}"}}, "output": "${{ steps.a.output }}"}


@pytest.fixture(scope="module")
def node(shared_rig):
    server = shared_rig.server(shared_rig.provider().config())
    shared_rig.worker(server)
    return server


@pytest.fixture(scope="module")
def web(node):
    with httpx.Client(base_url=node.url, timeout=30) as client:
        yield client


def frames(lines):
    frame = {}
    for line in lines:
        if line and not line.startswith(":"):
            frame.update([line.split(": ", 1)])
        elif frame:
            yield frame
            frame = {}


def test_a_task_is_run_in_one_request_and_its_output_is_exact(web):
    given = {"z": 9007199254740993, "a": "你好\0"}

    reply = web.post("/v1/tasks?wait=true", json={"plan": PASS, "input": given})

    assert reply.status_code == 200
    assert list(reply.json()["output"].items()) == list(given.items())


def test_the_same_id_joins_the_task_or_is_refused(web):
    body = {"plan": json.dumps(PASS), "input": None, "task_id": "once"}

    assert [web.post("/v1/tasks", json=body).status_code for _ in range(2)] == [201, 200]
    assert web.post("/v1/tasks", json={**body, "input": 2}).status_code == 409
    assert web.get("/v1/tasks/once?wait=true").json()["output"] is None


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("", '{"plna": "x"}', 400, "plna"),
        ("", "{", 400, "JSON"),
        ("", '{"plan": "steps: {a: {agnet: x}}"}', 400, "agnet"),
        ("", '{"plan_name": "absent"}', 404, "absent"),
        ("?wiat=true", "{}", 400, "wiat"),
    ],
)
def test_a_wrong_request_names_its_cause(web, path, body, status, cause):
    reply = web.post(f"/v1/tasks{path}", content=body, headers={"content-type": "application/json"})

    assert reply.status_code == status and cause in reply.json()["error"]["message"]


def test_a_stream_goes_on_from_the_last_event_id(web, node):
    task_id = node.submit("steps: {sign: {approval: Well?}, b: {agent: echo, after: sign}}")
    path = f"/v1/tasks/{task_id}/events"
    with web.stream("GET", path) as reply:
        stream = frames(reply.iter_lines())
        seen = [next(stream), next(stream)]
    node.event(task_id, "approval.requested")
    node.cli("task", "approve", task_id, "sign")

    with web.stream("GET", path, headers={"last-event-id": seen[-1]["id"]}) as reply:
        seen += frames(reply.iter_lines())

    assert [frame["event"] for frame in seen] == [event.type for event in node.events(task_id)]
    assert web.get(path, headers={"last-event-id": seen[-1]["id"]}).status_code == 204
    assert web.get(path, headers={"last-event-id": "junk"}).status_code == 400


def scrape(server):
    families = text_string_to_metric_families(httpx.get(f"{server.url}/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_metrics_count_calls_failures_tokens_cost_and_the_queue(rig, provider):
    server = rig.server(provider.config())
    rig.worker(server, ["写手"])
    step = {"agent": "写手", "backoff": "1ms", "input": {"chat": {}, "fail": "no", "fail_until": 1}}
    server.output({"steps": {"a": step}})
    server.submit("steps: {a: {agent: absent}}")

    seen = until(lambda: (seen := scrape(server)).get(("ripieno_queued_steps", "absent")) == 1 and seen)

    assert seen["ripieno_tasks_total", "succeeded"] == 1
    assert seen["ripieno_attempts_total", "写手", "agent_error"] == 1
    assert seen["ripieno_attempt_seconds_count", "写手"] == 2
    assert seen["ripieno_model_calls_total", "写手", "small", "succeeded"] == 2
    assert seen["ripieno_model_tokens_total", "写手", "small", "input"] == 20
    assert seen["ripieno_model_usd_total", "写手", "small"] == pytest.approx(40e-6)
    assert seen["ripieno_commit_seconds_count",] > 2


@pytest.mark.stores("sqlite")
def test_invented_agent_names_make_only_so_many_labels(server):
    server.submit({"steps": {f"s{index}": {"agent": f"agent{index}"} for index in range(300)}})

    def queued():
        return {key[1]: count for key, count in scrape(server).items() if key[0] == "ripieno_queued_steps"}

    until(lambda: sum(queued().values()) == 300)
    assert (len(queued()), queued()["@other"]) == (201, 100)
