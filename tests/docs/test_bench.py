"""The program behind `make bench` runs. Its figures are never a test's business."""

import re
import subprocess
import sys

from harness.environment import BINARY, ROOT


def bench(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "benches", *arguments], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def test_every_trial_of_ripieno_runs_at_a_tiny_size():
    done = bench("--tiny", "--alone", "--repeats", "1")

    for target in ("three nodes, against one", "fan-out of 100,000 ÷", "p99 to a watcher", "disk, KB"):
        assert target in done.stdout


def test_two_builds_can_be_compared():
    done = bench("--baseline", BINARY, "--only", "go", "--tiny", "--repeats", "1")

    assert re.search(r"\| go +\| pipeline, steps/s .*× +\| (ok|WORSE)", done.stdout)
    assert "of 1 figures are more than 10% worse" in done.stdout


def test_the_loads_run_at_a_tiny_size_and_a_server_that_dies_is_a_result():
    done = bench("loads", "--tiny", "--only", "same-output,repeat,long-conversation,live-conversations")
    assert len(re.findall(r"-conversations? +\| outcome +\| done ", done.stdout)) == 2
    assert re.search(r"\| same-output +\| after kill -9 +\| serves, .*\| yes", done.stdout)
    assert re.search(r"\| repeat +\| outcome +\| done .*\| yes", done.stdout)

    done = bench("loads", "--only", "repeat", "--limit", "0.2")
    assert re.search(r"\| repeat +\| outcome +\| out of time .*\| NO", done.stdout)
