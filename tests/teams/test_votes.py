"""Votes and debates."""

import pytest
from harness.crew import Crew, failure, output, question, steps
from harness.waiting import until

from ripieno import Fatal
from ripieno.patterns import DebateTurn, Judgement, JudgeRequest, Speech

crew = Crew()


def voter(name):
    async def handler(ctx, input):
        """Votes as the input says: `fail` fails, and `late` waits for the task's gate and says yes."""
        label = input[name]
        if label == "fail":
            raise Fatal("spoilt")
        if label.startswith("late"):
            await crew.gate(ctx.task_id)
            label = "yes"
        return {"label": label, "why": f"{name} says so"}

    crew.agent(handler, name=name)


for each in "abc":
    voter(each)


@crew.agent
async def umpire(ctx, input: JudgeRequest) -> Judgement:
    return Judgement(max(input.tied))


def vote(desk, ballots, settings="", more=""):
    agents = "abc"[: len(ballots)]
    plan = f"""
        steps:
          poll:
            vote: {{agents: [{", ".join(agents)}], by: "${{{{ output.label }}}}", {settings}}}
            input: ${{{{ input }}}}
            {more}
        output: ${{{{ steps.poll.output }}}}
    """
    return desk.start(plan, dict(zip(agents, ballots, strict=True)))


def ended(task, *names):
    until(lambda: all(steps(task)[name].end_time for name in names))


def test_a_vote_stops_once_the_result_cannot_change(desk):
    task = vote(desk, ["yes", "late", "yes"])
    result = output(task)
    assert (result["winner"], result["tally"]) == ("yes", {"yes": 2})
    assert steps(task)["poll:voter[1]"].status == "cancelled"


def test_dissent_is_recorded_with_its_reasons(desk):
    task = vote(desk, ["no", "yes", "late"])
    ended(task, "poll:voter[0]", "poll:voter[1]")
    assert task.status() == "running"
    crew.open(task)
    result = output(task)
    assert (result["winner"], result["tally"]) == ("yes", {"yes": 2, "no": 1})
    dissent = {"agent": "a", "ballot": "no", "output": {"label": "no", "why": "a says so"}, "error": None}
    assert result["ballots"][0] == dissent


def test_a_voter_that_fails_does_not_fail_the_vote(desk):
    task = vote(desk, ["fail", "yes", "late"])
    ended(task, "poll:voter[0]")
    crew.open(task)
    result = output(task)
    assert (result["winner"], result["ballots"][0]["error"]["code"]) == ("yes", "agent_error")


def test_the_judge_breaks_a_tie_and_is_not_asked_otherwise(desk):
    task = vote(desk, ["no", "yes"], "judge: umpire")
    assert output(task)["winner"] == "yes"
    (run,) = crew.runs(task, "umpire")
    assert (run.step, run.input.topic, run.input.final) == ("poll:judge", {"a": "no", "b": "yes"}, True)
    assert [ballot.output["why"] for ballot in run.input.ballots] == ["a says so", "b says so"]

    task = vote(desk, ["no", "no"], "judge: umpire")
    assert output(task)["winner"] == "no"
    assert crew.runs(task, "umpire") == []


@pytest.mark.parametrize(
    ("ballots", "settings", "why"),
    [
        (["no", "yes", "late"], "quorum: 3", "quorum of 3"),
        (["no", "yes"], "quorum: 1", "tie"),
        (["fail", "fail"], "", "spoilt"),
    ],
)
def test_an_undecided_vote_fails_and_says_why(desk, ballots, settings, why):
    error = failure(vote(desk, ballots, settings))
    assert error.code == "undecided" and why in error.message


def test_an_undecided_vote_goes_to_a_person_with_its_tally(desk):
    task = vote(desk, ["no", "yes"], more="on_failure: ask")
    asked = question(task)
    assert task.load(asked.content)["tally"] == {"no": 1, "yes": 1}
    task.approve(asked, {"winner": "no"})
    assert output(task) == {"winner": "no"}


def test_ballots_are_compared_as_json_and_one_agent_may_vote_twice(desk):
    task = desk.start(
        "steps: {poll: {vote: {agents: [echo, echo], quorum: 2}, input: {n: 9007199254740993}}}"
    )
    assert output(task)["poll"]["winner"] == {"n": 9007199254740993}
    assert len({run.idempotency_key for run in crew.runs(task)}) == 2


@crew.agent(name="pro")
@crew.agent(name="con")
async def debater(ctx, input: DebateTurn[dict]) -> str:
    return f"heard {len(input.transcript)}"


@crew.agent
async def judge(ctx, input: JudgeRequest[dict]) -> Judgement:
    """Is convinced in the round that the topic names. Told `final`, it needs one reminder to decide."""
    if input.round >= input.topic["settles"]:
        return Judgement("agreed")
    return Judgement("imposed" if ctx.feedback else None, converged=False)


DEBATE = """
    steps:
      talk:
        debate: {agents: [pro, con], judge: judge, max_rounds: 3}
        input: ${{ input }}
        backoff: 1ms
    output: ${{ steps.talk.output }}
"""


def test_a_debate_ends_when_its_judge_says_that_it_has_converged(desk):
    task = desk.start(DEBATE, {"settles": 2})
    speeches = [
        {"round": round, "agent": agent, "output": heard}
        for round, heard in [(1, "heard 0"), (2, "heard 2")]
        for agent in ("pro", "con")
    ]
    assert output(task) == {"verdict": "agreed", "converged": True, "rounds": 2, "transcript": speeches}
    assert crew.steps(task, "con") == ["talk:speaker[1]#1", "talk:speaker[1]#2"]
    assert crew.runs(task, "judge")[1].input.transcript == [Speech(**speech) for speech in speeches]


def test_a_judge_must_decide_in_the_last_round(desk):
    task = desk.start(DEBATE, {"settles": 99})
    result = output(task)
    assert (result["verdict"], result["converged"], result["rounds"]) == ("imposed", False, 3)
    asked = [(run.step, run.input.final) for run in crew.runs(task, "judge")]
    assert asked == [("talk:judge#1", False), ("talk:judge#2", False), *[("talk:judge#3", True)] * 2]


def test_a_debate_that_a_speaker_broke_is_resumed_where_it_stood(desk):
    task = desk.start(DEBATE.replace("con]", "mended]"), {"settles": 1, "mood": "bad"})
    assert "talk:speaker[1]#1" in failure(task).message
    crew.open(task)
    task.resume()
    assert [speech["agent"] for speech in output(task)["transcript"]] == ["pro", "mended"]


def test_patterns_nest_with_each_other_and_with_every_other_key(desk):
    desk.store("""
        name: tribunal
        steps:
          poll:
            vote: {agents: [a, b], by: "${{ output.label }}"}
            input: ${{ input }}
            on_failure: {value: {winner: null}}
          appeal:
            when: ${{ steps.poll.output.winner is none }}
            debate: {agents: [pro, con], judge: judge}
            input: {settles: "${{ round }}"}
            repeat: {until: "${{ output.rounds == 2 }}", max: 2}
            output_schema: {type: object, required: [verdict]}
            budget: {calls: 0}
            priority: high
            timeout: 1m
        output: ${{ steps.appeal.output.verdict | default(steps.poll.output.winner) }}
    """)
    plan = "steps: {cases: {for_each: '${{ input }}', concurrency: 1, plan: tribunal, input: '${{ item }}'}}"
    task = desk.start(plan, [{"a": "no", "b": "no"}, {"a": "no", "b": "yes"}])
    assert output(task) == {"cases": ["no", "agreed"]}
    judged = crew.runs(task, "judge")
    assert [run.step.removeprefix("cases[1].appeal") for run in judged] == [
        "#1:judge#1",
        "#2:judge#1",
        "#2:judge#2",
    ]
    assert {run.message.priority for run in judged} == {"high"}
