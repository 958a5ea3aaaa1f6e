"""Isolated tasks, which leave live data alone."""

import json
import sys
from pathlib import Path

import pytest
from harness.api import pb, refusal
from harness.crew import Crew, failure, named, output
from harness.provider import Answer

from ripieno import Budget, Isolation, RipienoError

crew = Crew()

CONFIG = f"""
[tools.shed]
command = {json.dumps([sys.executable, str(Path(__file__).with_name("toolshed.py"))])}
confirm = ["pay"]
[agents."*"]
allow_tools = ["shed.*", "refund", "absent"]
[agents."@plan"]
allow_tools = ["shed.*", "refund", "absent"]
"""
ALONE = {"isolation": pb.Isolation()}


def standing_in(**results):
    named = {name.replace("__", "."): json.dumps(result) for name, result in results.items()}
    return {"isolation": pb.Isolation(stand_ins_json=named)}


async def known(ctx, key):
    return (await ctx.memory.get(key, layer="knowledge"))[0]


@crew.agent
async def learner(ctx, input):
    before = await known(ctx, "fact")
    await ctx.memory.put("fact", input, layer="knowledge")
    return [before, await known(ctx, "fact")]


@crew.agent
async def reader(ctx, input):
    return [await known(ctx, key) for key in input]


@crew.agent
async def browser(ctx, input):
    await ctx.memory.put("overwritten", "my tide", layer="knowledge")
    await ctx.memory.put("own", "own tide", layer="knowledge")
    await ctx.memory.delete("dropped", layer="knowledge")
    return {
        "hits": {hit.key: hit.text for hit in await ctx.memory.search("tide")},
        "listed": {it.key: json.loads(it.value.json) for it in await ctx.memory.entries(layer="knowledge")},
        "old": sorted(hit.key for hit in await ctx.memory.search("潮汐")),
    }


@crew.agent
async def user(ctx, input):
    try:
        return await ctx.tool(*input)
    except RipienoError as error:
        return error.code


@crew.agent
async def publisher(ctx, input):
    await ctx.publish("orders", input)
    return ctx.isolated


@crew.agent
async def talker(ctx, input):
    for _ in range(input):
        await ctx.chat("small", [{"role": "user", "content": "hi"}])


def learning(space):
    return f"""
        name: learning-{space}
        memory: {{knowledge: {{space: {space}, writers: [learner]}}}}
        steps:
          learn: {{agent: learner, input: "${{{{ input }}}}"}}
          recall: {{agent: echo, input: "${{{{ memory.knowledge.fact }}}}", after: learn}}
    """


def put(node, space, key, value):
    """Without a value, it deletes the key."""
    text = "" if value is None else json.dumps(value)
    node.api.PutMemory(pb.PutMemoryRequest(place=pb.MemoryPlace(space=space), key=key, value_json=text))


def stored(node, space, key):
    request = pb.GetMemoryRequest(place=pb.MemoryPlace(space=space), key=key)
    return json.loads(node.api.GetMemory(request).value_json)


def tool_calls(node):
    calls = node.directory / "calls"
    return calls.read_text() if calls.exists() else ""


@pytest.fixture(scope="module")
def refunds(shared_rig, node):
    return shared_rig.raw_worker(node, {"refund": {"tool": True, "input_schema_json": '{"type": "object"}'}})


def test_it_reads_its_own_writes_and_nobody_else_does_in_sub_plans_and_forks_too(desk, node):
    put(node, "own", "fact", "live")
    desk.store(learning("own"))

    task = desk.finish("steps: {inner: {plan: learning-own, input: 试}}", **ALONE)

    seen = {"inner": {"learn": ["live", "试"], "recall": "试"}}
    assert output(task) == seen and task.info().isolated
    for step in ("inner.recall", "inner.learn"):
        fork = task.fork(step)
        assert output(fork) == seen and fork.info().isolated
    assert node.task(task.replay("inner.recall").task.task_id).isolated
    assert stored(node, "own", "fact") == "live"
    assert "memory:knowledge/fact@2" in [hop.uri for hop in node.api.TraceTask(task_id=task.id).hops]
    node.audit(task.id)


def test_it_reads_knowledge_as_it_stood_at_its_start_or_at_another_tasks(desk, node):
    plan = """
        memory: {knowledge: {space: past}}
        steps:
          wait: {wait: go}
          by_agent: {agent: reader, input: [changed, new, deleted], after: wait}
          by_expression: {value: "${{ memory.knowledge.changed }}", after: wait}
    """
    for key, value in [("changed", 1), ("changed", 2), ("deleted", "secret")]:
        put(node, "past", key, value)
    first = desk.start(plan, **ALONE)
    for key, value in [("changed", 3), ("changed", 4), ("new", 1)]:
        put(node, "past", key, value)
    put(node, "past", "deleted", None)
    second = desk.start(plan, isolation=pb.Isolation(knowledge_as_of_task=first.id))
    later = desk.start(plan, **ALONE)

    for task in (first, second, later):
        task.signal("go")

    then = {"wait": None, "by_agent": [2, None, None], "by_expression": 2}
    assert output(first) == output(second) == output(first.fork("by_agent")) == then
    assert output(later) == {"wait": None, "by_agent": [4, 1, None], "by_expression": 4}


def test_a_search_and_a_listing_see_the_same_moment_and_its_own_writes(desk, node):
    plan = """
        memory: {knowledge: {space: found, writers: [browser]}}
        steps: {wait: {wait: go}, look: {agent: browser, after: wait}}
        output: ${{ steps.look.output }}
    """
    for key in ("kept", "changed", "deleted", "overwritten", "dropped"):
        put(node, "found", key, f"潮汐 tide {key}")
    task = desk.start(plan, **ALONE)
    put(node, "found", "changed", "nothing of the sea")
    put(node, "found", "deleted", None)
    # They would fill the first hits of the index.
    for number in range(30):
        put(node, "found", f"a{number}", "tide tide tide")
    task.signal("go")

    then = {
        "kept": "潮汐 tide kept",
        "changed": "潮汐 tide changed",
        "overwritten": "my tide",
        "own": "own tide",
    }
    assert output(task) == {"hits": then, "listed": then, "old": ["changed", "kept"]}
    assert stored(node, "found", "overwritten") == "潮汐 tide overwritten"


def test_its_own_knowledge_outlives_the_server(rig):
    server = rig.server()
    plan = learning("kept").replace("after: learn}", "after: wait}\n          wait: {wait: go, after: learn}")
    with crew.serving(server):
        task_id = server.submit(named(plan), "mine", **ALONE)
        server.event(task_id, "step.started", step="wait")
        server.kill()
        server.start()
        server.api.SignalTask(task_id=task_id, name="go")

        assert json.loads(server.wait(task_id).output_json)["recall"] == "mine"


def test_a_live_task_is_forked_in_isolation(desk, node):
    live = desk.finish(learning("forked"), "first")
    edited = {
        "memory": {"knowledge": {"space": "forked", "writers": ["learner"]}},
        "steps": {"learn": {"agent": "learner", "input": "second"}},
    }

    assert output(live.fork("learn", plan=edited, isolation=Isolation())) == {"learn": ["first", "second"]}
    assert stored(node, "forked", "fact") == "first"


def test_it_publishes_to_no_topic(desk, node):
    desk.store("name: subscriber\ntriggers: [{topic: orders}]\nsteps: {a: {value: 1}}")
    plan = "steps: {a: {agent: publisher, input: {}}}"

    assert desk.output(plan, **ALONE) == {"a": True}
    assert not node.api.ListTasks(plan_name="subscriber").tasks
    assert desk.output(plan) == {"a": False}
    assert len(node.api.ListTasks(plan_name="subscriber").tasks) == 1


def test_it_neither_fills_nor_reads_the_cache(desk):
    plan = "steps: {a: {agent: echo, input: cached, cache: {for: 1h, shared: true}}}"

    runs = [len(crew.runs(desk.finish(plan, **fields))) for fields in (ALONE, {}, ALONE, {})]

    assert runs == [1, 1, 1, 0]


def test_it_is_left_out_of_stats_and_budgets_still_count(desk, node):
    plan = {"name": "unseen", "steps": {"a": {"agent": "talker", "input": 2}}}
    desk.client.run(plan, isolation=Isolation(), user="ada")

    stats = node.api.GetStats()
    assert "unseen" not in [plan.plan_name for plan in stats.plans]
    assert "talker" not in [agent.agent for agent in stats.agents]
    node.cli("budget", "set", "agent:talker", "--calls", "1")
    assert (
        failure(
            desk.client.submit({"steps": {"a": {"agent": "talker", "input": 2}}}, isolation=Isolation())
        ).code
        == "budget_exhausted"
    )
    node.cli("budget", "set", "agent:talker", "--calls", "100")


@pytest.mark.parametrize(("own", "given"), [(1, 9), (9, 1)])
def test_the_lower_of_its_own_budget_and_the_plans_counts(desk, own, given):
    plan = {"budget": {"calls": own}, "steps": {"a": {"agent": "talker", "input": 2}}}

    task = desk.client.submit(plan, isolation=Isolation(budget=Budget(calls=given)))

    assert failure(task).code == "budget_exhausted" and task.info().spent.calls == 1


ROUTES = [
    ("shed.pay", "{tool: shed.pay, input: {cents: 5}}"),
    ("shed.pay", "{agent: user, input: [shed.pay, {cents: 5}]}"),
    ("shed.hold_idempotent", "{agent: user, input: [shed.hold_idempotent, {name: x}]}"),
    ("refund", "{tool: refund, input: {}}"),
    ("refund", "{agent: refund, input: {}}"),
    ("refund", "{agent: user, input: [refund, {}]}"),
]


@pytest.mark.parametrize(("tool", "step"), ROUTES)
def test_a_tool_with_effects_needs_a_stand_in(desk, node, refunds, tool, step):
    plan = f"steps: {{a: {step}}}"

    error = failure(desk.start(plan, **ALONE))
    task = desk.finish(plan, isolation=pb.Isolation(stand_ins_json={tool: '{"paid": "假"}'}))

    assert error.code == "permission_denied" and f"real_tools: [{tool}]" in error.message
    assert output(task) == {"a": {"paid": "假"}}
    assert "pay" not in tool_calls(node)
    assert not [each for each in node.events(task.id, "attempt.assigned") if each.agent == "refund"]


def test_a_prompt_agent_is_given_the_stand_in_and_the_call_is_on_record(desk, node, models):
    models.script(Answer(tool_calls=[{"name": "shed_pay", "arguments": {"cents": 7}}]), Answer("done"))
    plan = "agents: {clerk: {model: small, tools: [shed.pay]}}\nsteps: {a: {agent: clerk, input: pay}}"

    task = desk.finish(plan, **standing_in(shed__pay="receipt 12"))

    assert output(task) == {"a": "done"}
    assert models.calls[-1].body["messages"][-1]["content"] == "receipt 12"
    [call] = [call for call in node.api.ListCalls(task_id=task.id).calls if call.tool]
    assert (json.loads(call.request.json), call.reply.json) == ({"cents": 7}, '"receipt 12"')


def test_a_stand_in_needs_no_worker_and_is_held_to_the_steps_schema(desk):
    plan = "steps: {a: {tool: absent, input: {}, output_schema: {type: integer}}}"

    assert desk.output(plan, **standing_in(absent=3)) == {"a": 3}
    assert "its stand-in" in failure(desk.start(plan, **standing_in(absent="three"))).message


def test_a_tool_runs_if_it_is_read_only_or_named_as_real(desk, node):
    (node.directory / "open").touch()
    search = "steps: {a: {tool: shed.search, input: {query: tides}}}"

    assert desk.output("steps: {a: {tool: shed.hold_reading, input: {name: open}}}", **ALONE)["a"]
    assert "1,200" in desk.output(search, isolation=pb.Isolation(real_tools=["shed.s*"]))["a"]


def test_what_cannot_be_isolated_is_refused(node):
    plan = "steps: {a: {value: 1}}"
    node.submit(plan, task_id="live-one")

    for fields, words in [
        ({"conversation": "c", **ALONE}, "cannot be a turn"),
        ({"task_id": "live-one", **ALONE}, "another isolation"),
        ({"isolation": pb.Isolation(stand_ins_json={"pay": "{"})}, 'stand-in of "pay" is not JSON'),
        ({"isolation": pb.Isolation(knowledge_as_of_task="nope")}, "knowledge_as_of_task"),
    ]:
        assert words in refusal(node.api.SubmitTask, plan=plan, **fields).message


def test_a_suite_is_isolated_unless_it_says_otherwise(desk, node, tmp_path):
    put(node, "suite", "fact", "live")
    desk.store(learning("suite"))
    suite = tmp_path / "suite.yaml"
    text = "plan: learning-suite\nconcurrency: 1\nassert: ${{ output.learn[0] == 'live' }}\n"
    text += "cases: [{input: 1}, {input: 2}]\n"

    suite.write_text(text)
    node.cli("eval", suite)
    assert stored(node, "suite", "fact") == "live"

    suite.write_text(text + "isolated: false")
    node.cli("eval", suite, code=1)
    assert stored(node, "suite", "fact") == 2


def test_a_suites_stand_ins_give_way_to_a_cases_and_are_never_ignored(node, tmp_path):
    (tmp_path / "pay.yaml").write_text("steps: {a: {tool: shed.pay, input: {cents: 1}}}")
    (tmp_path / "more.jsonl").write_text(
        '{"tools": {"shed.pay": {"n": [[1]]}}, "expect": {"a": {"n": [[1]]}}}\n'
    )
    suite = tmp_path / "suite.yaml"
    suite.write_text("plan: pay.yaml\ntools: {shed.pay: ok}\ncases: [{expect: {a: ok}}, more.jsonl]")

    assert "2 of 2" in node.cli("eval", suite).stdout
    assert "would call the real tools" in node.cli("eval", suite, "--live", code=2).stderr
