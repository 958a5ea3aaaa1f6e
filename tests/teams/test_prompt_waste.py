"""Prompt agents summarise old turns, stop repeating calls, and answer before they run out."""

import json

import pytest
from harness.api import pb, refusal
from harness.crew import Crew
from harness.provider import Answer, Gate
from harness.server import output_of
from harness.waiting import until

crew = Crew()
CONFIG = (
    '[models.cheap]\nprovider = "scripted"\nusd_per_mtok = { input = 0.1, output = 0.2 }\nmax_tokens = 5\n'
)
REPEATED, LAST_TURN = "already made this call", "can call no more tools"


def plan(step=None, budget=None, **agent):
    solo = {"model": "small", "prompt": "Find out.", "tools": ["memory.*"], **agent}
    steps = {"a": {"agent": "solo", "input": "${{ input }}", "backoff": "1ms", **(step or {})}}
    return {
        "agents": {"solo": solo},
        "steps": steps,
        "output": "${{ steps.a.output }}",
        "budget": budget or {},
    }


def put(key, value=1):
    return Answer("", [{"name": "memory_put", "arguments": {"key": key, "value": value}}])


def get(key):
    return Answer("", [{"name": "memory_get", "arguments": {"key": key}}])


def play(models, *answers):
    """The agent's turns get these in order, unless it must answer. A summary says which it is."""
    turns = iter(answers)

    def answer(call):
        if "tools" not in call.body:
            return Answer(f"Notes {sum('tools' not in each.body for each in models.calls) + 1}.")
        return Answer("So far.") if call.body.get("tool_choice") == "none" else next(turns)

    models.calls.clear()
    models.answer = answer


def last_said(call):
    return call.body["messages"][-1]["content"]


def forced_by(node, task):
    return node.steps(task.task_id)["a"].forced_by


def test_a_repeated_call_is_pointed_out_and_then_stopped(node, models):
    reordered = Answer("", [{"name": "memory_get", "arguments": '{ "key" : "k" }'}])
    play(models, get("k"), reordered, get("k"))

    task = node.run(plan())

    assert (output_of(task), forced_by(node, task)) == ("So far.", "repeated_calls")
    assert [REPEATED in last_said(call) for call in models.calls] == [False, False, True, True]
    assert [LAST_TURN in last_said(call) for call in models.calls] == [False, False, False, True]
    assert json.loads(node.event(task.task_id, "reply.forced").detail_json) == {"reason": "repeated_calls"}
    assert "forced by repeated_calls" in node.cli("task", "show", task.task_id).stdout


def test_calls_that_go_round_with_long_results_are_stopped_too(node, models):
    play(models, put("a", "rain " * 4000), *[get("a"), get("b")] * 2)

    assert forced_by(node, node.run(plan())) == "repeated_calls"
    assert len(models.calls) == 6


def test_a_call_whose_result_changes_or_that_has_new_work_between_goes_on(node, models):
    play(models, get("k"), put("k"), get("k"), put("a"), get("k"), put("b"), get("k"), Answer("Done."))

    task = node.run(plan())

    assert (output_of(task), forced_by(node, task)) == ("Done.", "")
    assert REPEATED not in last_said(models.calls[3])


def test_the_last_of_its_turns_is_for_the_answer_which_is_not_cached(node, models):
    for _ in range(2):
        play(models, Answer("", [{"name": "ask_echo", "arguments": {"value": 1}}]))
        task = node.run(plan({"cache": "1h"}, tools=[], delegates=["echo"], max_turns=2))

        assert (output_of(task), forced_by(node, task), len(models.calls)) == ("So far.", "max_turns", 2)


def test_an_answer_that_rests_on_a_delegates_forced_one_is_marked_too(node, models):
    play(models, Answer("", [{"name": "ask_helper", "arguments": {"value": 1}}]), get("k"), Answer("Done."))
    team = plan(tools=[], delegates=["helper"])
    team["agents"]["helper"] = {"model": "small", "tools": ["memory.get"], "max_turns": 2}

    task = node.run(team)

    assert (output_of(task), forced_by(node, task)) == ("Done.", "max_turns")


@pytest.mark.parametrize("budget", [{"calls": 4}, {"tokens": 9000}, {"usd": 0.01}], ids=",".join)
def test_it_answers_before_its_budget_runs_out(node, models, budget):
    turns = [put(f"k{turn}") for turn in range(30)]
    for turn in turns:
        turn.input_tokens = 400
    play(models, *turns)

    task = node.run(plan(budget=budget, max_turns=30))

    assert (output_of(task), forced_by(node, task)) == ("So far.", "budget")
    assert len(models.calls) >= 4 and LAST_TURN in last_said(models.calls[-1])
    assert task.spent.calls <= budget.get("calls", 30) and task.spent.tokens <= budget.get("tokens", 10**6)


def test_a_result_that_the_budget_cannot_pay_for_is_cut_for_the_last_turn(node, models):
    play(models, Answer("", [{"name": "ask_wordy", "arguments": {"value": 1}}]))

    task = node.run(plan(budget={"tokens": 3000}, tools=[], delegates=["wordy"]))

    assert (output_of(task), forced_by(node, task)) == ("So far.", "budget")
    assert len(last_said(models.calls[-1])) < 400


@crew.agent
async def wordy(ctx, input):
    return "雨" * 5000


def test_a_model_that_calls_tools_in_its_last_turn_fails_and_they_are_not_run(node, models):
    models.script(put("a"), put("b"))

    task = node.run(plan(budget={"calls": 2}))

    assert task.error.code == "budget_exhausted" and "still calls tools" in task.error.message
    assert [event.memory.key for event in node.events(task.task_id, "memory.written")] == ["a"]


LONG_TURNS = [put(f"k{turn}", "rain " * 200) for turn in range(8)]
SUMMARIZING = {"context_tokens": 2000, "summarize": "cheap"}


def test_old_turns_are_summarised_each_once_and_unseen_by_watchers(node, models):
    gate = Gate()
    play(models, Answer("", put("first").tool_calls, gate=gate), *LONG_TURNS, Answer("Done."))
    task_id = node.submit(plan(max_turns=20, **SUMMARIZING), "天气如何？")
    events = node.watch(task_id)
    gate.open()

    events = list(events)

    assert output_of(node.wait(task_id)) == "Done."
    summaries = [last_said(call) for call in models.calls if call.body["model"] == "cheap"]
    assert len(summaries) == 2 and "天气如何？" in summaries[1] and "Notes 1." in summaries[1]
    assert '"k0"' in summaries[0] and '"k0"' not in summaries[1]
    system, question, *rest = models.calls[-1].body["messages"]
    assert "Notes 2." in question["content"] and "Notes" not in system["content"] and "k0" not in str(rest)
    trims = [json.loads(event.detail_json) for event in events if event.type == "context.trimmed"]
    assert [(each["summarized_by"], each["tokens_after"] <= 2000) for each in trims] == [("cheap", True)] * 2
    assert "".join(event.text for event in events if not event.sequence) == "Done."


def test_turns_that_the_budget_cannot_summarise_are_logged_as_dropped(node, models):
    play(models, *LONG_TURNS, Answer("Done."))
    node.run(plan(**SUMMARIZING))
    turns = [call.body["model"] for call in models.calls].index("cheap")
    play(models, *LONG_TURNS)

    task = node.run(plan(budget={"calls": turns + 1}, **SUMMARIZING))

    assert forced_by(node, task) == "budget" and "k0" not in str(models.calls[-1].body["messages"])
    (trim,) = [json.loads(event.detail_json) for event in node.events(task.task_id, "context.trimmed")]
    assert trim["dropped_turns"] > 0 and "summarized_by" not in trim


def test_a_long_conversation_is_summarised_in_pieces_that_fit(node, models):
    play(models, Answer("Done."))
    messages = [
        {"role": role, "content": f"{n} " + "雨" * 150} for n in range(12) for role in ("user", "assistant")
    ]

    assert (
        node.output(plan(**SUMMARIZING), {"messages": [*messages, {"role": "user", "content": "So?"}]})
        == "Done."
    )
    *summaries, turn = models.calls
    assert len(summaries) == 4 and all(last_said(call).count("雨") <= 1000 for call in summaries)
    assert "Notes 4." in str(turn.body["messages"])


def test_a_summary_goes_with_the_input_and_not_with_an_example(node, models):
    play(models, *LONG_TURNS[:5], Answer("Done."))

    node.output(plan(examples=[{"input": "Example?", "output": "Example."}], **SUMMARIZING), "Real?")

    _, example, _, question, *_ = models.calls[-1].body["messages"]
    assert example["content"] == "Example?" and "Notes 1." in question["content"]


def test_summarize_needs_a_known_model_and_a_context_budget(node):
    assert "context_tokens" in refusal(node.run, plan(summarize="cheap")).message
    assert "chaep" in refusal(node.run, plan(summarize="chaep", context_tokens=500)).message


@pytest.mark.parametrize(("reason", "budget"), [("repeated_calls", {}), ("budget", {"calls": 9})])
def test_after_a_crash_in_the_last_turn_only_that_call_is_made_again(rig, provider, reason, budget):
    server = rig.server('[server]\nlease = "1s"' + provider.config(model_keys="max_tokens = 5") + CONFIG)
    play(provider, *LONG_TURNS[:6], *[get("k")] * 3)
    usual, gate = provider.answer, Gate()

    def answer(call):
        if LAST_TURN not in last_said(call) or any(LAST_TURN in last_said(each) for each in provider.calls):
            return usual(call)
        return Answer("Lost.", gate=gate)

    provider.answer = answer
    task_id = server.submit(plan(budget=budget, max_turns=20, **SUMMARIZING))
    until(lambda: provider.calls and LAST_TURN in last_said(provider.calls[-1]))
    before = list(provider.calls)
    server.kill()
    server.start()
    task = server.wait(task_id)

    assert any(call.body["model"] == "cheap" for call in before)
    assert len(server.events(task_id, "call.reused")) == len(before) - 1
    if budget:
        # The lost call has used up the budget, which is never overrun.
        assert (task.error.code, provider.calls) == ("budget_exhausted", before)
    else:
        assert (task.status, forced_by(server, task)) == (pb.TASK_STATUS_SUCCEEDED, reason)
        assert [call.body for call in provider.calls[len(before) :]] == [before[-1].body]
