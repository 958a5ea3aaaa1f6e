"""A task's reply, followed over SSE and gRPC."""

import contextlib
import json

import pytest
from harness.api import pb
from harness.provider import Answer, Gate
from security import web

from fronts.cast import PLANS, WITH_KEYS, approve, chat_plan, crew, fresh, store_plans, token


@crew.agent
async def thinker(ctx, input):
    """Streams a model call of its own, which is not its reply."""
    async for _ in ctx.chat_stream("small", [{"role": "user", "content": "Think."}]):
        pass
    ctx.stream("the reply")
    await crew.gate(ctx.task_id)
    return "the reply"


@crew.agent
async def reviser(ctx, input):
    text = "second" if ctx.feedback else "first"
    ctx.stream(text)
    await crew.gate(ctx.task_id + text)
    return text


@crew.agent
async def critic(ctx, input):
    ctx.stream("the critic's thoughts")
    return {"issues": [{"item": "good", "detail": "no"}] if input["output"] == "first" else []}


@crew.agent
async def flood(ctx, input):
    for piece in range(19):
        ctx.stream("长" * 20_000)
        await crew.gate(f"{ctx.task_id}-{piece}")
    return "长" * 380_000


class Reader:
    """What a page that follows the SSE route shows."""

    def __init__(self, response):
        assert response.status == 200, response.read()
        self._response = response
        self.text, self.events, self.raw = "", [], ""

    def next(self):
        fields = {}
        while "data" not in fields:
            for line in iter(lambda: self._response.readline().decode().rstrip("\n"), ""):
                self.raw += line
                fields[line.partition(":")[0]] = line.partition(": ")[2]
            assert fields, f"the stream ended after {self.events}"
        name, data = fields["event"], json.loads(fields["data"])
        self.text = self.text + data["text"] if name == "delta" else "" if name == "reset" else self.text
        self.events.append(name)
        return name, data

    def until_text(self, text):
        while self.text != text:
            assert self.next()[0] != "done"

    def until(self, wanted):
        while (event := self.next())[0] != wanted:
            pass
        assert wanted != "done" or event[1]["text"] == self.text
        return event[1]


@contextlib.contextmanager
def reading(server, task_id, key=None, **headers):
    headers = {**web.bearer(key or server.key), **headers}
    with web.exchange(server, "GET", f"/v1/tasks/{task_id}/text", None, headers) as response:
        yield Reader(response)


def send(server, plan, message, conversation=None):
    request = {"conversation": conversation or fresh(), "plan_name": plan, "input_json": json.dumps(message)}
    return server.api.SubmitTurn(**request).turn.task_id


def test_a_late_reader_gets_the_text_so_far_and_then_the_rest(node):
    gate = fresh()
    task_id = send(node, "scripted", f"say:你好 say:, gate:{gate} say:world")
    with reading(node, task_id) as first:
        first.until_text("你好,")
        with reading(node, task_id) as late:
            assert late.next() == ("delta", {"text": "你好,"})
            crew.open(gate)
            for reader in (first, late):
                assert reader.until("done") == {"text": "你好,world", "status": "succeeded", "error": None}
                assert "reset" not in reader.events
    with reading(node, task_id) as after:
        assert after.until("done")["text"] == "你好,world"


def test_a_browser_that_reconnects_is_reset_and_is_sent_away_after_the_end(node):
    gate = fresh()
    task_id = send(node, "scripted", f"say:one gate:{gate}")
    with reading(node, task_id, **{"last-event-id": "delta"}) as reader:
        assert reader.next()[0] == "reset"
        reader.until_text("one")
    crew.open(gate)
    node.wait(task_id)
    headers = {**web.bearer(node.key), "last-event-id": "done"}
    assert web.fetch(node, "GET", f"/v1/tasks/{task_id}/text", None, headers).status == 204


def test_a_retry_resets_the_text(node):
    first, second = fresh(), fresh()
    task_id = send(node, "scripted", f"say:wrong gate:{first} retry say:right gate:{second}")
    with reading(node, task_id) as reader:
        reader.until_text("wrong")
        crew.open(first)
        reader.until_text("right")
        with reading(node, task_id) as late:
            assert late.next() == ("delta", {"text": "right"})
        crew.open(second)
        assert reader.until("done")["text"] == "right"
    assert reader.events == ["delta", "reset", "delta", "done"]


def test_a_revision_resets_the_text_and_the_critic_is_not_heard(node):
    review = {"agent": "critic", "checklist": {"good": "It is good."}}
    task_id = node.submit(chat_plan("reviewed", "reviser", review=review), "hello")
    with reading(node, task_id) as reader:
        for text in ("first", "second"):
            reader.until_text(text)
            crew.open(task_id + text)
        assert reader.until("done")["text"] == "second"
    assert reader.events == ["delta", "reset", "delta", "done"]


def test_a_prompt_agent_streams_its_tokens(node, model):
    model.script(Answer(["\n", "Good ", "morning", "."], gate=(gate := Gate()), gate_after=3))
    stream = node.api.WatchReply(task_id=send(node, "prompted", "hello"))
    text = ""
    while text != "Good morning":
        text += next(stream).delta
        assert "Good morning".startswith(text)
    gate.open()
    *rest, last = stream
    assert text + "".join(response.delta for response in rest) == last.done.text == "Good morning."
    assert last.done.status == pb.TASK_STATUS_SUCCEEDED


def test_a_handlers_own_model_calls_are_not_its_reply(node, model):
    model.script(Answer(["private ", "thoughts"]))
    task_id = node.submit(chat_plan("thinking", "thinker"), "hello")
    with reading(node, task_id) as reader:
        assert reader.next() == ("delta", {"text": "the reply"})
        crew.open(task_id)
        assert reader.next()[0] == "done"


@pytest.mark.parametrize(
    ("output", "streamed", "final"),
    [
        ("steps.skipped.output or steps.b.output", "B", "B"),
        ("steps.a.output or steps.b.output", "A", "A"),
        ("steps.group.output", "C", "C"),
        ("steps.a.output | lower", "", "a"),
        ("steps.a.output if steps.b.output == 'fine' else 'sorry'", "", "sorry"),
        ("{'a': steps.a.output}", "", '{"a":"A"}'),
    ],
)
def test_only_a_step_whose_output_is_passed_on_unchanged_is_streamed(node, output, streamed, final):
    gate = fresh()

    def step(word):
        return {"agent": "scribe", "input": {"messages": [{"content": f"say:{word} gate:{gate}"}]}}

    steps = {
        "skipped": {**step("S"), "when": "${{ input.never }}"},
        "a": step("A"),
        "b": step("B"),
        "group": {"steps": {"c": step("C"), "d": step("D")}, "output": "${{ steps.c.output }}"},
    }
    task_id = fresh()
    events = node.watch(types=["live.delta"])
    node.submit({"steps": steps, "output": f"${{{{ {output} }}}}"}, {"never": False}, task_id=task_id)
    for _ in "ABCD":
        next(event for event in events if event.task_id == task_id)
    stream = node.api.WatchReply(task_id=task_id)
    assert next(stream).delta == streamed
    crew.open(gate)
    *rest, last = stream
    assert streamed + "".join(response.delta for response in rest) == last.done.text == final


def test_a_token_sees_questions_but_no_approval_and_no_cause_of_a_failure(node):
    conversation, gate = fresh(), fresh()
    task_id = send(node, "asking", "a refund", conversation)
    with reading(node, task_id, token(node, "asking", conversation)) as reader:
        waiting = reader.until("waiting")
        assert (waiting["question"], waiting["schema"]) == ("Which order?", {"type": "integer"})
        assert send(node, "asking", 7, conversation) == task_id
        assert reader.until("done")["text"] == "order 7"

    task_id = send(node, "refund", "please", conversation)
    with reading(node, task_id, token(node, "refund", conversation)) as reader:
        nothing = dict.fromkeys(["question", "question_id", "schema"])
        assert reader.until("waiting") == {**nothing, "awaits_approval": True}
        approve(node, task_id)
        assert reader.until("done")["text"] == "paid"
        assert "secret" not in reader.raw

    task_id = send(node, "scripted", f"say:half gate:{gate} fail", conversation)
    with reading(node, task_id, token(node, "scripted", conversation)) as reader:
        reader.until_text("half")
        crew.open(gate)
        error = {"code": "agent_error", "message": "the turn failed"}
        assert reader.until("done") == {"text": "", "status": "failed", "error": error}
    with reading(node, task_id) as reader:
        assert "a detail for the operator" in reader.until("done")["error"]["message"]


def test_neither_another_key_nor_another_conversations_token_finds_the_reply(node, key):
    task_id = send(node, "scripted", "say:private")
    for stranger in (key, token(node, "scripted", fresh())):
        assert web.fetch(node, "GET", f"/v1/tasks/{task_id}/text", None, web.bearer(stranger)).status == 404


def test_the_text_so_far_is_bounded_and_the_end_has_all_of_it(node):
    task_id = node.submit(chat_plan("flooding", "flood"), "hello")
    stream, text = node.api.WatchReply(task_id=task_id), ""
    # One piece at a time, as an SDK drops live output that it cannot send fast enough.
    for piece in range(18):
        while len(text.encode()) < min((piece + 1) * 60_000, 1 << 20):
            text += next(stream).delta
        crew.open(f"{task_id}-{piece}")
    while delta := next(stream).delta:
        text += delta
    assert len(text.encode()) <= (1 << 20) + 1024
    crew.open(f"{task_id}-18")
    *rest, last = stream
    assert text + "".join(response.delta for response in rest) == last.done.text == "长" * 380_000


@pytest.mark.stores("postgres")
def test_a_reader_on_any_node_gets_the_text_so_far_even_if_that_node_began_later(rig, provider):
    provider.script(Answer(["Good ", "morning", "."], gate=(gate := Gate()), gate_after=2))
    first = rig.server(provider.config(model_keys="max_tokens = 50"), env=WITH_KEYS)
    store_plans(first, PLANS[1:2])
    task_id = send(first, "prompted", "hello")
    with reading(first, task_id) as reader:
        reader.until_text("Good morning")
    second = rig.server(first.config, env=WITH_KEYS)
    with reading(second, task_id) as reader:
        assert reader.next() == ("delta", {"text": "Good morning"})
        gate.open()
        assert reader.until("done")["text"] == "Good morning."
    assert "reset" not in reader.events


def test_after_a_restart_a_reader_never_gets_the_tail_of_a_text_as_its_start(rig):
    server = rig.server(env=WITH_KEYS)
    store_plans(server, PLANS[:1])
    first, second = fresh(), fresh()
    with crew.serving(server):
        task_id = send(server, "scripted", f"say:head gate:{first} say:tail gate:{second}")
        with reading(server, task_id) as reader:
            reader.until_text("head")
        server.kill()
        server.start()
        events = server.watch(task_id, types=["attempt.adopted", "live.delta"])
        next(events)
        # The worker streams nothing until it has heard that it is back, which it has once it takes new work.
        server.wait(send(server, "scripted", "say:back"))
        crew.open(first)
        assert next(events).text == "tail"
        stream = server.api.WatchReply(task_id=task_id)
        assert next(stream).delta == ""
        crew.open(second)
        assert "".join(response.delta for response in stream) == "headtail"
