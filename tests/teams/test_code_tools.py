"""Tools that workers serve, and `confirm` on every route to one."""

import json

import pytest
from harness.crew import Crew, Desk, failure, output, question, steps
from harness.provider import Answer
from harness.raw_worker import RawWorker
from harness.waiting import until

from ripieno import Client, RipienoError

crew = Crew()

CONFIG = """
[server]
suspend_after = "200ms"
[agents."@plan"]
allow_tools = ["refund", "echo"]
[agents.trusted]
allow_tools = ["*"]
"""
SCHEMA = {"type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]}
REFUND = {"tool": True, "description": "Pays back.", "input_schema_json": json.dumps(SCHEMA), "slots": 4}
FIVE = {"cents": 5}


async def use(ctx, input):
    try:
        return await ctx.tool(input.get("tool", "refund"), input.get("arguments", FIVE))
    except RipienoError as error:
        return [error.code, error.message]


crew.agent(use, name="user")
crew.agent(use, name="confined", delegates=[])
crew.agent(use, name="trusted", delegates=[])


@crew.agent
async def caller(ctx, input):
    return await ctx.call("refund", FIVE)


@crew.agent
async def sender(ctx, input):
    await ctx.send("refund", FIVE)


@crew.agent
async def boss(ctx, input):
    if input["results"]:
        return {"done": "done"}
    return {"plan": {"steps": {"pay": {input["goal"]["kind"]: "refund", "input": FIVE}}}}


@crew.agent(delegates=[])
async def lister(ctx, input):
    return [tool.name for tool in await ctx.tools()]


@pytest.fixture
def serve(node):
    """Connects a worker for `refund`, which is gone from the server when the test ends."""
    workers = []

    def connect(**spec):
        workers.append(RawWorker(node.address, {"refund": {**REFUND, **spec}}))
        return workers[-1]

    yield connect
    for worker in workers:
        # A mistake ends its stream with no time to come back.
        worker.send(results=[{"attempt_id": "not an id", "output_json": "1"}])
        until(lambda worker=worker: worker.ended)
        worker.close()
    until(lambda: "refund" not in node.agents())


def one(keys):
    return f"steps: {{a: {{{keys}}}}}\noutput: ${{{{ steps.a.output }}}}"


def prompted(keys, more=""):
    return f"agents: {{helper: {{model: small, {keys}}}}}\n" + one(f"agent: helper, {more}")


def wants(name, arguments=FIVE):
    return Answer("", tool_calls=[{"name": name, "arguments": arguments}])


def repeats(call):
    return Answer(call.body["messages"][-1]["content"])


ROUTES = {
    "ctx.tool": one("agent: user"),
    "ctx.call": one("agent: caller"),
    "ctx.send": one("agent: sender"),
    "tool step": one("tool: refund, input: {cents: 5}"),
    "agent step": one("agent: refund, input: {cents: 5}"),
    "remedy": one("agent: broken, input: {cents: 5}, on_failure: {agent: refund}"),
    "supervisor": one("supervise: {agent: boss, allow: [refund]}, input: {kind: agent}"),
    "prompt agent": prompted("tools: [refund]"),
    "delegate": prompted("delegates: [refund]"),
}


@pytest.mark.parametrize("route", ROUTES)
def test_confirm_holds_on_every_route_though_the_worker_connects_later(desk, node, models, serve, route):
    if route in ("prompt agent", "delegate"):
        models.script(wants("refund" if route == "prompt agent" else "ask_refund"), repeats)
    task = desk.start(ROUTES[route], metadata={"customer": "c7"})
    if route in ("prompt agent", "delegate"):
        node.event(task.id, "attempt.assigned")
    else:
        until(lambda: "refund" in node.agents())
    worker = serve(confirm=True)

    asked = question(task)
    assert (asked.kind, task.load(asked.content), worker.assignments) == ("tool", FIVE, [])
    assert steps(task)[asked.step].status == "waiting"
    with pytest.raises(RipienoError, match=r"/cents.*still waits"):
        task.approve(asked, {"cents": "all"})
    task.approve(asked, {"cents": 6})

    assignment = worker.take()
    assert (json.loads(assignment.input_json), assignment.message.metadata) == (
        {"cents": 6},
        {"customer": "c7"},
    )
    assert (steps(task)[asked.step].status, task.approvals()) == ("running", [])
    worker.succeed(assignment, "refunded")
    output(task)
    assert len(worker.assignments) == 1


def test_a_rejected_call_never_runs_and_a_resumed_one_asks_again(desk, serve):
    worker = serve(confirm=True)
    used, stepped = desk.start(ROUTES["ctx.tool"]), desk.start(ROUTES["tool step"])
    used.reject(question(used), comment="too much")
    stepped.reject(question(stepped))

    assert output(used)[0] == "rejected" and "too much" in output(used)[1]
    assert failure(stepped).code == "rejected"
    stepped.resume()
    question(stepped)
    stepped.cancel()
    assert (worker.assignments, stepped.approvals()) == ([], [])


def test_a_fork_and_a_replay_ask_again_and_a_later_fork_keeps_the_result(desk, node, serve):
    worker = serve(confirm=True)
    task = desk.start("steps: {a: {tool: refund, input: {cents: 5}}, b: {after: a, value: 1}}")
    task.approve(question(task), {"cents": 6})
    worker.succeed(worker.take(), "refunded")
    output(task)

    assert output(task.fork("b")) == {"a": "refunded", "b": 1}
    replaying = node.api.ReplayStep(task_id=task.id, step="a", new_task_id=f"{task.id}-replay", future=True)
    until(lambda: [each for each in desk.client.approvals() if each.task_id == f"{task.id}-replay"])
    for copy in (task.fork("a"), desk.client.task(f"{task.id}-replay")):
        copy.reject(question(copy))
    replaying.exception()
    assert len(worker.assignments) == 1


def test_an_approval_covers_a_retry_after_an_error_but_not_after_a_timeout(desk, serve):
    worker = serve(confirm=True)
    task = desk.start(one("tool: refund, input: {cents: 5}, backoff: 1ms, timeout: 3s"))
    task.approve(question(task))
    worker.fail(worker.take())
    worker.take()

    again = question(task)
    assert "outcome unknown" in again.question and len(worker.assignments) == 2
    task.approve(again)
    worker.succeed(worker.take(), "refunded")
    assert output(task) == "refunded"
    assert len({each.idempotency_key for each in worker.assignments}) == 1


def test_a_caller_leaves_its_worker_while_a_person_is_asked(desk, node, serve):
    worker = serve(confirm=True)
    raw = RawWorker(node.address, ["patient"])
    task = desk.start(one("agent: patient, retries: 0"))
    request = {"request_id": "1", "name": "refund", "arguments_json": json.dumps(FIVE)}
    first = raw.take()
    calling = node.api.CallTool(**request, key=first.api_key, future=True)
    raw.answer(first, release={"offer_id": until(lambda: raw.offers)[0].offer_id})
    node.event(task.id, "attempt.suspended")
    assert calling.exception()

    task.approve(question(task))
    worker.succeed(worker.take(), "refunded")
    second = raw.take()
    assert node.api.CallTool(**request, key=second.api_key).output_json == '"refunded"'
    raw.succeed(second)
    raw.close()


def test_a_question_and_an_approval_outlive_the_server(rig):
    server = rig.server(CONFIG)
    spec = {"refund": {**REFUND, "confirm": True}}
    rig.raw_worker(server, spec)
    with Client(server.address) as client:
        task = Desk(server, client).start(ROUTES["tool step"])
        asked = question(task)
        server.kill()
        server.start()
        with pytest.raises(RipienoError, match="/cents"):
            task.approve(asked, {"cents": "all"})
        task.approve(asked, {"cents": 6})
        server.kill()
        server.start()

        assert json.loads(rig.raw_worker(server, spec).take().input_json) == {"cents": 6}


def test_a_model_gets_the_description_and_the_schema_and_is_told_of_its_mistakes(desk, models, serve):
    worker = serve()
    models.script(wants("refund", {"cents": "all"}), wants("refund"), repeats)
    task = desk.start(prompted("tools: [refund]"))
    worker.fail(worker.take(), "no such order", fatal=True)

    assert output(task) == "Error (tool_error): no such order"
    body = models.calls[-1].body
    assert body["tools"][0]["function"] == {
        "name": "refund",
        "description": "Pays back.",
        "parameters": SCHEMA,
    }
    assert "/cents" in body["messages"][-3]["content"]
    assert steps(task)["a:tool[0]"].tool == "refund"


def test_what_a_tool_reports_is_a_source_unless_it_only_repeats_its_arguments(desk, models, serve):
    worker = serve()
    models.script(wants("refund", {"cents": 4711}), Answer("Paid 4711, and 9250 is left."))
    task = desk.start(prompted("tools: [refund]", "grounded: mark"))
    worker.succeed(worker.take(), {"paid": 4711, "left": 9250})

    output(task)
    assert list(steps(task)["a"].unsupported) == ["4711"]


def test_an_agent_with_delegates_calls_only_those_and_the_tools_that_it_is_granted(desk, serve):
    worker = serve()
    assert desk.output(one("agent: confined"))[0] == "permission_denied"
    assert desk.output(one("agent: lister")) == []

    task = desk.start(one("agent: trusted"))
    worker.succeed(worker.take(), "refunded")
    assert (output(task), len(worker.assignments)) == ("refunded", 1)


def test_a_plain_agent_is_no_tool_even_if_it_connects_later(desk, node, serve):
    early = desk.start(one("agent: trusted"))
    until(lambda: "refund" in node.agents())
    worker = serve(tool=False)

    refused = ["not_found", '"refund" is an agent, and not a tool']
    assert output(early) == desk.output(one("agent: trusted")) == refused
    assert failure(desk.start(one("tool: echo"))).code == "not_found"
    assert "is an agent" in failure(desk.start(prompted("tools: [echo]"))).message
    assert worker.assignments == []


def test_a_supervisors_plan_has_no_tool_steps(desk, serve):
    worker = serve()
    task = desk.finish(one("supervise: {agent: boss, allow: [refund], max_rounds: 2}, input: {kind: tool}"))

    assert "cannot call a tool" in str([(run.input, run.feedback) for run in crew.runs(task)])
    assert worker.assignments == []


def test_the_command_line_lists_a_tool_and_its_call_waits_for_a_person(desk, node, shared_rig, serve):
    worker = serve(confirm=True)
    assert node.cli("tool", "list").stdout.splitlines()[1].split() == ["refund", "yes", "Pays", "back."]

    known = {each.task_id for each in desk.client.approvals()}
    shared_rig.background_cli(node, "agent", "call", "refund", "--input", json.dumps(FIVE))
    [asked] = until(lambda: [each for each in desk.client.approvals() if each.task_id not in known])
    desk.client.task(asked.task_id).reject(asked)
    assert worker.assignments == []


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"confirm": True}, "only for a tool"),
        ({"tool": True, "input_schema_json": '{"type": "string"}'}, "must describe an object"),
    ],
)
def test_a_worker_with_an_unsound_tool_is_refused(node, spec, words):
    worker = RawWorker(node.address, {"odd": spec})
    assert words in worker.ended.message
    worker.close()


@pytest.mark.parametrize("kind", ["tool", "agent"])
def test_a_tool_whose_result_fails_a_schema_is_not_run_again(desk, serve, kind):
    worker = serve(confirm=True)
    task = desk.start(one(f"{kind}: refund, input: {{cents: 5}}, output_schema: {{type: string}}"))
    task.approve(question(task).step)
    worker.succeed(worker.take(), {"paid": True})

    assert failure(task).code == "invalid_output" and len(worker.assignments) == 1
