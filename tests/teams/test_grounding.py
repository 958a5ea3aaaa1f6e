"""`grounded`, citations, and marks that follow a guess wherever it goes."""

import json
import sys
from pathlib import Path

import pytest
from harness.crew import Crew, Desk, failure, output, question, steps

from ripieno import Client

crew = Crew()

CONFIG = f"""
[tools.shed]
command = {json.dumps([sys.executable, str(Path(__file__).with_name("toolshed.py"))])}
[agents.searcher]
allow_tools = ["shed.search"]
"""


@crew.agent
async def sayer(ctx, input):
    """Follows the task's metadata, which is no source. Each attempt has an entry of `say`."""
    script = json.loads(ctx.message.metadata["script"])
    for text, uri in script.get("cite", []):
        ctx.cite(text, uri)
    if "confidence" in script:
        ctx.confidence(script["confidence"])
    if "put" in script:
        await ctx.memory.put("note", script["put"])
    return script["say"][: ctx.attempt][-1]


@crew.agent
async def searcher(ctx, input):
    await ctx.tool("shed.search", {"query": "777 units"})
    return "1200 or 777"


@crew.agent
async def recaller(ctx, input):
    return (await ctx.memory.get("note")).value


def start(desk, plan, input, *say, **script):
    return desk.start(plan, input, metadata={"script": json.dumps({"say": say, **script})})


def alone(keys, agent="sayer"):
    return f"""
        steps:
          facts: {{value: We sold 31 boats.}}
          a: {{agent: {agent}, after: facts, input: "${{{{ input }}}}", backoff: 1ms, {keys}}}
        output: ${{{{ steps.a.output }}}}
    """


def marks(task):
    output(task)
    return task.info().unsupported


def test_mark_lists_what_the_input_does_not_hold_however_either_is_written(desk):
    source = {"text": "2024年3月5日售出1.2万台，2012年是１２００台"}
    task = start(desk, alone("grounded: Mark"), source, "1. On 2024-03-05, 12,000\n2. Before, 1,200 and 12")

    assert marks(task) == ["12"]
    assert steps(task)["a"].unsupported == ["12"]
    assert [event.unsupported for event in task.events(types=["task.succeeded"])] == [["12"]]


def test_strict_sends_the_output_back_until_it_is_supported(desk):
    task = start(desk, alone("grounded: strict"), "It is 5.", "It is 6.", "It is 5.")

    assert (output(task), marks(task)) == ("It is 5.", [])
    [issue] = crew.runs(task)[1].feedback["issues"]
    assert issue["item"] == "grounded" and issue["detail"].startswith("6 ")


def test_what_strict_refuses_for_good_goes_to_a_person_with_its_marks(desk):
    task = start(desk, alone("grounded: strict, retries: 0, on_failure: ask"), "", "It is 6.")
    asked = question(task)
    assert (task.load(asked.content), asked.unsupported) == ("It is 6.", ["6"])

    task.approve(asked)

    assert marks(task) == ["6"]


RELAY = """
    steps:
      guess: {agent: sayer, grounded: mark}
      wait: {approval: Go on?, after: guess}
      each:
        for_each: ["${{ steps.guess.output }}"]
        after: wait
        agent: echo
        input: ${{ item }}
        grounded: mark
      other: {agent: echo, input: 4711, after: guess, grounded: strict}
    output: {said: "${{ steps.each.output }}", marks: "${{ steps.each.unsupported | length }}"}
"""


def test_repeating_a_guess_never_turns_it_into_a_source_even_across_a_crash(server):
    with crew.serving(server), Client(server.address) as client:
        task = start(Desk(server, client), RELAY, None, "about 4711")
        question(task)
        server.kill()
        server.start()
        task.approve("wait")

        assert (output(task), marks(task)) == ({"said": ["about 4711"], "marks": 1}, ["4711"])
        assert steps(task)["other"].unsupported == []
        assert "no source supports: 4711" in server.cli("task", "wait", task.id).stderr


@pytest.mark.parametrize(
    "reader", ['{value: "${{ memory.working.note }}", after: a}', "{agent: recaller, after: a}"]
)
def test_a_guess_stays_marked_in_memory(desk, reader):
    plan = f"steps: {{a: {{agent: sayer, grounded: mark}}, b: {reader}}}"

    assert marks(start(desk, plan, None, "done", put="some 88")) == ["88"]


def test_a_tools_result_is_a_source_unless_it_echoes_its_arguments(desk):
    assert marks(desk.start(alone("grounded: mark", "searcher"), "")) == ["777"]


@pytest.mark.parametrize(
    "citation", [["sold 31 boats", "step:facts"], ["31 were sold", "https://example.com/a"]]
)
def test_a_cited_text_is_a_source_and_is_recorded(desk, citation):
    task = start(desk, alone("grounded: strict"), "", "31", cite=[citation], confidence="quoted")

    assert marks(task) == []
    [result] = [event.message for event in task.events(types=["step.succeeded"]) if event.message]
    assert [[task.load(cited.text), cited.uri] for cited in result.source_refs] == [citation]
    assert result.confidence == "quoted"


@pytest.mark.parametrize(
    ("citation", "why"),
    [
        (["sold 3 boats", "step:facts"], "does not hold"),
        (["31", "input:"], "does not hold"),
        (["31", "step:nothing"], "no such source"),
        (["31", "memory:working/nothing"], "no such source"),
        (["31", "my notes"], "no such source"),
    ],
)
def test_a_reference_that_does_not_resolve_is_refused(desk, citation, why):
    error = failure(start(desk, alone("retries: 0"), "", "31", cite=[citation]))

    assert error.code == "invalid_output" and why in error.message


def test_an_agent_that_calls_its_output_unsupported_has_it_marked(desk):
    assert marks(start(desk, alone(""), "5", "5 or 6", confidence="unsupported")) == ["6"]


def test_a_marked_output_is_not_cached(desk):
    for _ in range(2):
        task = start(desk, alone("grounded: mark, cache: 1h"), "uncached", "6")
        assert marks(task) == ["6"] and crew.runs(task)
