"""One repeat of one system, in a process and a folder of its own. Prints its figures as JSON."""

import argparse
import asyncio
import importlib
import json
import tempfile
from pathlib import Path

from benches.workloads import TINY, Sizes

_LIMIT_S = 180
_SCALE_LIMIT_S = 900


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system")
    parser.add_argument("variant")
    parser.add_argument("--tiny", action="store_true")
    args = parser.parse_args()
    module = importlib.import_module(f"benches.systems.{args.system}")
    with tempfile.TemporaryDirectory(prefix="ripieno-bench-") as folder:
        trial = module.trial(Path(folder), args.variant, TINY if args.tiny else Sizes())
        limit = _SCALE_LIMIT_S if args.system == "scale" else _LIMIT_S
        figures = asyncio.run(asyncio.wait_for(trial, limit))
    print(json.dumps({"version": module.version(), "figures": figures}))


if __name__ == "__main__":
    main()
