"""Claims in words: the judge of `grounded`, and what readers and critics are shown."""

import json
import sys
from pathlib import Path

import pytest
from harness.api import refusal
from harness.crew import Desk, failure, output, question, steps
from harness.provider import Answer
from harness.waiting import until

from ripieno import Client, Context, FailedPrecondition, TextSpan
from ripieno.patterns import Review, ReviewRequest

from .claims_crew import GUESS, MANUAL, STEEL, TRUE, alone, make_crew, marks, start, verdicts

crew = make_crew()
STRICT = "grounded: {mode: strict, judge: checker}"
SHED = [sys.executable, str(Path(__file__).with_name("toolshed.py"))]
CONFIG = f"""
[tools.shed]
command = {json.dumps(SHED)}
[agents.author]
allow_tools = ["shed.shelf"]
"""
reviews: list[ReviewRequest] = []


@crew.agent
async def critic(ctx: Context, input: ReviewRequest) -> Review:
    reviews.append(input)
    return Review()


def test_a_sentence_without_a_source_is_marked_and_the_others_name_their_passage(desk):
    plan = alone().replace("${{ steps.a.output }}", "${{ steps.a.claims }}")
    task = start(desk, plan, a={"say": [{"text": f"# Kettle\n\n{TRUE} {GUESS} Any questions?"}]})

    place = {"pointer": "/text", "start": 10, "end": 10 + len(TRUE)}
    source = {"passage": STEEL, "source": "input:", "document": "Kettle manual"}
    supported, guessed = output(task)
    assert supported == {"text": TRUE, "verdict": "supported", "supported": True, **source, **place}
    assert (guessed["text"], guessed["verdict"], guessed["passage"]) == (GUESS, "unsupported", None)
    assert steps(task)["a"].unsupported == [GUESS]
    [asked] = crew.runs(task, "checker")
    assert (asked.step, [claim.text for claim in asked.input.claims]) == ("a:judge[0]", [TRUE, GUESS])
    assert asked.idempotency_key != crew.runs(task, "author")[0].idempotency_key


def test_marks_have_positions_in_characters(desk):
    text = "水壶用不锈钢制成。它是高端产品。2015年售出5台。"
    task = start(desk, alone(), "这款水壶的材料是不锈钢，2015年上市。", a={"say": [text]})
    output(task)

    assert task.grounding().marks == [
        TextSpan("5", "", 23, 24),
        TextSpan("它是高端产品。", "", 9, 16),
        TextSpan("2015年售出5台。", "", 16, 26),
    ]


def test_a_copied_sentence_needs_no_call_and_the_rest_go_in_batches(desk):
    copied = start(desk, alone(), a={"say": [STEEL]})
    assert (verdicts(copied), crew.runs(copied, "checker")) == ({STEEL: "supported"}, [])

    sentences = [f"Kettle {chr(ord('a') + n) * 3} is {['steel', 'luxury'][n % 2]}." for n in range(25)]
    task = start(desk, alone(), a={"say": [" ".join(sentences * 2)]})
    assert marks(task) == sentences[1::2]
    assert sorted(len(run.input.claims) for run in crew.runs(task, "checker")) == [5, 10, 10]


def test_strict_sends_an_unsupported_sentence_back(desk):
    task = start(desk, alone(STRICT), a={"say": [GUESS, TRUE]})

    assert (output(task), marks(task)) == (TRUE, [])
    [issue] = crew.runs(task, "author")[1].feedback["issues"]
    assert issue["item"] == "grounded" and GUESS in issue["detail"]


def test_what_strict_refuses_for_good_goes_to_a_person_with_its_marks(desk):
    task = start(desk, alone(f"{STRICT}, retries: 0, on_failure: ask"), a={"say": [f"{TRUE} {GUESS}"]})

    assert question(task).unsupported == [GUESS]
    assert [mark.start for mark in task.grounding("a", input=True).marks] == [len(TRUE) + 1]


def test_a_judge_that_fails_or_answers_wrongly_never_counts_as_support(desk):
    manners = ["broken", "too few", "too many", "too high", "negative"]
    scripts = [{"say": [f"{STEEL} {TRUE}"], "judge": manner} for manner in manners]
    tasks = [(start(desk, alone(), a=script), start(desk, alone(STRICT), a=script)) for script in scripts]

    for marked, strict in tasks:
        assert (verdicts(marked), marks(marked)) == ({STEEL: "supported", TRUE: "unchecked"}, [TRUE])
        assert "its judge failed" in failure(strict).message
        assert len(crew.runs(strict, "author")) == 1


def test_a_prompt_agent_judges_with_the_default_prompt_within_the_steps_budget(desk, models):
    def plan(calls: int) -> str:
        return alone(
            f"grounded: {{judge: wise}}, budget: {{calls: {calls}}}", "agents: {wise: {model: small}}"
        )

    models.script(Answer('{"verdicts": [{"supported": true, "passage": 0}]}'))
    task = start(desk, plan(1), a={"say": [TRUE]})
    assert (verdicts(task), steps(task)["a"].spent.calls) == ({TRUE: "supported"}, 1)
    system, user = (message["content"] for message in models.calls[-1].body["messages"])
    assert "You check claims" in system and '"verdicts"' in system and STEEL in user

    assert verdicts(start(desk, plan(0), a={"say": [TRUE]})) == {TRUE: "unchecked"}


def test_a_crash_while_the_judge_works_does_not_run_the_author_again(server):
    with crew.serving(server), Client(server.address) as client:
        script = {"say": [f"{TRUE} {GUESS}"], "judge": "held", "cite": [[STEEL, "input:"]]}
        task = start(Desk(server, client), alone(), a=script)
        until(lambda: crew.runs(task, "checker"))
        server.kill()
        server.start()
        crew.open(task)

        assert (marks(task), len(crew.runs(task, "author"))) == ([GUESS], 1)
        [result] = [it.message for it in task.events(types=["step.succeeded"]) if it.step == "a"]
        assert [task.load(cited.text) for cited in result.source_refs] == [STEEL]


def test_a_tools_result_is_a_source_and_its_echo_is_none(desk):
    task = start(desk, alone(), None, a={"tool": GUESS, "say": [f"{TRUE} {GUESS}"]})

    assert marks(task) == [GUESS]
    claim = task.grounding().claims[0]
    assert (claim.source, claim.document) == ("step:a:tool[0]", "https://example.com/k")


@pytest.mark.parametrize("grounded", ["mark", "{judge: checker}"])
def test_a_critic_gets_the_marks_and_the_passages_that_the_author_had(desk, grounded):
    script = {"tool": "kettle", "say": [f"{TRUE} It costs $88."]}
    task = start(desk, alone(f"grounded: {grounded}, review: {{agent: critic}}"), None, a=script)
    output(task)

    seen = reviews[-1]
    assert "88" in seen.unsupported[0]
    assert (STEEL, "https://example.com/k") in [(passage.text, passage.document) for passage in seen.passages]
    assert [claim.verdict for claim in seen.claims] == (
        [] if grounded == "mark" else ["supported", "unsupported"]
    )


def test_a_citation_that_the_server_did_not_see_is_the_agents_word_alone(desk, node):
    said = "Some 88% of owners call it luxury."
    script = {"say": [said], "cite": [[said, "https://example.com/any"], [STEEL, "https://example.com/k"]]}
    task = start(desk, alone("grounded: strict"), a=script)

    assert verdicts(task) == {"88%": "cited"}
    assert "88% **[the agent's word]**" in task.report() and "not seen by the server" in task.report()
    cited = {hop.uri: hop.unverified for hop in task.trace().hops if hop.uri.startswith("https")}
    assert cited == {"https://example.com/any": True, "https://example.com/k": False}
    assert "the agent's word alone" in node.cli("task", "trace", task.id, "--find", "88%").stdout

    judged = start(desk, alone(), a={**script, "judge": "credulous"})
    assert (verdicts(judged)[said], marks(judged)) == ("cited", [said])


def test_a_report_has_footnotes_and_marks_and_a_plan_can_save_it(desk, node):
    plan = alone().replace("${{ steps.a.output }}", "${{ steps.a.report }}")
    task = start(desk, plan, a={"say": [f"{TRUE} {GUESS}"]})

    report = f"{TRUE}[^1] {GUESS} **[unsupported]**\n\n[^1]: Kettle manual (input:) — “{STEEL}”\n"
    assert output(task) == task.report("a") == node.cli("task", "report", task.id, "a").stdout == report
    page = node.cli("task", "report", task.id, "a", "--format", "html").stdout
    assert f"<mark>{GUESS}</mark>" in page and f"<q>{STEEL}</q>" in page


def test_a_report_finds_copies_without_a_judge(desk):
    task = start(desk, alone(""), a={"say": [{"facts": [STEEL, TRUE], "sure": True}]})
    output(task)

    assert task.report().split("\n\n")[:6] == [
        "**facts/0**",
        f"{STEEL}[^1]",
        "**facts/1**",
        f"{TRUE} **[not checked]**",
        "**sure**",
        "true",
    ]


def test_a_report_has_the_notes_of_a_row_inside_the_table(desk):
    table = "| Part | Is |\n|---|---|\n| Body | steel |\n| 壶盖 | 高端 | extra |"
    task = start(desk, alone(), a={"say": [table]})
    output(task)

    assert task.report().splitlines()[2:4] == [
        "| Body[^1] | steel |",
        "| 壶盖 **[unsupported]** | 高端 | extra |",
    ]


def test_users_text_stays_text_in_a_report(desk):
    hostile = "It is steel <script>x()</script> ![a](http://b) [^7] `c` \x1b[0m \u202e!"
    source = {"title": "<b>\n# *T*", "text": hostile}
    task = start(desk, alone(), source, a={"say": [{"<i>": f"{hostile}\n\n{TRUE}(javascript:x)"}]})
    output(task)

    markdown, page = task.report(), task.report(format="html")
    for forbidden in ["<script", "<b>", "<i>", "\x1b", "\u202e"]:
        assert forbidden not in markdown and forbidden not in page
    for forbidden in ["![", " [^7]", " `c", "\n# ", "](javascript", "*T*"]:
        assert forbidden not in markdown


def test_a_task_without_an_output_has_no_report(desk):
    with pytest.raises(FailedPrecondition, match="has no output"):
        desk.finish("steps: {a: {agent: broken}}").report()


def test_a_trace_names_the_document_and_quotes_a_passage_of_structured_data(desk, node):
    said = "The shop is open on weekdays."
    task = start(desk, alone(), {"shops": [{"name": "Acme", "open": "weekdays"}]}, a={"say": [said]})
    output(task)

    [origin] = [hop for hop in task.trace(find=said).hops if hop.origin]
    assert (origin.uri, origin.document) == ("input:", "Acme") and "open: weekdays" in origin.excerpt


@pytest.mark.parametrize(
    ("grounded", "why"),
    [
        ("{mode: firm}", "mode cannot be"),
        ("{jugde: a}", 'did you mean "judge"'),
        ("{judge: [a]}", "agent name"),
    ],
)
def test_a_mistake_in_grounded_is_named(desk, grounded, why):
    assert why in refusal(lambda: desk.start(alone(f"grounded: {grounded}"), json.dumps(MANUAL))).message
