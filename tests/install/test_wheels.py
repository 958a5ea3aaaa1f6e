"""`make wheel`, and the commands of docs/install.md on a machine with no compiler."""

import json
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from email import message_from_bytes

import pytest
import tomllib
from harness.environment import BINARY, ROOT, child_environment
from harness.provider import Answer
from uv import find_uv_bin

pytestmark = pytest.mark.stores("sqlite")

VERSION = tomllib.loads((ROOT / "clients/python/pyproject.toml").read_text("utf-8"))["project"]["version"]


def run(*command, cwd, code=0, **env):
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=cwd, env=child_environment(env), capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    # A debug build's symbols would only slow the packing.
    run("strip", "-o", folder / "server", BINARY, cwd=folder)
    (folder / "dist").mkdir()
    (folder / "dist/ripieno-0.0.1-py3-none-any.whl").write_text("an earlier build")
    arguments = [f"RIPIENO_BIN={folder / 'server'}", f"ARGS=--output '{folder / 'dist'}'"]
    run("make", "wheel", *arguments, cwd=ROOT, MAKEFLAGS=None)
    yield folder / "dist"
    shutil.rmtree(folder)


def test_there_are_two_wheels_and_the_tag_has_the_glibc_that_the_program_needs(dist):
    listed = run("readelf", "--version-info", BINARY, cwd=dist)
    minor = max(17, *map(int, re.findall(r"Name: GLIBC_2\.(\d+)", listed)))
    machine = run("uname", "-m", cwd=dist).strip()

    assert sorted(path.name for path in dist.iterdir()) == [
        f"ripieno-{VERSION}-py3-none-any.whl",
        f"ripieno_server-{VERSION}-py3-none-manylinux_2_{minor}_{machine}.whl",
    ]


def test_each_wheel_has_the_licence_and_needs_the_other_only_in_the_extra(dist):
    ours = []
    for wheel in dist.iterdir():
        with zipfile.ZipFile(wheel) as files:
            info = f"{wheel.name.partition('-')[0]}-{VERSION}.dist-info"
            assert files.read(f"{info}/licenses/LICENSE") == (ROOT / "LICENSE").read_bytes()
            needs = message_from_bytes(files.read(f"{info}/METADATA")).get_all("Requires-Dist", [])
            ours += [each for each in needs if each.startswith("ripieno")]

    assert ours == [f'ripieno-server=={VERSION}; extra == "server"']


@pytest.mark.parametrize(
    ("version", "said"), [("0.0.1", f"is not ripieno {VERSION}"), (VERSION, "is not a compiled program")]
)
def test_another_version_or_a_script_is_not_packed(tmp_path, version, said):
    program = tmp_path / "ripieno"
    program.write_text(f"#!/bin/sh\necho ripieno {version}\n")
    program.chmod(0o755)

    assert said in run(
        sys.executable, "-m", "scripts.wheels", program, "--output", tmp_path, cwd=ROOT, code=1
    )
    assert list(tmp_path.iterdir()) == [program]


@pytest.mark.parametrize("installer", ["pip install", "uv tool install"])
def test_the_wheels_are_the_whole_set_up(rig, provider, dist, installer):
    home, uv = rig.directory / "我的 home", find_uv_bin()
    programs, project = home / "bin", home / "team"
    if installer == "pip install":
        run(uv, "venv", "--seed", "--python", sys.executable, home, cwd=rig.directory)
        environment, options = home, {"PIP_COMPILE": "false"}
    else:
        programs.mkdir(parents=True)
        (programs / "uv").symlink_to(uv)
        environment = home / "tools/ripieno-server"
        options = {"UV_TOOL_DIR": home / "tools", "UV_TOOL_BIN_DIR": programs, "UV_NO_CACHE": 1}
        options["UV_PYTHON"] = sys.executable
    rig.callback(shutil.rmtree, home)
    (home / "dist").symlink_to(dist)
    # Nothing else is on PATH: no compiler, and no other Python.
    bare = {"PATH": programs, "RIPIENO_BIN": None, "PYTHONPATH": None, "VIRTUAL_ENV": None}

    [command] = re.findall(f"^{installer} .*", (ROOT / "docs/install.md").read_text("utf-8"), re.MULTILINE)
    run("/bin/sh", "-c", command, cwd=home, **bare, **options)
    origins = environment.glob("lib/*/site-packages/ripieno*.dist-info/direct_url.json")
    assert [json.loads(path.read_text())["url"][:5] for path in origins] == ["file:", "file:"]

    run("ripieno", "init", project, cwd=home, **bare)
    provider.script(
        Answer(tool_calls=[{"name": "ask_counter", "arguments": {"text": "a b b"}}]), Answer("Three words.")
    )
    (project / ".env").write_text(f"OPENAI_BASE_URL={provider.base_url}\n")
    dev = rig.process("ripieno", "dev", "--listen", "127.0.0.1:0", cwd=project, env=bare)
    rig.callback(lambda: dev.running and dev.terminate())
    dev.until(lambda: "Ctrl-C" in dev.stderr, "dev to be ready")
    bare["RIPIENO_SERVER"] = re.search(r"listening on (\S+)", dev.stdout)[1]

    text = '{"text": "The log keeps the work."}'
    assert "5 words" in run("ripieno", "run", "keywords", "--input", text, cwd=project, **bare)
    assert "Three words." in run("ripieno", "run", "assistant", "--input", '"Count"', cwd=project, **bare)
    dev.signal(signal.SIGINT)
    assert dev.wait() == 0

    if installer == "pip install":
        # Without the program on PATH, the fixture has to find it through its wheel.
        run(uv, "pip", "install", "--python", programs / "python", "pytest", cwd=home)
        shutil.copy(ROOT / "tests/install/installed.py", project / "test_installed.py")
        tests = [programs / "python", "-m", "pytest", "-W", "error"]
        assert "2 passed" in run(*tests, cwd=project, **{**bare, "PATH": project})
