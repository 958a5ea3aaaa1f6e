"""compose.yaml as Docker Compose reads it, and .dockerignore as Docker's Python SDK does."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import tomllib
from docker.utils.build import exclude_paths
from harness.environment import ROOT, child_environment
from harness.tools import tool

SERVERS = ["server", "node1", "node2"]
# What a server may take after `shutdown_grace`, to close its listener and store and to send its spans.
CLOSING_SECONDS = 10
# The default `grace` of a worker.
WORKER_GRACE_SECONDS = 30


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compose")
    shutil.copy(ROOT / "compose.yaml", folder)
    shutil.copytree(ROOT / "deploy", folder / "deploy")
    (folder / ".env").write_text("RIPIENO_ADMIN_KEY=admin\nBILLING_KEY=billing\n")
    command = [tool("docker-compose"), "--profile", "*", "config", "--format", "json"]
    env = child_environment({"DOCKER_CONFIG": folder})
    return json.loads(subprocess.check_output(command, cwd=folder, env=env))["services"]


def seconds(duration):
    units = {"h": 3600, "m": 60, "s": 1}
    assert re.fullmatch(r"(\d+[hms])+", duration)
    return sum(int(count) * units[unit] for count, unit in re.findall(r"(\d+)(\D)", duration))


def config_of(service):
    """The file that the image's `ripieno serve` finds in its working directory."""
    folder = re.findall(r"^WORKDIR (.+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[-1]
    [mount] = (each for each in service["volumes"] if each["target"] == f"{folder}/ripieno.toml")
    return Path(mount["source"]).read_text()


@pytest.mark.stores("sqlite")
def test_every_server_mounts_a_config_that_it_starts_on(rig, services):
    [config] = {config_of(services[name]) for name in SERVERS}

    assert rig.server(config).output("steps: {a: {value: 1}}") == {"a": 1}


def test_only_servers_get_the_keys_in_dot_env(services):
    holders = {name for name, service in services.items() if "BILLING_KEY" in service["environment"]}

    assert holders == set(SERVERS)


def test_docker_waits_longer_than_servers_and_workers_take_to_stop(services):
    for name in SERVERS:
        grace = seconds(tomllib.loads(config_of(services[name]))["server"]["shutdown_grace"])
        assert seconds(services[name]["stop_grace_period"]) >= grace + CLOSING_SECONDS
    for name in ["python-agents", "go-agents"]:
        assert seconds(services[name]["stop_grace_period"]) > WORKER_GRACE_SECONDS


def admitted(folder, paths):
    """Those of `paths` that a build would get, were they files in the checkout."""
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).touch()
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    return set(paths) & exclude_paths(folder, [line for line in lines if line and not line.startswith("#")])


def test_no_secret_at_any_depth_reaches_a_build(tmp_path):
    folders = [
        "",
        "crates/core/",
        "deploy/",
        "src/",
        "src/cli/init/",
        "proto/",
        "examples/",
        "examples/demo/checker/",
    ]
    folders += ["clients/go/", "clients/python/", "clients/python/src/ripieno/", "clients/dashboard/gen/"]
    names = [".env", ".env.local", "prod.env", ".npmrc", ".aws/credentials", ".venv/lib/a.py", "id_rsa"]
    names += ["tls.key", "tls.pem", "tls.p12", "account.json", "secrets.yaml", "secrets/openai", "key.txt"]
    names += ["ripieno.toml", "ripieno.db", "ripieno.db-wal", "dump.sql"]

    assert admitted(tmp_path, [folder + name for folder in folders for name in names]) == set()


def test_a_build_gets_every_file_that_it_compiles_or_installs(tmp_path):
    sources = ["src", "proto", "clients/dashboard/gen", "clients/python/src", "clients/python/pyproject.toml"]
    sources += ["Cargo.*", "build.rs", "benches/floor.rs", "examples/*.py", "examples/*.go", "examples/go.*"]
    sources += ["clients/go/*.go", "clients/go/go.*"]
    needed = subprocess.check_output(["git", "ls-files", "--error-unmatch", *sources], cwd=ROOT, text=True)

    assert set(needed.splitlines()) - admitted(tmp_path, needed.splitlines()) == set()
