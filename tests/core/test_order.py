"""Which steps run, and when."""

from pathlib import Path

import pytest
from harness.api import pb
from harness.server import output_of
from harness.waiting import until

PLANS = Path(__file__).parent / "plans"

pytestmark = [pytest.mark.stores("sqlite"), pytest.mark.usefixtures("worker")]


@pytest.fixture(scope="module")
def team(shared_rig, node):
    shared_rig.worker(node, {"translator": {"script": {"sleep": 0.5, "output": {"text": "hello"}}}})
    shared_rig.worker(node, {"summarizer": {"script": {"sleep": 1}}}, language="go")


def course(node, task_id):
    return [(event.type, event.step) for event in node.events(task_id, "attempt.assigned", "step.succeeded")]


def test_the_serial_plan_runs_one_agent_after_the_other(node, team):
    task = node.run((PLANS / "serial.yaml").read_text("utf-8"), {"text": "你好"})

    assert output_of(task) == {"text": "hello"}
    assert course(node, task.task_id) == [
        ("attempt.assigned", "translate"),
        ("step.succeeded", "translate"),
        ("attempt.assigned", "summarize"),
        ("step.succeeded", "summarize"),
    ]
    assert task.end_time.ToMilliseconds() - task.create_time.ToMilliseconds() >= 1500


def test_the_parallel_plan_runs_both_agents_at_once(node, team):
    task = node.run((PLANS / "parallel.yaml").read_text("utf-8"), {"text": "你好"})

    assert output_of(task) == {"translated": {"text": "hello"}, "summary": {"text": "你好"}}
    types = [type for type, _ in course(node, task.task_id)]
    assert types == ["attempt.assigned", "attempt.assigned", "step.succeeded", "step.succeeded"]


@pytest.mark.parametrize(("way", "skipped"), [("short", {"b1", "b2"}), ("long", {"a"})])
def test_steps_after_branches_of_unequal_length_run_once(node, worker, way, skipped):
    plan = """
    steps:
      a: {agent: echo, input: from a, when: "${{ input == 'short' }}"}
      b1: {agent: echo, input: from b, when: "${{ input == 'long' }}"}
      b2: {agent: echo, input: "${{ steps.b1.output }}"}
      c: {agent: echo, input: "${{ steps.a.output | default(steps.b2.output) }}"}
      d: {agent: echo, input: "${{ steps.c.output }}"}
    output: ${{ steps.d.output }}
    """
    task = node.run(plan, way)

    assert output_of(task) == {"short": "from a", "long": "from b"}[way]
    steps = node.steps(task.task_id)
    assert {name for name, step in steps.items() if step.status == pb.STEP_STATUS_SKIPPED} == skipped
    assert [record["step"] for record in worker.started(task.task_id)] == [
        name for name in ["a", "b1", "b2", "c", "d"] if name not in skipped
    ]


def test_a_step_starts_when_its_own_dependency_ends_and_waits_for_no_other(node, worker, gate):
    plan = """
    steps:
      b: {agent: echo, input: 1}
      c: {agent: echo, input: {gate: "${{ input }}"}}
      d: {agent: echo, input: "${{ steps.b.output }}"}
    """
    task_id = node.submit(plan, gate)

    node.event(task_id, "step.succeeded", step="d")
    assert node.steps(task_id)["c"].status == pb.STEP_STATUS_RUNNING
    worker.open_gate(gate)
    assert output_of(node.wait(task_id)) == {"b": 1, "c": {"gate": gate}, "d": 1}


def test_after_orders_steps_that_read_nothing_of_each_other(node, worker, gate):
    plan = """
    steps:
      last: {agent: echo, after: [slow, quick]}
      slow: {agent: echo, input: {gate: "${{ input }}"}}
      quick: {agent: echo}
    """
    task_id = node.submit(plan, gate)

    node.event(task_id, "step.succeeded", step="quick")
    assert "last" not in node.steps(task_id)
    worker.open_gate(gate)
    assert course(node, task_id)[-3:] == [
        ("step.succeeded", "slow"),
        ("attempt.assigned", "last"),
        ("step.succeeded", "last"),
    ]


def test_a_step_with_when_runs_although_all_that_it_reads_was_skipped(node):
    plan = """
    steps:
      never: {value: 1, when: false}
      follower: {value: 2, after: never}
      fallback:
        when: ${{ steps.never.status == 'skipped' }}
        value: ["${{ steps.never.output }}", "${{ steps.never.error }}"]
    """
    assert node.output(plan) == {"never": None, "follower": None, "fallback": [None, None]}


def test_an_agent_sees_its_input_and_nothing_else(node, worker):
    task = node.run("steps: {bare: {agent: echo}, given: {agent: echo, input: {a: 1}}}", {"private": True})

    assert {record["step"]: record["input"] for record in worker.started(task.task_id)} == {
        "bare": {},
        "given": {"a": 1},
    }


def test_an_expression_in_agent_routes_the_step(node, worker):
    task = node.run('steps: {routed: {agent: "${{ input.to }}", input: 1}}', {"to": "echo"})

    assert output_of(task) == {"routed": 1}
    assert node.steps(task.task_id)["routed"].agent == "echo"


def test_a_group_sees_its_siblings_and_the_outer_steps_and_has_its_own_output(node):
    plan = """
    steps:
      group:
        steps:
          first: {agent: echo, input: "${{ steps.outer.output + 1 }}"}
          inner:
            steps:
              second: {value: "${{ steps.first.output * input }}"}
        output: ${{ steps.inner.output }}
      outer: {agent: echo, input: 1}
    """
    task = node.run(plan, 10)

    assert output_of(task) == {"group": {"second": 20}, "outer": 1}
    assert list(node.steps(task.task_id)) == [
        "outer",
        "group",
        "group.first",
        "group.inner",
        "group.inner.second",
    ]


def test_elements_that_finish_in_any_order_come_out_in_input_order(node, worker, gate):
    plan = """
    steps:
      each: {for_each: "${{ input }}", agent: echo, input: {gate: "${{ item }}", output: "${{ index }}"}}
    output: ${{ steps.each.output }}
    """
    task_id = node.submit(plan, [f"{gate}-{index}" for index in range(20)])
    until(lambda: len(worker.started(task_id)) == 20)

    shuffled = [index * 7 % 20 for index in range(1, 21)]
    for index in shuffled:
        worker.open_gate(f"{gate}-{index}")
        node.event(task_id, "step.succeeded", step=f"each[{index}]")

    assert output_of(node.wait(task_id)) == list(range(20))
    ended = [event.step for event in node.events(task_id, "step.succeeded")]
    assert ended == [*(f"each[{index}]" for index in shuffled), "each"]


def test_concurrency_bounds_the_elements_in_progress(node):
    task = node.run("steps: {each: {for_each: '${{ range(12) | list }}', concurrency: 3, agent: echo}}")

    running = peak = 0
    for type, step in course(node, task.task_id):
        if step != "each":
            running += 1 if type == "attempt.assigned" else -1
            peak = max(peak, running)
    assert (peak, output_of(task)) == (3, {"each": [{}] * 12})


def test_item_and_index_are_those_of_the_nearest_loop(node):
    plan = """
    steps:
      rows:
        for_each: ${{ input }}
        steps:
          row: {value: "${{ index }}"}
          cells:
            for_each: ${{ item }}
            agent: echo
            input: ${{ steps.row.output }}.${{ index }} ${{ item }}
        output: ${{ steps.cells.output }}
    """
    task = node.run(plan, [["a", "b"], [], ["c"]])

    assert output_of(task) == {"rows": [["0.0 a", "0.1 b"], [], ["2.0 c"]]}
    assert node.steps(task.task_id)["rows[2].cells[0]"].output.json == '"2.0 c"'


def test_for_each_over_something_that_is_no_list_fails_the_step(node):
    task = node.run("steps: {each: {for_each: '${{ input }}', agent: echo}}", "text")

    assert task.error.code == "expression_error"
    assert "list" in task.error.message
