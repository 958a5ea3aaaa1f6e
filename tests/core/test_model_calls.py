"""`ctx.chat` from both SDKs, under budgets and rates.

The scripted provider reports 10 tokens in and 5 out, at 1,000 and 2,000 nano-dollars each.
"""

import json

import pytest
from harness.api import Refusal, pb, refusal
from harness.provider import Answer, Gate
from harness.server import output_of
from harness.waiting import until

CHAT = "steps: {a: {agent: echo, input: {chat: '${{ input }}'}}}\noutput: ${{ steps.a.output }}"
ONE_CALL = pb.Amount(tokens=15, nano_usd=20_000, calls=1)


def conversation(number=0, max_tokens=100):
    messages = [{"role": "user", "content": f"question {number:02}"}]
    return {"model": "small", "messages_json": json.dumps(messages), "max_tokens": max_tokens}


def attempt(rig, server, plan="steps: {a: {agent: echo}}"):
    """Starts a task on a raw worker, and returns the task's id and the attempt's key."""
    raw = rig.raw_worker(server)
    return server.submit(plan), raw.take().api_key


def test_a_call_is_logged_and_charged_to_its_step_task_and_agent(rig, provider, language):
    provider.answer = Answer("答")
    server = rig.server(provider.config(model_keys='name = "smol"'))
    rig.worker(server, language=language)

    task = server.run(CHAT, {"text": "问", "max_tokens": 50})

    assert output_of(task) == "答"
    [sent] = provider.calls
    assert (sent.body["model"], sent.body["messages"], sent.cap) == (
        "smol",
        [{"role": "user", "content": "问"}],
        50,
    )
    started, ended = server.events(task.task_id, "call")
    assert (started.type, ended.type, ended.step, ended.agent) == ("call.started", "call.ended", "a", "echo")
    assert (started.message.type, ended.message.type) == ("model_request", "model_reply")
    assert ended.message.reply_to == started.message.message_id
    call = ended.call
    assert (call.call_id, call.model, call.model_version) == (started.call.call_id, "small", "smol-001")
    assert (call.input_tokens, call.output_tokens, call.estimated) == (10, 5, False)
    assert call.HasField("latency") and started.call.hold.tokens > 50
    [budget] = [budget for budget in server.api.ListBudgets().budgets if budget.scope == "agent:echo"]
    assert [call.charge, server.steps(task.task_id)["a"].spent, task.spent, budget.spent] == [ONE_CALL] * 4
    assert task.held == budget.held == pb.Amount()


def test_text_streamed_a_byte_at_a_time_reaches_agent_and_watcher_whole(rig, provider, language):
    gate = Gate()
    provider.answer = Answer(["你", "好🙂"], bytewise=True, gate=gate, gate_after=2)
    server = rig.server(provider.config())
    task_id = server.submit(CHAT, {"stream": True})
    watch = server.watch(task_id, types=["live.token"])
    rig.worker(server, language=language)

    text = ""
    while len(text) < 3:
        text += next(watch).text
    gate.open()

    task = server.wait(task_id)
    assert (text, output_of(task), task.spent) == ("你好🙂", "你好🙂", ONE_CALL)


@pytest.mark.parametrize("unit", ["tokens", "usd", "calls"])
@pytest.mark.parametrize("scope", ["agent", "task", "step"])
def test_fifty_calls_at_once_against_funds_for_five_send_five(rig, provider, scope, unit):
    # Each call uses all of its cap, which dwarfs its input, so five fit and no sixth does.
    gate = Gate()
    provider.answer = Answer(output_tokens=10_000, gate=gate)
    amount = {"tokens": 55_000, "usd": 0.11, "calls": 5}[unit]
    budgets = {scope: {"budget": {unit: amount}}}
    config = f"[agents.echo]\nbudget = {{ {unit} = {amount} }}" if scope == "agent" else ""
    server = rig.server(config + provider.config())
    plan = {**budgets.get("task", {}), "steps": {"a": {"agent": "echo", **budgets.get("step", {})}}}
    task_id, key = attempt(rig, server, plan)

    calls = [server.api.Chat(conversation=conversation(n, 10_000), key=key, future=True) for n in range(50)]
    until(lambda: provider.in_flight >= 5)
    assert server.task(task_id).held.calls == 5
    gate.open()

    refused = [Refusal.of(error) for call in calls if (error := call.exception())]
    assert len(provider.calls) == 5
    assert [(each.code, each.reason) for each in refused] == [("RESOURCE_EXHAUSTED", "BUDGET_EXHAUSTED")] * 45
    assert scope in refused[0].message
    task = server.task(task_id)
    assert (task.spent, task.held) == (pb.Amount(tokens=50_050, nano_usd=100_050_000, calls=5), pb.Amount())


def test_calls_without_a_cap_get_the_models_and_wait_for_held_funds(rig, provider):
    gate = Gate()
    provider.answer = Answer(gate=gate)
    server = rig.server(provider.config(model_keys="max_tokens = 1000"))
    rig.worker(server, {"echo": {"slots": 10}})
    plan = """
    budget: {tokens: 2600}
    steps:
      each: {for_each: "${{ range(10) | list }}", agent: echo, retries: 0, input: {chat: {}}}
    """
    task_id = server.submit(plan)
    until(lambda: provider.in_flight >= 2)
    gate.open()

    task = server.wait(task_id)
    assert (output_of(task), task.spent.tokens) == ({"each": ["ok"] * 10}, 150)
    assert ([call.cap for call in provider.calls], provider.peak) == ([1000] * 10, 2)


def test_an_exhausted_budget_fails_the_step_without_retries_and_says_what_was_needed(rig, provider, language):
    server = rig.server(provider.config())
    worker = rig.worker(server, language=language)

    task = server.run(f"budget: {{tokens: 77}}\n{CHAT}", {"max_tokens": 500})

    assert task.error.code == "budget_exhausted"
    assert "77" in task.error.message and "tokens" in task.error.message
    assert (len(worker.started()), provider.calls) == (1, [])


def test_a_budget_beside_for_each_is_each_elements_and_a_groups_bounds_the_total(rig, provider):
    server = rig.server(provider.config())
    rig.worker(server, language="go")
    each = {
        "for_each": [1, 2, 3],
        "concurrency": 1,
        "agent": "echo",
        "input": {"chat": {}},
        "budget": {"calls": 1},
    }

    apart = server.run({"steps": {"each": each}})
    together = server.run({"steps": {"group": {"budget": {"calls": 2}, "steps": {"each": each}}}})

    assert (output_of(apart), apart.spent.calls) == ({"each": ["ok"] * 3}, 3)
    assert (together.error.code, together.spent.calls) == ("budget_exhausted", 2)
    assert server.steps(together.task_id)["group"].spent.calls == 2


def test_an_agents_spending_adds_up_over_tasks_and_outlives_the_server(rig, provider):
    server = rig.server('[agents."*"]\nbudget = { calls = 2 }' + provider.config())
    rig.worker(server, language="go")
    assert server.output(CHAT, {}) == "ok"

    server.terminate()
    server.start()

    assert server.output(CHAT, {}) == "ok"
    assert server.run(f"budget: {{calls: 100}}\n{CHAT}", {}).error.code == "budget_exhausted"
    assert len(provider.calls) == 2


def test_a_call_over_the_agents_rpm_waits_while_other_agents_go_on(rig, provider):
    server = rig.server("[agents.echo]\nrpm = 1" + provider.config())
    _, key = attempt(rig, server)
    other = rig.raw_worker(server, ["other"])
    server.submit("steps: {a: {agent: other}}")
    server.api.Chat(conversation=conversation(1), key=key)

    late = server.api.Chat(conversation=conversation(2), key=key, timeout=0.5, future=True)
    server.api.Chat(conversation=conversation(3), key=other.take().api_key)

    assert late.code().name in ("DEADLINE_EXCEEDED", "CANCELLED")
    assert [call.body["messages"][0]["content"] for call in provider.calls] == ["question 01", "question 03"]


def test_the_key_of_an_ended_attempt_buys_nothing(rig, provider):
    server = rig.server(provider.config())
    task_id, key = attempt(rig, server)
    server.api.CancelTask(task_id=task_id)

    assert refusal(server.api.Chat, conversation=conversation(), key=key).reason == "STALE_ATTEMPT"
    assert provider.calls == []


def test_a_provider_named_in_the_environment_needs_no_config(rig, provider):
    server = rig.server(env={"OPENAI_BASE_URL": provider.base_url, "OPENAI_API_KEY": "sk-test"})
    rig.worker(server, language="go")

    assert server.output(CHAT, {"model": "any-name"}) == "ok"
    [call] = provider.calls
    assert (call.body["model"], call.headers["authorization"]) == ("any-name", "Bearer sk-test")
