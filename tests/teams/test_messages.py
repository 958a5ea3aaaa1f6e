"""Agents that ask and tell each other."""

from harness.crew import Crew, failure, output, steps
from harness.waiting import until

from ripieno import CallFailed, PermissionDenied

crew = Crew()


def alone(agent, more=""):
    step = f"{{agent: {agent}, input: '${{{{ input }}}}', backoff: 1ms}}"
    return f"{more}\nsteps: {{a: {step}}}\noutput: ${{{{ steps.a.output }}}}"


@crew.agent
async def asker(ctx, input):
    answer = await ctx.call("echo", input, priority="high", reply_to=ctx.message.message_id)
    if ctx.attempt == 1:
        raise RuntimeError("once more")
    return answer


@crew.agent
def herald(ctx, input):
    ctx.broadcast(input, "news")
    return "told"


@crew.agent(delegates=["echo"])
async def confined(ctx, input):
    try:
        return await ctx.call(input, "hello")
    except PermissionDenied as refusal:
        return refusal.message


@crew.agent
async def careful(ctx, input):
    try:
        return await ctx.call("broken", input)
    except CallFailed as failed:
        return [failed.code, failed.step]


@crew.agent(slots=1)
async def ping(ctx, input):
    return await ctx.call("pong", input)


@crew.agent(slots=1)
def pong(ctx, input):
    return ctx.call("ping", input)


def test_a_call_is_a_child_step_that_a_retry_of_its_caller_does_not_repeat(desk):
    task = desk.start(alone("asker"), 9007199254740993, metadata={"user": "艾达"})

    assert output(task) == 9007199254740993
    first, child, _ = crew.runs(task)
    assert crew.steps(task) == ["a", "a:call[0]", "a"]
    message = child.message
    assert (message.sender, message.receiver, message.priority) == ("asker", "echo", "high")
    assert (message.hop_count, message.reply_to) == (1, first.message.message_id)
    assert message.metadata == {"user": "艾达"}


def test_a_task_does_not_end_while_a_message_is_open(desk):
    task = desk.start(alone("herald"), ["held", "echo"])
    until(lambda: steps(task)["a"].status == "succeeded" and crew.runs(task, "held"))
    assert task.status() == "running"

    crew.open(task)

    assert output(task) == "told"
    assert {name: step.agent for name, step in steps(task).items()} == {
        "a": "herald",
        "a:send[0]": "held",
        "a:send[1]": "echo",
    }


def test_a_message_that_nobody_waits_for_fails_the_task_if_it_fails(desk):
    error = failure(desk.start(alone("herald"), ["broken"]))

    assert "a:send[0]" in error.message and "out of order" in error.message


def test_a_caller_can_get_past_a_child_that_fails(desk):
    assert desk.output(alone("careful")) == ["agent_error", "a:call[0]"]


def test_an_agent_reaches_only_its_delegates(desk):
    task = desk.start(alone("confined"), "broken")

    assert "not among the delegates" in output(task)
    assert crew.steps(task) == ["a"]
    assert desk.output(alone("confined"), "echo") == "hello"


def test_p6_work_that_goes_round_in_a_circle_stops_at_max_hops_with_its_path(desk):
    task = desk.start(alone("ping", "max_hops: 3"))
    error = failure(task)

    assert error.code == "bound_reached"
    assert "max_hops (3)" in error.message and "ping → pong → ping → pong → ping" in error.message
    assert len(crew.runs(task)) == 4
