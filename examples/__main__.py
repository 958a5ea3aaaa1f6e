"""Serves the Python agents of every example: `python -m examples`."""

import importlib
from pathlib import Path

from examples.team import worker

for path in Path(__file__).parent.glob("*/agents.py"):
    importlib.import_module(f"examples.{path.parent.name}.agents")
worker.run()
