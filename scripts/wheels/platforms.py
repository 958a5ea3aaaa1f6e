"""The platform tag of a wheel, read from the program in it and not from the machine that packs it."""

import re
from pathlib import Path

import lief

from scripts import SetupError

# What every Linux with glibc has. A program that needs more cannot go in a wheel as it is.
_SYSTEM_LIBRARY = re.compile(r"(libc|libm|libdl|librt|libutil|libpthread|libgcc_s|ld-linux[\w-]*)\.so\.\d+")
# Rust needs this much, and pip knows no older tag for Arm.
_OLDEST_GLIBC = (2, 17)
# Versions that a linker asks for by name, each with the glibc that first had it.
_NAMED_VERSIONS = {"GLIBC_ABI_DT_RELR": (2, 36)}


def platform_tag(program: Path) -> str:
    if lief.is_elf(program):
        return _linux(program)
    if lief.is_macho(program):
        return _macos(program)
    if lief.is_pe(program):
        return _windows(program)
    raise SetupError(f"{program} is not a compiled program for Linux, macOS or Windows")


def _linux(program: Path) -> str:
    config = lief.ELF.ParserConfig()
    config.parse_relocations = config.parse_symtab_symbols = config.parse_overlay = False
    if (binary := lief.ELF.parse(program, config)) is None:
        raise _unreadable(program)
    machine = _machine(program, binary.header.machine_type.name, {"X86_64": "x86_64", "AARCH64": "aarch64"})
    if others := [name for name in map(str, binary.libraries) if not _SYSTEM_LIBRARY.fullmatch(name)]:
        raise SetupError(f"{program} needs {', '.join(others)}, which not every Linux with glibc has")
    versions = [_OLDEST_GLIBC]
    for library in binary.symbols_version_requirement:
        for name in (str(each.name) for each in library.get_auxiliary_symbols()):
            if found := re.match(r"GLIBC_(\d+)\.(\d+)", name):
                versions.append((int(found[1]), int(found[2])))
            elif name in _NAMED_VERSIONS:
                versions.append(_NAMED_VERSIONS[name])
            elif name.startswith("GLIBC_"):
                raise SetupError(f"{program} needs {name}, and it is not known which glibc has that")
    major, minor = max(versions)
    return f"manylinux_{major}_{minor}_{machine}"


def _macos(program: Path) -> str:
    parts = lief.MachO.parse(program, lief.MachO.ParserConfig.quick)
    if parts is None or parts.size != 1 or (binary := parts.at(0)) is None:
        raise SetupError(f"{program} must be a program for one kind of processor")
    machine = _machine(program, binary.header.cpu_type.name, {"X86_64": "x86_64", "ARM64": "arm64"})
    if binary.build_version:
        major, minor, _ = binary.build_version.minos
    elif binary.version_min:
        major, minor, _ = binary.version_min.version
    else:
        raise SetupError(f"{program} does not say which macOS it needs")
    if major >= 11 and minor:
        # From 11 on, installers know only whole versions.
        major, minor = major + 1, 0
    return f"macosx_{major}_{minor}_{machine}"


def _windows(program: Path) -> str:
    if (binary := lief.PE.parse(program)) is None:
        raise _unreadable(program)
    return "win_" + _machine(program, binary.header.machine.name, {"AMD64": "amd64", "ARM64": "arm64"})


def _machine(program: Path, name: str, tags: dict[str, str]) -> str:
    if name not in tags:
        raise SetupError(f"{program} is for the processor {name}, for which no wheel is made")
    return tags[name]


def _unreadable(program: Path) -> SetupError:
    return SetupError(f"{program} is damaged")
