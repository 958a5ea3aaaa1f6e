"""The server's one view of a task: `ListSteps`, and `task show` on top of it."""

import json

from harness.api import pb, refusal
from harness.crew import Crew, question
from harness.waiting import until

from ripieno import Fatal

crew = Crew()


@crew.agent
async def unlucky(ctx, input):
    """Fails in the first try of its group."""
    if "#" not in ctx.step:
        raise RuntimeError("not yet")
    return input


@crew.agent
async def writer(ctx, input):
    await ctx.chat("small", [{"role": "user", "content": "hi"}])
    return "revised" if ctx.feedback else "rough"


@crew.agent
async def critic(ctx, input):
    return {"issues": [{"item": "all", "detail": "again"}] if ctx.step.endswith("#1") else []}


@crew.agent
async def picky(ctx, input):
    if input == 1:
        raise Fatal("not that one")
    if input > 1:
        await crew.gate(ctx.task_id)
    return input


def listing(node, task, **fields):
    return node.api.ListSteps(task_id=task.id, page_size=1000, **fields)


def parents(steps):
    names = {step.step_id: step.step for step in steps}
    return {step.step: names.get(step.parent_id) for step in steps}


def test_steps_have_parents_sums_and_the_first_draft_that_was_sent_back(desk, node):
    task = desk.finish("steps: {g: {steps: {draft: {agent: writer, review: {agent: critic}}}}}")

    page = listing(node, task)

    assert parents(page.steps) == {
        "g": None,
        "g.draft": "g",
        "g.draft:review#1": "g.draft",
        "g.draft:revision#1": "g.draft",
        "g.draft:review#2": "g.draft",
    }
    group, draft, _, revision, _ = page.steps
    assert (draft.first_draft.json, draft.output.json) == ('"rough"', '"revised"')
    assert [it.spent.tokens for it in (page.root, group, draft, revision)] == [30, 30, 30, 15]
    assert not listing(node, task, omit_payloads=True).steps[1].HasField("output")


def test_a_group_that_succeeds_on_its_retry_has_no_failure_that_counts(desk, node):
    task = desk.finish("steps: {g: {retries: 1, backoff: 1ms, steps: {a: {agent: unlucky, retries: 0}}}}")

    page = listing(node, task)

    failed = [(step.step, step.superseded) for step in page.steps if step.status == pb.STEP_STATUS_FAILED]
    assert failed == [("g.a", True)]
    assert [step.step for step in page.steps if not step.superseded] == ["g", "g#2", "g#2.a"]
    assert not page.resumable
    assert refusal(node.api.ResumeTask, task_id=task.id).code == "FAILED_PRECONDITION"


def test_a_resumption_drops_steps_and_a_client_that_asks_for_changes_is_told(desk, node):
    task = desk.finish("""
        steps:
          same: {value: 0}
          list: {agent: mended, input: [bad], on_failure: continue}
          each: {for_each: "${{ steps.list.output or [1, 2, 3] }}", value: "${{ item }}"}
    """)
    before = listing(node, task)
    assert before.resumable and len(before.steps) == 6
    assert not listing(node, task, changed_after=before.sequence).steps

    crew.open(task)
    task.resume()
    node.wait(task.id)

    changes, after = listing(node, task, changed_after=before.sequence), listing(node, task)
    assert [step.step for step in changes.steps if step.dropped] == ["each", "each[0]", "each[1]", "each[2]"]
    assert [step for step in changes.steps if not step.dropped] == after.steps[1:]
    assert [step.step for step in after.steps] == ["same", "list", "each", "each[0]"]
    assert not after.resumable
    assert refusal(listing, node, task, changed_after=after.sequence + 1).code == "INVALID_ARGUMENT"


def test_a_cancelled_loop_counts_what_was_done_out_of_its_whole_list(desk, node):
    plan = """
        steps:
          each: {for_each: "${{ input }}", agent: picky, input: "${{ item }}", concurrency: 2,
                 on_failure: continue}
    """
    task = desk.start(plan, list(range(2000)))
    until(lambda: "each[3]" in node.steps(task.id))
    task.cancel()

    counts = node.steps(task.id)["each"].elements

    assert counts == pb.ElementCounts(total=2000, succeeded=1, failed=1, cancelled=2)
    assert "1 of 2000 succeeded, 1 failed" in node.cli("task", "show", task.id).stdout


def test_the_time_between_a_cancel_and_a_resume_is_not_queue_time(desk, node):
    task = desk.start("steps: {a: {agent: absent}}")
    until(lambda: node.steps(task.id))
    task.cancel()
    [cancelled] = node.events(task.id, "step.cancelled")
    task.resume()
    resumed = node.event(task.id, "step.resumed")

    step = node.steps(task.id)["a"]

    assert list(step.queue_spans) == [
        pb.TimeSpan(start_time=step.start_time, end_time=cancelled.time),
        pb.TimeSpan(start_time=resumed.time),
    ]
    assert step.queue_time.ToNanoseconds() == cancelled.time.ToNanoseconds() - step.start_time.ToNanoseconds()
    task.cancel()


def test_the_critical_path_is_what_the_task_waits_on_and_then_what_ended_it(desk, node):
    task = desk.start("""
        steps:
          quick: {agent: echo}
          slow: {steps: {inner: {agent: held}}}
          sign: {approval: Well?, after: [quick, slow]}
    """)

    def critical():
        page = listing(node, task, critical_path=True)
        return [step.step for step in page.steps if step.step_id in page.critical_step_ids]

    node.event(task.id, "step.succeeded", step="quick")
    assert critical() == ["slow", "slow.inner"]
    crew.open(task)
    asked = question(task)
    assert node.steps(task.id)["sign"].approval.approval_id == asked.approval_id
    task.approve("sign")
    node.wait(task.id)

    assert critical() == ["slow", "slow.inner", "sign"]
    assert "slow → sign" in node.cli("task", "show", task.id).stdout


def test_large_tasks_paged_in_turn_each_give_every_step_once(desk, node):
    plan = "steps: {each: {for_each: '${{ input }}', value: '${{ item }}'}}"
    inputs = {desk.finish(plan, items).id: items for items in (list(range(2500)), list(range(-2500, 0)))}
    tokens, outputs = dict.fromkeys(inputs, ""), {task_id: [] for task_id in inputs}

    while tokens:
        for task_id, token in list(tokens.items()):
            page = node.api.ListSteps(task_id=task_id, page_size=700, page_token=token)
            outputs[task_id] += [json.loads(step.output.json) for step in page.steps if step.parent_id]
            tokens[task_id] = page.next_page_token
        tokens = {task_id: token for task_id, token in tokens.items() if token}

    assert outputs == inputs


def test_the_python_sdk_gives_a_step_its_place_in_the_tree(desk):
    task = desk.start("steps: {each: {for_each: [1, 2], agent: echo}, sign: {approval: Well?, after: each}}")
    asked = question(task)

    each, first, _, sign = task.steps()
    assert (each.parent_id, first.parent_id, first.elements) == (0, each.step_id, None)
    assert (each.elements.total, each.elements.succeeded, each.elements.open) == (2, 2, 0)
    assert sign.approval.approval_id == asked.approval_id
