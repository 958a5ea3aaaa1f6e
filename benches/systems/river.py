"""River on PostgreSQL, with its client and workers in one process: see benches/river."""

import re
import subprocess
from pathlib import Path

from benches import nodes
from benches.programs import RIVER, ROOT
from benches.workloads import Sizes

# pgx would open only 4, and each insert holds one until it has committed.
_CONNECTIONS = 16


def version() -> str:
    return str(re.findall(r"riverqueue/river v(\S+)", (ROOT / "benches/river/go.mod").read_text("utf-8"))[0])


async def trial(folder: Path, variant: str, sizes: Sizes) -> dict[str, float]:
    with nodes.postgres() as url:
        arguments = [f"{url}?pool_max_conns={_CONNECTIONS}", str(sizes.compiled_tasks)]
        return {"pipeline": float(subprocess.check_output([RIVER, *arguments]))}
