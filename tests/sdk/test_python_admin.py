"""Keys, budgets, stored plans and erasing, from Python's clients."""

import uuid
from datetime import datetime, timedelta, timezone

import pytest

import ripieno
from ripieno import Budget, TaskCopy

pytestmark = pytest.mark.stores("sqlite")

ECHO = {"steps": {"echo": {"value": "${{ input }}"}}, "output": "${{ steps.echo.output }}"}
CHAT = {"agents": {"a": {"model": "small", "max_tokens": 5}}, "steps": {"a": {"agent": "a", "input": "hi"}}}


@pytest.fixture(scope="module")
def node(shared_rig):
    env = {"RIPIENO_ADMIN_KEY": "admin-key-5b8e1d4f7a2c9036e5b8d1f4"}
    return shared_rig.server(shared_rig.provider().config(), env=env)


@pytest.fixture
def name():
    return f"n{uuid.uuid4().hex}"


def test_a_key_is_created_listed_and_revoked(node, connect, name):
    admin = connect(node)
    app = connect(node, admin.create_key(name, "client", expires_in="1h"))
    admin.create_key(f"{name}-worker", "worker", agents="writer")
    with pytest.raises(ripieno.AlreadyExists):
        admin.create_key(name, "viewer")
    with pytest.raises(ValueError, match="`role` is one of admin, client"):
        admin.create_key("other", "boss")

    assert app.run(ECHO, 7) == 7
    caller = app.caller()
    assert (caller.name, caller.role) == (name, "client")
    assert "RunTask" in caller.methods and "ListKeys" not in caller.methods
    assert "steps" in app.plan_schema()["properties"]
    with pytest.raises(ripieno.PermissionDenied):
        app.list_keys()
    admin.revoke_key(name)
    with pytest.raises(ripieno.Unauthenticated):
        app.run(ECHO, 7)

    key, worker = (key for key in admin.list_keys() if key.name.startswith(name))
    assert abs(key.expire_time - key.create_time - timedelta(hours=1)) < timedelta(minutes=1)
    assert key.revoke_time >= key.create_time
    assert worker == ripieno.Key(f"{name}-worker", "worker", ["writer"], worker.create_time, None, None)


def test_tasks_are_found_by_text_time_and_signal(node, connect, name):
    app = connect(node, connect(node).create_key(name, "client"))
    app.run(ECHO, 1, task_id=f"{name}-ended")
    app.submit({"name": "w", "steps": {"a": {"wait": "ci"}}}, task_id=f"{name}-waiting")
    later = datetime.now(timezone(timedelta(hours=-8))) + timedelta(hours=1)

    def found(**filters):
        return [task.task_id.removeprefix(f"{name}-") for task in app.tasks(**filters)]

    assert found(search="-ENDED") == ["ended"]
    assert found(awaits_signal=True) == ["waiting"]
    assert (found(until=later), found(since=later)) == (["waiting", "ended"], [])


def test_a_budget_holds_until_it_is_reset(node, connect, name):
    admin, scope = connect(node), f"key:{name}"
    app = connect(node, admin.create_key(name, "client"))

    budget = admin.set_budget(scope, usd=0.07, calls=1, per="month")
    assert (budget.limit, budget.period) == (Budget(nano_usd=70_000_000, calls=1), "month")
    app.run(CHAT)
    with pytest.raises(ripieno.TaskFailed, match="budget_exhausted"):
        app.run(CHAT)
    (budget,) = (each for each in admin.budgets() if each.scope == scope)
    assert (budget.spent.calls, budget.left.calls, budget.left.tokens) == (1, 0, None)

    with pytest.raises(ValueError, match="reset_budget"):
        admin.set_budget(scope, per="day")
    assert admin.reset_budget(scope).limit == Budget()
    assert app.run(CHAT) == {"a": "ok"}


def test_a_listing_goes_on_past_its_first_page(node, connect, name):
    admin, scopes = connect(node), [f"agent:{name}{index:03}" for index in range(101)]
    for scope in scopes:
        admin.set_budget(scope, calls=0)
    assert [each.scope for each in admin.budgets() if each.scope.startswith(f"agent:{name}")] == scopes


def test_a_plan_is_checked_stored_and_read_back(node, connect, name, tmp_path):
    admin, path = connect(node), tmp_path / "plan.yaml"
    path.write_text(f"name: {name}\nsteps: {{a: {{value: 1}}}}")
    second = {"name": name, "steps": {"a": {"value": 2}}}

    assert [admin.put_plan(plan).version for plan in (path, second, second)] == [1, 2, 2]
    assert admin.run(name) == {"a": 2}
    assert (admin.plan(name).version, admin.plan(name, 1).text) == (2, path.read_text())
    assert [plan.version for plan in admin.plans() if plan.name == name] == [2]

    path.write_text(f"name: {name}\nsteps: {{a: {{value: 1, retrys: 2}}}}")
    (problem,) = admin.check_plan(path).problems
    assert problem.line == 2
    assert "retries" in problem.suggestion
    with pytest.raises(ripieno.InvalidArgument):
        admin.put_plan(path)
    with pytest.raises(ValueError, match="no file"):
        admin.put_plan(name)


def test_erasing_a_task_takes_its_fork(node, connect):
    admin = connect(node)
    task = admin.submit(ECHO, "a secret")
    task.result()
    fork = task.fork("echo")
    fork.result()
    copies = [TaskCopy(fork.id, task.id, "fork")]

    assert admin.erase_task(task.id, dry_run=True).copies == copies
    with pytest.raises(ripieno.FailedPrecondition):
        admin.erase_task(task.id, max_copies=0)
    assert fork.result() == "a secret"

    assert admin.erase_task(task.id).copies == copies
    with pytest.raises(ripieno.TaskFailed, match="erased"):
        fork.result()
