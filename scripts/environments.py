"""Python environments under `.local/`, for packages that must not disturb the project's own."""

import subprocess
import sys
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

from scripts import LOCAL


def python_with(requirements: Path, *more: str) -> Path:
    """The interpreter of an environment with those requirements. `more` is for `pip install` too."""
    folder = LOCAL / "environments" / f"{requirements.parent.name}-{requirements.stem}"
    python, stamp = folder / "bin/python", folder / "requirements.txt"
    wanted = "\n".join([requirements.read_text("utf-8"), *more])
    with FileLock(f"{folder}.lock"):
        if not stamp.exists() or stamp.read_text("utf-8") != wanted:
            print(f"Installing {requirements.name} into {folder}", file=sys.stderr)
            uv = [find_uv_bin(), "--quiet"]
            subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
            subprocess.run([*uv, "pip", "install", "--python", python, "-r", requirements, *more], check=True)
            stamp.write_text(wanted, "utf-8")
    return python
