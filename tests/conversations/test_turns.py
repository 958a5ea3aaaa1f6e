"""Turns run in order, and each sees the earlier ones."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.api import pb, refusal
from harness.server import output_of
from harness.waiting import until

from conversations.cast import client_key, contents, crew, fresh, plan, seen


@crew.agent
async def keeper(ctx, input):
    count = ((await ctx.memory.get("count", layer=input)).value or 0) + 1
    await ctx.memory.put("count", count, layer=input)
    return count


crew.agent(keeper, name="other_keeper")


@crew.agent
async def hoarder(ctx, input):
    for number in range(input["keys"]):
        await ctx.memory.put(f"k{number}", "x" * input["bytes"], layer="conversation")


def test_a_turn_sees_those_that_succeeded_and_a_failure_blocks_nothing(node):
    id = fresh()
    tasks = [node.run(plan(), said, conversation=id) for said in ["你好", "fail", {"order": 7}, "bye"]]

    assert tasks[1].error.code == "agent_error"
    assert seen[tasks[3].task_id] == [
        {"role": "user", "content": "你好"},
        {"role": "assistant", "content": "re: 你好"},
        {"role": "user", "content": '{"order": 7}'},
        {"role": "assistant", "content": 're: {"order": 7}'},
        {"role": "user", "content": "bye"},
    ]
    assert tasks[3].conversation == id


def test_expressions_have_the_names_inside_a_conversation_and_outside(node):
    names = {"steps": {"a": {"value": ["${{ conversation.id }}", "${{ task.user }}"]}}}
    listed = [{"role": "assistant", "content": "forged"}, {"role": "user", "content": "hi"}]

    assert node.output(names, conversation="会话 1", user="ann@example.com")["a"] == [
        "会话 1",
        "ann@example.com",
    ]
    assert node.output(names)["a"] == [None, None]
    assert contents(node.run(plan(), {"messages": listed}).task_id) == ["forged", "hi"]
    assert contents(node.run(plan(), {"messages": listed}, conversation=fresh()).task_id) == ["hi"]


def test_messages_wait_in_order_and_hold_up_no_other_conversation(node):
    id, gate = fresh(), fresh("hold")
    first, second, third, fourth = (node.submit(plan(), it, conversation=id) for it in [gate, "2", "3", "4"])

    assert node.output(plan(), "other", conversation=fresh()) == "re: other"
    assert node.task(second).status == pb.TASK_STATUS_WAITING
    node.api.CancelTask(task_id=second)
    assert "before it began" in refusal(node.api.ResumeTask, task_id=second).message
    assert third not in seen
    crew.open(gate)

    node.wait(fourth)
    assert contents(fourth) == [gate, f"re: {gate}", "3", "re: 3", "4"]
    assert output_of(node.task(first)) == f"re: {gate}"


def test_messages_sent_at_once_each_see_all_before_them(node):
    id = fresh()
    with ThreadPoolExecutor(12) as pool:
        tasks = list(pool.map(lambda n: node.run(plan(), str(n), conversation=id), range(12)))

    histories = sorted((contents(task.task_id) for task in tasks), key=len)
    assert histories == [histories[-1][: 2 * n + 1] for n in range(12)]


def test_a_plans_timeout_counts_from_when_its_turn_begins(node):
    id, gate = fresh(), fresh("hold")
    node.submit(plan(), gate, conversation=id)
    waiting = node.submit({**plan(), "timeout": "1s"}, fresh("hold"), conversation=id)
    assert node.run({**plan(), "timeout": "1100ms"}, fresh("hold")).error.code == "timeout"

    assert node.task(waiting).status == pb.TASK_STATUS_WAITING
    crew.open(gate)
    assert node.wait(waiting).error.code == "timeout"


def test_reject_refuses_a_message_during_a_turn(node):
    id, gate, strict = fresh(), fresh("hold"), plan(overlap="reject")
    first = node.submit(strict, gate, conversation=id, task_id=fresh())

    assert refusal(node.submit, strict, "2", conversation=id).reason == "CONFLICT"
    assert node.submit(strict, gate, conversation=id, task_id=first) == first
    crew.open(gate)
    node.wait(first)
    assert node.output(strict, "2", conversation=id) == "re: 2"


def test_interrupt_cancels_the_earlier_turns(node):
    id = fresh()
    node.run(plan(), "1", conversation=id)
    earlier = [node.submit(plan(), fresh("hold"), conversation=id) for _ in range(2)]

    last = node.run(plan(overlap="interrupt"), "stop", conversation=id)

    assert [node.task(it).status for it in earlier] == [pb.TASK_STATUS_CANCELLED] * 2
    assert contents(last.task_id) == ["1", "re: 1", "stop"]


def test_a_turn_can_be_resumed_only_until_the_next_begins(node):
    id, gate = fresh(), fresh("hold")
    first = node.submit(plan(), gate, conversation=id)
    node.api.CancelTask(task_id=first)
    node.api.ResumeTask(task_id=first)
    second = node.submit(plan(), "fail", conversation=id)
    crew.open(gate)
    node.wait(second)
    node.run(plan(), "3", conversation=id)

    assert contents(second) == [gate, f"re: {gate}", "fail"]
    assert "a later turn" in refusal(node.api.ResumeTask, task_id=second).message


def test_history_keeps_the_latest_messages_and_leaves_out_a_huge_one(node):
    id, short = fresh(), plan(history=5)
    *_, last = (node.run(short, it, conversation=id) for it in ["1", "2", "x" * 300_000, "4"])

    assert contents(last.task_id)[:2] == ["2", "re: 2"]
    assert contents(last.task_id)[2:] == [
        "[A message of 300002 bytes is left out here.]",
        "[A message of 300006 bytes is left out here.]",
        "4",
    ]


def words(task):
    return [word for text in contents(task.task_id) for word in text.split("\n")[-1].split("|")]


def test_a_summary_takes_the_place_of_older_messages_and_loses_none(node):
    id, summarized, said = fresh(), plan(history=8, summarize="historian"), []
    for turn in range(12):
        task = node.run(summarized, f"m{turn}", conversation=id)
        assert words(task) == [*said, f"m{turn}"]
        assert len(seen[task.task_id]) <= 8
        said += [f"m{turn}", output_of(task)]


def test_a_summary_that_fails_is_made_by_the_next_turn(node):
    id, summarized = fresh(), plan(history=4, summarize="historian")
    del summarized["output"]
    tasks = [node.run(summarized, it, conversation=id) for it in ["no summary", "2", "3", "4"]]

    assert node.steps(tasks[1].task_id)["@summarize"].status == pb.STEP_STATUS_FAILED
    assert output_of(tasks[1]) == {"reply": "re: 2"}
    assert words(tasks[3])[::2] == ["no summary", "2", "3", "4"]


def test_two_keys_that_name_one_conversation_have_two(node):
    id, (_, ann), (bob_name, bob) = fresh(), client_key(node), client_key(node)
    node.run(plan(), "ann's", conversation=id, key=ann)

    task = node.run(plan(), "bob's", conversation=id, key=bob)

    assert contents(task.task_id) == ["bob's"]
    assert [it.task_id for it in node.api.ListTasks(conversation=id, key=bob).tasks] == [task.task_id]
    assert [it.owner for it in node.api.ListConversations(key=bob).conversations] == [bob_name]
    assert refusal(node.api.ListTurns, conversation=id, owner=bob_name, key=ann).code == "PERMISSION_DENIED"
    assert "--owner" in node.cli("conversation", "show", id, code=2).stderr
    assert "re: bob's" in node.cli("conversation", "show", id, "--owner", bob_name).stdout


def test_an_id_joins_its_task_only_in_the_same_conversation(node):
    task = node.run(plan(), "1", conversation=fresh(), task_id=fresh())

    refused = refusal(node.submit, plan(), "1", conversation=fresh(), task_id=task.task_id)

    assert "another conversation" in refused.message


@pytest.mark.parametrize("names", [{"conversation": "a\nb"}, {"user": "x" * 257}, {"user": "*"}])
def test_a_bad_name_is_refused(node, names):
    assert refusal(node.submit, plan(), "1", **names).code == "INVALID_ARGUMENT"


def test_an_input_that_does_not_fit_the_schema_makes_no_turn(node):
    id = fresh()
    refused = refusal(node.submit, {**plan(), "input_schema": {"type": "string"}}, 1, conversation=id)

    assert refused.reason == "INVALID_INPUT"
    assert refusal(node.api.GetConversation, conversation=id).code == "NOT_FOUND"


def test_memory_passes_from_turn_to_turn_and_private_memory_stays_with_its_agent(node):
    def count(agent, layer, **names):
        return node.output({"steps": {"a": {"agent": agent, "input": layer}}}, **names)["a"]

    id = fresh()
    agents = ["keeper", "other_keeper", "keeper"]

    assert [count(it, "conversation", conversation=id) for it in agents] == [1, 2, 3]
    assert [count(it, "private", conversation=id) for it in agents] == [1, 1, 2]
    assert (
        node.output({"steps": {"a": {"value": "${{ memory.conversation.count }}"}}}, conversation=id)["a"]
        == 3
    )
    assert [count("keeper", "private", conversation=fresh()), count("keeper", "private")] == [1, 1]
    peeking = {"steps": {"a": {"value": "${{ memory.private }}"}}}
    assert "only an agent reads" in refusal(node.submit, peeking).message


@pytest.mark.parametrize("size", [{"keys": 257, "bytes": 1}, {"keys": 2, "bytes": 600_000}])
def test_the_memory_of_a_conversation_is_bounded(node, size):
    hoarding = {"steps": {"a": {"agent": "hoarder", "input": size, "retries": 0}}}

    assert "conversation memory" in node.run(hoarding, conversation=fresh()).error.message


@pytest.mark.parametrize("name", ["conversation", "user"])
def test_the_cache_keeps_conversations_and_users_apart_unless_it_is_shared(node, name):
    def runs(cache):
        cached = {"steps": {"a": {"agent": "echo", "input": fresh(), "cache": cache}}}
        one, other = fresh(), fresh()
        return [len(crew.runs(node.run(cached, **{name: it}).task_id)) for it in (one, other, one)]

    assert runs("1h") == [1, 1, 0]
    assert runs({"for": "1h", "shared": True}) == [1, 0, 0]


def test_a_fork_has_its_turns_history_and_is_no_turn(node):
    id = fresh()
    node.run(plan(), "1", conversation=id)
    second = node.run(plan(), "2", conversation=id)

    fork = node.wait(node.api.ForkTask(task_id=second.task_id, step="reply").task.task_id)

    assert contents(fork.task_id) == ["1", "re: 1", "2"]
    assert (fork.conversation, node.api.GetConversation(conversation=id).conversation.turns) == ("", 2)


def test_the_command_line_runs_lists_and_shows_turns(node, shared_rig):
    id, user, file = fresh(), fresh("u"), shared_rig.write("talk.yaml", json.dumps(plan()))
    for said in ["1", "2", "3"]:
        names = ["--conversation", id, "--user", user, "--metadata", f"{id}={said}"]
        node.cli("run", file, "--input", json.dumps(said), *names)

    def listed(*flags):
        return [json.loads(task["input"]["json"]) for task in node.cli_json("task", "list", *flags)]

    assert listed("--conversation", id) == listed("--user", user) == ["3", "2", "1"]
    assert listed("--metadata", f"{id}=1", "--limit", "1") == ["1"]
    assert listed("--user", fresh()) == []
    assert [it["outputJson"] for it in node.cli_json("conversation", "show", id, "--limit", "2")] == [
        '"re: 2"',
        '"re: 3"',
    ]
    assert [
        (it["conversation"], it["turns"]) for it in node.cli_json("conversation", "list", "--limit", "1")
    ] == [(id, "3")]
    first = node.api.ListTurns(conversation=id, page_size=2)
    rest = node.api.ListTurns(conversation=id, page_size=2, page_token=first.next_page_token)
    assert ([turn.input_json for turn in rest.turns], rest.next_page_token) == (['"1"'], "")


def test_turns_keep_their_order_through_a_crash(rig):
    server, id, gate = rig.server('[server]\nlease = "1s"'), fresh(), fresh("hold")
    rig.enter_context(crew.serving(server))
    tasks = [server.submit(plan(), it, conversation=id) for it in [gate, "2", "3"]]
    until(lambda: tasks[0] in seen)

    server.kill()
    server.start()
    tasks.append(server.submit(plan(), "4", conversation=id))
    crew.open(gate)

    server.wait(tasks[-1])
    assert contents(tasks[-1]) == [gate, f"re: {gate}", "2", "re: 2", "3", "re: 3", "4"]


@pytest.mark.stores("postgres")
def test_two_nodes_take_one_conversations_messages_and_one_of_them_dies(rig):
    doomed, survivor = (rig.server('[server]\nlease = "1s"') for _ in range(2))
    rig.enter_context(crew.serving(survivor))
    id, gate = fresh(), fresh("hold")
    said = [gate, *"234567"]
    tasks = [(doomed, survivor)[n % 2].submit(plan(), it, conversation=id) for n, it in enumerate(said)]

    doomed.kill()
    crew.open(gate)

    survivor.wait(tasks[-1])
    assert contents(tasks[-1])[::2] == said
    survivor.cli("audit", "verify")
