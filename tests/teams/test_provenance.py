"""Traces, forks and replays."""

import json

import pytest
from harness.crew import Crew, failure, output, question
from harness.provider import Answer

from ripieno import FailedPrecondition, NotFound

crew = Crew()


@crew.agent(version="v7")
async def finder(ctx, input):
    await ctx.memory.put("unit", "boats")
    ctx.cite("In all, 12,000 were sold.", "https://example.com/sales")
    return {"sold": "1.2万", "year": input}


@crew.agent
async def stamper(ctx, input):
    unit, _ = await ctx.memory.get("unit")
    return {"unit": unit, "task": ctx.task_id, "feedback": ctx.feedback}


@crew.agent
async def adder(ctx, input):
    await ctx.memory.update("total", lambda total: (total or 0) + input)


@crew.agent
async def critic(ctx, input):
    return {"issues": [] if input["output"]["feedback"] else [{"item": "all", "detail": "again"}]}


@crew.agent
async def asker(ctx, input):
    return await ctx.call("echo", "a rumour of 55")


PLAN = """
name: sales
agents: {writer: {model: small, prompt: Write.}}
steps:
  find: {agent: finder, input: "${{ input.year }}", on_failure: continue}
  side: {agent: echo, input: 12000}
  write: {agent: writer, input: {facts: "${{ steps.find.output }}", unit: "${{ memory.working.unit }}"}}
  close: {agent: echo, input: "${{ steps.write.output }}"}
output: ${{ steps.close.output }}
"""
TEXT = "12,000 boats in 2024, up 9%"


@pytest.fixture
def task(desk, models):
    models.script(Answer(TEXT))
    return desk.finish(PLAN, {"year": 2024})


def test_a_trace_has_all_that_an_output_came_from_and_nothing_else(task):
    hops = {hop.uri: hop for hop in task.trace().hops}
    [call] = [uri for uri in hops if uri.startswith("call:")]

    assert {uri: set(hop.sources) for uri, hop in hops.items()} == {
        "output:": {"step:close"},
        "step:close": {"step:write"},
        "step:write": {"step:find", "memory:working/unit@1", call},
        "step:find": {"input:", "https://example.com/sales"},
        "memory:working/unit@1": {"input:"},
        "https://example.com/sales": set(),
        "input:": set(),
        call: set(),
    }
    write = hops["step:write"]
    assert (write.author, write.models, write.spent.tokens, len(write.version)) == (
        "writer",
        ["small"],
        15,
        12,
    )
    assert (hops["step:find"].version, hops["memory:working/unit@1"].author) == ("v7", "finder")


@pytest.mark.parametrize(
    ("text", "origin"),
    [
        ("12000", "https://example.com/sales"),
        ("2024", "input:"),
        ("9%", "step:write"),
        ("BOATS", "memory:working/unit@1"),
    ],
)
def test_a_figure_is_followed_to_where_it_first_appeared(task, node, text, origin):
    assert [hop.uri for hop in task.trace(find=text).hops if hop.origin] == [origin]
    [line] = [
        line
        for line in node.cli("task", "trace", task.id, "--find", text).stdout.split("\n")
        if "first" in line
    ]
    assert origin in line


def test_a_figure_may_first_appear_in_the_plan_or_in_a_message(desk, task):
    assert task.trace("side", find="1.2万").hops[-1].uri == "input:side"
    last = desk.finish("steps: {a: {agent: asker}}").trace(find="55").hops[-1]
    assert (last.uri, last.author, last.origin) == ("input:a:call[0]", "asker", True)


def test_a_trace_says_what_it_cannot_find(task):
    with pytest.raises(NotFound, match="does not hold"):
        task.trace(find="12")
    with pytest.raises(NotFound, match='did you mean "write"'):
        task.trace("writ")


def test_an_assignment_names_what_its_input_was_made_from(task):
    assert [source.uri for source in crew.runs(task)[-1].message.source_refs] == ["step:write"]


def test_a_fork_pays_only_for_what_follows_from_its_step(task, models):
    models.script(Answer("rewritten"))
    fork = task.fork("write")

    assert output(fork) == "rewritten"
    assert crew.steps(fork) == ["close"]
    assert "boats" in models.calls[-1].body["messages"][-1]["content"]
    assert (fork.spent().calls, fork.info().metadata) == (1, {"fork_of": task.id})
    assert crew.runs(fork)[0].idempotency_key != crew.runs(task)[-1].idempotency_key
    assert output(task) == TEXT


def test_a_fork_takes_an_output_or_an_edited_plan(task, node, shared_rig):
    given = node.cli("task", "fork", task.id, "write", "--output", '"by hand"', "--id", f"{task.id}-given")
    assert json.loads(given.stdout) == "by hand"
    assert node.task(f"{task.id}-given").spent.calls == 0

    edited = shared_rig.write("edited.yaml", PLAN.replace("input: 12000", "input: 13000"))
    fork = task.fork("close", plan=edited)
    assert (output(fork), fork.spent().calls) == (TEXT, 0)
    assert sorted(crew.steps(fork)) == ["close", "side"]


def test_a_fork_of_a_fork_keeps_given_outputs_and_answers_unless_they_run_again(desk):
    plan = """
        steps:
          a: {agent: echo, input: original}
          sign: {approval: Well?, input: draft}
          b:
            when: ${{ steps.sign.output.approved }}
            agent: echo
            input: ${{ [steps.a.output, steps.sign.output.value] }}
        output: ${{ steps.b.output }}
    """
    task = desk.start(plan)
    task.approve(question(task), "edited")
    assert output(task) == ["original", "edited"]

    fork = task.fork("a", output="corrected")
    for _ in range(3):
        assert output(fork) == ["corrected", "edited"]
        fork = fork.fork("b")
    assert output(fork) == ["corrected", "edited"]
    assert output(fork.fork("a")) == ["original", "edited"]


def test_a_fork_keeps_decisions_elements_and_memory_and_gets_past_the_cache(desk):
    plan = """
        steps:
          add: {for_each: [1, 2, 3, 4], agent: adder, input: "${{ item }}"}
          sign: {approval: Well?, after: add}
          each: {for_each: [a, b], after: sign, agent: echo, input: "${{ item }}", cache: 1h}
        output: ${{ memory.working.total }}
    """
    task = desk.start(plan)
    task.approve(question(task))
    assert output(task) == 10

    fork = task.fork("each[1]")

    assert (output(fork), crew.steps(fork)) == (10, ["each[1]"])


def test_a_failed_task_can_be_forked_with_a_mended_plan(desk):
    def plan(agent):
        return {"steps": {"a": {"agent": "echo"}, "b": {"agent": agent, "after": "a"}}}

    task = desk.start(json.dumps(plan("broken")).replace('{"steps":', "steps:")[:-1])
    failure(task)
    fork = task.fork("b", plan=plan("echo"))

    assert (output(fork), crew.steps(fork)) == ({"a": {}, "b": {}}, ["b"])


def test_a_message_is_forked_from_its_sender(desk):
    with pytest.raises(FailedPrecondition, match='fork from "a"'):
        desk.finish("steps: {a: {agent: asker}}").fork("a:call[0]")


def test_a_replay_has_the_recorded_input_feedback_and_memory_and_shows_the_difference(desk, node):
    task = desk.finish("steps: {a: {agent: finder}, b: {agent: stamper, after: a, review: {agent: critic}}}")
    log = node.audit(task.id)

    replay = task.replay("b")

    assert replay.recorded_output["feedback"] and replay.task.output["unit"] == "boats"
    assert [difference.path for difference in replay.differences] == ["/task"]
    assert node.audit(task.id) == log
    assert f'- "{task.id}"' in node.cli("task", "replay", task.id, "b").stdout
    assert "the same" in node.cli("task", "replay", task.id, "a").stdout


def test_a_prompt_agent_is_replayed_with_the_same_request(task, models):
    replay = task.replay("write")

    assert models.calls[-1].body == models.calls[-2].body
    assert [(json.loads(it.recorded_json), json.loads(it.replayed_json)) for it in replay.differences] == [
        (TEXT, "ok")
    ]
