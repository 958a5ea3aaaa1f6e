"""Which spaces of knowledge a client reaches, and what is left of a key that was deleted."""

import json
import uuid

import pytest
from harness.api import refusal
from harness.crew import Crew, failure, output, question
from harness.waiting import until

from ripieno import Client, RipienoError
from tests.security.cast import WITH_KEYS, create_key

crew = Crew()


@crew.agent
async def keeper(ctx, input):
    if "gate" in input:
        await crew.gate(input["gate"])
    if "write" in input:
        await ctx.memory.put("note", input["write"], layer="knowledge")
    if "search" in input:
        return [hit.text for hit in await ctx.memory.search(input["search"])]
    if "delete" in input:
        await ctx.memory.delete("note", layer="knowledge")
    return (await ctx.memory.get("note", layer="knowledge")).value


@pytest.fixture(scope="module")
def node(shared_rig):
    server = shared_rig.server(env=WITH_KEYS)
    shared_rig.enter_context(crew.serving(server))
    return server


def client(rig, node, name, role="client"):
    return rig.enter_context(Client(node.address, create_key(node, name, role)))


@pytest.fixture(scope="module")
def ada(shared_rig, node):
    return client(shared_rig, node, "ada")


@pytest.fixture(scope="module")
def bob(shared_rig, node):
    return client(shared_rig, node, "bob")


@pytest.fixture(scope="module")
def admin(shared_rig, node):
    return shared_rig.enter_context(Client(node.address, node.key))


@pytest.fixture
def space():
    return f"s{uuid.uuid4().hex}"


def plan(space, *, writes=True):
    knowledge = {"space": space, **({"writers": ["keeper"]} if writes else {})}
    step = {"agent": "keeper", "input": "${{ input }}"}
    return {
        "name": space,
        "memory": {"knowledge": knowledge},
        "steps": {"a": step},
        "output": "${{ steps.a.output }}",
    }


def store(node, plan):
    node.api.PutPlan(plan=json.dumps(plan))
    return plan["name"]


def denied(call, *arguments, **keywords):
    with pytest.raises(RipienoError) as raised:
        call(*arguments, **keywords)
    return raised.value.code == "permission_denied"


def is_closed_to(stranger, space):
    memory = stranger.knowledge(space)
    return (
        denied(memory.get, "note")
        and denied(memory.entries)
        and denied(memory.search, "note")
        and denied(memory.history, "note")
        and denied(stranger.run, plan(space, writes=False), {})
        and denied(stranger.run, plan(space), {"write": "overwritten"})
    )


def test_a_space_belongs_to_the_client_whose_task_began_it(shared_rig, node, ada, bob, admin, space):
    ada.run(plan(space), {"write": "ada's"})

    assert is_closed_to(bob, space)
    viewer = client(shared_rig, node, space, "viewer")
    assert [each.knowledge(space).get("note").value for each in (ada, admin, viewer)] == ["ada's"] * 3
    assert ada.run(plan(space), {"write": "again"}) == "again"


def test_every_client_reads_a_space_that_an_admin_began_and_none_writes_it(ada, admin, space):
    admin.knowledge(space).put("note", "prices")

    assert ada.knowledge(space).get("note").value == ada.run(plan(space, writes=False), {}) == "prices"
    assert denied(ada.run, plan(space), {"write": "free"})


def test_a_stored_plan_opens_its_space_to_its_own_steps_only(node, ada, bob, space):
    name = store(node, plan(space))
    assert denied(bob.run, plan(space), {"write": "planted before anyone has used it"})

    ada.run(name, {"write": "ada's"})
    inside_his_own = {"steps": {"a": {"plan": name, "input": {"write": "bob's"}}}}

    assert bob.run(name, {}) == "ada's"
    assert bob.run(name, {"search": "note"}) == ["ada's"]
    assert bob.run(inside_his_own) == {"a": "bob's"}
    assert is_closed_to(ada, space) and is_closed_to(bob, space)


def test_a_replaced_version_no_longer_opens_its_space_to_clients(node, ada, admin, space):
    name = store(node, plan(space))
    ada.run(name, {"write": "kept"}, version=1)
    store(node, {"name": name, "steps": {"a": {"value": 1}}})

    assert denied(ada.run, name, {}, version=1)
    assert admin.run(name, {}, version=1) == "kept"


def test_a_clients_plan_cannot_make_writers_in_a_stored_plans_space(node, ada, admin, space):
    admin.knowledge(space).put("note", "prices")
    name = store(node, plan(space, writes=False))
    outer = {**plan(f"own{space}"), "steps": {"a": {"plan": name, "input": {"write": "free"}}}}

    assert "may not write" in failure(ada.submit(outer)).message
    assert admin.knowledge(space).get("note").value == "prices"


@pytest.mark.parametrize("act", [{}, {"search": "note"}, {"write": "overwritten"}])
def test_a_task_that_was_waiting_does_not_reach_a_space_that_another_key_begins(ada, bob, space, act):
    waiting = bob.submit(plan(space), {"gate": space, **act})
    until(lambda: crew.runs(waiting))

    ada.run(plan(space), {"write": "ada's"})
    crew.open(space)

    assert "belongs to another key" in failure(waiting).message
    assert ada.knowledge(space).get("note").value == "ada's"


def test_nor_do_its_expressions(ada, bob, space):
    peek = {"after": "wait", "value": "${{ memory.knowledge.note | default('nothing') }}"}
    waiting = bob.submit({**plan(space), "steps": {"wait": {"agent": "held"}, "a": peek}})

    ada.run(plan(space), {"write": "ada's"})
    crew.open(waiting)

    assert output(waiting) == "nothing"


def test_a_fork_with_an_edited_plan_has_the_clients_own_rights(node, ada, bob, space):
    name = store(node, plan(space))
    ada.run(name, {"write": "ada's"})
    task = bob.submit(name, {})
    output(task)

    assert denied(task.fork, "a", plan=plan(space))
    assert output(task.fork("a")) == task.replay("a").task.output == "ada's"


def test_a_client_cannot_approve_by_giving_a_fork_the_output(node, ada, admin, space):
    steps = {
        "sign": {"approval": "Pay?"},
        "pay": {"agent": "echo", "when": "${{ steps.sign.output.approved }}"},
    }
    task = ada.submit(store(node, {"name": space, "steps": steps}))
    admin.task(task.id).reject(question(task))
    output(task)

    assert denied(task.fork, "sign", output={"approved": True})
    assert question(task.fork("sign")).step == "sign"


def test_a_client_cannot_overturn_a_rejection_from_a_later_step(node, ada, admin, space):
    steps = {
        "g": {"steps": {"sign": {"approval": "Pay?"}}},
        "ok": {"value": "${{ steps.g.output.sign.approved }}"},
        "pay": {"agent": "echo", "when": "${{ steps.ok.output }}"},
    }
    task = ada.submit(store(node, {"name": space, "steps": steps}))
    admin.task(task.id).reject(question(task))
    output(task)
    fork = task.fork("pay")
    output(fork)

    for each in (task, fork):
        assert denied(each.fork, "ok", output=True)
        assert denied(each.fork, "g", output={"sign": {"approved": True}})
    assert output(admin.task(task.id).fork("ok", output=True))["pay"] == {}


def test_a_client_cannot_give_the_output_that_a_person_refused_to_give(node, ada, admin, space):
    task = ada.submit(store(node, {"name": space, "steps": {"a": {"agent": "broken", "on_failure": "ask"}}}))
    admin.task(task.id).reject(question(task))
    failure(task)

    assert denied(task.fork, "a", output=1)


def test_a_clients_fork_that_changes_anything_asks_again(ada, admin):
    def paying(amount):
        pay = {"agent": "echo", "when": "${{ steps.sign.output.approved }}", "input": amount}
        return {"steps": {"fee": {"value": 9}, "sign": {"approval": "Pay 9?"}, "pay": pay}}

    task = ada.submit(paying("${{ steps.fee.output }}"))
    admin.task(task.id).approve(question(task))
    output(task)

    for fork in (task.fork("pay", plan=paying(9999)), task.fork("fee", output=9999)):
        admin.task(fork.id).reject(question(fork, "sign"))
        assert output(fork)["pay"] is None
    assert output(task.fork("pay"))["pay"] == 9


@pytest.mark.parametrize("deleter", ["an admin", "an agent"])
def test_deleting_a_key_deletes_every_value_that_it_had(shared_rig, node, admin, space, deleter):
    for secret in ("first", "second"):
        admin.knowledge(space).put("note", f"{secret} {space}")
    admin.knowledge(space).put("other", "kept")

    if deleter == "an admin":
        node.cli("memory", "put", "note", "--delete", "--space", space)
    else:
        admin.run(plan(space), {"delete": True})

    listed = node.cli("memory", "list", "note", "--space", space).stdout
    assert listed.count("(deleted)") == 3 and "@key:admin" in listed
    stored = shared_rig.store.sql(f"SELECT body FROM knowledge WHERE space = '{space}'")
    assert sorted(bytes(body) for (body,) in stored) == [b"", b"", b"", b'"kept"']
    assert f"first {space}" not in node.cli("audit", "export").stdout
    assert admin.knowledge(space).put("note", "third") == 4
    node.cli("audit", "verify")


def test_a_tasks_own_memory_lists_no_value_from_before_a_deletion(node, admin):
    task = admin.submit({"steps": {"a": {"agent": "absent"}}})
    task.memory.put("note", "secret")
    task.memory.delete("note")
    task.memory.put("note", "public")

    listed = node.cli("memory", "list", "note", "--task", task.id).stdout

    assert "secret" not in listed and "public" in listed


def test_a_budget_is_refused_for_a_key_that_does_not_exist(node, ada):
    error = refusal(node.api.SetBudget, scope="key:adaa", limit={"calls": 1})

    assert error.reason == "NOT_FOUND" and 'did you mean "ada"' in error.message
    assert refusal(node.api.SetBudget, scope="agent:keper", limit={"calls": 1}).reason == "NOT_FOUND"
    for scope in ("key:ada", "agent:keeper", "agent:not-yet-connected"):
        assert node.api.SetBudget(scope=scope, limit={"calls": 1}).budget.scope == scope


def test_a_replaced_admin_key_does_not_come_back_with_a_node_that_still_has_it(rig):
    old, new = ({"RIPIENO_ADMIN_KEY": f"the-{which}-key-of-this-test"} for which in ("old", "new"))
    for env in (old, new):
        rig.server(env=env).terminate()

    process = rig.server(env=old, start=False).launch()

    assert process.wait() == 2 and "has since been replaced" in process.stderr
