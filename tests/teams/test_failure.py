"""Retries, then `on_failure`, then a failed task that `resume` takes up."""

import pytest
from harness.crew import Crew, failure, output, question, steps
from harness.waiting import until

from ripieno import FailedPrecondition, InvalidArgument

crew = Crew()


@crew.agent
async def spender(ctx, input):
    return (await ctx.chat("small", [{"role": "user", "content": str(input)}])).text


def test_retries_with_feedback_come_first_and_then_each_remedy_in_order(desk):
    task = desk.start("""
        steps:
          a:
            agent: echo
            input: seven
            output_schema: {type: integer}
            retries: 1
            backoff: 1ms
            on_failure: [{agent: broken}, {value: 7}, {agent: held}]
    """)
    assert output(task) == {"a": 7}
    first, second, spare = crew.runs(task)
    assert (first.feedback, second.feedback["output"]) == (None, "seven")
    assert "integer" in second.feedback["issues"][0]["detail"]
    assert (spare.agent, spare.step, spare.input) == ("broken", "a:fallback[0]", "seven")


@pytest.mark.parametrize("remedy", ["{agent: echo}", "{value: seven}"])
def test_a_remedy_must_meet_the_steps_schema_too(desk, remedy):
    step = f"agent: broken, input: seven, retries: 0, output_schema: {{type: integer}}, on_failure: {remedy}"
    assert failure(desk.start(f"steps: {{a: {{{step}}}}}")).code == "invalid_output"


def test_continue_leaves_the_step_failed_and_the_task_going(desk):
    task = desk.start("""
        steps:
          one: {agent: broken, on_failure: continue}
          each: {for_each: [a, bad, c], agent: mended, input: "${{ item }}", on_failure: continue}
        output:
          one: ${{ [steps.one.status, steps.one.output, steps.one.error.code] }}
          each: ${{ steps.each.output }}
          errors: ${{ steps.each.error }}
    """)
    result = output(task)
    assert result["one"] == ["failed", None, "agent_error"]
    assert result["each"] == ["a", None, "c"]
    (error,) = result["errors"]
    assert (error["index"], error["code"]) == (1, "agent_error") and "cannot do bad" in error["message"]


def test_resume_runs_only_what_failed_and_keeps_the_idempotency_key(desk):
    task = desk.start("""
        steps:
          first: {agent: echo, input: 1}
          each: {after: [first], for_each: [a, bad, c], concurrency: 1, agent: mended, input: "${{ item }}"}
          last: {agent: echo, input: "${{ steps.each.output }}"}
        output: ${{ steps.last.output }}
    """)
    assert "each[1]" in failure(task).message
    assert task.load(steps(task)["each[0]"].output) == "a"
    crew.open(task)
    task.resume()
    assert output(task) == ["a", "bad", "c"]
    assert crew.steps(task) == ["first", "each[0]", "each[1]", "each[1]", "each[2]", "last"]
    assert crew.runs(task)[2].idempotency_key == crew.runs(task)[3].idempotency_key
    with pytest.raises(FailedPrecondition, match="no failed step"):
        task.resume()


def test_resume_takes_up_what_continue_passed_over_and_whatever_read_it(desk):
    task = desk.start("""
        steps:
          apart: {agent: echo, input: 1}
          each: {for_each: [a, bad], agent: mended, input: "${{ item }}", on_failure: continue}
          reader: {agent: echo, input: "${{ steps.each.output }}"}
        output: ${{ steps.reader.output }}
    """)
    assert output(task) == ["a", None]
    crew.open(task)
    task.resume()
    assert output(task) == ["a", "bad"]
    assert sorted(crew.steps(task)) == ["apart", "each[0]", "each[1]", "each[1]", "reader", "reader"]


def test_a_cancelled_task_can_be_resumed(desk):
    task = desk.start("steps: {a: {agent: echo, input: 1}, b: {agent: held, input: '${{ steps.a.output }}'}}")
    until(lambda: crew.runs(task, "held"))
    task.cancel()
    crew.open(task)
    task.resume()
    assert output(task) == {"a": 1, "b": 1}
    assert crew.steps(task) == ["a", "b", "b"]
    types = [event.type for event in task.events(types=["task"])]
    assert types == ["task.submitted", "task.cancelled", "task.resumed", "task.succeeded"]


SPENDING = """
    budget: {calls: 2}
    steps:
      each: {for_each: [1, 2, 3], concurrency: 1, agent: spender, input: "${{ item }}"%s}
"""


def test_a_larger_budget_pays_only_for_what_is_left(desk):
    task = desk.start(SPENDING % "")
    assert failure(task).code == "budget_exhausted"
    task.resume()
    assert failure(task).code == "budget_exhausted"
    task.resume(calls=3, usd=0.5)
    assert output(task) == {"each": ["ok"] * 3}
    assert task.spent().calls == 3


def test_a_person_is_asked_when_the_budget_runs_out_and_raises_it(desk):
    task = desk.start(SPENDING % ", on_failure: ask")
    asked = question(task)
    assert (asked.step, asked.kind, asked.content) == ("each[2]", "failure", None)
    assert "budget_exhausted" in asked.question
    task.resume(calls=3)
    assert output(task) == {"each": ["ok"] * 3}


def test_a_steps_own_budget_is_raised_too(desk):
    task = desk.start("""
        steps:
          a: {agent: spender, input: "${{ round }}", repeat: {max: 2}, budget: {calls: 1}}
    """)
    assert failure(task).code == "budget_exhausted"
    task.resume(calls=2)
    assert output(task) == {"a": "ok"}
    assert task.spent().calls == 2


ASKING = """
    steps:
      a: {agent: mended, input: bad, output_schema: {type: string}, on_failure: ask}
      b: {agent: echo, input: "${{ steps.a.output }}"}
    output: ${{ steps.b.output }}
"""


def test_approving_a_parked_step_supplies_its_output(desk):
    task = desk.start(ASKING)
    assert "cannot do bad" in question(task).question
    assert (task.status(), steps(task)["a"].status) == ("waiting", "waiting")
    with pytest.raises(InvalidArgument, match="no output to approve"):
        task.approve("a")
    with pytest.raises(Exception, match="string"):
        task.approve("a", 7)
    task.approve("a", "by hand")
    assert output(task) == "by hand"


def test_rejecting_a_parked_step_fails_it(desk):
    task = desk.start(ASKING)
    task.reject(question(task), comment="not worth it")
    error = failure(task)
    assert error.code == "rejected" and "not worth it" in error.message
    assert crew.steps(task) == ["a"]


def test_resuming_a_parked_step_retries_it_and_may_park_it_again(desk):
    task = desk.start(ASKING)
    first = question(task)
    task.resume()
    assert question(task).approval_id != first.approval_id
    with pytest.raises(FailedPrecondition, match="no longer open"):
        task.approve(first, "meant for the first wait")
    crew.open(task)
    task.resume()
    assert output(task) == "bad"
    assert crew.steps(task) == ["a", "a", "a", "b"]
    assert task.approvals() == []


def test_a_group_falls_back_as_a_whole_and_stops_what_runs_inside(desk):
    task = desk.start("""
        steps:
          group:
            steps:
              stuck: {agent: held}
              wait: {approval: Never answered}
            timeout: 100ms
            on_failure: {value: too slow}
          after_it: {when: "${{ steps.group.output == 'too slow' }}", approval: Go on}
    """)
    asked = question(task, "after_it")
    assert task.approvals() == [asked]
    assert steps(task)["group.stuck"].status == steps(task)["group.wait"].status == "cancelled"
    task.approve(asked)
    assert output(task)["group"] == "too slow"
