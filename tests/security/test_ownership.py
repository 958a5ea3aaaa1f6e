"""What a key sees and touches within the calls that its role allows."""

import json
from types import SimpleNamespace

import pytest
from harness.api import pb, refusal
from harness.waiting import until

from security import web
from security.cast import (
    CONVERSATION,
    ENDLESS,
    INSTANT,
    WITH_KEYS,
    begin_attempt,
    create_key,
    one_step,
)


@pytest.fixture(scope="module")
def server(shared_rig):
    return shared_rig.server(shared_rig.provider().config(), env=WITH_KEYS)


@pytest.fixture(scope="module")
def keys(server):
    roles = {"ada": "client", "bob": "client", "approver": "approver", "viewer": "viewer"}
    return SimpleNamespace(**{name: create_key(server, name, role) for name, role in roles.items()})


def events_until_end_of(task_id, events):
    seen = []
    for event in events:
        seen.append(event)
        if (event.task_id, event.type) == (task_id, "task.succeeded"):
            return seen
    raise AssertionError("the stream ended early")


@pytest.mark.parametrize("rpc", ["GetTask", "ListSteps", "CancelTask", "GetPayload", "WatchEvents"])
def test_another_clients_task_looks_like_one_that_does_not_exist(server, keys, rpc):
    task = server.task(server.submit(ENDLESS, {"private": 1}, key=keys.ada))
    fields = {"digest": task.input.digest} if rpc == "GetPayload" else {}

    def answer(task_id):
        refused = refusal(getattr(server.api, rpc), task_id=task_id, key=keys.bob, **fields)
        return refused.code, refused.reason, refused.message.replace(task_id, "ID")

    assert answer(task.task_id) == answer("no-such-task")
    assert answer(task.task_id)[0] == "NOT_FOUND"
    assert not server.task(task.task_id).HasField("end_time")


def test_a_digest_opens_a_payload_only_in_its_own_task(server, keys):
    hers, his = server.run(INSTANT, {"private": 1}, key=keys.ada), server.run(INSTANT, key=keys.bob)
    refused = refusal(server.api.GetPayload, task_id=his.task_id, digest=hers.input.digest, key=keys.bob)
    assert refused.code == "NOT_FOUND"


@pytest.mark.parametrize("rpc", ["SubmitTask", "RunTask"])
def test_a_client_cannot_join_anothers_task_by_repeating_its_request(server, keys, rpc):
    task = server.run(INSTANT, key=keys.ada)
    refused = refusal(getattr(server.api, rpc), task_id=task.task_id, plan=INSTANT, key=keys.bob)
    assert refused.code == "ALREADY_EXISTS"
    assert server.task(task.task_id).owner == "ada"


def test_a_client_lists_only_its_own_tasks_on_every_page(server):
    mine, other = create_key(server, "lister", "client"), create_key(server, "other", "client")
    submitted = [server.submit(INSTANT, key=key) for key in [mine, other] * 3]
    listed, token = [], ""
    while True:
        page = server.api.ListTasks(page_size=2, page_token=token, key=mine)
        listed += [task.task_id for task in page.tasks]
        if not (token := page.next_page_token):
            break
    assert sorted(listed) == sorted(submitted[::2])


@pytest.mark.parametrize("from_start", [False, True])
def test_a_client_that_watches_everything_sees_only_its_own_events(shared_rig, server, keys, from_start):
    events = server.watch(from_start=from_start, key=keys.bob)
    worker, assignment = begin_attempt(shared_rig, server, f"talker-{from_start}")
    worker.send(progress=[{"attempt_id": assignment.attempt_id, "delta": "private"}])
    worker.succeed(assignment)
    server.api.Chat(conversation=CONVERSATION, key=keys.ada)
    server.api.SetBudget(scope="key:ada", limit={"calls": 1000})
    last = server.run(INSTANT, key=keys.bob)

    seen = {event.task_id for event in events_until_end_of(last.task_id, events)}
    assert {server.task(task_id).owner for task_id in seen} == {"bob"}


def test_only_admins_and_viewers_see_the_servers_own_chains(server, keys):
    server.api.Chat(conversation=CONVERSATION, key=keys.ada)
    last = server.run(INSTANT, key=keys.ada).task_id

    def own_chains(key):
        events = events_until_end_of(last, server.watch(from_start=True, key=key))
        return {event.task_id: event for event in events if event.task_id.startswith("@")}

    chains = own_chains(server.key)
    assert {name[:6] for name in chains} == {"@admin", "@calls"}
    assert own_chains(keys.viewer).keys() == chains.keys()
    calls = next(event for name, event in chains.items() if name.startswith("@calls"))
    payload = {"task_id": calls.task_id, "digest": calls.message.payload.digest}
    assert server.api.GetPayload(**payload, key=keys.viewer).json

    for key in [keys.ada, keys.approver]:
        assert own_chains(key) == {}
        assert refusal(server.api.GetPayload, **payload, key=key).code == "NOT_FOUND"
        for chain in chains:
            assert refusal(server.api.WatchEvents, task_id=chain, key=key, timeout=5).code == "NOT_FOUND"


@pytest.mark.parametrize("task_id", ["@admin", "@calls-2099-01-01"])
def test_no_task_can_take_the_name_of_one_of_the_servers_chains(server, task_id):
    assert refusal(server.submit, INSTANT, task_id=task_id).code == "INVALID_ARGUMENT"


@pytest.mark.parametrize("agents", [["theirs"], ["mine", "theirs"], ["Mine"]])
def test_a_worker_may_serve_only_the_agents_on_its_key(shared_rig, server, agents):
    key = create_key(server, "for-" + "-".join(agents), "worker", agents=["mine"])
    worker = shared_rig.raw_worker(server, agents, key=key)
    assert worker.welcome is None
    assert worker.ended.code == "PERMISSION_DENIED"
    assert agents[-1] in worker.ended.message
    assert not set(agents) & set(server.agents())


def test_a_second_hello_adds_no_agent(shared_rig, server):
    key = create_key(server, "twice", "worker", agents=["first"])
    worker = shared_rig.raw_worker(server, ["first"], key=key)
    worker.send(hello={"worker_id": worker.worker_id, "agents": [{"name": "second"}]})
    assert until(lambda: worker.ended).code in {"INVALID_ARGUMENT", "PERMISSION_DENIED"}
    assert "second" not in server.agents()


@pytest.mark.parametrize("same_agent", [False, True], ids=["of another agent", "of the same agent"])
@pytest.mark.parametrize("claim", ["nothing", "the attempt", "the worker id", "both"])
def test_a_worker_cannot_answer_anothers_attempt(shared_rig, server, claim, same_agent):
    agent = f"{claim}-{same_agent}".replace(" ", "-")
    key = create_key(server, f"owner-{agent}", "worker", agents=[agent])
    owner, assignment = begin_attempt(shared_rig, server, agent, key=key)
    task_id = assignment.message.task_id
    events = server.watch(task_id)

    served = [agent if same_agent else "unrelated"]
    hello = {}
    if claim in {"the attempt", "both"}:
        hello["attempt_ids"] = [assignment.attempt_id]
    if claim in {"the worker id", "both"}:
        hello["worker_id"] = owner.worker_id
    other_key = create_key(server, f"other-{agent}", "worker", agents=served)
    other = shared_rig.raw_worker(server, served, key=other_key, **hello)
    if other.welcome:
        other.send(progress=[{"attempt_id": assignment.attempt_id, "delta": "forged"}])
        assert other.succeed(assignment, "forged").stale

    assert not owner.succeed(assignment, "real").stale
    assert json.loads(server.wait(task_id).output_json) == {"a": "real"}
    assert [event.type for event in events if "forged" in str(event) or event.attempt > 1] == []


@pytest.mark.parametrize("ending", ["success", "failure", "cancellation", "timeout"])
def test_an_attempts_key_dies_with_the_attempt(shared_rig, server, ending):
    step = {"timeout": "1s", "retries": 0} if ending == "timeout" else {"backoff": "10ms"}
    worker, assignment = begin_attempt(shared_rig, server, ending, **step)
    if ending != "timeout":
        assert web.chat(server, assignment.api_key).status == 200

    if ending == "success":
        worker.succeed(assignment)
    elif ending == "failure":
        worker.fail(assignment)
        assert web.chat(server, worker.take().api_key).status == 200
    elif ending == "cancellation":
        server.api.CancelTask(task_id=assignment.message.task_id)
    else:
        server.wait(assignment.message.task_id)

    refused = refusal(server.api.Chat, conversation=CONVERSATION, key=assignment.api_key)
    assert (refused.code, refused.reason) == ("UNAUTHENTICATED", "STALE_ATTEMPT")
    reply = web.chat(server, assignment.api_key)
    assert (reply.status, reply.code) == (401, "stale_attempt")


def test_an_attempts_key_with_any_character_changed_is_refused(shared_rig, server):
    key = begin_attempt(shared_rig, server, "altered")[1].api_key
    altered = [key[:at] + ("1" if key[at] == "0" else "0") + key[at + 1 :] for at in range(len(key))]
    altered += [key[:length] for length in range(1, len(key))]
    statuses = {web.fetch(server, "GET", "/v1/models", None, web.bearer(each)).status for each in altered}
    assert statuses == {401}


def test_an_attempts_key_is_useless_on_another_store(shared_rig, server, tmp_path):
    other = shared_rig.server(shared_rig.provider().config(), db=tmp_path / "other.db", env=WITH_KEYS)
    keys = []
    for each in [server, other]:
        worker = shared_rig.raw_worker(each, ["twin"])
        each.submit(one_step(agent="twin"), task_id="the-same-id")
        keys.append(worker.take().api_key)
    assert [web.chat(other, key).status for key in keys] == [401, 200]


def test_every_event_names_who_caused_it_and_the_server_sets_each_sender(shared_rig, server, keys):
    key = create_key(server, "fleet", "worker", agents=["writer"])
    worker = shared_rig.raw_worker(server, ["writer"], key=key, worker_name="@coordinator")
    plan = {"name": "two", "steps": {"a": {"agent": "writer"}, "b": {"agent": "absent", "after": "a"}}}
    task_id = server.submit(plan, key=keys.ada, metadata={"sender": "admin", "actor": "admin"})
    assignment = worker.take()
    server.api.Chat(conversation=CONVERSATION, key=assignment.api_key)
    worker.succeed(assignment, {"sender": "admin"})
    assert server.api.CancelTask(task_id=task_id).task.status == pb.TASK_STATUS_CANCELLED

    events = server.events(task_id)
    seen = {event.type: (event.actor, event.message.sender) for event in events}
    expected = {
        "task.submitted": ("ada", ""),
        "attempt.assigned": ("@server", "@coordinator"),
        "call.started": ("@agent:writer", "writer"),
        "call.ended": ("@agent:writer", "@model:small"),
        "step.succeeded": ("fleet", "writer"),
        "task.cancelled": ("admin", ""),
    }
    assert {type: seen[type] for type in expected} == expected
    assert all(event.actor for event in events)
