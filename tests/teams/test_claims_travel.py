"""Marks and sources follow a sentence through steps, messages, memory, knowledge, conversations and forks."""

import json
import textwrap
import uuid

import pytest
import yaml
from harness.crew import failure, output, steps
from harness.provider import Answer

from .claims_crew import GUESS, STEEL, TRUE, alone, make_crew, marks, start, verdicts

crew = make_crew()
REWORDED = "Acme sells a luxury kettle."
RESTATED = "For its kettle, Acme chose steel."
JUDGED = "grounded: {judge: checker}"


def relay(second: str, header: str = "") -> str:
    return f"""
        {header}
        steps:
          a: {{agent: author, input: "${{{{ input }}}}", {JUDGED}}}
          b: {{agent: author, input: "Notes: ${{{{ steps.a.output }}}}", backoff: 1ms, {second}}}
        output: ${{{{ steps.b.output }}}}
    """


@pytest.fixture
def space() -> str:
    return f"memory: {{knowledge: {{space: s{uuid.uuid4().hex}, writers: [author]}}}}"


@pytest.mark.parametrize("second", [JUDGED, "grounded: mark", ""])
def test_what_rests_only_on_a_marked_sentence_is_marked_when_it_is_reworded(desk, second):
    task = start(desk, relay(second), a={"say": [f"{TRUE} {GUESS}"]}, b={"say": [f"{RESTATED} {REWORDED}"]})

    assert marks(task) == [REWORDED]
    assert [hop.uri for hop in task.trace(find=REWORDED).hops if hop.origin] == ["step:a"]
    later = [run for run in crew.runs(task, "checker") if run.step.startswith("b")]
    assert not any("luxury" in text for run in later for claim in run.input.claims for text in claim.passages)


@pytest.mark.parametrize("cut", ["[:-6]", "[4:]"])
def test_what_an_expression_leaves_of_a_marked_sentence_is_marked(desk, cut):
    plan = f"""
        steps:
          a: {{agent: author, input: "${{{{ input }}}}", {JUDGED}}}
        output: ${{{{ steps.a.output{cut} }}}}
    """
    task = start(desk, plan, a={"say": [GUESS]})

    assert marks(task) == [GUESS[:-6] if cut == "[:-6]" else GUESS[4:]]


def test_a_reworded_sentence_keeps_its_first_source(desk):
    task = start(desk, relay(JUDGED), a={"say": [TRUE]}, b={"say": [RESTATED]})

    assert verdicts(task) == {RESTATED: "supported"}
    assert f"Kettle manual (input:) — “{STEEL}”" in task.report()
    hops = task.trace(find=RESTATED).hops
    assert [hop.uri for hop in hops] == ["output:", "step:b", "step:a", "input:"]
    assert (hops[-1].document, hops[-1].excerpt) == ("Kettle manual", STEEL)


def test_the_cache_loses_no_source_and_no_mark(desk, node):
    def twice(plan, **script):
        return [(task, marks(task)) for task in (start(desk, plan, **script) for _ in range(2))]

    judged = alone(f"{JUDGED}, cache: 1h")
    assert "is not cached" in node.api.CheckPlan(plan=textwrap.dedent(judged)).warnings[0].message
    for task, _ in twice(judged, a={"say": [TRUE]}):
        assert f"Kettle manual (input:) — “{STEEL}”" in task.report()

    # The second step is cached while nothing checks its input, and then gets the same words with a mark.
    script, plan = {"a": {"say": [GUESS]}, "b": {"say": [REWORDED]}}, relay("cache: 1h")
    unchecked = twice(plan.replace(JUDGED, "retries: 0"), **script)
    assert [(len(crew.runs(task, "author")), marked) for task, marked in unchecked] == [(2, []), (1, [])]
    assert [marked for _, marked in twice(plan, **script)] == [[REWORDED]] * 2

    # A hit must not pass the input's source on to words that deny the sentence.
    denial = f"It is false that {TRUE}"
    denials = twice(plan, a={"say": [TRUE]}, b={"say": [denial]})
    assert [(len(crew.runs(task, "author")), verdicts(task)) for task, _ in denials] == [(2, {}), (1, {})]


@pytest.mark.parametrize("uri", ["step:a", "input:"])
def test_an_output_that_cites_what_lies_outside_its_step_is_not_cached(desk, uri):
    plan = """
        steps:
          a: {agent: author, input: "${{ input }}"}
          b: {agent: author, input: Sum up, after: a, grounded: strict, retries: 0, cache: 1h}
    """
    script = {"say": ["It is up 37%."], "cite": [["up 37%", uri]]}
    assert output(start(desk, plan, "Sales are up 37%.", b=script))["b"] == "It is up 37%."
    assert failure(start(desk, plan, "Sales are flat.", b=script)).code == "invalid_output"


def test_an_output_that_cites_its_own_input_is_cached(desk):
    plan, script = alone("grounded: strict, cache: 1h"), {"say": ["37%"], "cite": [["up 37%", "input:"]]}
    for runs in (1, 0):
        task = start(desk, plan, "Sales are up 37%.", a=script)
        output(task)
        assert len(crew.runs(task, "author")) == runs


def test_a_second_judge_cannot_clear_a_mark_without_a_new_source(desk):
    script = {"a": {"say": [f"It boils quickly. {GUESS}"]}, "b": {"say": [GUESS], "judge": "credulous"}}
    assert marks(start(desk, relay(JUDGED), **script)) == [GUESS]

    plan = relay(JUDGED).replace('"Notes: ', '"Our Acme kettle won as luxury product of the year. ')
    assert verdicts(start(desk, plan, a=script["a"], b={"say": [GUESS]})) == {GUESS: "supported"}


def test_words_for_a_marked_figure_are_marked(desk):
    plan = relay(JUDGED).replace(JUDGED, "grounded: mark", 1)
    task = start(desk, plan, a={"say": ["Sales rose by 37%."]}, b={"say": ["Sales rose by over a third."]})

    assert marks(task) == ["Sales rose by over a third."]
    assert "37" not in str(crew.runs(task, "checker")[0].input)


def test_a_mark_survives_a_heading_a_message_and_memory(desk):
    plan = """
        steps:
          a: {agent: author, input: "${{ input }}", grounded: {judge: checker}}
          b: {agent: author, input: "${{ steps.a.output }}"}
          c: {agent: author, after: b}
        output: "# ${{ steps.c.output }}"
    """
    b = {"put": [["working", "note", None]]}
    task = start(desk, plan, a={"say": [GUESS]}, b=b, c={"get": [["working", "note"]], "call": REWORDED})

    assert marks(task) == steps(task)["c:call[0]"].unsupported == [REWORDED]


def test_a_figure_keeps_its_mark_and_its_origin_in_knowledge(desk, space):
    script = {"put": [["knowledge", "growth", "Sales rose 37%."]], "say": ["done"]}
    first = start(desk, alone("grounded: mark", space), a=script)
    output(first)

    reader = {"get": [["knowledge", "growth"]]}
    assert "37%" in failure(start(desk, alone("grounded: strict, retries: 0", space), a=reader)).message
    by_expression = alone("grounded: mark", space).replace("${{ input }}", "${{ memory.knowledge.growth }}")
    for later in [start(desk, alone("", space), a=reader), start(desk, by_expression)]:
        assert marks(later) == ["37%"]
        [origin] = [hop for hop in later.trace(find="37%").hops if hop.origin]
        assert (origin.uri, origin.author, origin.unsupported) == (
            "memory:knowledge/growth@1",
            "author",
            ["37%"],
        )
        assert f"task:{first.id}/input:" in [hop.uri for hop in later.trace().hops]


@pytest.mark.parametrize("reading", [{"get": [["knowledge", "notes"]]}, {"search": "Acme kettle"}])
def test_a_mark_and_a_source_are_kept_two_agents_and_a_task_later(desk, space, reading):
    keeper = {"put": [["knowledge", "notes", None]]}
    first = start(desk, relay("", space), a={"say": [f"{TRUE} {GUESS}"]}, b=keeper)
    output(first)

    reader = {**reading, "say": [f"{RESTATED} {REWORDED}"]}
    later = start(desk, alone(JUDGED, space), None, a=reader)

    assert verdicts(later) == {RESTATED: "supported", REWORDED: "unsupported"}
    claim = later.grounding().claims[0]
    assert (claim.source, claim.document, claim.passage) == (
        f"task:{first.id}/input:",
        "Kettle manual",
        STEEL,
    )
    for text, uri in [(REWORDED, "step:a"), (RESTATED, "input:")]:
        origins = [(hop.uri, hop.task_id) for hop in later.trace(find=text).hops if hop.origin]
        assert origins == [(f"task:{first.id}/{uri}", first.id)]


def test_what_a_judged_agent_stores_is_checked_later_against_its_passages(desk, space):
    script = {"put": [["knowledge", "notes", f"{TRUE} {GUESS}"]], "say": ["done"]}
    output(start(desk, alone(JUDGED, space), a=script))

    reader = {"get": [["knowledge", "notes"]]}
    assert verdicts(start(desk, alone("", space), None, a=reader)) == {TRUE: "unchecked", GUESS: "unchecked"}
    assert verdicts(start(desk, alone(JUDGED, space), None, a=reader)) == {
        TRUE: "supported",
        GUESS: "unsupported",
    }


def test_a_prompt_agents_knowledge_is_a_source_without_a_citation_also_on_a_retry(desk, node, models):
    node.cli("memory", "put", "manual.md", json.dumps(f"{STEEL} It holds 2 litres."), "--space", "shelf")
    reading = Answer(
        tool_calls=[{"name": "memory_get", "arguments": {"layer": "knowledge", "key": "manual.md"}}]
    )
    models.script(reading, Answer(GUESS), reading, Answer(f"{TRUE} It holds 2 litres."))
    plan = """
        memory: {knowledge: {space: shelf}}
        agents: {reader: {model: small, prompt: Read., tools: [memory.get]}}
        steps: {a: {agent: reader, backoff: 1ms, grounded: {mode: strict, judge: checker}}}
    """
    task = start(desk, plan)

    assert marks(task) == []
    assert {(it.source, it.document) for it in task.grounding().claims} == {
        ("memory:knowledge/manual.md@1", "manual.md")
    }


def test_a_forks_output_that_repeats_a_mark_is_marked_and_is_the_persons(desk):
    task = start(desk, relay(""), a={"say": [f"{GUESS} It is 37% off."]})
    output(task)

    fork = task.fork("a", output=f"Take 37% off. {GUESS}")
    for each in [fork, (output(fork), fork.fork("b"))[1]]:
        assert marks(each) == ["37%", GUESS]
        [origin] = [hop for hop in each.trace(find="37%").hops if hop.origin]
        assert (origin.uri, origin.author) == ("step:a", fork.info().owner)
    assert marks(task.fork("a", output=TRUE)) == []


def test_a_fork_keeps_claims_and_its_trace_reaches_the_cited_source(desk):
    cite = [["In all, 12,000 were sold.", "https://example.com/sales"]]
    task = start(desk, relay(""), a={"say": [{"text": TRUE, "sold": 12000}], "cite": cite})
    output(task)
    fork = task.fork("b")
    output(fork)
    fork = fork.fork("b")

    assert verdicts(fork, "a") == {TRUE: "supported", "12000": "cited"}
    assert crew.steps(fork) == ["b"]
    hops = {hop.uri: hop for hop in fork.trace(find="12000").hops}
    assert [uri for uri, hop in hops.items() if hop.origin] == ["https://example.com/sales"]
    assert hops["step:a"].author == "author"


def test_a_mark_is_handed_from_turn_to_turn_of_a_conversation(desk):
    plan = "name: chat\n" + textwrap.dedent(alone()).replace("${{ input }}", "${{ conversation.messages }}")
    conversation = uuid.uuid4().hex

    def turn(said=STEEL, **script):
        metadata = {"script": json.dumps({"a": script})}
        return desk.client.submit(yaml.safe_load(plan), said, conversation=conversation, metadata=metadata)

    assert marks(turn(say=[GUESS], put=[["conversation", "note", "It is 37% off."]])) == [GUESS]
    assert marks(turn(say=[TRUE])) == []
    assert marks(turn(say=[REWORDED])) == [REWORDED]
    assert "37%" in marks(
        turn(get=[["conversation", "note"]], cite=[["37% off", "memory:conversation/note"]])
    )
    assert marks(turn("My price is down 37%.", say=["37%"])) == []
