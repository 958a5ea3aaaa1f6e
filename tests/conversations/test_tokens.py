"""A token talks to one plan in one conversation, and reaches nothing else."""

import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.api import pb, refusal
from harness.waiting import until
from security import web

from conversations.cast import client_key, contents, crew, everything_stored, fresh, plan, store_plan

CONFIG = "[limits]\ntoken_requests_per_minute = 30\n"


@pytest.fixture(scope="module", autouse=True)
def plans(node):
    store_plan(node, plan())
    store_plan(node, plan("other"))
    store_plan(node, {"name": "careful", "steps": {"a": {"approval": "A detail for the approver"}}})


def mint(node, conversation, plan_name="talk", **fields):
    return node.api.CreateConversationToken(conversation=conversation, plan_name=plan_name, **fields).token


def say(node, token, said, **fields):
    turn = node.api.SubmitTurn(input_json=json.dumps(said), key=token, **fields).turn
    return node.api.GetTurn(task_id=turn.task_id, wait={"seconds": 20}, key=token).turn


def test_a_token_holds_its_conversation_as_its_user(node):
    id, (name, key) = fresh(), client_key(node)
    token = node.cli("conversation", "token", id, "--plan", "talk", "--user", "ann", env={"RIPIENO_KEY": key})
    token = token.stdout.strip()

    first = say(node, token, "1")
    second = json.loads(
        web.fetch(node, "POST", "/v1/tasks?wait=true", {"input": "2"}, web.bearer(token)).body
    )

    assert first.output_json == '"re: 1"'
    assert set(second) == {"taskId", "status", "inputJson", "outputJson", "createTime", "endTime", "output"}
    assert contents(second["taskId"]) == ["1", "re: 1", "2"]
    assert [turn.input_json for turn in node.api.ListTurns(key=token).turns] == ['"2"', '"1"']
    task = node.task(first.task_id)
    assert (task.owner, task.conversation, task.user) == (name, id, "ann")


def test_a_token_reads_no_other_task(node):
    id = fresh()
    token = mint(node, id)
    own = say(node, token, "1")
    others = [
        node.run(None, "2", plan_name="talk", conversation=fresh()),
        node.run(None, "3", plan_name="talk"),
        node.run(None, "4", plan_name="other", conversation=id),
        node.run(plan(), "5", conversation=id),
        node.run(None, "6", plan_name="talk", conversation=id, key=client_key(node)[1]),
        node.api.ForkTask(task_id=own.task_id, step="reply").task,
    ]

    for task in others:
        assert refusal(node.api.GetTurn, task_id=task.task_id, key=token).code == "NOT_FOUND"
        assert web.fetch(node, "GET", f"/v1/tasks/{task.task_id}", None, web.bearer(token)).status == 404
    assert [turn.task_id for turn in node.api.ListTurns(key=token).turns] == [own.task_id]
    assert (
        refusal(node.api.ListTurns, conversation=others[0].conversation, key=token).code
        == "PERMISSION_DENIED"
    )


def test_a_token_reads_only_its_own_users_turns(node):
    id = fresh()
    tokens = [mint(node, id, user=user) for user in ("ann", "bob", "")]
    turns = [say(node, token, str(n), task_id="m1").task_id for n, token in enumerate(tokens)]

    for token, own in zip(tokens, turns, strict=True):
        statuses = {
            it: web.fetch(node, "GET", f"/v1/tasks/{it}", None, web.bearer(token)).status for it in turns
        }
        assert statuses == {it: 200 if it == own else 404 for it in turns}
        assert [turn.task_id for turn in node.api.ListTurns(key=token).turns] == [own]
    assert len(set(turns)) == 3


@pytest.mark.parametrize("is_used", [True, False], ids=["used", "unused"])
@pytest.mark.parametrize("kind", ["user", "conversation"])
def test_forgetting_ends_earlier_tokens_for_good(node, shared_rig, kind, is_used):
    names = {"conversation": fresh(), "user": fresh("u")}
    old, bystander = mint(node, **names), mint(node, fresh(), user=fresh("u"))
    if is_used:
        say(node, old, "1", task_id="m1")

    node.api.EraseTask(**{kind: names[kind]})

    assert web.fetch(node, "POST", "/v1/tasks", {"input": "2"}, web.bearer(old)).status == 401
    assert names[kind].encode() not in everything_stored(shared_rig.store)
    assert say(node, mint(node, **names), "3", task_id="m1").output_json == '"re: 3"'
    assert refusal(node.api.ListTurns, key=old).code == "UNAUTHENTICATED"
    assert say(node, bystander, "4").output_json == '"re: 4"'


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("kind", ["user", "conversation"])
def test_a_message_that_an_erasure_overtakes_brings_no_name_back(node, shared_rig, kind):
    """A message reads its plan after its token is checked. Only PostgreSQL can hold up that one read."""
    names, words, store = {"conversation": fresh(), "user": fresh("u")}, fresh("w"), shared_rig.store
    token = mint(node, **names)
    say(node, token, "1")
    held_up = "SELECT 1 FROM pg_locks WHERE relation = 'plans'::regclass AND NOT granted"

    with ThreadPoolExecutor(1) as pool, store.postgres.connect(store.database) as connection:
        with connection.transaction():
            connection.execute("LOCK TABLE plans")
            sent = pool.submit(web.fetch, node, "POST", "/v1/tasks", {"input": words}, web.bearer(token))
            until(lambda: store.sql(held_up))
            assert node.api.EraseTask(**{kind: names[kind]}).tasks == 1
        status = sent.result().status

    stored = everything_stored(store)
    assert [it for it in (names[kind], words) if it.encode() in stored] == []
    assert status == 401


def test_the_names_in_a_token_go_with_it_unless_they_are_used(node, shared_rig):
    used, renewed, unused = ({"conversation": fresh(), "user": fresh("u")} for _ in range(3))
    mint(node, **used, expires_in={"seconds": 1})
    turn = node.run(plan("another"), "1", **used)
    mint(node, **renewed, expires_in={"seconds": 1})
    lasting = mint(node, **renewed)
    mint(node, **renewed, expires_in={"seconds": 1})
    mint(node, **unused, expires_in={"seconds": 1})

    until(lambda: not any(name.encode() in everything_stored(shared_rig.store) for name in unused.values()))

    assert say(node, lasting, "2").output_json == '"re: 2"'
    assert not node.task(turn.task_id).erased
    assert node.api.EraseTask(user=used["user"]).tasks == 1


@pytest.mark.parametrize(
    "body",
    [
        {"plan_name": "other"},
        {"plan": plan()},
        {"conversation": "c"},
        {"user": "bob"},
        {"metadata": {"a": "b"}},
    ],
    ids=lambda body: next(iter(body)),
)
def test_a_token_sends_nothing_but_a_message(node, body):
    token = mint(node, fresh(), user="ann")

    assert web.fetch(node, "POST", "/v1/tasks", {"input": "1", **body}, web.bearer(token)).status == 403


def test_a_token_cannot_name_its_keys_files(node, shared_rig):
    (file,) = node.cli("file", "put", shared_rig.write("private.txt", "another user's")).stdout.splitlines()

    assert refusal(say, node, mint(node, fresh()), json.loads(file)).code == "PERMISSION_DENIED"


def test_a_tokens_message_is_bounded(node):
    assert refusal(say, node, mint(node, fresh()), "x" * (256 << 10)).reason == "LIMIT_EXCEEDED"


def test_a_tokens_id_makes_a_message_safe_to_repeat_and_takes_no_other_tasks(node):
    token, taken = mint(node, fresh()), node.run(plan(), "1").task_id

    first, again = (say(node, token, "1", task_id=taken) for _ in range(2))

    assert first.task_id == again.task_id != taken
    assert node.api.GetTurn(task_id=taken, key=token).turn == first


def test_a_token_waits_for_a_turn_by_the_id_that_it_chose(node):
    token, gate = mint(node, fresh()), fresh("hold")
    turn = node.api.SubmitTurn(input_json=json.dumps(gate), task_id="m1", key=token).turn

    assert node.api.GetTurn(task_id="m1", wait={"nanos": 1_000_000}, key=token).turn.task_id == turn.task_id
    crew.open(gate)
    reply = web.fetch(node, "GET", "/v1/tasks/m1?wait=true", None, web.bearer(token))
    assert json.loads(reply.body)["output"] == f"re: {gate}"


def test_a_token_is_told_no_detail_of_a_failure_or_an_approval(node):
    failed = say(node, mint(node, fresh()), "fail")
    token = mint(node, fresh(), "careful")
    waiting = node.api.SubmitTurn(input_json='"1"', key=token).turn

    assert (failed.error.code, failed.error.message) == ("agent_error", "the turn failed")
    assert "a detail" in node.api.GetTurn(task_id=failed.task_id).turn.error.message
    assert waiting.awaits_approval
    assert "detail" not in str(waiting)
    yes = node.api.SubmitTurn(input_json='{"approved": true}', key=token)
    assert (yes.created, yes.answered, yes.turn.status) == (True, False, pb.TASK_STATUS_WAITING)
    assert node.api.GetTurn(task_id=waiting.task_id, key=token).turn.awaits_approval


def test_a_token_ends_with_its_time_or_its_key_and_cannot_be_edited(node):
    name, key = client_key(node)
    lasting, brief = mint(node, "mine", key=key), mint(node, fresh(), expires_in={"nanos": 50_000_000})
    signed = base64.urlsafe_b64decode(lasting[4:] + "==")
    edited = "rpc_" + base64.urlsafe_b64encode(signed.replace(b"mine", b"hers")).decode().rstrip("=")

    def status(token):
        return web.fetch(node, "GET", "/v1/tasks/none", None, web.bearer(token)).status

    assert [status(it) for it in (lasting, edited, "rpc_")] == [404, 401, 401]
    # A reply is cut off if its token expires meanwhile, so asking until it is refused would be a race.
    time.sleep(0.05)
    assert status(brief) == 401
    node.api.RevokeKey(name=name)
    assert status(lasting) == 401
    assert "30 days" in refusal(mint, node, "c", expires_in={"seconds": 31 * 86400}).message
    assert refusal(mint, node, "c", "absent").code == "NOT_FOUND"


def test_the_tokens_of_a_conversation_share_one_rate(node):
    id = fresh()
    for _ in range(30):
        node.api.ListTurns(key=mint(node, id))

    refused = refusal(lambda: [node.api.ListTurns(key=mint(node, id)) for _ in range(20)])

    assert "limits.token_requests_per_minute" in refused.message
    assert refused.retry_delay > 0
    assert say(node, mint(node, fresh()), "1").output_json == '"re: 1"'
