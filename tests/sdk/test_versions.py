"""An SDK and a server that do not fit say so, with both versions, before anything else is sent."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import tomllib
from harness.environment import ROOT
from harness.process import cli
from harness.workers import LANGUAGES, Worker

from ripieno import AsyncClient, Client, FailedPrecondition
from ripieno._versions import VERSION

pytestmark = pytest.mark.stores("sqlite")

HEALTH = "/grpc.health.v1.Health/Check"
PROBES = {HEALTH, "/ripieno.v1.ConversationService/GetTurn"}
FIRST_RELEASE = (grpc.StatusCode.NOT_FOUND, "no such service")
REFUSAL = (grpc.StatusCode.FAILED_PRECONDITION, "the words of a later server")
MISFITS = pytest.mark.parametrize(
    ("answer", "message"),
    [
        (FIRST_RELEASE, f"the SDK is version {VERSION} and the server is 0.1.0; upgrade the server"),
        (REFUSAL, REFUSAL[1]),
    ],
    ids=["first release", "later release"],
)


class OtherServer(grpc.GenericRpcHandler):
    """Ends a health check with `answer`, knows no other service, and keeps the names of the methods."""

    def __init__(self, rig, answer):
        self.answer, self.methods = answer, []
        server = grpc.server(ThreadPoolExecutor(1), [self])
        self.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        rig.callback(server.stop, None)

    def service(self, details):
        self.methods.append(details.method)
        unknown = (grpc.StatusCode.UNIMPLEMENTED, "ripieno has no such service")
        answer = self.answer if details.method == HEALTH else unknown
        return grpc.unary_unary_rpc_method_handler(lambda _, context: context.abort(*answer))


def test_every_package_has_the_servers_version(tmp_path):
    versions = {
        "server": cli("--version", cwd=tmp_path).stdout.split()[1],
        "wheel": tomllib.loads((ROOT / "clients/python/pyproject.toml").read_text())["project"]["version"],
        "go": re.search('sdkVersion = "(.*)"', (ROOT / "clients/go/version.go").read_text())[1],
        "typescript": json.loads((ROOT / "clients/typescript/package.json").read_text())["version"],
    }

    assert versions == dict.fromkeys(versions, VERSION)


def test_the_server_refuses_a_newer_sdk_and_accepts_an_older_one(server):
    def ask(version):
        service = f"ripieno.sdk/{version}".encode()
        with grpc.insecure_channel(server.address) as channel:
            try:
                channel.unary_unary(HEALTH)(b"\n" + bytes([len(service)]) + service)
            except grpc.RpcError as error:
                return error.code().name, error.details()

    major, minor, _ = VERSION.split(".")
    assert [ask("0.1.0"), ask(VERSION), ask(f"{major}.{minor}.99")] == [None] * 3
    for version, remedy in [(f"{major}.{int(minor) + 10}.0", "the server"), ("0.0.1", "the SDK")]:
        code, message = ask(version)
        assert code == "FAILED_PRECONDITION"
        assert f"the SDK is version {version} and the server is {VERSION}; upgrade {remedy} to" in message
    assert ask("latest")[0] == "INVALID_ARGUMENT"


@MISFITS
def test_a_python_client_submits_nothing(rig, answer, message):
    other, plan = OtherServer(rig, answer), {"steps": {"a": {"value": 1}}}

    async def run_async():
        async with AsyncClient(other.address) as client:
            await client.run(plan)

    with Client(other.address) as client, pytest.raises(FailedPrecondition, match=message):
        client.run(plan)
    with pytest.raises(FailedPrecondition, match=message):
        asyncio.run(run_async())
    assert set(other.methods) <= PROBES


@MISFITS
@pytest.mark.parametrize("language", LANGUAGES)
def test_a_worker_exits_without_a_hello(rig, language, answer, message):
    other = OtherServer(rig, answer)
    worker = Worker(rig.directory, ["echo"], language=language, env={"RIPIENO_SERVER": other.address})
    rig.callback(worker.kill)

    assert worker.wait() != 0
    assert message in worker.stderr
    assert set(other.methods) <= PROBES
