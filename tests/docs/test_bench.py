"""The program behind `make bench` runs. Its figures are never a test's business."""

import subprocess
import sys

from harness.environment import ROOT


def test_every_trial_of_ripieno_runs_at_a_tiny_size():
    command = [sys.executable, "-m", "benches", "--tiny", "--alone", "--repeats", "1"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    for target in ("three nodes, against one", "fan-out of 100,000 ÷", "p99 to a watcher", "disk, KB"):
        assert target in done.stdout
