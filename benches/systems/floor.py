"""The least that a durable remote step can cost on ripieno's libraries: see benches/floor.rs."""

import subprocess
from pathlib import Path

from benches import nodes
from benches.programs import announced, process
from benches.workloads import PIPELINE_STEPS, Sizes

version = nodes.version


async def trial(folder: Path, variant: str, sizes: Sizes) -> dict[str, float]:
    program = nodes.BINARY.with_name("floor")
    with process([program], folder) as server:
        steps = str(sizes.compiled_tasks * PIPELINE_STEPS)
        return {"pipeline": float(subprocess.check_output([program, announced(server), steps]))}
