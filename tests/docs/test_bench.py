"""The program behind `make bench` runs. Its figures are never a test's business."""

import re
import subprocess
import sys

import pytest
from harness.environment import BINARY, ROOT

from benches import report
from benches.trials import Contender


def bench(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "benches", *arguments], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def test_ripienos_trials_run_at_a_tiny_size():
    only = "agent-loop,steps,streams,python,postgres-3,gateway,store,crowd,waiting"
    done = bench("--tiny", "--alone", "--repeats", "1", "--only", only)

    for figure in ("agent loop's disk", "step in a handler", "start-up, large store ÷", "p99 to a watcher"):
        assert figure in done.stdout
    for target in ("streams open at once", "streams finished"):
        assert re.search(rf"\| {target}, % +\| 100 +\| ≥ 100 +\| yes", done.stdout)


@pytest.mark.slow
def test_the_other_trials_run_at_a_tiny_size():
    done = bench(
        "--tiny", "--alone", "--repeats", "1", "--only", "postgres-1,postgres-3,postgres-far,fan-out"
    )

    for figure in ("three nodes, against one", "fan-out of 100,000 ÷", "postgres-far"):
        assert figure in done.stdout


def test_each_figure_is_compared_with_the_peer_that_did_best_in_it():
    def looped(system, variant, rate, disk):
        return Contender(system, variant, figures={"agent loop": [rate], "agent loop's disk": [disk]})

    contenders = [
        looped("ripieno", "agent-loop", 600, 4),
        looped("dbos", "agent-loop", 100, 20),
        looped("langgraph", "agent-loop/delta", 50, 8),
    ]

    peers, verdicts = report.best_peers(contenders), report.verdicts(contenders)
    assert re.search(r"turns/s .*\| dbos .*\| 6.00×", peers)
    assert re.search(r"disk, MB .*\| langgraph/delta .*\| 2.00×", peers)
    assert re.search(r"agent loop, .*\| 6.00× .*\| yes", verdicts)
    assert re.search(r"its disk, .*\| 2.00× .*\| no", verdicts)


def test_a_comparison_skips_what_the_baseline_has_no_workload_for(tmp_path):
    (tmp_path / "benches/systems").mkdir(parents=True)
    (tmp_path / "benches/systems/__init__.py").write_text('SUITES = {"go": [("ripieno", "go")]}', "utf-8")

    done = bench("--baseline", BINARY, "--checkout", tmp_path, "agents")
    assert "lacks them: agent-loop, steps, streams" in done.stdout


def test_two_builds_can_be_compared():
    done = bench("--baseline", BINARY, "--only", "go", "--tiny", "--repeats", "1")

    assert re.search(r"\| go +\| pipeline, steps/s .*× +\| (ok|WORSE)", done.stdout)
    assert "disk beyond payloads, KB a step" in done.stdout
    assert "of 2 figures are more than 10% worse" in done.stdout


def test_the_loads_run_at_a_tiny_size_and_a_server_that_dies_is_a_result():
    done = bench("loads", "--tiny", "--only", "same-output,repeat,long-conversation,live-conversations")
    assert len(re.findall(r"-conversations? +\| outcome +\| done ", done.stdout)) == 2
    assert re.search(r"\| same-output +\| after kill -9 +\| serves, .*\| yes", done.stdout)
    assert re.search(r"\| repeat +\| outcome +\| done .*\| yes", done.stdout)

    done = bench("loads", "--only", "repeat", "--limit", "0.2")
    assert re.search(r"\| repeat +\| outcome +\| out of time .*\| NO", done.stdout)
