"""A fresh store of either kind. Both have `kind`, `url` (for `--db`), `sql` and `close`."""

import contextlib
import secrets
import sqlite3


class SqliteStore:
    kind = "sqlite"

    def __init__(self, path):
        self.path = path
        self.url = str(path)

    def sql(self, statement, *parameters):
        """Runs and commits one statement, with `?` for each parameter, and returns its rows."""
        with contextlib.closing(sqlite3.connect(self.path, timeout=10)) as connection, connection:
            return connection.execute(statement, parameters).fetchall()

    def close(self):
        """Leaves the file in the test's folder, for whoever looks into a failure."""


class PostgresStore:
    kind = "postgres"

    def __init__(self, postgres):
        self.postgres = postgres
        self.database = f"test_{secrets.token_hex(6)}"
        self.url = postgres.url(self.database)
        self._administer(f"CREATE DATABASE {self.database}")

    def sql(self, statement, *parameters):
        """Runs and commits one statement, with `?` for each parameter, and returns its rows."""
        with self.postgres.connect(self.database) as connection:
            cursor = connection.execute(statement.replace("%", "%%").replace("?", "%s"), parameters)
            return cursor.fetchall() if cursor.description else []

    def close(self):
        self._administer(f"DROP DATABASE {self.database} WITH (FORCE)")

    def _administer(self, statement):
        # A test that failed in the middle of an outage must not fail those after it.
        self.postgres.start()
        with self.postgres.connect() as connection:
            connection.execute(statement)
