"""`ripieno check` gives the most that a plan can use, or names the step that nothing bounds."""

import pytest
from harness.api import pb
from harness.process import cli

pytestmark = pytest.mark.stores("sqlite")

BOUNDED = """
name: bounded
steps:
  first: {agent: echo, retries: 1, budget: {tokens: 700, usd: 0.25, calls: 3}}
  each:
    for_each: [a, b, c]
    agent: echo
    budget: {tokens: 50, usd: 0.5, calls: 2}
  free: {value: 1}
"""


def worst_case(server, plan):
    reply = server.api.CheckPlan(plan=plan)
    assert list(reply.problems) == []
    return reply.worst_case


def test_the_budgets_of_steps_add_up_and_count_for_each_element(server):
    worst = worst_case(server, BOUNDED)
    assert worst.attempts == 2 + 3 * 3
    assert worst.spend == pb.Limit(tokens=850, nano_usd=1_750_000_000, calls=9)
    assert list(worst.notes) == []


def test_the_plans_budget_counts_where_it_is_lower(server):
    worst = worst_case(server, BOUNDED + "budget: {tokens: 800, calls: 100}")
    assert worst.spend == pb.Limit(tokens=800, nano_usd=1_750_000_000, calls=9)


def test_a_step_that_nothing_bounds_is_named(server):
    worst = worst_case(server, BOUNDED + "  loose: {agent: echo, budget: {calls: 1}}")
    assert worst.spend == pb.Limit(calls=10)
    [note] = worst.notes
    assert "loose" in note


def test_check_prints_the_worst_case_without_a_server(rig):
    printed = cli("check", rig.write("plan.yaml", BOUNDED), cwd=rig.directory).stdout
    assert all(figure in printed for figure in ("11 attempts", "9 calls", "850 tokens", "$1.75"))
    printed = cli(
        "check", rig.write("plan.yaml", BOUNDED + "  loose: {agent: echo}"), cwd=rig.directory
    ).stdout
    assert "loose" in printed


def test_a_plan_that_does_its_worst_reaches_what_check_said(rig, provider):
    plan = """
name: greedy
steps:
  each:
    for_each: [a, b]
    agent: echo
    backoff: 1ms
    budget: {calls: 3}
    input: {chat: {text: hi}, fail: again, fail_until: 2}
"""
    server = rig.server(provider.config())
    worker = rig.worker(server)
    worst, task = worst_case(server, plan), server.run(plan)
    assert len(worker.started()) == worst.attempts == 6
    assert len(provider.calls) == task.spent.calls == worst.spend.calls == 6
