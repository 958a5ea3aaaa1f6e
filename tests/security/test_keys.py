"""The life of a key: made, shown once, expired, revoked, and never forgotten by its store."""

import itertools
import json

import pytest
from harness.api import pb, refusal
from harness.provider import Answer, Gate
from harness.waiting import until

from security import web
from security.cast import (
    ADMIN_KEY,
    CONVERSATION,
    ENDLESS,
    INSTANT,
    WITH_KEYS,
    create_key,
)

UNAUTHENTICATED = ("UNAUTHENTICATED", "UNAUTHENTICATED")


@pytest.fixture(scope="module")
def provider(shared_rig):
    return shared_rig.provider()


@pytest.fixture(scope="module")
def server(shared_rig, provider):
    return shared_rig.server(provider.config(), env=WITH_KEYS)


@pytest.fixture(scope="module")
def far(shared_rig, provider, server):
    """Another node than `server`, on a store that admits two."""
    return (
        server if shared_rig.store.kind == "sqlite" else shared_rig.server(provider.config(), env=WITH_KEYS)
    )


def why(call, *arguments, **fields):
    refused = refusal(call, *arguments, **fields)
    return refused.code, refused.reason


def accepts(server, key):
    outcome = web.grpc_web(
        server, "/ripieno.v1.TaskService/ListTasks", pb.ListTasksRequest(), web.bearer(key)
    )
    assert outcome in {"OK", "UNAUTHENTICATED"}
    return outcome == "OK"


def test_the_command_line_prints_a_secret_alone_and_never_again(server):
    printed = server.cli(
        "key", "create", "钥匙-1", "--role", "worker", "--agents", "a,b", "--expires-in", "2h"
    )
    (secret,) = printed.stdout.split()

    (listed,) = [key for key in server.api.ListKeys().keys if key.name == "钥匙-1"]
    assert (listed.role, listed.agents) == (pb.ROLE_WORKER, ["a", "b"])
    assert listed.expire_time.seconds - listed.create_time.seconds == pytest.approx(7200, abs=1)
    later = [["key", "list"], ["--json", "key", "list"], ["--json", "key", "revoke", "钥匙-1"]]
    for shown in (server.cli(*arguments).stdout for arguments in later):
        assert "钥匙-1" in shown
        assert secret[-16:] not in shown


def test_secrets_are_long_and_share_nothing_but_a_prefix(server):
    secrets = [create_key(server, f"random-{n}", "viewer") for n in range(20)]
    varying = [place for place in zip(*secrets, strict=True) if len(set(place)) > 4]
    assert len(varying) >= 32


def test_a_new_key_works_at_once_on_every_node(server, far):
    assert accepts(far, create_key(server, "new", "client"))


@pytest.mark.parametrize(
    "fields",
    [
        {"name": "", "role": "ROLE_CLIENT"},
        {"name": "@server", "role": "ROLE_CLIENT"},
        {"name": "two\nlines", "role": "ROLE_CLIENT"},
        {"name": "no-role"},
        {"name": "unknown-role", "role": 99},
        {"name": "no-agents", "role": "ROLE_WORKER"},
        {"name": "bad-agent", "role": "ROLE_WORKER", "agents": ["*"]},
        {"name": "needless-agents", "role": "ROLE_CLIENT", "agents": ["a"]},
        {"name": "past", "role": "ROLE_CLIENT", "expires_in": {"seconds": -1}},
    ],
    ids=lambda fields: repr(fields["name"]),
)
def test_a_key_that_makes_no_sense_is_refused(server, fields):
    assert refusal(server.api.CreateKey, **fields).code == "INVALID_ARGUMENT"


def test_a_name_that_the_log_may_hold_is_never_given_out(server):
    create_key(server, "once", "client")
    assert refusal(create_key, server, "once", "admin").code == "ALREADY_EXISTS"
    server.api.RevokeKey(name="once")
    for name in ["once", "admin", "anonymous"]:
        assert refusal(create_key, server, name, "client").code == "ALREADY_EXISTS"


def test_revoking_a_key_that_does_not_exist_says_so(server):
    assert refusal(server.api.RevokeKey, name="mistyped").code == "NOT_FOUND"


def test_a_key_expires_and_its_streams_end_with_it(server, far):
    key = create_key(server, "brief", "viewer", expires_in={"seconds": 4})
    events = far.watch(key=key)
    assert why(list, events) == UNAUTHENTICATED
    until(lambda: not accepts(server, key))
    assert not accepts(far, key)


def test_revoking_a_key_ends_its_streams_and_waits_on_every_node(shared_rig, server, far):
    key, spared = create_key(server, "doomed", "client"), create_key(server, "spared", "client")
    nodes = [server, far]
    waits = [
        node.api.RunTask(task_id=f"waited-for-{n}", plan=ENDLESS, key=key, future=True)
        for n, node in enumerate(nodes)
    ]
    until(lambda: len(server.api.ListTasks(key=key).tasks) == len(nodes))
    watches = [node.watch(key=key) for node in nodes]
    other_watch = far.watch(key=spared)
    path, request = "/ripieno.v1.EventService/WatchEvents", web.frame(pb.WatchEventsRequest())
    browser = shared_rig.enter_context(
        web.exchange(far, "POST", path, request, {**web.GRPC_WEB, **web.bearer(key)})
    )

    assert server.api.RevokeKey(name="doomed").key.HasField("revoke_time")

    assert not accepts(server, key)
    assert [why(list, watch) for watch in watches] == [UNAUTHENTICATED] * 2
    assert [why(wait.result) for wait in waits] == [UNAUTHENTICATED] * 2
    assert list(web.frames(browser))[-1] == "UNAUTHENTICATED"
    assert not accepts(far, key)
    task = server.run(INSTANT, key=spared)
    assert next(other_watch).task_id == task.task_id


def test_revoking_a_key_cuts_off_its_model_streams(provider, server, far):
    key = create_key(server, "talker", "client")
    provider.answer = Answer(["one", "two", "three"], gate=Gate(), gate_after=2)
    calls = len(provider.calls)
    over_grpc = far.api.StreamChat(conversation=CONVERSATION, key=key)
    assert next(over_grpc).delta == "one"
    body = {**web.CHAT_BODY, "stream": True}
    with web.exchange(far, "POST", "/v1/chat/completions", body, web.bearer(key)) as over_http:
        assert over_http.readline().startswith(b"data:")
        server.api.RevokeKey(name="talker")
        assert why(list, over_grpc) == UNAUTHENTICATED
        until(lambda: [call.hung_up for call in provider.calls[calls:]] == [True, True])


def test_revoking_a_workers_key_stops_it_and_its_work_goes_to_another(rig):
    config = '[server]\nlease = "3s"\n' + rig.provider().config()
    server = rig.server(config, env=WITH_KEYS)
    far = server if rig.store.kind == "sqlite" else rig.server(config, env=WITH_KEYS)
    key = create_key(server, "fleet", "worker", agents=["echo"])
    worker = rig.raw_worker(far, key=key)
    task_id = server.submit("name: t\nsteps: {a: {agent: echo}}")
    first = worker.take()

    server.cli("key", "revoke", "fleet")

    assert until(lambda: worker.ended).code == "UNAUTHENTICATED"
    successor = rig.raw_worker(server)
    successor.succeed(successor.take())
    assert server.wait(task_id).status == pb.TASK_STATUS_SUCCEEDED
    assert web.chat(far, first.api_key).status == 401


def test_the_command_line_exits_with_3_when_access_is_denied(server):
    viewer = create_key(server, "cli-viewer", "viewer")
    for key, word in [(None, "key"), ("wrong", "key"), (viewer, "viewer")]:
        assert word in server.cli("key", "list", env={"RIPIENO_KEY": key}, code=3).stderr


def test_administrative_acts_are_logged_with_their_actor_in_a_chain_that_verifies(server):
    deputy = create_key(server, "deputy", "admin")
    create_key(server, "intern", "client", key=deputy)
    server.api.SetBudget(scope="key:intern", limit={"calls": 3}, key=deputy)
    server.api.PutPlan(plan=INSTANT, key=deputy)
    server.api.RevokeKey(name="intern", key=deputy)

    events = itertools.dropwhile(lambda event: "deputy" not in event.detail_json, server.watch("@admin"))
    acts = list(itertools.islice(events, 5))
    assert [(act.type, act.actor) for act in acts] == [
        ("key.created", "admin"),
        ("key.created", "deputy"),
        ("budget.set", "deputy"),
        ("plan.stored", "deputy"),
        ("key.revoked", "deputy"),
    ]
    subjects = ["deputy", "intern", "key:intern", "instant", "intern"]
    assert all(name in json.loads(act.detail_json).values() for act, name in zip(acts, subjects, strict=True))
    verdict = server.api.VerifyAudit(task_id="@admin")
    assert verdict.events >= 5
    assert not verdict.flaws


def test_a_store_with_keys_requires_them_when_started_without_the_variable(rig):
    server = rig.server(env=WITH_KEYS)
    kept, revoked = create_key(server, "kept", "client"), create_key(server, "revoked", "client")
    server.api.RevokeKey(name="revoked")
    server.env = {}
    for flags in [[], ["--insecure"]]:
        server.kill()
        server.flags = flags
        server.start()
        assert [accepts(server, key) for key in [None, "wrong", revoked, kept]] == [False, False, False, True]


def test_the_admin_key_alone_locks_a_store_for_good(rig):
    server = rig.server(env=WITH_KEYS)
    server.kill()
    server.env = {}
    server.start()
    assert [accepts(server, key) for key in [None, ADMIN_KEY]] == [False, True]


def test_a_new_value_of_the_variable_replaces_the_admin_key(rig):
    server = rig.server(env=WITH_KEYS)
    server.kill()
    server.env = {"RIPIENO_ADMIN_KEY": ADMIN_KEY[::-1]}
    server.start()
    assert [accepts(server, key) for key in [ADMIN_KEY, ADMIN_KEY[::-1]]] == [False, True]


@pytest.mark.stores("postgres")
def test_a_node_without_keys_locks_when_another_node_turns_them_on(rig):
    open_node = rig.server()
    events = open_node.watch()
    rig.server(env=WITH_KEYS)
    assert why(list, events) == UNAUTHENTICATED
    assert [accepts(open_node, key) for key in [None, ADMIN_KEY]] == [False, True]
