"""While a turn waits on a question, the next message is its answer."""

import json
from concurrent.futures import ThreadPoolExecutor

from harness.api import pb, refusal
from harness.server import output_of
from harness.waiting import until

from conversations.cast import fresh, store_plan


def asking(name="asking", **step):
    return {
        "name": name,
        "input_schema": {"type": "string", "pattern": "^help"},
        "steps": {"ask": {"question": "Which order?", **step}},
        "output": {"order": "${{ steps.ask.output }}"},
    }


def send(server, plan, said, **fields):
    return server.api.SubmitTask(plan=json.dumps(plan), input_json=json.dumps(said), **fields)


def test_the_next_message_answers_once_however_often_it_is_sent(rig):
    server, id, twice = rig.server(), fresh(), asking()
    twice["steps"]["more"] = {"question": "Which item?", "after": "ask"}
    twice["output"] = ["${{ steps.ask.output }}", "${{ steps.more.output }}"]
    turn = server.submit(twice, "help", conversation=id)
    server.kill()
    server.start()

    replies = [send(server, twice, "A1", conversation=id, task_id="m1") for _ in range(2)]

    assert [(it.answered, it.created, it.task.task_id) for it in replies] == [(True, False, turn)] * 2
    assert server.output(twice, "tea", conversation=id) == ["A1", "tea"]
    assert server.api.GetConversation(conversation=id).conversation.turns == 1


def test_of_several_messages_at_once_one_answers_and_the_others_are_turns(node):
    id, once = fresh(), asking(when="${{ input == 'help' }}")
    turn = node.submit(once, "help", conversation=id)

    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda n: send(node, once, f"help {n}", conversation=id), range(6)))

    (answer,) = (n for n, reply in enumerate(replies) if reply.answered)
    assert output_of(node.wait(turn)) == {"order": f"help {answer}"}
    assert sum(reply.created for reply in replies) == 5


def test_an_answer_must_fit_the_questions_schema_and_may_be_typed_as_text(node):
    id, numbered = fresh(), asking(output_schema={"type": "integer"})
    node.submit(numbered, "help", conversation=id)

    assert "still open" in refusal(send, node, numbered, "the red one", conversation=id).message
    assert node.output(numbered, "42", conversation=id) == {"order": 42}


def test_a_message_of_another_plan_or_user_waits_and_answers_nothing(node):
    id = fresh()
    turn = node.submit(asking(), "help", conversation=id, user="ann")

    others = [send(node, asking("other"), "help", conversation=id, user="ann")]
    others.append(send(node, asking(), "help", conversation=id, user="bob"))
    others.append(send(node, asking(), "help", conversation=id))

    assert [it.created for it in others] == [True, True, True]
    assert node.task(turn).status == pb.TASK_STATUS_WAITING


def test_a_token_answers_only_its_own_users_question(node):
    store_plan(node, asking())
    id = fresh()
    ann, bob, nobody = (
        node.api.CreateConversationToken(conversation=id, plan_name="asking", user=user).token
        for user in ("ann", "bob", "")
    )
    node.api.SubmitTurn(input_json='"help"', key=ann)

    others = [node.api.SubmitTurn(input_json='"help me"', key=token) for token in (bob, nobody)]
    own = node.api.SubmitTurn(input_json='"A1"', key=ann)

    assert [(it.created, it.answered) for it in others] == [(True, False)] * 2
    assert json.loads(own.turn.output_json) == {"order": "A1"}


def test_an_answers_id_is_refused_with_other_text_or_another_user(node):
    id, message = fresh(), fresh("m")
    node.submit(asking(), "help", conversation=id, user="ann")
    fields = {"conversation": id, "task_id": message, "user": "ann"}
    assert send(node, asking(), {"a": 1, "b": 2}, **fields).answered

    assert send(node, asking(), {"b": 2, "a": 1}, **fields).answered
    assert refusal(send, node, asking(), "help again", **fields).code == "ALREADY_EXISTS"
    assert (
        refusal(send, node, asking(), {"a": 1, "b": 2}, **{**fields, "user": "bob"}).code == "ALREADY_EXISTS"
    )


def test_later_turns_see_the_questions_and_answers_of_a_turn(rig):
    server, id = rig.server(), fresh()
    steps = {
        "order": {"question": "Which order?"},
        "count": {"question": "How many?", "after": "order", "output_schema": {"type": "integer"}},
        "check": {"approval": "A detail for the approver", "after": "count"},
    }
    interview = {"name": "interview", "steps": steps, "output": "done"}
    reader = {"steps": {"a": {"value": "${{ conversation.messages }}"}}, "output": "${{ steps.a.output }}"}
    turn = server.submit(interview, "help", conversation=id)
    send(server, interview, "A1", conversation=id)
    server.cli("task", "answer", turn, "count", "--value", "2")
    server.cli("task", "approve", turn, "check")
    server.kill()
    server.start()

    second, third = (server.output(reader, said, conversation=id) for said in ("next", "last"))

    assert [(it["role"], it["content"]) for it in second] == [
        ("user", "help"),
        ("assistant", "Which order?"),
        ("user", "A1"),
        ("assistant", "How many?"),
        ("user", "2"),
        ("assistant", "done"),
        ("user", "next"),
    ]
    assert third[:7] == second


def test_a_token_reads_the_question_and_answers_it(node):
    store_plan(node, asking())
    token = node.api.CreateConversationToken(conversation=fresh(), plan_name="asking", user="ann").token
    id = node.api.SubmitTurn(input_json='"help"', key=token).turn.task_id

    asked = node.api.GetTurn(task_id=id, wait={"seconds": 20}, key=token).turn
    answer = node.api.SubmitTurn(input_json='{"messages": [{"role": "user", "content": "A1"}]}', key=token)

    assert (asked.question, asked.awaits_approval) == ("Which order?", False)
    assert (answer.answered, json.loads(answer.turn.output_json)) == (True, {"order": "A1"})


def test_a_question_that_nobody_answers_does_not_keep_its_conversation(node):
    turn = node.submit({**asking(), "conversation": {"expire": "1s"}}, "help", conversation=fresh())

    until(lambda: node.task(turn).erased)
