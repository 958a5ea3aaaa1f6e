"""Builds the SDK's wheel, and a wheel with a `ripieno` program that runs on this machine."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tomllib
from uv import find_uv_bin

from scripts import ROOT, SetupError
from scripts.wheels.platforms import platform_tag

_HERE = Path(__file__).parent
_SDK = ROOT / "clients/python"
_LICENCES = {
    "LICENSE": ROOT / "LICENSE",
    "dashboard-licenses.txt": ROOT / "clients/dashboard/gen/licenses.txt",
}


def build(program: Path, output: Path, *, archive: bool) -> list[Path]:
    """Returns the files that it has put in `output`, in place of any earlier wheels of ripieno."""
    version = tomllib.loads((_SDK / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    _require_version(program, version)
    platform = platform_tag(program)
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        built = work / "built"
        _build_wheel(_sdk_project(work / "sdk"), built)
        _build_wheel(
            _server_project(work / "server", program), built, WHEEL_VERSION=version, WHEEL_PLATFORM=platform
        )
        if archive:
            name = f"ripieno-{version}-{platform}"
            _copy_program(program, work / name)
            _copy_licences(work / name)
            shutil.make_archive(
                str(built / name), "zip" if platform.startswith("win") else "gztar", work, name
            )

        output.mkdir(parents=True, exist_ok=True)
        # `pip install dist/*.whl` would otherwise find two of each.
        for earlier in [*output.glob("ripieno-*.whl"), *output.glob("ripieno_server-*.whl")]:
            earlier.unlink()
        return [Path(shutil.copy(file, output)) for file in sorted(built.glob("ripieno*"))]


def _require_version(program: Path, version: str) -> None:
    try:
        said = subprocess.run([program.absolute(), "--version"], capture_output=True, check=False).stdout
    except OSError as error:
        raise SetupError(f"cannot run {program}: {error.strerror}") from None
    if (line := said.decode(errors="replace").strip()) != f"ripieno {version}":
        raise SetupError(f"{program} is not ripieno {version}, the SDK's version: it says {line[:80]!r}")


def _sdk_project(folder: Path) -> Path:
    """A copy, because setuptools would also pack whatever an earlier build left in the checkout."""
    shutil.copytree(_SDK / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    shutil.copy(_SDK / "pyproject.toml", folder)
    shutil.copy(ROOT / "LICENSE", folder)
    return folder


def _server_project(folder: Path, program: Path) -> Path:
    _copy_program(program, folder / "bin")
    _copy_licences(folder)
    shutil.copy(_HERE / "server.toml", folder / "pyproject.toml")
    shutil.copy(_HERE / "hatch_build.py", folder)
    return folder


def _copy_program(program: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    shutil.copyfile(program, folder / ("ripieno.exe" if sys.platform == "win32" else "ripieno")).chmod(0o755)


def _copy_licences(folder: Path) -> None:
    for name, source in _LICENCES.items():
        shutil.copyfile(source, folder / name)


def _build_wheel(project: Path, output: Path, **variables: str) -> None:
    options = ["--quiet", "--wheel", "--python", sys.executable, "--out-dir", str(output)]
    if subprocess.call([find_uv_bin(), "build", *options, project], env={**os.environ, **variables}) != 0:
        raise SetupError(f"the {project.name} wheel could not be built")


def _main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.wheels", description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--output", type=Path, default=ROOT / "dist", metavar="DIR")
    parser.add_argument("--archive", action="store_true", help="also pack the program as a .tar.gz or .zip")
    arguments = parser.parse_args()
    try:
        print(*build(arguments.program, arguments.output, archive=arguments.archive), sep="\n")
    except SetupError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _main()
