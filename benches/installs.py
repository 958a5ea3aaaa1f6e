"""Installs the systems under `.local/`. What is there already is left as it is."""

import json
import subprocess
import sys

from benches.programs import RESTATE, RIVER, ROOT, build_go
from scripts.environments import python_with

_RESTATE_VERSION = "1.8.1"
# These get a network with only loopback. Restate asks GitHub for its newest release whatever it is told.
_CUT_OFF = ("restate", "tensorzero")
_LOOPBACK_ONLY = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def install(system: str) -> list[str]:
    """Returns the command for Python in the system's environment."""
    if system == "restate":
        _install_restate_server()
    if system == "river":
        build_go("river", RIVER)
    requirements = ROOT / "benches/systems" / f"{system}.txt"
    python = str(python_with(requirements)) if requirements.exists() else sys.executable
    return [*_LOOPBACK_ONLY, python] if system in _CUT_OFF else [python]


def _install_restate_server() -> None:
    manifest = RESTATE / "node_modules/@restatedev/restate-server/package.json"
    if not manifest.exists() or json.loads(manifest.read_text("utf-8"))["version"] != _RESTATE_VERSION:
        npm = ["npm", "install", "--silent", "--ignore-scripts", "--no-audit", "--prefix", str(RESTATE)]
        subprocess.run([*npm, f"@restatedev/restate-server@{_RESTATE_VERSION}"], check=True)
