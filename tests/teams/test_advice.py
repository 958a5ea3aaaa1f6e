"""Each kind of waste is found where it was planted, and nothing is found in plans that have none."""

import asyncio
import json
import secrets
import time

import pytest
from harness.api import pb, refusal
from harness.crew import Crew
from harness.provider import Answer

crew = Crew()
ISSUES = {"issues": [{"item": "style", "detail": "Too plain."}]}
# Longer than any wait that `advise` passes over.
SLOW = 0.3


async def think(ctx):
    """A paid call, whose reply is returned as an answer is."""
    return (await ctx.chat("small", [{"role": "user", "content": "Think."}])).text


@crew.agent
async def thinker(ctx, input):
    return await think(ctx)


@crew.agent
async def mailer(ctx, input):
    await think(ctx)
    return {"sent": True}


@crew.agent
async def critic(ctx, input):
    """Its step's input says which drafts it sends back."""
    await think(ctx)
    objects = {"never": False, "always": True, "first": ctx.step.endswith("#1")}[input["input"]["objects"]]
    return ISSUES if objects else {"issues": []}


@crew.agent
async def flaky(ctx, input):
    await ctx.chat("small", [{"role": "user", "content": f"Attempt {ctx.attempt}."}])
    if ctx.attempt <= input["failures"]:
        raise RuntimeError("no luck")


@crew.agent
async def billing(ctx, input):
    await think(ctx)
    return await ctx.call("support", {"hops": input["hops"] - 1}) if input["hops"] else "done"


@crew.agent
async def support(ctx, input):
    await think(ctx)
    return await ctx.call("billing", {"hops": input["hops"] - 1}) if input["hops"] else "done"


@crew.agent
async def lead(ctx, input):
    job = {"plan": {"steps": {f"job{input['round']}": {"agent": "thinker", "input": input["goal"]}}}}
    return job if input["round"] < 3 else {"done": "enough"}


@crew.agent
async def slow(ctx, input):
    await asyncio.sleep(SLOW)


@crew.agent(slots=1)
async def single(ctx, input):
    await asyncio.sleep(SLOW / 3)


@pytest.fixture(scope="module", autouse=True)
def long_answers(models):
    models.answer = Answer("A reply that is long enough to be an answer.")


def step(agent, **keys):
    return {"agent": agent, "input": "${{ input }}", "backoff": "1ms", **keys}


def run(node, steps, inputs, fields=lambda _: {}, meanwhile=lambda _: None, **keys):
    """Stores a plan that outputs its step `last`, runs it on all the inputs at once, and gives its name."""
    agents = {"writer": {"model": "small"}, "keeper": {"model": "small", "tools": ["memory.put"]}}
    name = f"p{secrets.token_hex(4)}"
    plan = {"name": name, "agents": agents, "steps": steps, "output": "${{ steps.last.output }}", **keys}
    node.api.PutPlan(plan=json.dumps(plan))
    tasks = [node.submit(None, each, plan_name=name, **fields(n)) for n, each in enumerate(inputs)]
    meanwhile(tasks)
    for task in tasks:
        node.wait(task)
    return name


def distinct(count, **fields):
    return [{"n": n, **fields} for n in range(count)]


def found(desk, name):
    return {(finding.kind, finding.step): finding for finding in desk.client.advise(name).findings}


def waste(advice):
    """The findings that do not depend on speed: a pause of the machine makes any branch a true bottleneck."""
    return {(each.kind, each.step): each for each in advice.findings if each.kind != "bottleneck"}


def test_a_plan_with_each_kind_of_waste_gets_each_finding_with_its_cost(node, desk):
    steps = {
        "unused": step("writer"),
        "same": step("writer", input="What is our tone of voice?"),
        "passed": step("billing", input={"hops": 4, "n": "${{ input.n }}"}),
        "lax": step("writer", input={"objects": "never", "n": "${{ input.n }}"}, review={"agent": "critic"}),
        "harsh": step(
            "writer", input={"objects": "first", "n": "${{ input.n }}"}, review={"agent": "critic"}
        ),
        "hopeless": step("flaky", input={"failures": 9}, on_failure="continue"),
        "last": {"value": 1, "after": ["same", "passed", "lax", "harsh", "hopeless"]},
    }
    advice = desk.client.advise(run(node, steps, distinct(20)))

    findings = waste(advice)
    assert {key: (each.agent, each.spent.calls) for key, each in findings.items()} == {
        ("unread_output", "unused"): ("writer", 20),
        ("repeated_calls", "same"): ("writer", 19),
        ("circular_work", "passed"): ("billing", 20),
        ("critic_never_objects", "lax"): ("critic", 20),
        ("critic_always_objects", "harsh"): ("critic", 60),
        ("retries_never_help", "hopeless"): ("flaky", 40),
    }
    assert (advice.tasks, advice.plan_version, advice.findings[0].step) == (20, 1, "harsh")
    assert "`cache: 1h`" in findings["repeated_calls", "same"].edit
    assert "billing → support → billing" in findings["circular_work", "passed"].evidence
    assert "Keep it if it is there to fail the task" in findings["unread_output", "unused"].edit
    assert "`retries: 0`" in findings["retries_never_help", "hopeless"].edit
    assert all(
        node.task(task).plan_name == advice.plan_name for each in advice.findings for task in each.task_ids
    )
    assert {len(each.task_ids) for each in advice.findings} == {3}


def test_a_plan_that_uses_all_that_it_pays_for_gets_none(node, desk):
    steps = {
        "tone": step("writer", input="What is our tone of voice?", cache="1h"),
        "gate": step("writer"),
        "draft": step("writer", review={"agent": "critic"}, when="${{ steps.gate.output != 'no' }}"),
        "retried": step("flaky", on_failure="continue"),
        "asks_back_once": step("billing", input={"hops": 2, "n": "${{ input.n }}"}),
        "voted": {"vote": {"agents": ["writer"] * 3}, "input": "${{ input }}"},
        "mailed": step("mailer", input="The same each time."),
        "may_remember": step("keeper"),
        "last": {"value": [f"${{{{ steps.{name}.output }}}}" for name in ("tone", "draft", "voted")]},
    }
    inputs = [{"n": n, "objects": "never" if n % 4 else "first", "failures": n % 4} for n in range(20)]

    advice = desk.client.advise(run(node, steps, inputs))

    assert (advice.tasks, waste(advice), advice.notes) == (20, {}, [])


def test_a_plain_chain_with_a_slow_step_and_a_new_critic_gets_none(node, desk):
    steps = {
        "draft": step("writer", review={"agent": "critic"}),
        "last": step("slow", input="${{ steps.draft.output }}"),
    }

    advice = desk.client.advise(run(node, steps, distinct(6, objects="never")))

    assert advice.findings == []
    assert advice.notes == ["a critic is judged on at least 20 first drafts, and that of `draft` has seen 6"]


def test_unread_work_is_found_through_its_readers_and_inside_groups_and_loops(node, desk):
    inner = {"idle": step("thinker"), "used": step("writer", input=["${{ input }}", "${{ item }}"])}
    steps = {
        "notes": step("writer", input="The same each time."),
        "digest": step("writer", input="${{ steps.notes.output }}"),
        "last": {"for_each": [1, 2], "steps": inner, "output": "${{ steps.used.output }}"},
    }

    findings = found(desk, run(node, steps, distinct(3)))

    assert {key: each.spent.calls for key, each in findings.items()} == {
        ("unread_output", "notes"): 3,
        ("unread_output", "digest"): 3,
        ("unread_output", "last.idle"): 6,
    }
    assert "such as `digest`" in findings["unread_output", "notes"].evidence


def test_a_cache_is_to_be_shared_if_only_the_metadata_differs(node, desk):
    name = run(node, {"last": step("writer")}, ["same"] * 4, lambda n: {"metadata": {"request": str(n)}})

    assert "`cache: {for: 1h, shared: true}`" in found(desk, name)["repeated_calls", "last"].edit


def test_a_cache_is_advised_for_duplicates_in_a_list_but_not_for_samples(node, desk):
    steps = {
        "samples": step("writer", for_each=[1, 2, 3]),
        "rows": step("writer", for_each=["a", "b", "a"], input=["${{ input }}", "${{ item }}"]),
        "last": {"value": 1, "after": ["samples", "rows"]},
    }

    assert list(found(desk, run(node, steps, distinct(3)))) == [("repeated_calls", "rows")]


def test_rounds_and_tries_that_bring_nothing_new_are_found(node, desk):
    steps = {
        "looped": step("thinker", repeat={"max": 3}),
        "led": {"supervise": {"agent": "lead", "allow": ["thinker"]}, "input": "${{ input }}"},
        "group": {"steps": {"a": step("broken")}, "retries": 1, "backoff": "1ms", "on_failure": "continue"},
        "last": {"value": 1, "after": ["looped", "led", "group"]},
    }

    findings = waste(desk.client.advise(run(node, steps, distinct(5))))
    assert {key: each.spent.calls for key, each in findings.items()} == {
        ("circular_work", "looped"): 10,
        ("circular_work", "led"): 5,
        ("retries_never_help", "group"): 0,
    }


def test_a_critic_that_is_never_satisfied_is_told_apart(node, desk):
    each = step("writer", for_each=list(range(20)), review={"agent": "critic"}, on_failure="continue")
    each["input"] = {"objects": "always", "n": "${{ item }}"}

    (finding,) = found(desk, run(node, {"last": each}, [{}])).values()

    assert "still objected to 20" in finding.evidence and "can be met" in finding.edit


def test_the_agent_that_everyone_waits_for_is_found(node, desk):
    def straggle(tasks):
        """Holds `last` for most of each task's time, however long the steps beside it took."""
        for task in tasks:
            for name in "ab":
                node.event(task, "step.succeeded", step=name)
        time.sleep(max(SLOW, 2 * (time.monotonic() - began)))
        for task in tasks:
            crew.open(task)

    beside, began = {"a": step("echo"), "b": step("echo"), "last": step("held")}, time.monotonic()
    (straggler,) = found(desk, run(node, beside, distinct(5), meanwhile=straggle)).values()
    (queue,) = found(desk, run(node, {"last": step("single")}, distinct(14))).values()

    assert (straggler.kind, straggler.agent, queue.kind, queue.agent) == (
        "bottleneck",
        "held",
        "bottleneck",
        "single",
    )
    assert "ran on alone" in straggler.evidence and "more `slots`" in queue.edit


def test_only_tasks_that_ran_the_plans_own_text_count(node, desk):
    name = run(node, {"unused": step("writer"), "last": {"value": 1}}, distinct(4))
    newest, *_, oldest = node.api.ListTasks(plan_name=name).tasks
    node.wait(node.api.ForkTask(task_id=newest.task_id, step="last").task.task_id)
    node.run(None, plan_name=name, isolation={})
    node.api.EraseTask(task_id=oldest.task_id)
    node.api.PutPlan(plan=json.dumps({"name": name, "steps": {"last": {"value": 1}}}))

    current, first = desk.client.advise(name), desk.client.advise(name, version=1)

    assert (current.tasks, current.findings) == (0, [])
    assert current.notes == ["tasks that ran another version or text of the plan are left out; there are 3"]
    assert (first.tasks, len(first.findings)) == (3, 1)
    assert refusal(node.api.AdvisePlan, plan_name="unheard_of").code == "NOT_FOUND"


def test_plans_without_names_are_not_taken_for_versions_of_each_other(node, desk):
    node.run({"steps": {"a": {"value": 1}}})

    (note,) = desk.client.advise({"steps": {"b": {"value": 2}}}).notes

    assert note.startswith("tasks that ran another plan without a name are left out")


def test_the_command_line_advises_on_a_file_or_on_its_name(node):
    plan = {"name": "filed", "steps": {"闲置": step("thinker"), "a": {"value": 1}}, "output": 1}
    (node.directory / "filed.yaml").write_text(text := json.dumps(plan, ensure_ascii=False), "utf-8")
    assert "nothing to go by" in node.cli("advise", "filed.yaml").stdout
    for input in distinct(3):
        assert node.run(text, input).status == pb.TASK_STATUS_SUCCEEDED

    printed = node.cli("advise", "filed.yaml").stdout
    (as_json,) = node.cli_json("advise", "filed")

    assert "filed.yaml: 1 finding in 3 tasks" in printed and "闲置: unread output" in printed
    assert "45 tokens, $0.00006, 3 calls (100% of the total)" in printed
    assert [each["kind"] for each in as_json["findings"]] == ["FINDING_KIND_UNREAD_OUTPUT"]
