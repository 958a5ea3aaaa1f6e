"""A large file goes in, comes out and is erased, while small tasks run."""

import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

from benches.loads.case import PEAK, STALL, TIME, Bench, Case, expect, single
from benches.nodes import BINARY
from benches.programs import environment

_MIB = 1 << 20


def file(bench: Bench, size: int) -> None:
    path = Path(bench.stack.enter_context(tempfile.TemporaryDirectory())) / "noise"
    written, read = hashlib.sha256(), hashlib.sha256()
    with path.open("wb") as target:
        for _ in range(size):
            piece = os.urandom(_MIB)
            written.update(piece)
            target.write(piece)
        # Otherwise the store's syncs would wait for this file to be written out.
        target.flush()
        os.fsync(target.fileno())
    with bench.beside_small_tasks():
        task = bench.client.submit(single({"value": "${{ input }}"}), bench.client.files.put(path))
        with bench.client.files.open(task.result()) as content:
            while piece := content.read(_MIB):
                read.update(piece)
        variables = environment(RIPIENO_SERVER=bench.server.url)
        subprocess.run([BINARY, "audit", "erase", task.id], env=variables, check=True, capture_output=True)
    expect(read.hexdigest(), written.hexdigest())


CASES = [Case("file", file, 1024, "MiB", {PEAK: 150, STALL: 100}, linear=TIME, patience=2)]
