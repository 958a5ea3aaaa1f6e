"""A critic with a checklist."""

import json

import pytest
from harness.crew import Crew, failure, output, question, steps
from harness.provider import Answer

from ripieno.patterns import Issue, Review, ReviewRequest

crew = Crew()


@crew.agent
async def writer(ctx, input):
    """Each revision is one better."""
    return ctx.feedback["output"] + 1 if ctx.feedback else 1


@crew.agent
def critic(ctx, input: ReviewRequest[int, int]) -> Review:
    """Wants the output to reach the input."""
    is_small = input.output < input.input
    return Review([Issue(item="size", detail=f"{input.output} is too small")] if is_small else [])


@crew.agent
def grumbler(ctx, input) -> Review:
    return Review([Issue(item="font", detail="I dislike it")])


crew.agent(grumbler, name="hasty", retries=1)


def reviewed(more=""):
    return f"""
        steps:
          draft:
            agent: writer
            input: ${{{{ input }}}}
            review: {{agent: critic, checklist: {{size: It is large enough.}}, max_rounds: 3}}
            {more}
        output: ${{{{ steps.draft.output }}}}
    """


def test_an_issue_sends_the_work_back(desk):
    task = desk.start(reviewed(), 2)
    assert output(task) == 2
    assert crew.steps(task) == ["draft", "draft:review#1", "draft:revision#1", "draft:review#2"]
    draft, review, revision, _ = crew.runs(task)
    assert review.input == ReviewRequest(2, 1, {"size": "It is large enough."}, [])
    assert (revision.input, review.feedback) == (2, None)
    assert revision.feedback == {"output": 1, "issues": [{"item": "size", "detail": "1 is too small"}]}
    assert revision.idempotency_key != draft.idempotency_key


def test_a_critic_who_stays_unsatisfied_fails_the_step_by_name(desk):
    task = desk.start(reviewed(), 5)
    error = failure(task)
    assert error.code == "bound_reached"
    assert "max_rounds" in error.message and "3 is too small" in error.message
    assert len(crew.runs(task, "critic")) == 3
    assert task.load(steps(task)["draft"].output) == 3

    task.resume()
    assert output(task) == 5
    assert len(crew.runs(task, "writer")) == 5


def test_a_person_can_take_the_last_draft_over_the_critics_head(desk):
    task = desk.start(reviewed("on_failure: ask"), 5)
    asked = question(task)
    assert task.load(asked.content) == 3 and "3 is too small" in asked.question
    task.approve(asked)
    assert output(task) == 3


def test_without_a_checklist_every_issue_counts_for_two_rounds(desk):
    task = desk.start("steps: {draft: {agent: writer, input: 0, review: {agent: grumbler}}}")
    assert "I dislike it" in failure(task).message
    assert len(crew.runs(task, "grumbler")) == 2


@pytest.mark.parametrize("checklist", ["{size: It is large enough.}", "[size]"])
def test_an_issue_that_is_not_on_the_checklist_is_retried_and_never_passes_the_work(desk, checklist):
    task = desk.start(
        f"steps: {{draft: {{agent: writer, review: {{agent: hasty, checklist: {checklist}}}}}}}"
    )
    assert failure(task).code == "invalid_output"
    first, second = crew.runs(task, "hasty")
    [issue] = second.feedback["issues"]
    assert first.feedback is None
    assert issue["item"] == "/issues/0/item" and '"size"' in issue["detail"]


def test_a_prompt_critic_is_shown_the_items_and_its_corrected_objection_counts(desk, models):
    objections = [[{"item": item, "detail": "Says who?"}] for item in ("unsourced_claim", "sourced")]
    models.script(*(Answer(json.dumps({"issues": issues})) for issues in [*objections, []]))
    task = desk.start("""
        agents: {reader: {model: small}}
        steps:
          draft: {agent: writer, review: {agent: reader, checklist: {sourced: It cites., 简短: 不长。}}}
    """)
    assert output(task) == {"draft": 2}
    schema = models.calls[0].body["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["issues"]["items"]["properties"]["item"]["enum"] == ["sourced", "简短"]
    assert "unsourced_claim" in json.dumps(models.calls[1].body["messages"])


def test_a_supervisor_that_gives_a_plan_and_done_together_is_asked_again(desk, models):
    plan = {"steps": {"a": {"agent": "writer"}}}
    models.script(
        *(
            Answer(json.dumps(answer))
            for answer in [{"plan": plan, "done": False}, {"plan": plan}, {"done": 7}]
        )
    )
    task = desk.start("""
        agents: {lead: {model: small}}
        steps: {work: {supervise: {agent: lead, allow: [writer]}, backoff: 1ms}}
    """)
    assert output(task) == {"work": 7}
    assert len(crew.runs(task, "writer")) == 1


def test_a_critic_whose_answer_has_the_wrong_shape_is_told_and_does_not_pass_the_work(desk):
    task = desk.start("steps: {draft: {agent: writer, backoff: 1ms, review: {agent: echo}}}")
    assert failure(task).code == "invalid_output"
    assert "issues" in str(crew.runs(task, "echo")[1].feedback["issues"])


def test_a_draft_that_was_sent_back_is_not_answered_from_the_cache(desk):
    assert desk.output(reviewed("cache: 1h"), 3) == 3
    again = desk.start(reviewed("cache: 1h"), 3)
    assert output(again) == 3
    assert crew.runs(again) == []


def test_a_group_is_reviewed_as_a_whole_and_its_agents_get_the_feedback(desk):
    task = desk.start("""
        steps:
          each:
            for_each: [1, 2]
            steps:
              write: {agent: writer}
            input: ${{ item }}
            output: ${{ steps.write.output }}
            review: {agent: critic, checklist: [size]}
    """)
    assert output(task) == {"each": [1, 2]}
