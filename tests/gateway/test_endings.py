"""How a reply ends, and how a stream is cut up, decide what the caller gets and pays."""

import json

import pytest
from harness.api import refusal
from harness.provider import Answer, sse

from gateway.books import NOTHING, USUAL, cost
from gateway.callers import CHATS, MESSAGES, attempt, on_every_route, openai_client, user

pytestmark = pytest.mark.stores("sqlite")

TOOLS = json.dumps({"tools": [{"type": "function", "function": {"name": "pay"}}]})
PAY = [{"name": "pay", "arguments": {}}]
HALF = "Take two tablets, but do not"
# With tools, these go by chat completions, Responses and Anthropic's messages.
on_every_api = pytest.mark.parametrize("model", ["small", "responder", "claude"])
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def scripted(shared_rig):
    return shared_rig.provider()


@pytest.fixture(scope="module")
def server(shared_rig, scripted):
    config = scripted.config(provider_keys="retries = 1")
    config += scripted.config("claude", name="claude", api="anthropic", provider_keys="retries = 1")
    config += scripted.config(
        "responder", name="responder", provider_keys="retries = 1\nresponses_api = true"
    )
    config += scripted.config(
        "first", name="once", provider_keys="retries = 0", model_keys='fallback = ["claude"]'
    )
    return shared_rig.server(config)


class Attempt:
    """A task's running attempt, so that each test sees only its own calls."""

    def __init__(self, rig, server, agent):
        self.server, self._rig, self._agent = server, rig, agent
        self._worker, assignment = attempt(rig, server, agent)
        self.key, self._task_id = assignment.api_key, assignment.message.task_id

    def lose(self):
        self._worker.close()
        self._worker = self._rig.raw_worker(self.server, [self._agent], worker_id=self._worker.worker_id)
        self.key = self._worker.take().api_key

    def ask(self, model="small", stream=False):
        conversation = {
            "model": model,
            "messages_json": json.dumps(user()),
            "options_json": TOOLS,
            "max_tokens": 30,
        }
        if stream:
            return list(self.server.api.StreamChat(conversation=conversation, key=self.key))[-1].reply
        return self.server.api.Chat(conversation=conversation, key=self.key).reply

    def ended(self, count):
        events = self.server.watch(self._task_id, types=["call.ended"], from_start=True)
        return [next(events) for _ in range(count)]


_agents = iter(range(10**6))


@pytest.fixture
def caller(shared_rig, server, scripted):
    caller = Attempt(shared_rig, server, f"agent{next(_agents)}")
    # A success keeps the failures of earlier tests from adding up to a pause.
    for model in ("small", "responder", "claude", "first"):
        server.api.Chat(conversation={"model": model, "messages_json": json.dumps(user())})
    scripted.calls.clear()
    return caller


@on_every_route
@pytest.mark.parametrize("events", [0, 1])
def test_an_error_before_any_content_is_retried_and_costs_at_most_the_input(caller, scripted, route, events):
    scripted.script(Answer("", error_after=events, error_type="overloaded_error"))
    assert route.ask(caller.server, key=caller.key) == "ok"
    failed, retried = caller.ended(2)
    has_reported_input = route is MESSAGES[1] and events
    assert (failed.call.charge, failed.call.estimated) == (
        cost(10, 0) if has_reported_input else NOTHING,
        False,
    )
    assert (failed.error.code, retried.call.charge) == ("provider_error", USUAL)


def test_an_error_before_any_content_goes_to_a_fallback_of_another_api(caller, scripted):
    scripted.script(Answer("", error_after=1), Answer("from the fallback"))
    assert caller.ask("first", stream=True).text == "from the fallback"


def test_an_error_after_content_is_not_retried_and_costs_its_hold(caller, scripted):
    scripted.script(Answer(["a", "b"], error_after=3))
    MESSAGES[1].refusal(caller.server, key=caller.key)
    [failed] = caller.ended(1)
    assert (failed.call.charge, len(scripted.calls)) == (failed.call.hold, 1)


def test_a_callers_mistake_that_is_reported_in_a_stream_is_not_retried(caller, scripted):
    scripted.script(Answer("", error_after=1, error_type="context_length_exceeded"))
    assert refusal(caller.ask, "responder", stream=True).code == "INVALID_ARGUMENT"
    assert len(scripted.calls) == 1


@on_every_api
@streamed_or_not
@pytest.mark.parametrize("ending", ["content_filter", "refusal"])
def test_a_refusal_fails_by_name_is_charged_and_is_not_served_again(caller, scripted, model, stream, ending):
    scripted.script(Answer(HALF, tool_calls=PAY, ending=ending))
    error = refusal(caller.ask, model, stream)
    assert error.reason == "PROVIDER_ERROR" and "refused" in error.message
    assert (caller.ended(1)[0].call.charge, len(scripted.calls)) == (USUAL, 1)
    caller.lose()
    assert caller.ask(model, stream).text == "ok"


@on_every_api
@pytest.mark.parametrize("ending", ["error", "novel_reason", None])
def test_an_ending_that_is_not_known_to_be_good_is_retried(caller, scripted, model, ending):
    scripted.script(*[Answer(HALF, ending=ending)] * 3)
    assert "did not finish" in refusal(caller.ask, model).message
    assert caller.ask(model).text == "ok"
    assert [event.call.charge for event in caller.ended(4)] == [USUAL] * 4


def test_a_refusal_passes_through_a_route_as_it_came(caller, scripted):
    scripted.script(Answer(HALF, ending="content_filter"))
    assert CHATS[0].ask(caller.server, key=caller.key) == HALF


@on_every_api
def test_a_cap_that_reasoning_used_up_says_to_raise_it(caller, scripted, model):
    scripted.script(Answer("", reasoning="Hm.", reasoning_tokens=30, truncated=True))
    error = refusal(caller.ask, model)
    assert (
        error.reason == "LIMIT_EXCEEDED" and "(30)" in error.message and "raise max_tokens" in error.message
    )
    assert len(scripted.calls) == 1


@on_every_api
def test_a_tool_call_that_the_cap_cut_short_is_not_given(caller, scripted, model):
    scripted.script(Answer("", tool_calls=[{"name": "pay", "arguments": '{"cents": 1'}], truncated=True))
    assert refusal(caller.ask, model, stream=True).reason == "INVALID_OUTPUT"


def test_anthropics_arguments_that_are_not_json_do_not_become_an_empty_object(caller, scripted):
    scripted.script(Answer("", tool_calls=[{"name": "pay", "arguments": '{"cents": 1'}]))
    [call] = json.loads(caller.ask("claude", stream=True).tool_calls_json)
    assert call["function"]["arguments"] == '{"cents": 1'


def chunks(*deltas):
    head = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    choices = [
        {"index": 0, "delta": delta, "finish_reason": None} for delta in ({"role": "assistant"}, *deltas)
    ]
    choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
    return Answer(raw=sse(*({**head, "choices": [choice]} for choice in choices), "[DONE]"))


def piece(arguments, name=None, **fields):
    function = {"arguments": arguments, **({"name": name} if name else {})}
    return {"tool_calls": [{"type": "function", "function": function, **fields}]}


def streamed_message(caller):
    completions = openai_client(caller.server, caller.key).chat.completions
    with completions.stream(model="small", messages=user()) as stream:
        return stream.get_final_completion().choices[0].message


A, B = '{"n": 1}', '{"n": 2}'


@pytest.mark.parametrize(
    "deltas",
    [
        [piece(A, "pay", index=0, id="a"), piece(B, "pay", index=0, id="b")],
        [piece(A, "pay", index=0, id="a"), piece("", "pay", index=0, id="b"), piece(B, index=0)],
        [piece(A[:3], "pay", id="a"), piece(A[3:]), piece(B, "pay", id="b")],
        [piece(A, "pay", index=0, id=""), piece(B, "pay", index=0, id="")],
        [piece("", "pay", index=1, id="a"), piece(B, "pay", index=2, id="b"), piece(A, index=1, id="c")],
    ],
    ids=["one index", "one index, in pieces", "no index", "no id", "interleaved"],
)
def test_two_streamed_tool_calls_stay_two(caller, scripted, deltas):
    scripted.script(chunks(*deltas), chunks(*deltas))
    calls = json.loads(caller.ask(stream=True).tool_calls_json)
    assert [call["function"] for call in calls] == [{"name": "pay", "arguments": each} for each in (A, B)]
    assert len({call["id"] for call in calls} - {""}) == 2
    for _ in ("from the provider", "from the record"):
        assert [call.function.arguments for call in streamed_message(caller).tool_calls] == [A, B]
        caller.lose()
    assert len(scripted.calls) == 2


def test_streamed_content_may_be_parts_and_text_by_turns(caller, scripted):
    answer = chunks({"content": [{"type": "text", "text": "Do not"}]}, {"content": " ship it."})
    scripted.script(answer, answer)
    assert caller.ask(stream=True).text == "Do not ship it."
    for _ in ("from the provider", "from the record"):
        assert streamed_message(caller).content == "Do not ship it."
        caller.lose()
    assert len(scripted.calls) == 2
