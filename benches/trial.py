"""One repeat of one system, in a process and a folder of its own. Prints its figures as JSON."""

import argparse
import asyncio
import importlib
import json
import tempfile
from pathlib import Path

from benches.workloads import TINY, WORKLOADS, Sizes

_LIMIT_S = 300


async def _trial(system: str, variant: str, workloads: list[str], sizes: Sizes) -> dict[str, object]:
    module = importlib.import_module(f"benches.systems.{system}")
    with tempfile.TemporaryDirectory(prefix="ripieno-bench-") as folder:
        async with module.start(Path(folder), variant, sizes) as driver:
            figures = {name: await WORKLOADS[name].measure(driver, sizes) for name in workloads}
    return {"version": module.version(), "figures": figures}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system")
    parser.add_argument("variant")
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--tiny", action="store_true")
    args = parser.parse_args()
    trial = _trial(args.system, args.variant, args.workloads, TINY if args.tiny else Sizes())
    print(json.dumps(asyncio.run(asyncio.wait_for(trial, _LIMIT_S))))


if __name__ == "__main__":
    main()
