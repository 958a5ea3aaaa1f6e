"""Installs programs from conda-forge under `.local/`."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import rattler
from filelock import FileLock

from scripts import LOCAL, SetupError

_HOME = LOCAL / "conda"
_CHANNEL = "conda-forge"


def install(spec: str, program: str) -> Path:
    """Returns the path of `program`, from the package that `spec` names, such as `llama.cpp=9222`."""
    prefix = _HOME / spec.replace("=", "-")
    # An interrupted installation can leave the program without its libraries.
    complete = prefix / ".complete"
    with FileLock(_HOME / "lock"):
        if not complete.exists():
            print(f"Installing {spec} from {_CHANNEL} into {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            options = ["--yes", "--quiet", "--root-prefix", str(_HOME / "cache"), "--prefix", str(prefix)]
            result = subprocess.run(
                [_micromamba(), "create", *options, "--override-channels", "--channel", _CHANNEL, spec],
                capture_output=True,
                text=True,
                check=False,
            )
            if result.returncode != 0:
                raise SetupError(f"micromamba could not install {spec}: {result.stderr.strip()[-500:]}")
            complete.touch()
    found = shutil.which(program, path=f"{prefix / 'bin'}{os.pathsep}{prefix / 'sbin'}")
    if found is None:
        raise SetupError(f"{_CHANNEL}'s {spec} has no program {program}")
    return Path(found)


def _micromamba() -> Path:
    if found := shutil.which("micromamba"):
        return Path(found)
    prefix = _HOME / "micromamba"
    program = prefix / "bin" / "micromamba"
    if not program.exists():
        try:
            asyncio.run(_bootstrap(prefix))
        except Exception as error:  # rattler's errors share no base class.
            raise SetupError(
                f"could not get micromamba from {_CHANNEL} ({error}); install it and put it on PATH"
            ) from error
    return program


async def _bootstrap(prefix: Path) -> None:
    """micromamba is itself a conda package, so it takes a client that pip can install to get it."""
    cache = _HOME / "cache" / "rattler"
    records = await rattler.solve(
        [_CHANNEL],
        ["micromamba"],
        gateway=rattler.Gateway(cache_dir=cache),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache, show_progress=False)
