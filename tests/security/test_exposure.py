"""Where a server listens, and which web pages and host names can use it.

Every connection here goes to loopback, and nothing listens beyond it. Other names appear only in headers.
"""

import socket
import sys

import pytest
from harness.api import pb, refusal

from security import web
from security.cast import ADMIN_KEY, INSTANT, WITH_KEYS, create_key

pytestmark = pytest.mark.stores("sqlite")

FRIEND = "https://app.example.com"
SETTINGS = f'[server]\nallowed_origins = ["{FRIEND}"]\nallowed_hosts = ["ripieno.test"]\n'
SUBMIT = "/ripieno.v1.TaskService/SubmitTask"

SERVED, DENIED = ("OK", 200), ("PERMISSION_DENIED", 403)


@pytest.fixture(scope="module")
def provider(shared_rig):
    return shared_rig.provider()


@pytest.fixture(scope="module")
def keyless(shared_rig, provider):
    return shared_rig.server(SETTINGS + provider.config())


@pytest.fixture(scope="module")
def keyed(shared_rig, provider):
    return shared_rig.server(SETTINGS + provider.config(), db="keyed.db", env=WITH_KEYS)


def visit(server, **headers):
    """How a task over gRPC-Web and a model call over HTTP fare with these headers."""
    headers = {**web.bearer(server.key), **headers}
    submitted = web.grpc_web(server, SUBMIT, pb.SubmitTaskRequest(plan=INSTANT), headers)
    return submitted, web.chat(server, headers=headers).status


def preflight(server, path, origin, asked):
    headers = {"access-control-request-method": "POST", "access-control-request-headers": ",".join(asked)}
    return web.fetch(server, "OPTIONS", path, None, {"origin": origin, **headers})


def words(reply, header):
    return {word.strip().lower() for value in reply.headers.get_all(header, []) for word in value.split(",")}


@pytest.mark.parametrize("listen", ["0.0.0.0:0", "[::]:0"])
@pytest.mark.parametrize("env", [{}, {"RIPIENO_ADMIN_KEY": ""}], ids=["unset", "empty"])
def test_a_server_without_keys_will_not_listen_beyond_loopback(rig, listen, env):
    process = rig.server(listen=listen, env=env, start=False).launch()
    assert process.wait() == 2
    assert "listening" not in process.stdout
    assert "RIPIENO_ADMIN_KEY" in process.stderr
    assert "--insecure" in process.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a port of loopback leaves the wildcard's free")
@pytest.mark.parametrize("leave", [{"env": WITH_KEYS}, {"flags": ["--insecure"]}], ids=["keys", "insecure"])
def test_with_keys_or_insecure_a_server_may_listen_anywhere(rig, leave):
    # The port is taken, so the server gets as far as binding it, and the test opens nothing to the network.
    taken = rig.enter_context(socket.create_server(("127.0.0.1", 0)))
    address = f"0.0.0.0:{taken.getsockname()[1]}"
    process = rig.server(listen=address, start=False, **leave).launch()
    assert process.wait() == 2
    assert f"cannot listen on {address}: Address already in use" in process.stderr


def test_insecure_serves_grpc_under_any_name_and_still_refuses_web_pages(rig):
    server = rig.server(flags=["--insecure"])
    assert server.connect(options={"grpc.default_authority": "node.example"}).SubmitTask(plan=INSTANT).created
    assert visit(server, origin="https://evil.example") == DENIED
    assert visit(server, host="evil.example") == DENIED


def test_insecure_is_warned_of(rig):
    assert "--insecure" in rig.server(flags=["--insecure"]).logs


def test_a_server_without_keys_makes_none_and_logs_its_callers_as_anonymous(keyless):
    refused = refusal(create_key, keyless, "first", "admin")
    assert refused.code == "FAILED_PRECONDITION"
    assert "RIPIENO_ADMIN_KEY" in refused.message
    task = keyless.run(INSTANT, key="any key at all")
    assert task.owner == keyless.events(task.task_id)[0].actor == "anonymous"


@pytest.mark.parametrize("kind", ["keyless", "keyed"])
@pytest.mark.parametrize(
    "origin",
    [
        "https://evil.example",
        "null",
        "",
        "http://localhost:1",
        "http://127.0.0.1:1",
        "http://app.example.com",
        f"{FRIEND}:8443",
        f"{FRIEND}.evil.example",
    ],
)
def test_a_page_from_another_origin_can_do_nothing(request, keyless, keyed, provider, kind, origin):
    server = request.getfixturevalue(kind)
    log, calls = server.audit(), len(provider.calls)

    assert visit(server, origin=origin) == DENIED
    # A form or a `no-cors` fetch sends this type without a preflight.
    reply = web.chat(server, server.key, {"origin": origin, "content-type": "text/plain"})
    assert (reply.status, reply.code) == (403, "permission_denied")
    assert b"allowed_origins" in reply.body
    for answer in [reply, preflight(server, SUBMIT, origin, web.GRPC_WEB)]:
        assert "access-control-allow-origin" not in answer.headers

    assert (server.audit(), len(provider.calls)) == (log, calls)


def test_no_origin_is_allowed_by_default(rig):
    assert visit(rig.server(), origin=FRIEND) == DENIED


def test_the_servers_own_origin_and_an_allowed_one_are_served(keyless, keyed):
    for server in [keyless, keyed]:
        assert visit(server, origin=server.url) == visit(server, origin=FRIEND) == SERVED


@pytest.mark.parametrize(
    ("path", "asked"),
    [
        (SUBMIT, {"authorization", "content-type", "x-grpc-web", "grpc-timeout", "x-user-agent"}),
        ("/v1/messages", {"x-api-key", "content-type", "anthropic-version"}),
    ],
)
def test_a_preflight_from_an_allowed_origin_passes_without_a_key(keyed, path, asked):
    reply = preflight(keyed, path, FRIEND, asked)
    assert reply.status in {200, 204}
    assert reply.headers["access-control-allow-origin"] == FRIEND
    assert asked <= words(reply, "access-control-allow-headers")
    assert words(reply, "access-control-allow-methods") & {"post", "*"}
    assert "access-control-allow-credentials" not in reply.headers


def test_an_allowed_origin_still_needs_a_key_and_can_read_why(keyed):
    body = web.frame(pb.SubmitTaskRequest(plan=INSTANT))
    reply = web.fetch(keyed, "POST", SUBMIT, body, {**web.GRPC_WEB, "origin": FRIEND})
    assert reply.headers["grpc-status"] == "16"
    assert reply.headers["access-control-allow-origin"] == FRIEND
    needed = {"grpc-status", "grpc-message", "grpc-status-details-bin"}
    exposed = words(reply, "access-control-expose-headers")
    assert needed <= exposed or "*" in exposed


@pytest.mark.parametrize(
    "name",
    ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example", "x.ripieno.test", "notlocalhost"],
)
def test_a_page_under_a_rebound_host_name_can_do_nothing(keyless, name):
    host = f"{name}:{keyless.port}"
    log = keyless.audit()

    # To the browser such a page is of the server's own origin, and its GET has no `Origin` at all.
    assert visit(keyless, host=host, origin=f"http://{host}") == DENIED
    reply = web.fetch(keyless, "GET", "/v1/models", None, {"host": host, "x-forwarded-host": "localhost"})
    assert reply.status == 403
    assert b"allowed_hosts" in reply.body
    over_http2 = keyless.connect(options={"grpc.default_authority": host})
    assert refusal(over_http2.SubmitTask, plan=INSTANT).code == "PERMISSION_DENIED"

    assert keyless.audit() == log


@pytest.mark.parametrize("name", ["localhost", "LOCALHOST", "127.0.0.1", "[::1]", "ripieno.test"])
def test_loopbacks_names_and_allowed_hosts_are_served_on_any_port(keyless, name):
    assert visit(keyless, host=name) == visit(keyless, host=f"{name}:8080") == SERVED
    assert (
        keyless.connect(options={"grpc.default_authority": f"{name}:8080"}).SubmitTask(plan=INSTANT).created
    )


def test_a_server_with_keys_answers_under_any_host_name_to_those_who_have_one(keyed):
    assert visit(keyed, host="anything.example") == SERVED
    assert visit(keyed, host="anything.example", authorization="") == ("UNAUTHENTICATED", 401)


def test_a_key_in_a_cookie_or_in_the_url_counts_for_nothing(keyed):
    path = f"/v1/models?key={ADMIN_KEY}&api_key={ADMIN_KEY}&access_token={ADMIN_KEY}"
    assert web.fetch(keyed, "GET", path, None, {"cookie": f"key={ADMIN_KEY}"}).status == 401
