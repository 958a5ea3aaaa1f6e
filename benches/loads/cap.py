"""A memory cgroup for one server, as a container would have."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

_MOUNT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Cgroup:
    path: Path
    version: int

    @property
    def wrapper(self) -> list[str]:
        """Goes before a command, so that it is inside the group from its first instruction."""
        return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(self.path / "cgroup.procs")]

    def limit(self, size: int) -> None:
        """Without swap, which would hide what a server needs."""
        memory, swap = {
            1: ("memory.limit_in_bytes", {"memory.memsw.limit_in_bytes": size, "memory.swappiness": 0}),
            2: ("memory.max", {"memory.swap.max": 0}),
        }[self.version]
        (self.path / memory).write_text(str(size), "ascii")
        for name, value in swap.items():
            if (self.path / name).exists():
                (self.path / name).write_text(str(value), "ascii")

    def kills(self) -> int:
        """How many processes the kernel has killed for the limit."""
        events = self.path / ("memory.oom_control" if self.version == 1 else "memory.events")
        return int(dict(line.split() for line in events.read_text("ascii").splitlines()).get("oom_kill", 0))


def _own() -> Path:
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text("utf-8").splitlines())
    paths = {name: path.lstrip("/") for _, names, path in lines for name in names.split(",")}
    return _MOUNT / "memory" / paths["memory"] if "memory" in paths else _MOUNT / paths.get("", "")


@contextmanager
def cgroup(size: int, parent: Path | None) -> Iterator[Cgroup | None]:
    """A new group inside `parent` or this process's own, or None if none with a memory limit can be made."""
    path = (parent or _own()) / f"ripieno-bench-{os.getpid()}"
    group = None
    try:
        with suppress(OSError):
            path.mkdir()
            for version, name in ((1, "memory.limit_in_bytes"), (2, "memory.max")):
                if (path / name).exists():
                    Cgroup(path, version).limit(size)
                    group = Cgroup(path, version)
        yield group
    finally:
        if path.exists():
            path.rmdir()
