"""A user's budget, and forgetting users and conversations."""

import json
from concurrent.futures import ThreadPoolExecutor

from harness.api import pb, refusal
from harness.server import output_of
from harness.waiting import until

from conversations.cast import client_key, contents, crew, everything_stored, fresh, plan, seen

ASKING = {"agents": {"bot": {"model": "small"}}, "steps": {"a": {"agent": "bot", "input": "${{ input }}"}}}


def budgets(node, name):
    return [it for it in node.cli_json("budget", "list") if it["scope"] == f"user:{name}"]


def test_each_user_has_a_hard_budget_of_their_own(node):
    ann, bob, vip, (_, other_key) = fresh("u"), fresh("u"), fresh("u"), client_key(node)
    node.cli("budget", "set", "user:*", "--calls", "2", "--per", "day")
    node.cli("budget", "set", f"user:{vip}", "--calls", "3")

    def successes(user, **fields):
        with ThreadPoolExecutor(5) as pool:
            tasks = list(pool.map(lambda _: node.run(ASKING, "hi", user=user, **fields), range(5)))
        refused = [task.error for task in tasks if task.status != pb.TASK_STATUS_SUCCEEDED]
        assert all(it.code == "budget_exhausted" and f"user:{user}" in it.message for it in refused)
        return 5 - len(refused)

    assert [successes(it) for it in (ann, bob, vip, "")] == [2, 2, 3, 5]
    assert successes(ann, key=other_key) == 2
    assert [(it["spent"]["calls"], it["limit"]["calls"]) for it in budgets(node, ann)] == [("2", "2")] * 2
    spent = node.api.ListTasks(user=bob).tasks[0].task_id
    fork = node.wait(node.api.ForkTask(task_id=spent, step="a").task.task_id)
    assert fork.error.code == "budget_exhausted"

    node.cli("budget", "set", "user:*", "--reset")
    assert successes(bob) == 5


def test_budgets_are_listed_whole_in_pages_of_one(node):
    node.output(ASKING, "hi", user=fresh("u"))
    node.api.SetBudget(scope=f"user:{fresh('u')}", limit={"calls": 1})
    listed, token = [], ""
    while True:
        page = node.api.ListBudgets(page_size=1, page_token=token)
        listed += page.budgets
        if not (token := page.next_page_token):
            break

    assert listed == list(node.api.ListBudgets(page_size=1000).budgets)
    assert {it.scope.split(":")[0] for it in listed} == {"agent", "key", "user"}


def test_forgetting_a_user_leaves_neither_words_nor_names(node, shared_rig):
    user, id, words, bystander = fresh("u"), fresh(), fresh("w"), fresh()
    node.cli("budget", "set", f"user:{user}", "--usd", "1")
    node.output(ASKING, words, user=user)
    first = node.run(plan(), words, conversation=id, user=user)
    fork = node.wait(node.api.ForkTask(task_id=first.task_id, step="reply").task.task_id)
    running, waiting = (node.submit(plan(), it, conversation=id, user=user) for it in (fresh("hold"), words))
    node.run(plan(), "mine", conversation=bystander, user=fresh("u"))
    until(lambda: running in seen)
    secrets = [it.encode() for it in (user, id, words)]
    assert all(it in everything_stored(shared_rig.store) for it in secrets)

    assert (
        "would erase the user, with 5 tasks" in node.cli("audit", "erase", "--user", user, "--dry-run").stdout
    )
    assert node.cli("audit", "erase", "--user", user).stdout == "erased the user, with 5 tasks\n"

    stored = everything_stored(shared_rig.store) + node.cli("audit", "export").stdout.encode()
    assert [it for it in secrets if it in stored or it.decode() in node.logs] == []
    assert all(node.task(it).erased for it in (first.task_id, fork.task_id, running, waiting))
    node.cli("audit", "verify")
    assert budgets(node, user) == []
    assert contents(node.run(plan(), "2", conversation=bystander).task_id) == ["mine", "re: mine", "2"]
    assert contents(node.run(plan(), "new", conversation=id).task_id) == ["new"]
    assert "there is no user" in node.cli("audit", "erase", "--user", user, code=2).stderr


def test_erasing_a_conversation_keeps_its_user_and_another_keys_conversation(node):
    id, user, (name, key), (_, other_key) = fresh(), fresh("u"), client_key(node), client_key(node)
    for turn in range(110):
        node.submit(ASKING if turn == 0 else plan(), str(turn), conversation=id, user=user, key=key)
    node.run(plan(), "last", conversation=id, user=user, key=key)
    other = node.run(plan(), "other", conversation=id, key=other_key)

    assert "several keys" in refusal(node.api.EraseTask, conversation=id).message
    assert node.api.EraseTask(conversation=id, owner=name).tasks == 111

    assert output_of(node.task(other.task_id)) == "re: other"
    assert list(node.api.ListTurns(conversation=id, key=key).turns) == []
    assert budgets(node, user)[0]["spent"]["calls"] == "1"


def test_erasing_a_turn_erases_the_later_ones_that_hold_it(node, shared_rig):
    id, words = fresh(), fresh("w")
    first, second, third = (node.run(plan(), it, conversation=id).task_id for it in ["1", words, "3"])

    printed = node.cli("audit", "erase", second).stdout

    assert printed == f"erased {second}\nerased {third}, the turn after {second}\n"
    assert words.encode() not in everything_stored(shared_rig.store)
    node.cli("audit", "erase", first)
    assert id.encode() not in everything_stored(shared_rig.store)


def test_forgetting_asks_before_it_takes_other_users_tasks(node):
    shared = {"steps": {"a": {"agent": "echo", "input": fresh(), "cache": {"for": "1h", "shared": True}}}}
    user = fresh("u")
    own, other = node.run(shared, user=user), node.run(shared, user=fresh("u"))

    assert "--max-copies 1" in refusal(node.api.EraseTask, user=user, max_copies=0).message
    assert not node.task(own.task_id).erased
    assert [copy.task_id for copy in node.api.EraseTask(user=user).copies] == [other.task_id]


def test_a_conversation_expires_once_it_has_rested(node, shared_rig):
    idle, busy, kept, gate = fresh(), fresh(), fresh(), fresh("hold")
    running = node.submit(plan(expire="1s"), gate, conversation=busy)
    lasting = node.run(plan(expire="1h"), "1", conversation=kept)
    task = node.run(plan(expire="1s"), "1", conversation=idle)

    until(lambda: idle.encode() not in everything_stored(shared_rig.store))

    assert node.task(task.task_id).erased
    assert node.task(running).status == pb.TASK_STATUS_RUNNING
    crew.open(gate)
    until(lambda: node.task(running).erased)
    assert json.loads(node.task(lasting.task_id).output_json) == "re: 1"


def test_pruning_the_last_turn_forgets_the_conversation(rig):
    server, id = rig.server(), fresh()
    counting = {"steps": {"a": {"value": "${{ conversation.messages | length }}"}}}
    assert [server.output(counting, conversation=id)["a"] for _ in range(2)] == [1, 3]

    server.api.PruneTasks(older_than={"nanos": 1})

    assert id.encode() not in everything_stored(rig.store)
    assert server.output(counting, conversation=id)["a"] == 1


def test_forgetting_a_user_reaches_what_their_pruned_tasks_left(rig):
    server, user, words, others = rig.server(), fresh("u"), fresh("w"), fresh("w")
    step = {"agent": "noter", "input": "${{ input }}"}
    notes = {"memory": {"knowledge": {"space": "notes", "writers": ["noter"]}}, "steps": {"a": step}}
    with crew.serving(server):
        for name, text in [(user, words), (fresh("u"), others)]:
            server.output(notes, text, user=name)
    server.api.PruneTasks(older_than={"nanos": 1})
    assert words.encode() in everything_stored(rig.store)

    server.cli("audit", "erase", "--user", user)

    stored = everything_stored(rig.store)
    assert words.encode() not in stored and others.encode() in stored
