"""`repeat`, `plan`, routing, `finish` and `cache`."""

import uuid

import pytest
from harness.api import refusal
from harness.crew import Crew, failure, named, output, question, steps
from harness.waiting import until

crew = Crew()


@crew.agent
async def stamp(ctx, input):
    """Never gives the same output twice."""
    if isinstance(input, dict) and "gate" in input:
        await crew.gate(input["gate"])
    return uuid.uuid4().hex


@crew.agent
async def spender(ctx, input):
    return (await ctx.chat("small", [{"role": "user", "content": str(input)}])).text


@pytest.fixture
def unique():
    return uuid.uuid4().hex


def test_a_loop_sees_its_round_and_its_previous_output(desk):
    task = desk.start("""
        steps:
          grow:
            agent: echo
            input: ${{ previous | default("") }}${{ round }}
            repeat: {until: "${{ output | length >= 3 }}", max: 5}
    """)
    assert output(task) == {"grow": "123"}
    assert crew.steps(task) == ["grow#1", "grow#2", "grow#3"]
    assert len({run.idempotency_key for run in crew.runs(task)}) == 3


def test_p5_a_loop_that_never_ends_names_its_bound_and_keeps_its_outputs(desk):
    task = desk.start("""
        steps:
          grow: {agent: echo, input: "${{ round }}", repeat: {until: "${{ output > 9 }}", max: 3}}
    """)
    error = failure(task)
    assert error.code == "bound_reached"
    assert "repeat.max" in error.message and "3" in error.message and "grow" in error.message
    outputs = {name: task.load(step.output) for name, step in steps(task).items()}
    assert outputs == {"grow": 3, "grow#1": 1, "grow#2": 2, "grow#3": 3}

    task.resume()
    assert failure(task).code == "bound_reached"
    assert [run.input for run in crew.runs(task)] == [1, 2, 3, 4, 5, 6]


def test_each_element_loops_and_falls_back_by_itself(desk):
    assert desk.output("""
        steps:
          each:
            for_each: [1, 2, 9]
            steps:
              count: {agent: echo, input: "${{ round }}"}
            output: ${{ steps.count.output }}
            repeat: {until: "${{ output >= item }}", max: 3}
            on_failure: {value: "gave up on ${{ item }} at ${{ output }}"}
    """) == {"each": [1, 2, "gave up on 9 at 3"]}


def test_a_stored_plan_runs_on_its_own_input_inside_the_task(desk):
    desk.store("""
        name: greet
        input_schema: {type: object, required: [who]}
        steps:
          say: {agent: echo, input: "hello ${{ input.who }}"}
        output: ${{ steps.say.output }}
    """)
    plan = "steps: {each: {for_each: '${{ input }}', plan: greet, input: '${{ item }}'}}"
    task = desk.start(plan, [{"who": "Ada"}, {"who": "李"}])
    assert output(task) == {"each": ["hello Ada", "hello 李"]}
    assert sorted(crew.steps(task)) == ["each[0].say", "each[1].say"]

    error = failure(desk.start(plan, [{"whom": "Ada"}]))
    assert error.code == "invalid_input" and "who" in error.message


def test_a_stored_plan_spends_the_budget_of_its_task(desk):
    desk.store("""
        name: chatter
        budget: {calls: 100}
        steps:
          each: {for_each: [1, 2, 3], concurrency: 1, agent: spender, input: "${{ item }}"}
    """)
    task = desk.start("budget: {calls: 2}\nsteps: {inner: {plan: chatter}}")
    assert failure(task).code == "budget_exhausted"
    assert task.spent().calls == 2


def test_a_stored_plan_that_is_edited_does_not_change_under_a_waiting_task(desk):
    desk.store("name: edition\nsteps: {n: {value: 1}}")
    plan = "steps: {ok: {approval: Go}, inner: {after: [ok], plan: edition}}"
    task = desk.start(plan)
    asked = question(task)
    desk.store("name: edition\nsteps: {n: {value: 2}}")
    task.approve(asked)
    assert output(task)["inner"] == {"n": 1}


def test_a_missing_plan_is_refused_before_anything_starts(node):
    refused = refusal(node.submit, named("steps: {a: {agent: echo}, b: {after: [a], plan: nowhere}}"))
    assert "nowhere" in refused.message


def test_an_expression_chooses_the_agent(desk):
    plan = """
        steps:
          triage: {agent: echo, input: "${{ input }}"}
          handle: {agent: "${{ steps.triage.output.to }}", input: 1}
    """
    task = desk.finish(plan, {"to": "stamp"})
    assert [run.agent for run in crew.runs(task)] == ["echo", "stamp"]
    for nonsense in (None, 7, "no such\nname"):
        assert "handle" in failure(desk.start(plan, {"to": nonsense})).message


def test_finish_ends_the_task_and_cancels_the_rest(desk):
    task = desk.start("""
        steps:
          slow: {agent: stamp, input: {gate: never}}
          group:
            steps:
              quick:
                for_each: [1, 2]
                agent: held
                input: ${{ item }}
                finish: {when: "${{ output == [1, 2] }}", output: {early: "${{ output }}"}}
          later: {after: [group], agent: echo}
    """)
    (slow,) = until(lambda: crew.runs(task, "stamp"))
    crew.open(task)
    assert output(task) == {"early": [1, 2]}
    assert steps(task)["slow"].status == "cancelled"
    assert "later" not in crew.steps(task)
    until(lambda: slow.cancelled)


def test_a_finish_whose_condition_is_false_changes_nothing(desk):
    assert desk.output("""
        steps:
          a: {value: 1, finish: {when: "${{ output > 1 }}", output: early}}
          b: {value: "${{ steps.a.output + 1 }}"}
    """) == {"a": 1, "b": 2}


def test_a_stored_plans_finish_ends_only_that_plan(desk):
    desk.store("name: hasty\nsteps: {a: {value: 1, finish: {output: early}}, b: {after: [a], agent: broken}}")
    plan = "steps: {inner: {plan: hasty}, next: {value: '${{ steps.inner.output }}!'}}"
    assert desk.output(plan) == {"inner": "early", "next": "early!"}


CACHED = "steps: {a: {agent: stamp, input: '${{ input }}', cache: 1h}}"


def test_a_cached_output_serves_other_tasks_with_the_same_input(desk, unique):
    first = desk.output(CACHED, {"id": unique, "n": 1})
    again = desk.start(CACHED, {"id": unique, "n": 1})
    assert output(again) == first
    assert crew.runs(again) == []
    assert desk.output(CACHED, {"id": unique, "n": 2}) != first
    assert desk.output(CACHED.replace(", cache: 1h", ""), {"id": unique, "n": 1}) != first


def test_a_cached_output_grows_stale(desk, unique):
    plan = CACHED.replace("1h", "50ms")
    first = desk.output(plan, unique)
    until(lambda: desk.output(plan, unique) != first)


def test_identical_steps_in_flight_run_once(desk, unique):
    plan = "steps: {each: {for_each: [1, 2, 3], agent: stamp, input: '${{ input }}', cache: 1h}}"
    tasks = [desk.start(plan, {"gate": unique}) for _ in range(3)]
    until(lambda: any(map(crew.runs, tasks)))
    crew.open(unique)
    assert len({value for task in tasks for value in output(task)["each"]}) == 1
    assert sum(len(crew.runs(task)) for task in tasks) == 1


def test_when_the_step_that_others_wait_on_is_cancelled_one_of_them_runs(desk, unique):
    first = desk.start(CACHED, {"gate": unique})
    until(lambda: crew.runs(first))
    second = desk.start(CACHED, {"gate": unique})
    first.cancel()
    until(lambda: crew.runs(second))
    crew.open(unique)
    assert output(second)["a"]


def test_only_the_agents_own_checked_output_is_cached(desk, unique):
    plan = "steps: {a: {agent: mended, input: '${{ input }}', cache: 1h, on_failure: {value: spare}}}"
    for _ in range(2):
        task = desk.start(plan, f"bad {unique}")
        assert output(task) == {"a": "spare"}
        assert len(crew.runs(task)) == 1

    desk.output(CACHED, unique)
    picky = CACHED.replace("cache: 1h", "cache: 1h, retries: 0, output_schema: {type: integer}")
    assert failure(desk.start(picky, unique)).code == "invalid_output"


def test_a_new_version_of_an_agent_does_not_get_the_old_ones_cache(desk, node, shared_rig):
    plan = "steps: {a: {agent: versioned, cache: 1h}}"
    for version in ("1", "2"):
        worker = shared_rig.raw_worker(node, {"versioned": {"version": version}})
        task = desk.start(plan)
        worker.succeed(worker.take(), version)
        assert output(task) == desk.output(plan) == {"a": version}
        worker.send(drain=True)
        until(lambda worker=worker: worker.drained)
        worker.close()
