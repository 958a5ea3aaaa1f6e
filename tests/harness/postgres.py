"""A real PostgreSQL on loopback, started and ended by the tests.

`python -m harness.postgres COMMAND` runs a command beside one, with its URL in `TEST_POSTGRES_URL`.
"""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg

from harness.environment import free_port, isolate
from harness.process import Process
from harness.tools import tool

USER = "ripieno"

# No test cuts the machine's power, and without fsync a commit still outlives any killed process.
_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "off",
    "max_connections": "200",
}


class Postgres:
    """A context manager. `settings` add to postgresql.conf, and `files` (name to text) are put in
    the data directory, for certificates or another pg_hba.conf.

    The superuser is `USER`, with `password`. PostgreSQL refuses to run as root, so under root it
    runs as `nobody`.
    """

    def __init__(self, settings=None, files=None):
        self.port = free_port()
        self.password = secrets.token_hex(12)
        self.process = None
        self._settings = {**_SETTINGS, "port": self.port, **(settings or {})}
        self._files = files or {}
        self._account = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        # Outside pytest's temporary folder, which `nobody` may not enter.
        self.directory = Path(tempfile.mkdtemp(prefix="ripieno-postgres-"))
        try:
            self._initialise()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self.directory)

    def _initialise(self):
        self._own(self.directory)
        self._write(self.directory / "password", self.password)
        options = ["--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8", "--locale=C", "--no-sync"]
        subprocess.run(
            [tool("initdb"), "--pgdata=data", f"--username={USER}", *options],
            cwd=self.directory,
            stdout=subprocess.DEVNULL,
            check=True,
            **self._account,
        )
        for name, text in self._files.items():
            self._write(self.directory / "data" / name, text)

    def _write(self, path, text):
        path.write_text(text, "utf-8")
        path.chmod(0o600)
        self._own(path)

    def _own(self, path):
        if self._account:
            os.chown(path, self._account["user"], self._account["group"])

    def start(self):
        """Starts it, always on the same port, unless it is running. Returns once it takes connections."""
        if self.process and self.process.running:
            return
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        self.process = Process([tool("postgres"), "-D", "data", *settings], self.directory, **self._account)
        self.process.until(self._answers, "PostgreSQL to take connections")

    def stop(self, *, crash=False):
        """Ends every connection and stops. After `crash`, the next start has to replay the WAL."""
        if self.process and self.process.running:
            self.process.signal(signal.SIGQUIT if crash else signal.SIGINT)
            self.process.wait()

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def url(self, database="postgres", *, address=None):
        """The URL of a database, through `address` (`host:port`) if that is a proxy's."""
        return f"postgres://{USER}:{self.password}@{address or self.address}/{database}"

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def connect(self, database="postgres"):
        """A psycopg connection that commits each statement."""
        return psycopg.connect(self.url(database), autocommit=True, connect_timeout=10)

    def _answers(self):
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True


if __name__ == "__main__":
    isolate()
    # So that PostgreSQL, which has a session of its own, ends with this process.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Postgres() as instance:
        sys.exit(subprocess.call(sys.argv[1:], env={**os.environ, "TEST_POSTGRES_URL": instance.url()}))
