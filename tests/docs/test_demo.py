"""The program behind `make demo`, with each kind of model and with none."""

import os
import re
import shutil
import signal
import subprocess
import sys
import urllib.request

import pytest
from harness.environment import LOCAL, ROOT
from harness.provider import Answer, Gate

pytestmark = pytest.mark.stores("sqlite")

ENGLISH = "The ferry left at dawn with two hundred passengers. Fog held it outside the harbour for an hour."


@pytest.fixture(scope="module")
def checker():
    subprocess.run(["make", "--silent", "demo-worker"], cwd=ROOT, check=True)
    return LOCAL / "bin/demo-checker"


@pytest.fixture
def start(rig, checker):
    """Starts the demo in a copy of what it needs of the checkout, in which no model is installed."""
    for name in ("examples", "scripts"):
        shutil.copytree(ROOT / name, rig.directory / name)
    (rig.directory / ".local/bin").mkdir(parents=True)
    shutil.copy(checker, rig.directory / ".local/bin")

    def start(*arguments, env=None, **options):
        return rig.process(sys.executable, "-u", "-m", "examples.demo", *arguments, env=env, **options)

    return start


def finish(demo, code=0, timeout=90):
    assert demo.wait(timeout) == code, demo.stdout + demo.stderr
    # The demo leads a process group, which is gone only once all that it started is.
    with pytest.raises(ProcessLookupError):
        os.killpg(demo.pid, 0)
    return demo.stdout


def bill(printed, row):
    [line] = (line for line in printed.splitlines() if line.startswith(f"{row} "))
    return line.removeprefix(row).split()


def answers(printed):
    """The lines under each question."""
    section = printed.partition("== Answers ==\n")[2].partition("\n\nA footnote")[0]
    return [[line.strip() for line in block.splitlines()[1:]] for block in section.split("\n\n")]


def theirs(provider):
    return {"OPENAI_BASE_URL": provider.base_url, "OPENAI_MODEL": "theirs"}


@pytest.mark.timeout(1800)  # The first run downloads the model.
def test_without_a_provider_it_answers_on_the_local_model(rig, start):
    for name in ("conda", "models"):
        (LOCAL / name).mkdir(exist_ok=True)
        (rig.directory / ".local" / name).symlink_to(LOCAL / name)
    printed = finish(start("--questions", "How much is a return ticket?"), timeout=1700)
    [[answer, source, *_]] = answers(printed)
    assert answer.startswith("A return ticket costs 12 euros.[^1]") and "ferry.md" in source
    assert bill(printed, "question 1")[:2] == ["2", "1"]


def test_every_sentence_has_a_source_or_a_mark_and_the_kill_repeats_no_call(rig, start, provider):
    (rig.directory / "my files").mkdir()
    rig.write("my files/ferry.txt", ENGLISH + " A ticket costs 9 euros (10 dollars).")
    rig.write("my files/图书馆.md", "图书馆每周一闭馆。读者一次可以借十本书。")
    replies = {
        "How many passengers?": "The ferry left at dawn with two hundred passengers. It sank. Sunk",
        "What does a ticket cost?": "A ticket costs 9 euros. Fog held it outside for a day.",
        "读者可以借几本书？": "十本书",
        "Who steered the ferry?": "Neptune.",
        "Who built the harbour wall?": "Fog held it outside the harbour for an hour.",
        "The ferry is free. Is it?": "The ferry is free.",
    }
    provider.script(*map(Answer, replies.values()))

    printed = finish(start("my files", "--questions", " ".join([*replies, "Zebras?"]), env=theirs(provider)))

    dawn, ticket, books, word, beside, echo, nothing = answers(printed)
    assert dawn[:2] == ["The ferry left at dawn with two hundred passengers.[^1]", "It sank. [unsupported]"]
    assert dawn[2].startswith("[^1]: ferry.txt") and "Sunk" not in printed
    assert ticket[:2] == ["A ticket costs 9 euros.[^1]", "Fog held it outside for a day. [unsupported]"]
    assert ticket[2].endswith("“A ticket costs 9 euros (10 dollars).”")
    assert books[0] == "读者一次可以借十本书。[^1]" and "图书馆.md" in books[1]
    assert word[0].endswith("Neptune. [not checked]")
    assert beside[-1].startswith("[may not answer the question]") and printed.count("[may not answer") == 1
    assert echo == ["No answer. The draft was only: The ferry is free. [not checked]"]
    assert nothing == ["Nothing was found."]

    assert [call.body["model"] for call in provider.calls] == ["theirs"] * 6
    assert bill(printed, "question 1")[:2] == ["2", "1"] and bill(printed, "total")[:2] == ["6", "90"]
    assert "kill -9" in printed and "not paid for again: 1." in printed


def test_with_a_key_and_one_file_it_shows_dollars_and_keeps_the_dashboard_up_until_enter(rig, start):
    provider = rig.provider(Answer(ENGLISH), kind="openai")
    env = {"OPENAI_BASE_URL": provider.base_url, "OPENAI_API_KEY": "the-providers-key"}
    keyboard, terminal = os.openpty()
    rig.callback(os.close, keyboard)
    rig.callback(os.close, terminal)
    demo = start(rig.write("a document.rst", ENGLISH), env=env, stdin=terminal)

    url = demo.until(lambda: re.search(r"(http://\S+) has every step", demo.stdout), "the address")[1]
    with urllib.request.urlopen(url) as page:
        assert b"ripieno" in page.read()
    os.write(keyboard, b"\n")

    printed = finish(demo)
    assert "What is a document.rst about?" in printed and "two hundred passengers.[^1]" in printed
    assert [call.body["reasoning_effort"] for call in provider.calls] == ["none"]
    # 10 tokens in at $0.10 a million, and 5 out at $0.50.
    assert float(bill(printed, "total")[-1]) == pytest.approx(0.0000035, abs=1e-6)


def test_with_no_model_it_says_what_to_set_and_quotes_the_best_passage(rig, start):
    (rig.directory / "bin").mkdir()
    rig.write("bin/micromamba", "#!/bin/sh\necho 'no network' >&2\nexit 1\n").chmod(0o755)
    printed = finish(start(env={"PATH": f"{rig.directory / 'bin'}{os.pathsep}{os.environ['PATH']}"}))
    assert all(words in printed for words in ("no network", "OPENAI_API_KEY", "costs 12 euros.[^"))
    assert bill(printed, "total")[:2] == ["0", "0"] and "kill" not in printed


def test_when_the_provider_refuses_it_fails_with_the_reason_and_no_answer(start, provider):
    provider.answer = Answer("that key is wrong", status=401)
    demo = start(env=theirs(provider))
    assert "== Answers ==" not in finish(demo, code=1)
    assert "that key is wrong" in demo.stderr


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)], ids=["ctrl-c", "sigterm"]
)
def test_an_interruption_leaves_no_process_behind(start, provider, send, number):
    provider.answer = Answer(gate=Gate())
    demo = start(env=theirs(provider))
    demo.until(lambda: provider.calls, "a model call")
    send(demo.pid, number)
    finish(demo, code=128 + number)
    assert "Traceback" not in demo.stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b" \n", "is empty"), ("你好".encode("gbk"), "is not UTF-8"), (None, "No such file")],
)
def test_a_document_that_cannot_be_read_is_refused_with_the_cause(rig, start, content, cause):
    if content:
        (rig.directory / "notes.txt").write_bytes(content)
    demo = start("notes.txt")
    assert "Model:" not in finish(demo, code=2)
    assert cause in demo.stderr and "notes.txt" in demo.stderr
