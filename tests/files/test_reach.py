"""A reference gives no right: only a task's readers and its running attempts reach its files."""

import json
from types import SimpleNamespace

import pytest
from harness.api import pb, refusal
from security import web
from security.cast import ENDLESS, WITH_KEYS, create_key

from files.helpers import MIB, PASS_ON, get, is_missing, noise, put

ECHO = "steps: {a: {agent: echo, input: '${{ input }}'}}"


@pytest.fixture(scope="module")
def world(shared_rig):
    """A server with keys, and a file that a task of Ann's holds."""
    server = shared_rig.server(env=WITH_KEYS)
    roles = {"ann": "client", "bob": "client", "viewer": "viewer", "approver": "approver"}
    keys = {name: create_key(server, name, role) for name, role in roles.items()}
    secret = put(server, b"Ann's secret", key=keys["ann"])
    task = server.run(PASS_ON, secret, key=keys["ann"]).task_id
    worker = shared_rig.raw_worker(server)
    return SimpleNamespace(server=server, worker=worker, secret=secret, task=task, **keys)


def test_a_tasks_readers_read_its_files_and_an_upload_is_its_keys_alone(world):
    server = world.server
    upload = put(server, b"not yet given", key=world.ann)

    for key in (world.ann, world.viewer, world.approver, server.key):
        assert get(server, world.secret, key=key) == b"Ann's secret"
    assert is_missing(server, world.secret, key=world.bob)
    assert get(server, upload, key=world.ann) == b"not yet given"
    assert all(is_missing(server, upload, key=key) for key in (world.bob, world.viewer, server.key))


def test_another_keys_file_is_refused_like_one_that_does_not_exist(world):
    server, made_up = world.server, {"$file": "file_" + "0" * 32}
    own = server.submit(ENDLESS, key=world.bob)
    done = server.run(PASS_ON, key=world.bob).task_id

    def refusals(file):
        text = json.dumps([file])
        write = pb.PutMemoryRequest(place={"task_id": own}, key="k", value_json=text)
        refused = [
            refusal(server.submit, PASS_ON, {"deep": [file]}, key=world.bob),
            refusal(server.api.PutMemory, write, key=world.bob),
            refusal(server.api.ForkTask, task_id=done, step="a", output_json=text, key=world.bob),
        ]
        return {(each.reason, each.message.replace(file["$file"], "ID")) for each in refused}

    [(reason, _)] = refusals(world.secret) | refusals(made_up)
    assert reason == "INVALID_INPUT"


def test_a_key_named_file_that_holds_no_id_is_plain_data(world):
    assert world.server.output(PASS_ON, {"$file": "notes.txt"}, key=world.bob) == {"$file": "notes.txt"}


def test_a_reference_that_a_plan_makes_up_reaches_nothing_even_if_an_approver_passes_it_on(world):
    server = world.server
    forged = {"$file": "${{ input }}"}
    steps = {"ask": {"approval": "Fine?", "input": forged}, "a": {"agent": "echo", "after": ["ask"]}}
    task = server.submit({"steps": steps}, world.secret["$file"], key=world.bob)
    answer = {"task_id": task, "step": "ask", "approved": True, "key": world.approver}

    assert refusal(server.api.DecideApproval, **answer, value_json=json.dumps(world.secret)).reason == (
        "INVALID_INPUT"
    )
    attached = put(server, b"signed", key=world.approver)
    server.api.DecideApproval(**answer, value_json=json.dumps(attached))
    attempt = world.worker.take()

    assert is_missing(server, world.secret, key=attempt.api_key)
    assert is_missing(server, world.secret, key=world.bob)
    assert get(server, attached, key=attempt.api_key) == get(server, attached, key=world.bob) == b"signed"
    world.worker.succeed(attempt)


def test_an_attempt_reaches_its_own_tasks_files_and_only_while_it_runs(world):
    server, given = world.server, put(world.server, b"given", key=world.ann)
    server.submit(ECHO, given, key=world.ann)
    attempt = world.worker.take()
    key = attempt.api_key

    assert get(server, given, key=key) == b"given"
    assert is_missing(server, world.secret, key=key)
    upload = server.api.WriteFile(data=noise(MIB), key=key).upload_id
    rest = {"upload_id": upload, "offset": MIB, "last": True}
    assert refusal(server.api.WriteFile, **rest, key=world.ann).code == "NOT_FOUND"
    world.worker.succeed(attempt)

    assert refusal(get, server, given, key=key).reason == "STALE_ATTEMPT"
    assert refusal(server.api.WriteFile, **rest, key=key).reason == "STALE_ATTEMPT"


def test_knowing_a_files_hash_does_not_fetch_it(world):
    sha256 = world.server.api.ReadFile(file_id=world.secret["$file"]).file.sha256

    assert "SHA-256" in refusal(world.server.api.WriteFile, sha256=sha256, last=True, key=world.bob).message


def test_files_offered_with_a_refused_submission_stay_out_of_the_task_that_has_the_id(world):
    server, file = world.server, put(world.server, b"offered", key=world.ann)
    unknown_model = "agents: {p: {model: absent, prompt: Hi}}\nsteps: {a: {agent: p}}"
    assert "absent" in refusal(server.submit, unknown_model, file, task_id="taken", key=world.ann).message
    server.submit(ECHO, task_id="taken", key=world.bob)
    attempt = world.worker.take()

    assert refusal(server.submit, ECHO, file, task_id="taken", key=world.ann).code == "ALREADY_EXISTS"
    assert is_missing(server, file, key=attempt.api_key) and is_missing(server, file, key=world.bob)
    assert get(server, file, key=world.ann) == b"offered"
    world.worker.succeed(attempt)


def test_a_cache_hit_brings_the_outputs_file_and_no_other(world):
    server, plan = world.server, "steps: {a: {agent: echo, cache: 1h}, b: {agent: echo, after: [a]}}"
    server.submit(plan, key=world.ann)
    attempt = world.worker.take()
    shown, private = (put(server, content, key=attempt.api_key) for content in (b"shown", b"private"))
    world.worker.succeed(attempt, shown)
    world.worker.succeed(world.worker.take())

    server.submit(plan, key=world.ann)
    attempt = world.worker.take()

    assert attempt.step == "b" and get(server, shown, key=attempt.api_key) == b"shown"
    assert is_missing(server, private, key=attempt.api_key)
    world.worker.succeed(attempt)


def test_a_signal_and_an_answer_give_their_files_but_a_signal_without_a_key_gives_none(world):
    server = world.server
    task = server.submit("steps: {a: {agent: echo}, q: {question: Which?}}", key=world.ann)
    attempt = world.worker.take()
    signalled, posted, answered, keyless = (put(server, bytes([n]), key=world.ann) for n in range(4))

    signal = {"task_id": task, "name": "go", "key": world.ann}
    server.api.SignalTask(**signal, value_json=json.dumps(signalled))
    web.fetch(server, "POST", f"/v1/tasks/{task}/signals/go", posted, web.bearer(world.ann))
    server.api.AnswerQuestion(task_id=task, value_json=json.dumps(answered), key=world.ann)
    path = server.api.GetSignalUrl(name="go", key=attempt.api_key).path
    assert web.fetch(server, "POST", path, keyless).status == 200

    read = [get(server, file, key=attempt.api_key) for file in (signalled, posted, answered)]
    assert read == [b"\0", b"\1", b"\2"] and is_missing(server, keyless, key=attempt.api_key)
    world.worker.succeed(attempt)


def test_knowledge_that_no_task_writes_cannot_hold_a_file(world):
    write = pb.PutMemoryRequest(place={"space": "lore"}, key="k", value_json=json.dumps(world.secret))

    assert "belongs to a task" in refusal(world.server.api.PutMemory, write).message
