"""`ripieno chat`, on a terminal and in a pipe."""

import contextlib
import json

import pytest
from harness.environment import ROOT
from harness.terminal import Terminal
from harness.waiting import until

from fronts.cast import approve, crew, fresh
from scripts import local_model


@contextlib.contextmanager
def chatting(rig, server, *arguments):
    with contextlib.closing(Terminal()) as terminal:
        device = dict.fromkeys(["stdin", "stdout", "stderr"], terminal.device)
        process = rig.background_cli(server, "chat", *arguments, env={"TERM": "xterm"}, **device)
        try:
            yield terminal
            terminal.type("\x04")
            assert process.wait() == 0
        finally:
            process.kill()


def shows(terminal, line):
    return line in [row.rstrip() for row in terminal.rows()]


def test_a_terminal_shows_the_reply_as_it_comes_and_erases_what_is_taken_back(shared_rig, node):
    gate = fresh()
    with chatting(shared_rig, node, "scripted") as terminal:
        until(lambda: terminal.rows(">"))
        terminal.type(f"say:wr say:ong gate:{gate} retry say:ri say:ght")
        until(lambda: shows(terminal, "wrong"))
        crew.open(gate)
        until(lambda: shows(terminal, "right") and shows(terminal, ">"))
        assert not terminal.rows("wrong")
        terminal.type("fail")
        until(lambda: terminal.rows("no reply", "a detail for the operator"))


def test_a_question_that_was_left_open_is_shown_first(shared_rig, node):
    conversation = fresh()
    first = node.cli("chat", "asking", "--conversation", conversation, stdin="a refund\n")
    assert first.stdout == "Which order?\n"
    with chatting(shared_rig, node, "asking", "--conversation", conversation) as terminal:
        until(lambda: terminal.rows("Which order?"))
        terminal.type("7")
        until(lambda: terminal.rows("order 7"))


def test_an_approval_is_waited_for(shared_rig, node):
    conversation = fresh()
    with chatting(shared_rig, node, "refund", "--conversation", conversation) as terminal:
        terminal.type("my money")
        until(lambda: terminal.rows("waits for an approver"))
        approve(node, node.api.ListTurns(conversation=conversation).turns[0].task_id)
        until(lambda: terminal.rows("paid"))


def test_a_turn_that_cannot_go_on_says_why(shared_rig, node):
    plan = shared_rig.write("lonely.yaml", "steps: {reply: {agent: absent}}")
    conversation = fresh()
    with chatting(shared_rig, node, plan, "--conversation", conversation) as terminal:
        terminal.type("hello")
        until(lambda: terminal.rows("waiting", '"absent" is not connected'))
        node.api.CancelTask(task_id=node.api.ListTurns(conversation=conversation).turns[0].task_id)
        until(lambda: terminal.rows("no reply"))


def test_a_pipe_gets_only_final_replies_and_stops_at_a_failure(node):
    lines = "say:wrong retry say:right\n\nsay:\x1b[2J\nfail\nsay:never\n"
    assert node.cli("chat", "scripted", stdin=lines, code=1).stdout == "right\n\\u{1b}[2J\n"


@pytest.mark.stores("sqlite")
@pytest.mark.timeout(1800)  # The first run downloads the model.
def test_it_holds_a_conversation_with_the_real_model(rig):
    base_url = rig.enter_context(local_model.serve("135M", rig.directory / "model.log"))
    config = (ROOT / "examples/demo/local.toml").read_text("utf-8")
    server = rig.server(config.replace("http://127.0.0.1:8080/v1", base_url))
    plan = {
        "agents": {
            "friend": {"model": "small", "prompt": "Answer briefly.", "temperature": 0, "max_tokens": 16}
        },
        "steps": {"reply": {"agent": "friend", "input": {"messages": "${{ conversation.messages }}"}}},
        "output": "${{ steps.reply.output }}",
    }
    said = ["My name is Ann.", "What is my name?"]

    path = rig.write("friend.yaml", json.dumps(plan))
    lines = server.cli_json("chat", path, "--conversation", "c", stdin="\n".join(said), timeout=300)

    first, second = (line["done"]["text"] for line in lines)
    assert first and second
    last_turn = server.api.ListTurns(conversation="c").turns[0]
    (call,) = server.api.ListCalls(task_id=last_turn.task_id).calls
    sent = [message["content"] for message in json.loads(call.request.json)["messages"]]
    assert sent == ["Answer briefly.", said[0], first, said[1]]
