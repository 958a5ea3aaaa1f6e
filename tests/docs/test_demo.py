"""The program behind `make demo`, with each kind of model and with none."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from harness.environment import LOCAL, ROOT
from harness.provider import Answer, Gate

pytestmark = pytest.mark.stores("sqlite")

ENGLISH = "The ferry left at dawn with two hundred passengers. Fog held it outside the harbour for an hour."
CHINESE = "图书馆每周一闭馆。读者一次可以借十本书。"


@pytest.fixture(scope="module")
def splitter():
    subprocess.run(["make", "--silent", "demo-worker"], cwd=ROOT, check=True)
    return LOCAL / "bin/demo-splitter"


@pytest.fixture
def start(rig, splitter):
    """Starts the demo in a copy of what it needs of the checkout, in which no model is installed."""
    for name in ("examples", "scripts"):
        shutil.copytree(ROOT / name, rig.directory / name)
    (rig.directory / ".local/bin").mkdir(parents=True)
    shutil.copy(splitter, rig.directory / ".local/bin")

    def start(text, **env):
        document = rig.directory / "a document.txt"
        document.write_bytes(text if isinstance(text, bytes) else text.encode())
        return rig.process(sys.executable, "-m", "examples.demo", document, env=env)

    return start


def finish(demo, code=0, timeout=60):
    assert demo.wait(timeout) == code, demo.stdout + demo.stderr
    # The demo leads a process group, which is gone only once all that it started is.
    with pytest.raises(ProcessLookupError):
        os.killpg(demo.pid, 0)
    return demo.stdout


def total(printed):
    [row] = (line.split() for line in printed.splitlines() if line.startswith("total "))
    return {"calls": int(row[1]), "tokens": int(row[2].replace(",", ""))}


@pytest.mark.timeout(1800)  # The first run downloads the model.
@pytest.mark.parametrize(
    ("document", "counted"), [(ENGLISH, "18 words"), (CHINESE, "18 Chinese characters")], ids=["en", "zh"]
)
def test_without_a_provider_it_summarises_on_the_local_model(rig, start, document, counted):
    for name in ("conda", "models"):
        (LOCAL / name).mkdir(exist_ok=True)
        (rig.directory / ".local" / name).symlink_to(LOCAL / name)
    printed = finish(start(document), timeout=1700)
    assert "Summary: " in printed and counted in printed
    assert total(printed)["calls"] == 2
    assert total(printed)["tokens"] > 18


def test_it_uses_the_provider_in_the_environment_and_asks_in_the_documents_language(start, provider):
    provider.answer = lambda call: Answer(
        "总结" if "两句话" in call.body["messages"][0]["content"] else "要点"
    )
    printed = finish(start(CHINESE * 300, OPENAI_BASE_URL=provider.base_url, OPENAI_MODEL="theirs"))
    assert "Summary: 总结" in printed
    assert total(printed) == {"calls": 4, "tokens": 60}
    assert all(call.body["model"] == "theirs" for call in provider.calls)
    assert all("概括" in call.body["messages"][0]["content"] for call in provider.calls)


def test_with_only_a_key_it_uses_a_current_model_without_reasoning_and_shows_dollars(rig, start):
    provider = rig.provider(Answer("Short."), kind="openai")
    printed = finish(start(ENGLISH, OPENAI_BASE_URL=provider.base_url, OPENAI_API_KEY="the-providers-key"))
    assert [call.body["reasoning_effort"] for call in provider.calls] == ["none", "none"]
    # Two calls of 10 tokens in at $0.10 a million, and 5 out at $0.50.
    assert "Summary: Short." in printed and "0.000007" in printed


def test_with_no_model_it_says_what_to_set_and_runs_the_other_steps(rig, start):
    (rig.directory / "bin").mkdir()
    rig.write("bin/micromamba", "#!/bin/sh\necho 'no network' >&2\nexit 1\n").chmod(0o755)
    printed = finish(start(ENGLISH, PATH=f"{rig.directory / 'bin'}{os.pathsep}{os.environ['PATH']}"))
    assert all(words in printed for words in ("no network", "OPENAI_API_KEY", "18 words", "== Audit log =="))
    assert "Summary:" not in printed
    assert total(printed) == {"calls": 0, "tokens": 0}


def test_when_the_provider_refuses_it_fails_with_the_reason_and_no_summary(start, provider):
    provider.answer = Answer("that key is wrong", status=401)
    demo = start(ENGLISH, OPENAI_BASE_URL=provider.base_url)
    assert "Summary:" not in finish(demo, code=1)
    assert "that key is wrong" in demo.stderr


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)], ids=["ctrl-c", "sigterm"]
)
def test_an_interruption_leaves_no_process_behind(start, provider, send, number):
    provider.answer = Answer(gate=Gate())
    demo = start(ENGLISH, OPENAI_BASE_URL=provider.base_url, OPENAI_MODEL="theirs")
    demo.until(lambda: provider.calls, "a model call")
    send(demo.pid, number)
    finish(demo, code=128 + number)
    assert "Traceback" not in demo.stderr


@pytest.mark.parametrize(("document", "cause"), [(" \n", "is empty"), ("你好".encode("gbk"), "is not UTF-8")])
def test_a_document_that_cannot_be_read_is_refused_with_the_cause(start, document, cause):
    demo = start(document)
    finish(demo, code=2)
    assert cause in demo.stderr
