"""`ripieno init`, the schema for editors, completions, and each way of installing."""

import json
import os
import subprocess
import sys

import jsonschema
import pytest
import yaml
from harness.environment import ROOT, child_environment
from harness.process import cli
from uv import find_uv_bin

pytestmark = pytest.mark.stores("sqlite")

TEXT = '{"text": "The log keeps the work."}'
REPORT = '5 words, and the commonest is "the"'


def run(*command, cwd, **env):
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=cwd, env=child_environment(env), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def report(server, folder):
    return json.loads(server.cli("run", "plan.yaml", "--input", TEXT, cwd=folder).stdout)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository elsewhere, with the checkout's files as they are now."""
    folder = tmp_path_factory.mktemp("repository")
    copy = 'git ls-files -z -co --exclude-standard | tar --null --ignore-failed-read -cT - | tar -xC "$0"'
    run("sh", "-c", copy, folder, cwd=ROOT)
    commit = "git init -q && git add . && git -c user.name=test -c user.email=test commit -qm all"
    run("sh", "-c", commit, cwd=folder, GIT_CONFIG_GLOBAL=os.devnull)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_python_sdk_installs_and_serves_what_init_wrote(rig, server, repository, source):
    folder, uv = rig.directory / "我的项目", find_uv_bin()
    cli("init", folder, cwd=rig.directory)
    package = f"git+{repository.as_uri()}#subdirectory=clients/python"
    if source == "wheel":
        run(uv, "build", "--wheel", "--out-dir", folder, repository / "clients/python", cwd=folder)
        [package] = folder.glob("*.whl")
    run(uv, "venv", "--python", sys.executable, cwd=folder)
    python = folder / ".venv/bin/python"
    run(uv, "pip", "install", "--python", python, package, "pytest", cwd=folder)

    assert list(folder.glob(".venv/lib/*/site-packages/ripieno/py.typed"))
    assert "1 passed" in run(python, "-m", "pytest", "test_agent.py", cwd=folder)
    rig.process(python, folder / "agent.py", env=server.client_env)
    assert report(server, folder) == REPORT


def test_the_go_module_serves_what_init_wrote_from_another_module(rig, server):
    folder = rig.directory / "project"
    cli("init", folder, "--lang", "Go", cwd=rig.directory)
    run("go", "mod", "edit", "-require=ripieno@v0.0.0", f"-replace=ripieno={ROOT}/clients/go", cwd=folder)
    run("sh", "-ec", "go mod tidy; go test; go build -buildvcs=false", cwd=folder)

    rig.process(folder / "agent", env=server.client_env)
    assert report(server, folder) == REPORT


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("source", ["path", "git"])
def test_cargo_installs_it_with_neither_protoc_nor_node(rig, repository, source):
    (rig.directory / "absent").mkdir()
    for program in ("protoc", "node", "npm", "npx"):
        rig.write(f"absent/{program}", "#!/bin/sh\nexit 127\n").chmod(0o755)
    origin = repository if source == "path" else repository.as_uri()
    install = ["cargo", "install", "--locked", "--debug", "--root", rig.directory, f"--{source}", origin]
    path = f"{rig.directory / 'absent'}{os.pathsep}{os.environ['PATH']}"
    # Not the checkout's own target: cargo moves the program out of it, and other tests run that one.
    run(*install, cwd=rig.directory, PATH=path, CARGO_TARGET_DIR=ROOT / "target/install")

    program = rig.directory / "bin/ripieno"
    node = rig.process(program, "serve", "--listen", "127.0.0.1:0")
    url = node.until(lambda: node.stdout.endswith("\n") and node.stdout, "it to listen").split()[2]
    plan = rig.write("plan.yaml", "steps: {a: {value: '${{ 6 * 7 }}'}}")
    assert json.loads(run(program, "run", plan, cwd=rig.directory, RIPIENO_SERVER=url)) == {"a": 42}


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "agent.py").write_text("mine")

    assert "agent.py already exists" in cli("init", cwd=tmp_path, code=2).stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("agent.py", "mine")]


def test_the_schema_accepts_every_example_and_refuses_a_misspelt_key(tmp_path):
    schema = json.loads(cli("schema", cwd=tmp_path).stdout)
    validator = jsonschema.validators.validator_for(schema)
    validator.check_schema(schema)
    plans = [
        *ROOT.glob("examples/*/*.yaml"),
        *ROOT.glob("tests/*/plans/*.yaml"),
        ROOT / "examples/roles.yaml",
    ]

    assert len(plans) > 15
    for plan in plans:
        validator(schema).validate(yaml.safe_load(plan.read_text("utf-8")))
    assert not validator(schema).is_valid({"steps": {"a": {"agent": "x", "retrys": 1}}})


def test_bash_completes_a_command(tmp_path):
    (tmp_path / "ripieno.bash").write_text(cli("completions", "bash", cwd=tmp_path).stdout)
    typed = "COMP_WORDS=(ripieno task tr); COMP_CWORD=2"
    script = f". ./ripieno.bash; {typed}; _ripieno ripieno tr task; echo $COMPREPLY"

    assert run("bash", "-c", script, cwd=tmp_path) == "trace\n"
