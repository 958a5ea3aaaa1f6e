"""TLS and client certificates, from gRPC, HTTP/1.1, the command line and both SDKs."""

import http.client
import socket
import ssl
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest
import trustme
from harness.api import pb, refusal
from harness.waiting import PATIENCE

import ripieno
from security import web
from security.cast import INSTANT, WITH_KEYS, one_step

pytestmark = pytest.mark.stores("sqlite")

BROKEN_CONNECTION = (ssl.SSLError, ConnectionError, http.client.HTTPException)
LONG_AGO = {"not_before": datetime(2001, 1, 1), "not_after": datetime(2002, 1, 1)}


@dataclass
class Identity:
    """The files with which one side meets the other: whom it trusts, and its own certificate."""

    ca: Path | None
    cert: Path | None = None
    key: Path | None = None

    @property
    def env(self):
        return {"RIPIENO_TLS_CA": self.ca, "RIPIENO_TLS_CERT": self.cert, "RIPIENO_TLS_KEY": self.key}

    @property
    def credentials(self):
        files = [self.ca, self.key, self.cert]
        return grpc.ssl_channel_credentials(*(file and file.read_bytes() for file in files))

    @property
    def context(self):
        context = ssl.create_default_context(cafile=self.ca)
        if self.cert:
            context.load_cert_chain(self.cert, self.key)
        return context

    def config(self, *, mutual=False):
        client_ca = f', client_ca = "{self.ca}"' if mutual else ""
        return f'[server]\ntls = {{ cert = "{self.cert}", key = "{self.key}"{client_ca} }}\n'


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pki")
    ours, theirs = trustme.CA(), trustme.CA()
    ours.cert_pem.write_to_path(folder / "ours.pem")
    theirs.cert_pem.write_to_path(folder / "theirs.pem")

    def identity(name, issuer, subject, **validity):
        leaf = issuer.issue_cert(subject, **validity)
        (folder / f"{name}.pem").write_bytes(b"".join(pem.bytes() for pem in leaf.cert_chain_pems))
        leaf.private_key_pem.write_to_path(folder / f"{name}.key")
        return Identity(folder / "ours.pem", folder / f"{name}.pem", folder / f"{name}.key")

    return SimpleNamespace(
        server=identity("server", ours.create_child_ca(), "127.0.0.1"),
        misnamed=identity("misnamed", ours, "other.test"),
        expired=identity("expired", ours, "127.0.0.1", **LONG_AGO),
        member=identity("member", ours, "member.test"),
        outsider=identity("outsider", theirs, "member.test"),
        anonymous=Identity(folder / "ours.pem"),
        trusts_another=Identity(folder / "theirs.pem"),
        trusts_the_system=Identity(None),
    )


@pytest.fixture(scope="module")
def plain(shared_rig, pki):
    """A server that asks for no client certificate."""
    config = pki.server.config() + shared_rig.provider().config()
    return shared_rig.server(config, env=WITH_KEYS, credentials=pki.anonymous.credentials)


@pytest.fixture(scope="module")
def mutual(shared_rig, pki):
    config = pki.server.config(mutual=True) + shared_rig.provider().config()
    return shared_rig.server(config, db="mutual.db", env=WITH_KEYS, credentials=pki.member.credentials)


def sdk(server, identity, **options):
    files = {"tls_ca": identity.ca, "tls_cert": identity.cert, "tls_key": identity.key}
    return ripieno.Client(server.url, key=server.key, **files, **options)


def assert_no_client_gets_through(server, identity):
    assert (
        refusal(server.connect(server.key, credentials=identity.credentials).ListTasks).code == "UNAVAILABLE"
    )
    with pytest.raises(BROKEN_CONNECTION):
        web.fetch(server, "GET", "/healthz", tls=identity.context)
    with sdk(server, identity, retry_for=0) as client, pytest.raises(ripieno.Unavailable):
        client.run(one_step(value=1))
    return server.cli("task", "list", env=identity.env, code=3).stderr


@pytest.mark.parametrize(("kind", "who"), [("plain", "anonymous"), ("mutual", "member")])
def test_every_protocol_and_client_works_over_tls(request, shared_rig, pki, kind, who):
    server, identity = request.getfixturevalue(kind), getattr(pki, who)
    assert server.url.startswith("https://")
    key = web.bearer(server.key)
    submission = pb.SubmitTaskRequest(plan=INSTANT)
    assert (
        web.grpc_web(server, "/ripieno.v1.TaskService/SubmitTask", submission, key, identity.context) == "OK"
    )
    assert (
        web.fetch(server, "POST", "/v1/chat/completions", web.CHAT_BODY, key, identity.context).status == 200
    )

    for language in ["python", "go"]:
        shared_rig.worker(server, [language], language=language, env=identity.env)
    shared_rig.background_cli(server, "agent", "exec", "shell", "--", "cat", env=identity.env)
    with sdk(server, identity) as client:
        assert client.run(one_step(agent="shell", input="你好"), timeout=PATIENCE) == {"a": "你好"}
    for agent in ["python", "go"]:
        called = server.cli("agent", "call", agent, "--input", '{"chat": {}}', env=identity.env)
        assert called.stdout.strip() == '"ok"'


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=lambda v: v.name)
@pytest.mark.parametrize("protocol", ["h2", "http/1.1"])
def test_the_server_agrees_on_either_http_in_either_tls(plain, pki, version, protocol):
    context = pki.anonymous.context
    context.minimum_version = context.maximum_version = version
    context.set_alpn_protocols([protocol])
    with (
        socket.create_connection(("127.0.0.1", plain.port), PATIENCE) as raw,
        context.wrap_socket(raw, server_hostname="127.0.0.1") as connection,
    ):
        assert connection.selected_alpn_protocol() == protocol


def test_a_tls_port_serves_nothing_in_the_clear(plain):
    assert refusal(plain.connect(plain.key, credentials=None).ListTasks).code == "UNAVAILABLE"
    with pytest.raises(BROKEN_CONNECTION):
        web.fetch(plain, "GET", "/healthz")
    plain.cli("task", "list", env={"RIPIENO_SERVER": f"http://{plain.address}"}, code=3)


def test_clients_told_to_use_tls_never_fall_back_to_the_clear(rig, pki):
    server = rig.server()
    server.url = f"https://{server.address}"
    with sdk(server, pki.anonymous, retry_for=0) as client, pytest.raises(ripieno.Unavailable):
        client.run(one_step(value=1))
    server.cli("run", rig.write("plan.yaml", INSTANT), env=pki.anonymous.env, code=3)
    assert not server.api.ListTasks().tasks


@pytest.mark.parametrize("who", ["trusts_another", "trusts_the_system"])
def test_clients_refuse_a_server_from_an_authority_that_they_do_not_trust(plain, pki, who):
    assert "certificate" in assert_no_client_gets_through(plain, getattr(pki, who))


@pytest.mark.parametrize("flaw", ["misnamed", "expired"])
def test_clients_refuse_a_flawed_certificate_from_their_own_authority(rig, pki, flaw):
    server = rig.server(getattr(pki, flaw).config())
    assert "certificate" in assert_no_client_gets_through(server, pki.anonymous)


@pytest.mark.parametrize("who", ["anonymous", "outsider", "expired"])
def test_with_client_ca_a_client_needs_a_valid_certificate_from_it(mutual, pki, who):
    assert_no_client_gets_through(mutual, getattr(pki, who))
    assert mutual.output(INSTANT) == {"a": 1}


def test_a_client_certificate_is_no_substitute_for_a_key(mutual):
    assert refusal(mutual.connect().ListTasks).code == "UNAUTHENTICATED"


def test_handshakes_that_never_end_hold_up_nobody(shared_rig, plain):
    for _ in range(50):
        stalled = shared_rig.enter_context(socket.create_connection(("127.0.0.1", plain.port), PATIENCE))
        stalled.sendall(b"\x16\x03\x01\x02\x00")
    assert plain.connect(plain.key).SubmitTask(plan=INSTANT, timeout=5).created


def test_paths_to_certificates_are_relative_to_the_config(rig, pki):
    config = pki.server.cert.with_name("relative.toml")
    config.write_text('[server]\ntls = { cert = "server.pem", key = "server.key" }\n')
    server = rig.server(flags=["--config", config], credentials=pki.anonymous.credentials)
    assert server.output(INSTANT) == {"a": 1}


@pytest.mark.parametrize(
    "mistake", ["no such cert", "key as cert", "cert as key", "another's key", "empty ca"]
)
def test_unusable_tls_files_stop_the_server_and_are_named(rig, pki, mistake):
    good, empty = pki.server, rig.write("empty.pem", "")
    identity, culprit = {
        "no such cert": (Identity(good.ca, Path("missing.pem"), good.key), "missing.pem"),
        "key as cert": (Identity(good.ca, pki.member.key, good.key), "member.key"),
        "cert as key": (Identity(good.ca, good.cert, pki.member.cert), "member.pem"),
        "another's key": (Identity(good.ca, good.cert, pki.member.key), "member.key"),
        "empty ca": (Identity(empty, good.cert, good.key), "empty.pem"),
    }[mistake]
    process = rig.server(identity.config(mutual=True), start=False).launch()
    assert process.wait() == 2
    assert culprit in process.stderr
    assert pki.member.key.read_text().splitlines()[1] not in process.stderr
