"""Waits for a person."""

import contextlib
import http.server
import json
import threading

import pytest
from harness.crew import Crew, Desk, failure, output, question
from harness.terminal import Terminal
from harness.waiting import until

from ripieno import Client, FailedPrecondition, NotFound

crew = Crew()

PLAN = """
name: signed
steps:
  effect: {agent: echo, input: "${{ input }}"}
  sign: {approval: "Send ${{ steps.effect.output }}?", input: "${{ steps.effect.output }}"}
  next: {agent: echo, input: "${{ steps.sign.output }}"}
output: ${{ steps.next.output }}
"""


def test_the_record_says_who_approved_which_content(desk, node):
    task = desk.start(PLAN, "草稿")
    assert question(task).question == "Send 草稿?"
    assert task.info().status == "waiting" and "sign" in task.info().waiting_for[0]

    node.cli("task", "approve", task.id, "sign", "--value", '"定稿"', "--comment", "better")

    assert output(task) == {"approved": True, "comment": "better", "value": "定稿"}
    [event] = task.events(types=["approval.granted"])
    assert (event.actor, task.load(event.approval.content), task.load(event.output)) == (
        "anonymous",
        "草稿",
        "定稿",
    )


def test_a_rejection_is_a_result(desk, node):
    task = desk.start(PLAN, 1)
    question(task)

    node.cli("task", "reject", task.id, "sign", "--comment", "no")

    assert output(task) == {"approved": False, "comment": "no", "value": 1}


def test_a_wait_can_time_out(desk):
    error = failure(desk.start("steps: {sign: {approval: Well?, timeout: 50ms}}"))

    assert error.code == "timeout" and "nobody answered" in error.message


def test_p4_an_approval_sent_twice_after_a_restart_runs_everything_once(server):
    with crew.serving(server), Client(server.address) as client:
        task = Desk(server, client).start(PLAN, 1)
        question(task)
        server.kill()
        server.start()

        for _ in range(2):
            task.approve("sign")

        assert output(task)["approved"]
        assert crew.steps(task) == ["effect", "next"]
        with pytest.raises(FailedPrecondition, match="already approved"):
            task.reject("sign")


def test_p11_an_approval_of_a_mistyped_task_or_an_early_one_is_refused(desk):
    task = desk.start("steps: {a: {agent: held}, sign: {approval: Well?, after: a}}")

    with pytest.raises(NotFound, match="no task"):
        desk.client.task(task.id + "x").approve("sign")
    with pytest.raises(FailedPrecondition, match="no step of that name has started"):
        task.approve("sign")

    crew.open(task)
    assert question(task).step == "sign"
    with pytest.raises(NotFound):
        desk.client.task(task.id + "x").info()


@pytest.mark.stores("sqlite")
def test_run_asks_on_a_terminal(shared_rig, node):
    plan = shared_rig.write("signed.yaml", PLAN)
    with contextlib.closing(Terminal()) as terminal:
        device = {"stdin": terminal.device, "stderr": terminal.device}
        run = shared_rig.background_cli(node, "run", plan, "--input", '"it"', **device)
        until(lambda: terminal.rows("approve?"))
        assert terminal.rows("Send it?")
        terminal.type("e")
        until(lambda: terminal.rows("as JSON"))
        terminal.type('"that"')

        assert run.wait() == 0
    assert json.loads(run.stdout)["value"] == "that"


def test_the_webhook_is_told_of_a_wait_until_it_answers(rig):
    posts = []

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            posts.append((self.headers["authorization"], body))
            self.send_response(500 if len(posts) == 1 else 204)
            self.end_headers()

    hook = rig.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Hook))
    threading.Thread(target=hook.serve_forever, daemon=True).start()
    rig.callback(hook.shutdown)
    config = f'[webhook]\nurl = "http://127.0.0.1:{hook.server_port}/"\napi_key_env = "HOOK"'
    server = rig.server(config, env={"HOOK": "hook-key"})

    task_id = server.submit("steps: {sign: {approval: 好吗, input: private}}")

    until(lambda: len(posts) == 2)
    assert posts[0] == posts[1]
    key, body = posts[0]
    assert (key, body["task_id"], body["step"], body["question"]) == (
        "Bearer hook-key",
        task_id,
        "sign",
        "好吗",
    )
    assert "private" not in json.dumps(body)
