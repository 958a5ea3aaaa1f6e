"""Outside programs: the machine's own, or else conda-forge's, installed under `.local/`.

`python -m harness.tools` installs all that are missing.
"""

import functools
import os
import shutil
from pathlib import Path

_PACKAGES = {
    "docker-compose": "docker-compose",
    "grpcurl": "grpcurl",
    "nginx": "nginx",
    **dict.fromkeys(["postgres", "initdb", "psql", "pg_ctl", "pg_dump"], "postgresql"),
}


@functools.cache
def tool(name):
    """The path of `docker-compose`, `grpcurl`, `nginx`, or a PostgreSQL program named above."""
    package = _PACKAGES[name]
    # A machine may have only PostgreSQL's clients, and `pg_dump` refuses a server that is newer than itself.
    if package == "postgresql" and name != "postgres":
        return tool("postgres").resolve().with_name(name)
    # Debian keeps PostgreSQL's programs and nginx off a user's PATH.
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    found = shutil.which(name, path=os.pathsep.join([*map(str, debian), os.environ["PATH"], "/usr/sbin"]))
    if found:
        return Path(found)
    # Imported only when needed, as its installer is slow to load.
    from scripts import conda

    return conda.install(package, name)


if __name__ == "__main__":
    for each in _PACKAGES:
        print(tool(each))
