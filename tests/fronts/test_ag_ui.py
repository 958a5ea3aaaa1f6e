"""The official AG-UI client runs plans. It checks the order and the shape of every event that it gets."""

import json
import subprocess
from pathlib import Path

import pytest
from harness.server import json_lines
from security import web

from fronts.cast import approve, crew, fresh, tasks_of, token

CLIENT = Path(__file__).with_name("ag_ui")


@pytest.fixture(scope="module", autouse=True)
def installed():
    done = CLIENT / "node_modules/.package-lock.json"
    if not done.exists() or done.stat().st_mtime < (CLIENT / "package-lock.json").stat().st_mtime:
        subprocess.run(["npm", "ci", "--ignore-scripts"], cwd=CLIENT, check=True, timeout=200)


class Thread:
    def __init__(self, rig, node, plan, key=None):
        """Without a key, it has its conversation's token."""
        self.id = fresh()
        self.key = key or token(node, plan, self.id)
        url = f"{node.url}/v1/ag-ui/{plan}"
        self._process = rig.process("node", CLIENT / "run.js", url, self.id, stdin=subprocess.PIPE)
        rig.callback(self._process.popen.stdin.close)
        self._runs = 0

    def _lines(self, kind):
        whole = self._process.stdout.rpartition("\n")[0]
        return [line[kind] for line in json_lines(whole) if kind in line]

    @property
    def events(self):
        return self._lines("event")

    @property
    def task_id(self):
        return [event for event in self.events if event["type"] == "RUN_STARTED"][-1]["metadata"]["taskId"]

    def begin(self, message=None, resume=None, key=None):
        self._runs += 1
        line = json.dumps({"key": key or self.key, "message": message, "resume": resume and [resume]})
        self._process.popen.stdin.write(line.encode() + b"\n")
        self._process.popen.stdin.flush()

    def until(self, condition):
        self._process.until(lambda: condition(self.events), "an event")

    def result(self):
        result = self._process.until(lambda: self._lines("result")[self._runs - 1 :], "the run to end")[0]
        self.said = [(message["role"], message["content"]) for message in result["messages"]]
        return result

    def run(self, *arguments, **options):
        self.begin(*arguments, **options)
        return self.result()


def resolved(interrupt, payload=None):
    return {"interruptId": interrupt["id"], "status": "resolved"} | ({"payload": payload} if payload else {})


def has_delta(text):
    return lambda events: any(event.get("delta") == text for event in events)


def test_a_thread_is_a_conversation_and_a_retry_leaves_one_right_reply(shared_rig, node):
    thread, gate = Thread(shared_rig, node, "scripted"), fresh()
    assert "error" not in thread.run("say:你好")
    thread.begin(second := f"say:wrong gate:{gate} retry say:right")
    thread.until(has_delta("wrong"))
    crew.open(gate)
    assert "error" not in thread.result()

    said = [("user", "say:你好"), ("assistant", "你好"), ("user", second), ("assistant", "right")]
    assert thread.said == said
    assert [tuple(each.values()) for each in crew.runs(thread.task_id)[-1].input["messages"]] == said[:3]


def test_a_run_that_is_sent_again_joins_its_turn_and_does_not_double_the_reply(shared_rig, node, key):
    thread = Thread(shared_rig, node, "scripted", key)
    thread.run("say:once")
    thread.run()
    assert thread.said == [("user", "say:once"), ("assistant", "once")]
    assert len(tasks_of(node, key)) == 1


def test_a_question_is_an_interrupt(shared_rig, node):
    thread = Thread(shared_rig, node, "asking")
    (interrupt,) = thread.run("a refund")["interrupts"]
    asked = {"reason": "input_required", "message": "Which order?", "responseSchema": {"type": "integer"}}
    assert interrupt == {"id": interrupt["id"], **asked}
    assert "still open" in thread.run(resume=resolved(interrupt, "no idea"))["error"]
    file = json.loads(web.fetch(node, "POST", "/v1/files?name=a.txt", b"a", web.bearer(node.key)).body)
    assert "cannot name a file" in thread.run(resume=resolved(interrupt, file))["error"]
    assert "limit" in thread.run(resume=resolved(interrupt, "7" * 300_000))["error"]
    assert thread.run(resume=resolved(interrupt, 7))["interrupts"] == []
    assert thread.said[-1] == ("assistant", "order 7")


def test_a_new_message_beside_an_answer_is_refused_unless_it_repeats_an_answer(shared_rig, node):
    steps = {"a": {"question": "One"}, "b": {"question": "Two", "after": "a"}}
    output = "${{ steps.a.output }} ${{ steps.b.output }}"
    node.api.PutPlan(plan=json.dumps({"name": "both", "steps": steps, "output": output}))
    thread = Thread(shared_rig, node, "both")
    (first,) = thread.run("hello")["interrupts"]

    error = thread.run("and where is my parcel?", resolved(first, "unheard"))["error"]

    assert "400" in error and "send the message in the next run" in error
    (second,) = thread.run("订单", resolved(first, "订单"))["interrupts"]
    # The last message is still the first answer.
    assert "error" not in thread.run(resume=resolved(second, "C9"))
    assert thread.said[-1] == ("assistant", "订单 C9")
    # A page that was loaded again has other ids for its messages.
    messages = [{"id": "restored", "role": "user", "content": "hello"}]
    again = {"threadId": thread.id, "runId": "r", "messages": messages, "resume": [resolved(second, "C9")]}
    assert web.fetch(node, "POST", "/v1/ag-ui/both", again, web.bearer(thread.key)).status == 200


def test_a_cancelled_interrupt_ends_its_turn_and_the_next_message_is_no_answer(shared_rig, node):
    thread = Thread(shared_rig, node, "asking")
    (first,) = thread.run("a refund")["interrupts"]
    task_id = thread.task_id
    (second,) = thread.run("7", {"interruptId": first["id"], "status": "cancelled"})["interrupts"]
    assert node.task(task_id).error.code == "cancelled"
    assert second["id"].startswith(thread.task_id) and thread.task_id != task_id


def test_cancelling_an_interrupt_that_is_over_answers_no_later_question(shared_rig, node):
    node.api.PutPlan(plan="name: twice\nsteps: {a: {question: One}, b: {question: Two, after: a}}")
    thread = Thread(shared_rig, node, "twice")
    (first,) = thread.run("hello")["interrupts"]
    task_id = thread.task_id
    node.cli("task", "answer", task_id, "--value", "1")
    (second,) = thread.run("never mind", {"interruptId": first["id"], "status": "cancelled"})["interrupts"]
    assert (node.task(task_id).error.code, second["message"]) == ("cancelled", "One")


def test_cancelling_starts_no_turn_from_an_answer_that_is_shown_as_a_message(shared_rig, node):
    node.api.PutPlan(plan="name: shown\nsteps: {a: {question: One}, b: {question: Two, after: a}}")
    thread = Thread(shared_rig, node, "shown")
    (first,) = thread.run("hello")["interrupts"]
    task_id = thread.task_id
    (second,) = thread.run("A7", resolved(first, "A7"))["interrupts"]
    thread.run(resume={"interruptId": second["id"], "status": "cancelled"})
    assert (thread.task_id, node.task(task_id).error.code) == (task_id, "cancelled")


def test_a_decision_that_comes_too_late_is_refused(shared_rig, node):
    thread = Thread(shared_rig, node, "refund", node.key)
    (interrupt,) = thread.run("my money")["interrupts"]
    approve(node, thread.task_id)
    assert "no longer open" in thread.run(resume=resolved(interrupt, {"approved": False}))["error"]
    thread.run(resume=resolved(interrupt))
    assert thread.said[-1] == ("assistant", "paid")


@pytest.mark.parametrize("who", ["token", "client"])
def test_a_caller_without_the_role_can_only_wait_for_an_approval(shared_rig, node, key, who):
    thread = Thread(shared_rig, node, "refund", key if who == "client" else None)
    (interrupt,) = thread.run("my money")["interrupts"]
    assert (interrupt["reason"], "responseSchema" in interrupt) == ("confirmation", False)
    assert ("secret" in json.dumps(thread.events)) == (who == "client")
    assert "403" in thread.run(resume=resolved(interrupt, {"approved": True}))["error"]

    thread.begin(resume=resolved(interrupt))
    thread.until(lambda events: events[-1]["type"] == "RUN_STARTED")
    approve(node, thread.task_id)
    assert thread.result()["interrupts"] == []
    assert thread.said[-1] == ("assistant", "paid")


def test_an_admin_decides_an_approval_and_only_in_so_many_words(shared_rig, node):
    thread = Thread(shared_rig, node, "refund", node.key)
    (interrupt,) = thread.run("my money")["interrupts"]
    assert (interrupt["message"], interrupt["metadata"]) == ("Pay the secret sum?", {"content": {"sum": 90}})
    assert "nothing was decided" in thread.run(resume=resolved(interrupt, "yes"))["error"]
    thread.run(resume=resolved(interrupt, {"approved": False}))
    assert thread.said[-1] == ("assistant", "refused")
    again = {"threadId": thread.id, "runId": "r", "resume": [resolved(interrupt, {"approved": False})]}
    sent = web.fetch(node, "POST", "/v1/ag-ui/refund", json.dumps(again).encode(), web.bearer(node.key))
    assert sent.status == 200


def test_a_failure_takes_its_text_back_and_tells_a_token_no_cause(shared_rig, node):
    thread, gate = Thread(shared_rig, node, "scripted"), fresh()
    thread.begin(f"say:half gate:{gate} fail")
    thread.until(has_delta("half"))
    crew.open(gate)
    thread.result()
    assert thread.events[-1] == {"type": "RUN_ERROR", "code": "agent_error", "message": "the turn failed"}
    assert [role for role, _ in thread.said] == ["user"]


def test_a_token_keeps_to_its_thread_and_plan_and_bad_input_is_named(node):
    thread = fresh()
    headers = web.bearer(token(node, "scripted", thread))
    run = {"threadId": thread, "runId": "r", "messages": [{"id": "m", "role": "user", "content": "say:hi"}]}
    picture = [{"id": "m", "role": "user", "content": [{"type": "image", "source": {}}]}]
    other = node.api.SubmitTurn(conversation=fresh(), plan_name="asking", input_json="1").turn.task_id
    for plan, change, status, words in [
        ("asking", {}, 403, "its own plan"),
        ("scripted", {"threadId": "another"}, 403, "its own plan"),
        ("asking", {"resume": [{"interruptId": f"{other}/3", "status": "cancelled"}]}, 404, "no task"),
        ("scripted", {"threadId": 5}, 400, "threadId"),
        ("scripted", {"messages": []}, 400, "role user"),
        ("scripted", {"messages": picture}, 400, "must be text"),
    ]:
        reply = web.fetch(node, "POST", f"/v1/ag-ui/{plan}", run | change, headers)
        assert (reply.status, words in reply.body.decode()) == (status, True), reply.body
