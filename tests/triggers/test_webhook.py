"""The webhook hears of the end of each task, if it asks to."""

import http.server
import json
import threading

import pytest
from harness.api import pb
from harness.waiting import until

from triggers.helpers import GATED


class Hook:
    """Takes no post until `is_up`."""

    def __init__(self, rig):
        self.is_up, self.refused, self.posts = True, [], []
        hook = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                body, is_up = json.loads(self.rfile.read(int(self.headers["content-length"]))), hook.is_up
                (hook.posts if is_up else hook.refused).append(body)
                self.send_response(204 if is_up else 503)
                self.end_headers()

        self._server = rig.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        rig.callback(self._server.shutdown)

    def config(self, *events):
        url = f'[webhook]\nurl = "http://127.0.0.1:{self._server.server_port}/"\n'
        return url + (f"events = {json.dumps(events)}" if events else "")

    def heard(self):
        return sorted((post["task_id"], post["type"]) for post in self.posts)


@pytest.fixture
def hook(rig):
    return Hook(rig)


def test_each_end_is_announced_once_and_without_content(rig, hook):
    nodes = [rig.server(hook.config("approval", "task")) for _ in range(1 + (rig.store.kind == "postgres"))]

    nodes[0].run("name: fine\nsteps: {a: {value: '${{ input }}'}}", "private", task_id="a")
    nodes[0].api.RateTask(task_id="a", score=5)
    nodes[-1].run("steps: {a: {value: '${{ input.private }}'}}", task_id="b")
    nodes[-1].submit(GATED, task_id="c")
    until(lambda: ("c", "approval.requested") in hook.heard())
    nodes[0].api.CancelTask(task_id="c", reason="private")

    until(lambda: not rig.store.sql("SELECT position FROM endings"))
    assert hook.heard() == [
        ("a", "task.succeeded"),
        ("b", "task.failed"),
        ("c", "approval.requested"),
        ("c", "task.cancelled"),
    ]
    first = next(post for post in hook.posts if post["task_id"] == "a")
    assert (first["plan"], first["status"]) == ("fine", "succeeded")
    assert first["sequence"] == nodes[0].event("a", "task.succeeded").sequence
    assert "private" not in json.dumps(hook.posts)


def test_an_end_is_announced_until_the_webhook_answers_even_after_a_crash(rig, hook):
    hook.is_up = False
    server = rig.server(hook.config("task"))
    server.submit(GATED)
    server.run("steps: {a: {value: 1}}", task_id="a")
    until(lambda: len(hook.refused) >= 2)

    server.kill()
    hook.is_up = True
    server.start()

    assert until(lambda: hook.posts) == [hook.refused[0]]
    assert {post["type"] for post in hook.refused} == {"task.succeeded"}


def test_the_waits_of_an_isolated_task_reach_only_those_who_name_it(rig, hook):
    server = rig.server(hook.config())
    plan = "steps: {a: {approval: Pay}, b: {wait: go}}"
    server.submit(plan, task_id="trial", isolation=pb.Isolation())
    [own] = until(lambda: server.api.ListApprovals(task_id="trial").approvals)

    # The second is posted only when every post that went with the first has been answered.
    for live in ("first", "second"):
        server.submit(plan, task_id=live)
        until(lambda live=live: (live, "approval.requested") in hook.heard())

    assert {task for task, _ in hook.heard()} == {"first", "second"}
    assert [each.task_id for each in server.api.ListApprovals().approvals] == ["first", "second"]
    assert [each.task_id for each in server.api.ListTasks(awaits_signal=True).tasks] == ["second", "first"]
    server.cli("task", "approve", "trial", own.step)
    server.api.SignalTask(task_id="trial", name="go")
    assert json.loads(server.wait("trial").output_json)["a"]["approved"]


def test_by_default_only_waits_are_announced(rig, hook):
    server = rig.server(hook.config())

    server.run("steps: {a: {value: 1}}")
    server.submit(GATED, task_id="b")

    assert until(hook.heard) == [("b", "approval.requested")]
    assert not rig.store.sql("SELECT position FROM endings")


def test_an_unknown_event_stops_the_start(rig, hook):
    process = rig.server(hook.config("tasks"), start=False).launch()

    assert process.wait() == 2 and "`approval` or `task`" in process.stderr


@pytest.mark.stores("postgres")
def test_a_node_that_would_not_note_the_ends_of_tasks_does_not_start(rig, hook):
    rig.server(hook.config("task"))

    process = rig.server(start=False).launch()

    assert process.wait() == 2 and "events under [webhook]" in process.stderr
