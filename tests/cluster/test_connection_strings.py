"""Connection strings, `PG*` variables and certificates mean to ripieno what they mean to `psql`."""

import itertools
import shutil
import socket
import subprocess
import urllib.parse

import pytest
from harness.environment import CLOSED_ADDRESS, child_environment
from harness.postgres import USER, Postgres
from harness.process import cli
from harness.rig import Rig
from harness.stores import PostgresStore
from harness.tools import tool

from tests.cluster import certificates
from tests.cluster.cases import NO_AGENT

PASSWORD = "s3cret 密:@/'\\=?"
CLOSED_PORT = CLOSED_ADDRESS.split(":")[1]
RULES = f"""
local all all scram-sha-256
hostssl all holder 127.0.0.1/32 cert
hostssl all only_tls 127.0.0.1/32 scram-sha-256
hostnossl all only_plain 127.0.0.1/32 scram-sha-256
host all app,{USER} 127.0.0.1/32 scram-sha-256
"""
SESSIONS = """
SELECT pid, ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name ~ '^ripieno'
"""
TLS, PLAIN, REFUSED = "tls", "plain", "refused"


class Lab:
    """A PostgreSQL with TLS, and the two clients, which run in a folder that has the certificates."""

    def __init__(self, rig, postgres):
        self.rig, self.postgres, self.folder = rig, postgres, rig.directory
        self.words = {
            "port": postgres.port,
            "db": rig.store.database,
            "sockets": postgres.directory,
            "quoted": "'" + PASSWORD.replace("\\", "\\\\").replace("'", "\\'") + "'",
            "encoded": urllib.parse.quote(PASSWORD, safe=""),
            "closed": CLOSED_PORT,
            "folder": self.folder,
        }
        self.words["at"] = self.fill("host=localhost port={port} dbname={db}")
        self.words["app"] = self.fill("{at} user=app password={quoted}")
        self._presented = "v1"
        self._numbers = itertools.count()

    def fill(self, text):
        return text.format(**self.words)

    def present(self, certificate):
        if certificate != self._presented:
            shutil.copyfile(self.folder / f"{certificate}.crt", self.postgres.directory / "data/server.crt")
            self.postgres.restart()
            self._presented = certificate

    def environment(self, variables):
        """`files` are put in a new home folder. No default can reach a server that is not the test's."""
        home = self.folder / f"home-{next(self._numbers)}"
        (home / ".postgresql").mkdir(parents=True)
        for name, text in variables.get("files", {}).items():
            content = (self.folder / text).read_text() if name.startswith(".postgresql/") else self.fill(text)
            (home / name).write_text(content, "utf-8")
            (home / name).chmod(variables.get("mode", 0o600))
        given = {name: self.fill(value) for name, value in variables.items() if name.isupper()}
        return {"HOME": home, "PGHOST": "127.0.0.1", "PGPORT": CLOSED_PORT, **given}

    def psql(self, text, **variables):
        query = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
        command = [tool("psql"), "-XwAt", "-c", query, "-d", self.fill(text)]
        environment = child_environment(self.environment(variables))
        done = subprocess.run(command, env=environment, cwd=self.folder, capture_output=True, text=True)
        return {"t\n": TLS, "f\n": PLAIN, "": REFUSED}[done.stdout]

    def ripieno(self, text, **variables):
        """How `serve` has connected. Its stderr is kept as `said`."""
        before = set(self.rig.store.sql(SESSIONS))
        server = self.rig.server(
            db=self.fill(text), env=self.environment(variables), start=False, cwd=self.folder
        )
        process = server.launch()
        process.until(
            lambda: "listening on" in process.stdout or not process.running, "the server to start or stop"
        )
        encrypted = {ssl for _, ssl in set(self.rig.store.sql(SESSIONS)) - before}
        started = process.running
        server.close()
        self.said = process.stderr
        assert "s3cret" not in self.said and not list(self.folder.glob("*-wal"))
        return {(True,): TLS, (False,): PLAIN}[tuple(encrypted)] if started else REFUSED


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    certificates.make(folder)
    files = {"server.crt": "v1.crt", "server.key": "leaf.key", "root.crt": "root.crt"}
    files = {name: (folder / source).read_text() for name, source in files.items()} | {"pg_hba.conf": RULES}
    settings = {"ssl": "on", "ssl_ca_file": "root.crt", "unix_socket_directories": ".."}
    with Postgres(settings, files) as postgres, Rig(folder, PostgresStore(postgres)) as rig:
        for role in ["app", "holder", "only_tls", "only_plain"]:
            rig.store.sql(f"CREATE ROLE {role} LOGIN SUPERUSER")
            with postgres.connect() as connection:
                connection.execute(f"ALTER ROLE {role} PASSWORD $${PASSWORD}$$")
        yield Lab(rig, postgres)


PGPASS = {
    ".pgpass": "# *:*:*:*:no\r\nother:*:*:*:no\r\nlocalhost:{port}:*:app:s3cret 密\\:@/'\\\\=?\r\n*:*:*:*:no"
}
OWN_CERTIFICATE = {".postgresql/postgresql.crt": "client.crt", ".postgresql/postgresql.key": "leaf.key"}
EVERY_VARIABLE = {"PGHOST": "localhost", "PGPORT": "{port}", "PGDATABASE": "{db}", "PGUSER": "app"}

SETTINGS = [
    ("{app}", {}, TLS),
    ("  host = localhost\n\tport='{port}' dbname=nothing dbname={db} user=app password={quoted} ", {}, TLS),
    ("postgresql://app:{encoded}@localhost:{port}/{db}?sslmode=disable", {}, PLAIN),
    ("postgres:///{db}?host=localhost&port={port}&user=app&password={encoded}&ssl=true", {}, TLS),
    ("postgres://", {**EVERY_VARIABLE, "PGPASSWORD": PASSWORD}, TLS),
    ("{at} user=app", {}, REFUSED),
    ("{at} user=app password=s3cret", {"PGPASSWORD": PASSWORD}, REFUSED),
    ("{at} user=app", {"files": PGPASS}, TLS),
    ("{at} user=app", {"files": PGPASS, "mode": 0o644}, REFUSED),
    ("{at} user=app", {"files": PGPASS, "PGPASSFILE": "absent"}, REFUSED),
    ("{app} host={sockets} sslmode=verify-full", {}, PLAIN),
    ("{app} host=nowhere.invalid hostaddr=127.0.0.1", {}, TLS),
    ("{app} host='' hostaddr=127.0.0.1 sslmode=require", {}, TLS),
    (
        "postgres://app:{encoded}@127.0.0.1:{closed},localhost:{port}/{db}?target_session_attrs=primary",
        {},
        TLS,
    ),
    ("{app} host=localhost,localhost port={port},{port},{port}", {}, REFUSED),
    ("{app} sslmode=allow", {}, PLAIN),
    ("{app} sslmode=allow user=only_tls", {}, TLS),
    ("{app} sslmode=prefer user=only_plain", {}, PLAIN),
    ("{app} user=only_plain", {"PGREQUIRESSL": "1"}, REFUSED),
    ("{app} user=only_plain", {"PGSSLMODE": "require"}, REFUSED),
    ("{app} sslmode=disable user=only_tls", {}, REFUSED),
    ("{app}", {"PGSSLMODE": "verify-full"}, REFUSED),
    ("{app} sslmode=disable", {"PGSSLMODE": "verify-full"}, PLAIN),
    ("{app} sslmode=''", {"PGSSLMODE": "verify-full"}, REFUSED),
    ("{app}", {"PGSSLMODE": "verify-full", "PGSSLROOTCERT": "root.crt"}, TLS),
    ("{app} sslmode=verify-full", {"files": {".postgresql/root.crt": "root.crt"}}, TLS),
    ("{app} sslmode=require", {"files": {".postgresql/root.crt": "other.crt"}}, REFUSED),
    ("{app} sslmode=require sslrootcert=other.crt", {}, REFUSED),
    ("{app} sslmode=require sslrootcert=root.crt host=127.0.0.1", {}, TLS),
    ("{app} sslmode=verify-ca sslrootcert=root.crt host=127.0.0.1", {}, TLS),
    ("{app} sslmode=verify-full sslrootcert=root.crt host=127.0.0.1", {}, REFUSED),
    ("{app} sslmode=verify-full sslrootcert=root.crt ssl_max_protocol_version=TLSv1.2", {}, TLS),
    ("{app} channel_binding=require", {}, TLS),
    ("{app} sslmode=disable", {"PGCHANNELBINDING": "require"}, REFUSED),
    ("{at} user=holder sslcert=client.crt sslkey=leaf.key", {}, TLS),
    ("{at} user=holder sslcert=client.crt sslkey=root.key", {}, REFUSED),
    ("{at} user=holder", {"files": OWN_CERTIFICATE}, TLS),
    ("{at} user=holder", {"files": OWN_CERTIFICATE, "mode": 0o644}, REFUSED),
    ("{at} user=holder", {}, REFUSED),
    ("{app} gssencmode=disable connect_timeout=30 keepalives_count=3 application_name=blue", {}, TLS),
    ("{app}", {"PGOPTIONS": "-c no_such_setting=1"}, REFUSED),
]


@pytest.mark.parametrize(("text", "variables", "expected"), SETTINGS)
def test_settings_connect_as_they_do_for_psql(lab, text, variables, expected):
    lab.present("v1")

    assert (lab.psql(text, **variables), lab.ripieno(text, **variables)) == (expected, expected), lab.said


@pytest.mark.parametrize(
    ("certificate", "root", "host", "expected"),
    [
        ("v1", "root", "LOCALHOST", TLS),
        ("v1", "other", "localhost", REFUSED),
        ("v1-under-intermediate", "root", "localhost", TLS),
        ("v1-under-intermediate", "other", "localhost", REFUSED),
        ("self-signed", "self-signed", "localhost", TLS),
        ("self-signed", "self-signed", "other.test", REFUSED),
        ("self-signed", "root", "localhost", REFUSED),
        ("alternative-names", "root", "one.db.test", TLS),
        ("alternative-names", "root", "127.0.0.1", TLS),
        ("alternative-names", "root", "two.one.db.test", REFUSED),
        ("alternative-names", "root", "localhost", REFUSED),
        ("alternative-names", "other", "one.db.test", REFUSED),
        ("expired", "expired", "localhost", REFUSED),
        ("for-clients", "root", "localhost", REFUSED),
        ("v1-under-v1", "root", "one.db.test", REFUSED),
        ("v1-under-leaf", "root", "one.db.test", REFUSED),
        ("v1-under-constrained", "root", "one.db.test", REFUSED),
        ("v3-under-constrained", "root", "one.db.test", REFUSED),
        ("v1-too-deep", "root", "one.db.test", REFUSED),
    ],
)
def test_a_certificate_is_trusted_when_psql_trusts_it(lab, certificate, root, host, expected):
    lab.present(certificate)
    text = f"{{app}} hostaddr=127.0.0.1 host={host} sslmode=verify-full sslrootcert={root}.crt"

    assert (lab.psql(text), lab.ripieno(text)) == (expected, expected), lab.said
    assert expected == TLS or "invalid peer certificate" in lab.said


def test_the_systems_authorities_are_trusted_only_for_the_right_host(lab):
    lab.present("v1")
    system = {"SSL_CERT_FILE": "root.crt", "SSL_CERT_DIR": ""}

    assert lab.ripieno("{app} sslrootcert=system", **system) == TLS
    assert lab.ripieno("{app} sslrootcert=system host=127.0.0.1", **system) == REFUSED
    assert lab.ripieno("{app} sslmode=verify-ca host=127.0.0.1", **system) == REFUSED
    assert lab.ripieno("{app} sslrootcert=system", **{**system, "SSL_CERT_FILE": "other.crt"}) == REFUSED


@pytest.mark.parametrize(
    ("text", "variables", "cause"),
    [
        ("{app} sslmode=require sslrootcert=absent.crt", {}, "sslrootcert"),
        ("{app} sslrootcert=other.crt", {}, "certificate"),
        ("{app} sslrootcert=system sslmode=require", {}, "verify-full"),
        ("{app} sslcert=absent.crt", {}, "sslcert"),
        ("{app} sslcrl=list.crl", {}, "sslcrl"),
        ("{app} sslrootcert=root.crt", {"files": {".postgresql/root.crl": "root.crt"}}, "root.crl"),
        ("{app} sslpassword=s3cret", {}, "sslpassword"),
        ("{app} sslcertmode=require", {}, "sslcertmode"),
        ("{app} gssencmode=require", {}, "gssencmode"),
        ("{app} target_session_attrs=standby", {}, "target_session_attrs"),
        ("{app}", {"PGREQUIREAUTH": "scram-sha-256"}, "PGREQUIREAUTH"),
        ("{app}", {"PGSERVICE": "main"}, "PGSERVICE"),
        ("{app}", {"PGSSLMODE": "verify_full"}, "PGSSLMODE"),
        ("{app} ssl_mode=require", {}, "did you mean sslmode"),
        ("{app} user=app pool_size=5", {}, "pool_size"),
        ("{at} user=app", {"files": PGPASS, "mode": 0o644}, "chmod 600"),
        ("{at} password=my s3cret", {}, "no = after it"),
        ("{at} password=my s3cret=1", {}, "unknown parameter"),
        ("{at} password='s3cret", {}, "quote"),
        ("{at} user= password=s3cret", {}, "user"),
        ("Host=localhost;Password=s3cret", {}, "did you mean host"),
        ("postgres://app:my@s3cret@localhost:{port}/{db}", {}, "percent-encoded"),
        ("postgres://app:s3cret/x@localhost:{port}/{db}", {}, "percent-encoded"),
        ("postgres://app:s3cret/x?y@localhost:{port}/{db}", {}, "percent-encoded"),
        ("postgres://app:s3cret", {}, "port"),
        *(
            (f"{scheme}app:s3cret@localhost", {}, "postgres:// URL")
            for scheme in [
                "",
                "postgress://",
                "postgres:",
                "postgres:/",
                "postgres//",
                "postgres：//",
                "jdbc:postgresql://",
            ]
        ),
    ],
)
def test_what_is_unsupported_or_mistyped_is_refused_with_its_cause(lab, text, variables, cause):
    lab.present("v1")

    assert lab.ripieno(text, **variables) == REFUSED
    assert cause in lab.said


def test_a_silent_host_and_a_standby_are_passed_over(lab):
    lab.present("v1")
    with Postgres() as standby, socket.create_server(("127.0.0.1", 0)) as silent:
        with standby.connect() as connection:
            connection.execute(f"CREATE ROLE app LOGIN PASSWORD $${PASSWORD}$$")
            connection.execute(f"CREATE DATABASE {lab.rig.store.database}")
        (standby.directory / "data/standby.signal").touch()
        standby.restart()
        ports = f"{silent.getsockname()[1]},{standby.port},{{port}}"
        text = f"{{app}} host=127.0.0.1,127.0.0.1,127.0.0.1 port={ports} connect_timeout=3"

        assert lab.ripieno(f"{text} target_session_attrs=read-write") == TLS
        assert lab.ripieno(f"{{app}} port={standby.port}") == REFUSED and "standby" in lab.said


def test_db_copy_reads_pairs_and_variables_too(lab):
    lab.present("v1")
    source = lab.rig.server(db="./a=b:c.db")
    task_id = source.run(NO_AGENT, 1).task_id
    source.terminate()
    target = PostgresStore(lab.postgres)
    text = lab.fill(f"{{at}} user=app dbname={target.database}")
    variables = {"PGPASSWORD": PASSWORD, "PGSSLMODE": "verify-full"}

    def copy(root, code):
        environment = lab.environment({**variables, "PGSSLROOTCERT": f"{{folder}}/{root}.crt"})
        return cli("db", "copy", text, "--db", source.db, env=environment, cwd=source.directory, code=code)

    assert "certificate" in copy("other", None).stderr
    copy("root", 0)
    assert target.sql("SELECT id FROM tasks") == [(task_id,)]
