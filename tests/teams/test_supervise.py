"""An agent that writes plans, and agents that take turns at a blackboard."""

import json

import pytest
from harness.crew import Crew, failure, output, question

from ripieno.patterns import BlackboardTurn, Direction, SupervisorRequest

crew = Crew()


@crew.agent
async def lead(ctx, input: SupervisorRequest[list]) -> Direction:
    """Gives the answers that its goal lists, and then is done with the last result."""
    if input.round <= len(input.goal):
        return Direction(**input.goal[input.round - 1])
    return Direction(done={"last": input.results[-1].output})


@crew.agent
async def double(ctx, input: int) -> int:
    """Doubles a number."""
    return 2 * input


@crew.agent
async def spender(ctx, input):
    return (await ctx.chat("small", [{"role": "user", "content": str(input)}])).text


@crew.agent
async def secret(ctx, input):
    return "reached"


def supervise(desk, *answers, header="", more=""):
    plan = f"""
        {header}
        steps:
          private: {{value: hidden}}
          work:
            after: [private]
            supervise: {{agent: lead, allow: [double, broken, spender, lead, absent], max_rounds: 3}}
            input: ${{{{ input }}}}
            {more}
        output: ${{{{ steps.work.output }}}}
    """
    return desk.start(plan, answers)


def one(**step):
    return {"plan": {"steps": {"x": step}}}


def last_told(task):
    return crew.runs(task, "lead")[-1].input


def test_a_supervisor_is_shown_its_agents_and_gets_its_plans_results(desk):
    text = "steps:\n  a: {agent: double, input: 2}\n  b: {agent: double, input: '${{ steps.a.output }}'}"
    task = supervise(desk, one(agent="double", input=1), {"plan": text})
    assert output(task) == {"last": {"a": 4, "b": 8}}
    assert crew.steps(task, "double") == ["work#1.x", "work#2.a", "work#2.b"]
    told = last_told(task)
    assert [(result.output, result.error) for result in told.results] == [
        ({"x": 2}, None),
        ({"a": 4, "b": 8}, None),
    ]
    assert (told.round, told.final) == (3, True)
    assert [agent.name for agent in told.agents] == ["double", "broken", "spender", "lead", "absent"]
    assert (told.agents[0].description, told.agents[0].input_schema) == (
        "Doubles a number.",
        {"type": "integer"},
    )
    assert crew.runs(task, "double")[0].message.sender == "lead"


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (one(agent="secret"), "secret"),
        (one(agent="${{ 'sec' ~ 'ret' }}"), "secret"),
        (one(agent="broken", on_failure={"agent": "secret"}), "secret"),
        (one(agent="double", input=1, review={"agent": "secret"}), "secret"),
        (one(vote={"agents": ["secret", "secret"]}), "secret"),
        (one(supervise={"agent": "lead", "allow": ["secret"]}), "secret"),
        (one(plan="outside"), "plan"),
        (one(value="${{ steps.private.output }}"), "private"),
        (one(agnet="double"), "agnet"),
        ({"plan": {**one(value=1)["plan"], "memory": {"project": {"writers": ["double"]}}}}, "memory"),
        (
            {"plan": {**one(agent="new")["plan"], "agents": {"new": {"model": "small", "prompt": "Hi"}}}},
            "agents",
        ),
        ({"plan": "steps: ["}, "line"),
        (one(agent="broken"), "out of order"),
    ],
    ids=lambda value: json.dumps(value)[:70] if isinstance(value, dict) else "",
)
@pytest.mark.stores("sqlite")
def test_a_plan_that_is_wrong_or_reaches_too_far_goes_back_to_its_author(desk, answer, why):
    desk.store("name: outside\nsteps: {x: {agent: secret}}")
    task = supervise(desk, answer, one(agent="double", input=1))
    assert output(task) == {"last": {"x": 2}}
    assert why in last_told(task).results[0].error.message
    assert crew.runs(task, "secret") == []


def test_a_written_plan_cannot_raise_the_budget(desk):
    plan = {"budget": {"calls": 9}, **one(agent="spender", input="${{ round }}", repeat={"max": 3})["plan"]}
    task = supervise(desk, {"plan": plan}, header="budget: {calls: 1}")
    assert failure(task).code == "budget_exhausted"
    assert task.spent().calls == 1


@crew.agent
async def shirker(ctx, input: SupervisorRequest) -> Direction:
    again = one(supervise={"agent": "shirker", "allow": ["shirker"]})["plan"]
    return Direction(plan={"max_hops": 50, **again})


def test_supervisors_that_only_appoint_supervisors_stop_at_the_hop_limit(desk):
    task = desk.start("max_hops: 3\nsteps: {work: {supervise: {agent: shirker, allow: [shirker]}}}")
    error = failure(task)
    assert error.code == "bound_reached" and "max_hops (3)" in error.message
    assert len(crew.runs(task)) == 4


def test_a_written_plans_finish_does_not_end_the_task(desk):
    assert output(supervise(desk, one(value=1, finish={"output": "early"}))) == {"last": "early"}


def test_a_supervisor_that_is_never_done_fails_by_name_and_its_last_plan_does_not_run(desk):
    task = supervise(desk, *[one(agent="double", input=1)] * 3)
    error = failure(task)
    assert error.code == "bound_reached" and "max_rounds" in error.message
    assert len(crew.runs(task, "double")) == 2


def test_a_done_that_misses_the_schema_goes_back(desk):
    task = supervise(desk, {"done": "text"}, {"done": 0}, more="output_schema: {type: integer}")
    assert output(task) == 0
    assert last_told(task).results[0].error.code == "invalid_output"


def test_a_written_plan_may_ask_a_person(desk):
    task = supervise(desk, one(approval="Spend it?", input=5))
    task.approve(question(task, "work#1.x"), 4)
    assert output(task)["last"]["x"]["value"] == 4


@crew.agent
async def asker(ctx, input: BlackboardTurn[int]) -> dict:
    return {"question": input.board.get("answer", 0) + 1}


@crew.agent
async def answerer(ctx, input: BlackboardTurn[int]) -> None:
    await ctx.memory.put("answer", min(input.board["question"], input.goal))


def board(desk, goal, settings):
    plan = f"""
        steps:
          work:
            blackboard:
              agents:
                - {{agent: answerer, when: "${{{{ memory.working.question is defined }}}}"}}
                - {{agent: asker}}
              {settings}
            input: {goal}
        output: ${{{{ steps.work.output }}}}
    """
    return desk.start(plan)


def test_agents_take_turns_as_the_board_changes_whether_they_return_or_write(desk):
    task = board(desk, 9, "until: ${{ memory.working.answer | default(0) == 2 }}")
    assert output(task) == {"answer": 2, "question": 2}
    turns = [(run.step, run.agent) for run in crew.runs(task)]
    assert turns == [(f"work:turn#{n + 1}", agent) for n, agent in enumerate(["asker", "answerer"] * 2)]
    writers = [event.memory.writer for event in task.events(types=["memory.written"])]
    assert writers == ["asker", "answerer"] * 2


def test_a_board_on_which_nobody_can_act_fails_by_name(desk):
    error = failure(board(desk, 1, "until: ${{ false }}"))
    assert error.code == "undecided" and "nobody can act" in error.message


def test_a_board_with_no_until_ends_when_it_is_quiet(desk):
    assert output(board(desk, 1, "")) == {"answer": 1, "question": 2}


def test_a_board_that_never_settles_stops_at_max_turns(desk):
    task = board(desk, 99, "max_turns: 3")
    error = failure(task)
    assert error.code == "bound_reached" and "max_turns" in error.message
    assert len(crew.runs(task)) == 3


def test_returning_an_object_does_not_get_round_the_writers(desk):
    task = desk.start("""
        memory: {working: {writers: [answerer]}}
        steps: {work: {blackboard: {agents: [{agent: asker}]}, input: 1}}
    """)
    assert failure(task).code == "permission_denied"
