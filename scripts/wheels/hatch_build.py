"""Tags the server's wheel. It holds no Python, so any Python on the right platform can install it."""

import os
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PlatformHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_data.update(tag=f"py3-none-{os.environ['WHEEL_PLATFORM']}", pure_python=False)
