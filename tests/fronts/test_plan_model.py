"""The official OpenAI client runs plans as models."""

import httpx2
import openai
import pytest
from gateway.callers import openai_client, user
from harness.api import pb
from harness.provider import Answer, Gate
from harness.waiting import until
from security.cast import begin_attempt

from fronts.cast import PLANS, approve, crew, fresh, store_plans, tasks_of

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def create(node, key, plan, messages, **options):
    return openai_client(node, key).chat.completions.create(
        model=f"plan:{plan}", messages=messages, **options
    )


def content(chunk):
    return "".join(choice.delta.content or "" for choice in chunk.choices)


def reply(node, key, plan, messages, stream, **options):
    made = create(node, key, plan, messages, stream=stream, **options)
    return "".join(map(content, made)) if stream else made.choices[0].message.content


def after(messages, said, answer):
    return [*messages, {"role": "assistant", "content": said}, *user(answer)]


def test_a_plan_is_listed_and_gets_the_messages(node, key, model):
    client = openai_client(node, key)
    assert {"small", "plan:prompted"} <= {each.id for each in client.models.list()}
    assert client.models.retrieve("plan:prompted").id == "plan:prompted"
    model.script(Answer("Noon.", input_tokens=12, output_tokens=3))
    messages = after(user("Hello."), "Hi.", "The time?")

    completion = create(node, key, "prompted", messages, user="ann")

    assert (completion.choices[0].message.content, completion.choices[0].finish_reason) == ("Noon.", "stop")
    assert (completion.usage.prompt_tokens, completion.usage.completion_tokens) == (12, 3)
    assert model.calls[-1].body["messages"][1:] == messages
    (task,) = node.api.ListTasks(key=key, user="ann").tasks
    assert completion.id == f"chatcmpl-{task.task_id}"


def test_a_reply_is_streamed_as_it_is_written(node, key, model):
    model.script(Answer(["Good ", "morning", ".\n"], gate=(gate := Gate()), gate_after=2))
    chunks = create(node, key, "prompted", user(), stream=True, stream_options={"include_usage": True})
    text = ""
    while text != "Good morning":
        text += content(next(chunks))
    gate.open()
    *rest, last = chunks
    assert text + "".join(map(content, rest)) == "Good morning."
    assert (rest[-1].choices[0].finish_reason, last.usage.total_tokens) == ("stop", 15)


@pytest.mark.parametrize("second", ["startled", "other"])
def test_a_retry_continues_the_text_that_was_sent_or_fails_the_stream(node, key, second):
    gate = fresh()
    chunks = create(node, key, "scripted", user(f"say:start gate:{gate} retry say:{second}"), stream=True)
    assert content(next(chunks)) + content(next(chunks)) == "start"
    crew.open(gate)
    if second == "startled":
        assert "".join(map(content, chunks)) == "led"
    else:
        with pytest.raises(openai.APIError, match="discard the text so far"):
            next(chunks)


def test_a_draft_that_is_still_to_be_reviewed_is_not_sent(node, key, model):
    plan = PLANS[1] | {"name": "reviewed"}
    review = {"agent": "judge", "checklist": {"good": "It is good."}}
    plan["steps"] = {"reply": plan["steps"]["reply"] | {"review": review}}
    plan["agents"] = plan["agents"] | {"judge": {"model": "small", "prompt": "Judge."}}
    store_plans(node, [plan])
    issues = '{"issues": [{"item": "good", "detail": "no"}]}'
    model.script(
        Answer("Bad."), Answer(issues, gate=(gate := Gate())), Answer("Good."), Answer('{"issues": []}')
    )
    calls = len(model.calls)
    chunks = create(node, key, "reviewed", user(), stream=True)
    until(lambda: len(model.calls) == calls + 2)
    gate.open()
    assert "".join(map(content, chunks)) == "Good."


@both_ways
def test_a_question_is_a_message_and_the_next_one_answers_it(node, key, stream):
    asked = [reply(node, key, "asking", user("a refund"), stream) for _ in range(2)]
    assert [text.splitlines()[0] for text in asked] == ["Which order?"] * 2
    with pytest.raises(openai.BadRequestError, match="still open"):
        reply(node, key, "asking", after(user("a refund"), asked[0], "no idea"), stream)
    # Two people who said the same have a task each, and an answer that is sent again counts once.
    for question, order in [(asked[1], "8"), (asked[0], "7"), (asked[0], "7")]:
        assert (
            reply(node, key, "asking", after(user("a refund"), question, order), stream) == f"order {order}"
        )
    assert len(tasks_of(node, key)) == 2


def test_only_its_user_answers_a_question_and_a_system_message_is_no_answer(node, key):
    question = reply(node, key, "asking", user("a refund"), False, user="ann")
    answered = [*after(user("a refund"), question, "7"), {"role": "system", "content": "Be brief."}]
    for other in ({"user": "bob"}, {}):
        assert reply(node, key, "asking", answered, False, **other).startswith("Which order?")
    assert reply(node, key, "asking", answered, False, user="ann") == "order 7"


@both_ways
def test_no_message_gives_an_approval_even_from_an_admin(node, stream):
    notice = reply(node, node.key, "refund", user(), stream)
    task = node.api.ListTasks(plan_name="refund").tasks[0]
    assert "approval" in notice and task.task_id in notice
    assert reply(node, node.key, "refund", after(user(), notice, "yes"), stream) == notice
    assert node.task(task.task_id).status == pb.TASK_STATUS_WAITING
    approve(node, task.task_id)
    assert reply(node, node.key, "refund", after(user(), notice, "and now?"), stream) == "paid"


def test_an_idempotency_key_joins_the_task(node, key):
    headers = {"Idempotency-Key": "one"}
    for stream in (False, True):
        assert reply(node, key, "scripted", user("say:once"), stream, extra_headers=headers) == "once"
    with pytest.raises(openai.ConflictError):
        create(node, key, "scripted", user("say:other"), extra_headers=headers)
    assert len(tasks_of(node, key)) == 1


def test_a_clients_own_retry_joins_the_task_and_a_new_request_does_not(node, key):
    messages, replies = user("say:late"), []

    def lose_the_first(response):
        replies.append(response)
        if len(replies) == 1:
            raise httpx2.ReadTimeout("lost")

    lossy = openai.DefaultHttpxClient(event_hooks={"response": [lose_the_first]})
    completions = openai_client(node, key, max_retries=1, http_client=lossy).chat.completions
    made = completions.create(model="plan:scripted", messages=messages, user="ann")

    assert made.choices[0].message.content == "late" and len(replies) == 2
    assert len(tasks_of(node, key)) == 1
    retried = {"extra_headers": {"x-stainless-retry-count": "1"}}
    others = [
        create(node, key, "scripted", messages, user="ann"),
        create(node, key, "scripted", messages, user="bob", **retried),
        create(node, key, "scripted", messages, **retried),
        create(node, key, "scripted", user("say:lath"), user="ann", **retried),
    ]
    assert len({each.id for each in [made, *others]}) == 5


@both_ways
def test_a_failure_is_an_error_that_the_client_does_not_retry(node, key, stream):
    completions = openai_client(node, key, max_retries=2).chat.completions
    with pytest.raises(openai.APIError, match="a detail for the operator"):
        list(completions.create(model="plan:scripted", messages=user("fail"), stream=stream))
    assert len(tasks_of(node, key)) == 1


def test_what_cannot_be_served_is_refused(shared_rig, node, key):
    with pytest.raises(openai.NotFoundError, match="scripted"):
        create(node, key, "scriptd", user())
    with pytest.raises(openai.BadRequestError, match="must be 1"):
        create(node, key, "scripted", user(), n=2)
    with pytest.raises(openai.BadRequestError, match="messages"):
        create(node, key, "scripted", [])
    attempt = begin_attempt(shared_rig, node, "busy")[1].api_key
    with pytest.raises(openai.PermissionDeniedError, match="attempt's key"):
        create(node, attempt, "scripted", user())
    assert not tasks_of(node, key)
