"""Workers behind a real nginx, set up as docs/security.md says, and behind a proxy that polices pings."""

import grp
import os
import re
import socket
from types import SimpleNamespace

import pytest
from harness.api import Api, refusal
from harness.environment import ROOT, free_port
from harness.tools import tool
from harness.waiting import until

from security import web
from security.cast import ENDLESS, WITH_KEYS, one_step
from security.relay import Relay

pytestmark = pytest.mark.stores("sqlite")

# nginx cuts a stream that is silent for a minute, here 3 s. This lease gives a heartbeat each second,
# and workers, which give up after three, are then as patient as nginx.
LEASE = '[server]\nlease = "4s"\n'
NGINX = """
daemon off;
master_process off;
{user}
pid nginx.pid;
error_log stderr;
events {{}}
http {{
    access_log access.log;
    {temporary_paths}
    grpc_read_timeout 3s;
    grpc_send_timeout 3s;
    client_body_timeout 3s;
    server {{
        listen 127.0.0.1:{port} http2;
        listen 127.0.0.1:{http_port};
        {locations}
    }}
}}
"""


@pytest.fixture(scope="module")
def server(shared_rig):
    return shared_rig.server(LEASE + shared_rig.provider().config(), env=WITH_KEYS)


@pytest.fixture(scope="module")
def nginx(shared_rig, server):
    (documented,) = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/security.md").read_text(), re.S)
    port, http_port = free_port(), free_port()
    kinds = ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"]
    config = NGINX.format(
        temporary_paths=" ".join(f"{kind}_temp_path {kind};" for kind in kinds),
        # Only root has nginx change its user, by default to a group that not every system has.
        user=f"user root {grp.getgrgid(0).gr_name};" if os.getuid() == 0 else "",
        port=port,
        http_port=http_port,
        locations=documented.replace("127.0.0.1:7717", server.address),
    )
    path = shared_rig.write("nginx.conf", config)
    process = shared_rig.process(tool("nginx"), "-p", path.parent, "-c", path, "-e", "stderr")

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    process.until(listening, "nginx to listen")
    return SimpleNamespace(address=f"127.0.0.1:{port}", port=http_port, log=path.with_name("access.log"))


def start_workers(rig, server, proxy, prefix):
    """One of each kind behind `proxy`. Returns their agents' names."""
    names = [f"{prefix}-{kind}" for kind in ["python", "go", "shell"]]
    for name, language in zip(names, ["python", "go"], strict=False):
        rig.worker(server, [name], language=language, address=proxy.address, wait=False)
    rig.background_cli(server, "agent", "exec", names[2], "--", "cat", env={"RIPIENO_SERVER": proxy.address})
    return names


def test_idle_workers_keep_their_first_stream_behind_either_proxy(rig, server, nginx):
    relay = rig.enter_context(Relay(server))
    names = start_workers(rig, server, nginx, "nginx") + start_workers(rig, server, relay, "relay")
    until(lambda: server.agents().keys() >= set(names))
    connected = {name: list(server.agents()[name].workers) for name in names}

    # nginx itself tells the time: each of these streams ends when it has been silent for too long.
    with Api(nginx.address, server.key) as api:
        for _ in range(2):
            cut = refusal(api.RunTask, plan=ENDLESS)
            assert (cut.code, cut.reason) == ("UNAVAILABLE", None)

    assert {name: list(server.agents()[name].workers) for name in names} == connected
    assert [call.ended for call in relay.calls if call.method.endswith("/Connect")] == [None] * 3
    ended = nginx.log.read_text()
    assert "/RunTask" in ended
    assert "/Connect" not in ended
    for name in names:
        assert server.output(one_step(agent=name, input="你好", retries=0)) == {"a": "你好"}


def test_large_payloads_keys_and_model_streams_pass_through_nginx(rig, server, nginx):
    rig.worker(server, address=nginx.address)
    large = "x" * (2 << 20)
    plan = rig.write("plan.json", '{"name": "t", "steps": {"a": {"agent": "echo", "input": "${{ input }}"}}}')
    done = server.cli("run", plan, "--input", "-", stdin=f'"{large}"', env={"RIPIENO_SERVER": nginx.address})
    assert large in done.stdout

    assert web.chat(nginx, server.key, stream=True).body.rstrip().endswith(b"data: [DONE]")
    assert web.chat(nginx).status == 401
    with Api(nginx.address) as api:
        assert refusal(api.ListTasks).reason == "UNAUTHENTICATED"
