"""`sslmode` and `db_ca` decide whether the connections to PostgreSQL are encrypted and verified."""

import pytest
import trustme
from harness.postgres import Postgres
from harness.rig import Rig
from harness.stores import PostgresStore

from tests.cluster.cases import NO_AGENT

AUTHORITIES = {"right": trustme.CA(), "wrong": trustme.CA()}

ENCRYPTED = """
    SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
    WHERE application_name = 'ripieno' AND datname = current_database()
"""


@pytest.fixture(scope="module")
def tls_postgres():
    """Its certificate is for `localhost`, and not for 127.0.0.1."""
    issued = AUTHORITIES["right"].issue_cert("localhost")
    pems = {"server.crt": issued.cert_chain_pems[0], "server.key": issued.private_key_pem}
    with Postgres({"ssl": "on"}, {name: pem.bytes().decode() for name, pem in pems.items()}) as instance:
        yield instance


@pytest.fixture
def rig(tls_postgres, tmp_path):
    with Rig(tmp_path, PostgresStore(tls_postgres)) as made:
        yield made


def node(rig, *, host="localhost", sslmode=None, db_ca=None, system=None):
    """`db_ca` and `system` name the authority that the config and the system trust."""
    for name, authority in AUTHORITIES.items():
        authority.cert_pem.write_to_path(rig.directory / f"{name}.pem")
    postgres = rig.store.postgres
    url = postgres.url(rig.store.database, address=f"{host}:{postgres.port}")
    return rig.server(
        f'[server]\ndb_ca = "../{db_ca}.pem"' if db_ca else "",
        db=f"{url}?sslmode={sslmode}" if sslmode else url,
        env={"SSL_CERT_FILE": rig.directory / f"{system}.pem", "SSL_CERT_DIR": None} if system else {},
        start=False,
    )


def name_of(settings):
    return ",".join(f"{key}={value}" for key, value in settings.items()) or "defaults"


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"sslmode": "require", "host": "127.0.0.1"},
        {"sslmode": "verify-full", "system": "right"},
        {"sslmode": "verify-full", "db_ca": "right"},
        {"db_ca": "right"},
    ],
    ids=name_of,
)
def test_every_connection_is_encrypted(rig, settings):
    assert node(rig, **settings).start().output(NO_AGENT, 1) == 1
    assert rig.store.sql(ENCRYPTED) == [(True,)]


def test_encryption_can_be_turned_off(rig):
    assert node(rig, sslmode="disable").start().output(NO_AGENT, 1) == 1
    assert rig.store.sql(ENCRYPTED) == [(False,)]


@pytest.mark.parametrize(
    "settings",
    [
        {"sslmode": "verify-full", "system": "wrong"},
        {"sslmode": "verify-full", "system": "right", "host": "127.0.0.1"},
        {"db_ca": "wrong", "system": "right"},
        {"db_ca": "wrong", "sslmode": "require"},
        {"db_ca": "right", "host": "127.0.0.1"},
    ],
    ids=name_of,
)
def test_a_certificate_of_another_authority_or_for_another_host_is_refused(rig, settings):
    process = node(rig, **settings).launch()

    assert process.wait() != 0
    assert "certificate" in process.stderr
    assert rig.store.postgres.password not in process.stderr


def test_a_database_without_tls_is_refused_when_tls_is_required(rig, postgres):
    process = rig.server(db=f"{postgres.url()}?sslmode=require", start=False).launch()

    assert process.wait() != 0
    assert "TLS" in process.stderr
