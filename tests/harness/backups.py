"""Backing up and restoring either store, as docs/deployment.md tells an operator to."""

import shutil
import subprocess
from pathlib import Path

from harness.process import cli
from harness.tools import tool

_LIMIT = 300


def back_up(store, path):
    """Writes a consistent copy to `path`, which must not exist. Nodes may be running."""
    if store.kind == "sqlite":
        cli("db", "backup", path, "--db", store.url, cwd=path.parent, timeout=_LIMIT)
    else:
        _run(tool("pg_dump"), "--file", path, store.url)


def restore(store, path):
    """Puts the backup in place of the store, under the same URL. No node may be running."""
    if store.kind == "sqlite":
        for suffix in ("-wal", "-shm"):
            Path(f"{store.path}{suffix}").unlink(missing_ok=True)
        shutil.copyfile(path, store.path)
        return
    with store.postgres.connect() as connection:
        connection.execute(f"DROP DATABASE {store.database} WITH (FORCE)")
        connection.execute(f"CREATE DATABASE {store.database}")
    _run(tool("psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file", path, store.url)


def _run(*command):
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True, timeout=_LIMIT)
