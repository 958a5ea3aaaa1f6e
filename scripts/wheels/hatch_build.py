"""Puts the program in the server's wheel, which holds no Python and so suits any on its platform."""

import os
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PlatformHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        [program] = Path(self.root, "bin").iterdir()
        build_data["shared_scripts"][str(program)] = program.name
        build_data.update(tag=f"py3-none-{os.environ['WHEEL_PLATFORM']}", pure_python=False)
