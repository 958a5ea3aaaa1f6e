"""Planted secrets turn up in no log, event, error or database file."""

import base64
import json
import secrets
import sys
from pathlib import Path

import pytest
from harness.api import refusal
from harness.compressed import decompressed
from harness.environment import CLOSED_ADDRESS
from harness.provider import Answer
from harness.waiting import until

from security import web
from security.cast import CONVERSATION, HELLO, INSTANT, begin_attempt, both_apis, create_key, one_step

VERBOSE = {"RIPIENO_LOG": "trace"}


def plant():
    return secrets.token_hex(20)


def leaks(planted, places):
    """The names of each secret and place where the secret's end occurs: as text, in hex, or decoded."""
    found = []
    for name, secret in planted.items():
        end = secret[-20:].encode()
        forms = [end, end.hex().encode(), base64.b64encode(secret.encode())[-28:-4]]
        if all(character in "0123456789abcdef" for character in secret[-20:]):
            forms.append(bytes.fromhex(secret[-20:]))
        for place, content in places.items():
            data = content if isinstance(content, bytes) else str(content).encode()
            found += [(name, place)] if any(form in data for form in forms) else []
    return found


def database_files(store):
    if store.kind == "sqlite":
        files = store.path.parent.glob(f"{store.path.name}*")
    else:
        store.sql("CHECKPOINT")
        ((data, oid),) = store.sql(
            "SELECT current_setting('data_directory'), oid FROM pg_database WHERE datname = ?", store.database
        )
        files = Path(data, "base", str(oid)).iterdir()
    return b"".join(file.read_bytes() for file in files)


def echoing(status, **more):
    """A provider that quotes the key that it was sent, as some do when they refuse one."""

    def answer(call):
        key = call.headers.get("x-api-key") or call.headers["authorization"]
        return Answer(f"Incorrect API key provided: {key}", status=status, headers={"x-echo": key}, **more)

    return answer


def echoing_in_a_stream(call):
    error = {"type": "error", "error": {"type": "api_error", "message": echoing(200)(call).text}}
    return Answer(raw=[f"event: error\ndata: {json.dumps(error)}\n\n".encode()])


def echoing_in_a_page(call):
    return Answer(status=502, raw=[f"<html>{echoing(502)(call).text}</html>".encode()])


def call_models(server, key):
    """What the caller gets from each way of calling a model, refusals included."""
    seen = []
    for path, model in [("/v1/chat/completions", "small"), ("/v1/messages", "claude")]:
        for stream in [False, True]:
            body = {"model": model, "messages": HELLO, "max_tokens": 8, "stream": stream}
            reply = web.fetch(server, "POST", path, body, web.bearer(key))
            seen += [reply.headers.items(), reply.body]
        seen.append(server.api.Chat(conversation={**CONVERSATION, "model": model}, key=key, future=True))
        seen[-1] = seen[-1].exception() or seen[-1].result()
    return str(seen)


def test_no_secret_is_in_any_log_event_reply_or_database_file(rig, provider):
    planted = {"admin key": plant(), "provider key": f"sk-{plant()}", "wrong key": plant()}
    if rig.store.kind == "postgres":
        planted["database password"] = rig.store.postgres.password
    env = {"RIPIENO_ADMIN_KEY": planted["admin key"], "PROVIDER_KEY": planted["provider key"], **VERBOSE}
    config = both_apis(provider, provider_keys='api_key_env = "PROVIDER_KEY"\nretries = 0')
    server = rig.server(config, env=env)
    planted["client key"] = create_key(server, "ada", "client")
    planted["worker key"] = create_key(server, "fleet", "worker", agents=["echo"])
    worker, assignment = begin_attempt(rig, server, key=planted["worker key"])
    planted["attempt key"] = assignment.api_key

    places = {}
    answers = [echoing(400), echoing(401), echoing(500), echoing_in_a_stream, echoing_in_a_page]
    for number, answer in enumerate(answers):
        for who in ["client key", "attempt key"]:
            # Successes in between keep the server from pausing the provider.
            provider.answer = Answer()
            places[f"reply {number} to the {who}"] = call_models(server, planted[who])
            provider.answer = answer
            places[f"refusal {number} to the {who}"] = call_models(server, planted[who])
    assert "Incorrect API key provided" in places["refusal 0 to the client key"]

    marker = plant()
    worker.succeed(assignment, marker)
    server.api.RevokeKey(name="ada")
    for who in ["wrong key", "client key", "worker key", "attempt key"]:
        places[f"denial of the {who}"] = [
            refusal(server.api.ListKeys, key=planted[who]),
            web.chat(server, planted[who]).body,
            server.cli("key", "list", env={"RIPIENO_KEY": planted[who], **VERBOSE}, code=3),
        ]
    for command in [["serve"], ["run"], []]:
        places[f"help of {command}"] = server.cli(
            *command, "--help", env={**env, "RIPIENO_DB": rig.store.url}
        )
    places["events"] = server.events(assignment.message.task_id)
    places["audit"] = server.audit()
    places["listings"] = [server.api.ListKeys(), server.api.ListAgents(), server.api.ListBudgets()]
    places["compressed rows"] = decompressed(rig.store)
    places["live database"] = database_files(rig.store)
    assert server.terminate() == 0
    places["closed database"] = database_files(rig.store)
    places["log"] = server.logs + server.process.stdout
    places["what the provider got"] = [(call.headers, call.raw) for call in provider.calls]

    assert leaks(planted, places) == [("provider key", "what the provider got")]
    # The same search finds what is meant to be kept, and shows that users' content is not logged.
    kept = {place for _, place in leaks({"output": marker}, places)}
    assert kept == {"events", "audit", "compressed rows", "live database", "closed database"}


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("trouble", ["wrong password", "no database", "no server", "bad port", "bad option"])
def test_a_database_that_cannot_be_opened_is_reported_without_its_password(rig, trouble):
    postgres = rig.store.postgres
    password = plant() if trouble == "wrong password" else postgres.password
    url = {
        "wrong password": rig.store.url.replace(postgres.password, password),
        "no database": postgres.url("missing"),
        "no server": postgres.url(address=CLOSED_ADDRESS),
        "bad port": postgres.url(address="127.0.0.1:port"),
        "bad option": f"{rig.store.url}?sslmod=require",
    }[trouble]
    process = rig.server(db="", env={"RIPIENO_DB": url, **VERBOSE}, start=False).launch()
    assert process.wait() != 0
    assert process.stderr
    assert leaks({"password": password}, {"output": process.stdout + process.stderr}) == []


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    "config",
    [
        '[providers.a]\nbase_url = "http://ADDRESS/v1"\napi_key = "SECRET"',
        '[providers.a]\nbase_url = "http://ADDRESS/v1"\napi_key_env = "sk-SECRET"',
        '[server]\ndb = "postgres://user:SECRET@ADDRESS/db"\nlease = "soon"',
        '[server]\ndb = "postgres://user:SECRET@ADDRESS/db',
    ],
    ids=["a key in the file", "a key for its variable", "a password nearby", "a password on the line"],
)
def test_a_mistake_in_the_config_is_reported_without_the_secrets_in_it(rig, config):
    secret = plant()
    process = rig.server(
        config.replace("SECRET", secret).replace("ADDRESS", CLOSED_ADDRESS), start=False
    ).launch()
    assert process.wait() == 2
    assert "ripieno.toml" in process.stderr
    assert leaks({"secret": secret}, {"output": process.stderr}) == []


@pytest.mark.stores("sqlite")
def test_an_unreachable_provider_is_reported_without_the_password_in_its_url(rig):
    password = plant()
    provider = f'[providers.a]\nbase_url = "http://user:{password}@{CLOSED_ADDRESS}/v1"\nretries = 0\n'
    server = rig.server(provider + '[models.small]\nprovider = "a"', env=VERBOSE)
    reply = web.chat(server)
    assert reply.code == "provider_error"
    assert leaks({"password": password}, {"reply": reply, "log": server.logs, "audit": server.audit()}) == []


@pytest.mark.stores("sqlite")
def test_a_program_run_as_an_agent_gets_its_attempts_key_and_no_other(rig):
    planted = {"admin key": plant()}
    server = rig.server(env={"RIPIENO_ADMIN_KEY": planted["admin key"]})
    planted["worker key"] = create_key(server, "fleet", "worker", agents=["show"])
    script = "import json, os; print(json.dumps({k: v for k, v in os.environ.items() if 'RIPIENO' in k}))"
    command = ["agent", "exec", "show", "--", sys.executable, "-c", script]
    rig.background_cli(server, *command, env={**server.env, "RIPIENO_KEY": planted["worker key"]})
    until(lambda: "show" in server.agents())

    environment = server.output(one_step(agent="show"))["a"]
    assert environment["RIPIENO_API_KEY"]
    assert leaks(planted, {"environment": environment}) == []


@pytest.mark.stores("sqlite")
def test_only_its_owner_can_read_a_new_database_or_its_backup(rig):
    server = rig.server(umask=0o022)
    server.run(INSTANT)
    backup = rig.store.path.with_suffix(".db.copy")
    server.cli("db", "backup", backup, "--db", rig.store.path)
    files = [file for file in rig.directory.glob("ripieno.db*") if file.stat().st_size]
    assert {rig.store.path, backup} <= set(files)
    assert [file.name for file in files if file.stat().st_mode & 0o077] == []
