"""A file stays readable in the later turns of its conversation, and goes with the conversation."""

import base64
import json

from harness.waiting import until

from files.helpers import file_rows, get, is_missing, put

TALK = "name: talk\nsteps: {reply: {agent: echo, input: {messages: '${{ conversation.messages }}'}}}\n"
REPLY = "output: ${{ steps.reply.output }}"


def say(server, message, conversation="c"):
    return server.api.SubmitTurn(conversation=conversation, plan_name="talk", input_json=json.dumps(message))


def test_later_turns_read_the_files_that_the_history_names_and_no_others(rig, server):
    worker, given = rig.raw_worker(server), put(server, b"given")
    server.api.PutPlan(plan=TALK + REPLY)
    say(server, {"look": given})
    first = worker.take()
    shown, private = (put(server, content, key=first.api_key) for content in (b"shown", b"private"))
    worker.succeed(first, shown)

    for message in ("And?", "Again?"):
        turn = say(server, message).turn.task_id
        later = worker.take()
        assert [get(server, file, key=later.api_key) for file in (given, shown)] == [b"given", b"shown"]
        assert is_missing(server, private, key=later.api_key)
        worker.succeed(later, "Nothing.")
    server.wait(turn)

    say(server, json.dumps(given), conversation="another")
    assert is_missing(server, given, key=worker.take().api_key)
    server.cli("audit", "erase", "--conversation", "c")
    assert file_rows(rig.store) == 0


def test_a_message_that_answers_a_question_gives_its_file_to_the_turn_that_asked(rig, server):
    worker = rig.raw_worker(server)
    server.api.PutPlan(plan="name: talk\nsteps: {ask: {question: Which?}, use: {agent: echo, after: [ask]}}")
    turn = say(server, "Hello").turn.task_id
    until(lambda: server.api.ListApprovals(task_id=turn).approvals)
    file = put(server, b"this one")

    assert say(server, file).answered
    attempt = worker.take()

    assert get(server, file, key=attempt.api_key) == b"this one"
    worker.succeed(attempt)
    server.wait(turn)
    server.api.EraseTask(task_id=turn)
    assert file_rows(rig.store) == 0


def test_a_model_still_sees_an_image_of_an_earlier_turn(rig, provider):
    server = rig.server(provider.config())
    server.api.PutPlan(plan=TALK + "agents: {echo: {model: small, prompt: Look.}}\n" + REPLY)

    for message in ({"photo": put(server, b"pixels", "a.png")}, "What colour is it?"):
        server.wait(say(server, message).turn.task_id)

    _, question, *_ = provider.calls[1].body["messages"]
    assert question["content"][-1]["image_url"]["url"].endswith(base64.b64encode(b"pixels").decode())
