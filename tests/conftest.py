"""Fixtures for every end-to-end suite. `harness/__init__.py` is the guide to what they hand out."""

import gc
import os
import time

import pytest

pytest.register_assert_rewrite("harness")

from harness.environment import isolate  # noqa: E402

# Before gRPC is imported, which reads its settings once.
isolate()

from harness.postgres import Postgres  # noqa: E402
from harness.rig import Rig  # noqa: E402
from harness.stores import PostgresStore, SqliteStore  # noqa: E402


def pytest_collection_finish():
    """A full collection of all that has been imported would stop this process's workers for about a lease."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Budgets start afresh at midnight UTC, and dates change, so no test starts in the minute before it."""
    if (until_midnight := -time.time() % 86_400) < 60:
        time.sleep(until_midnight + 1)


@pytest.fixture(scope="session")
def postgres():
    """The one PostgreSQL of this pytest process. A test may restart it, and must leave it running."""
    with Postgres() as instance:
        yield instance


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def store_kind(request):
    """Runs a test once on each store, unless `@pytest.mark.stores(...)` names fewer."""
    return request.param


def _rig(request, kind, directory):
    if kind == "sqlite":
        return Rig(directory, SqliteStore(directory / "ripieno.db"))
    return Rig(directory, PostgresStore(request.getfixturevalue("postgres")))


@pytest.fixture
def rig(request, store_kind, tmp_path):
    """A `Rig` with a fresh store. What it starts ends with the test."""
    with _rig(request, store_kind, tmp_path) as made:
        yield made


@pytest.fixture(scope="module")
def shared_rig(request, store_kind, tmp_path_factory):
    """A `Rig` for a whole test file, on which to build module-scoped servers and workers."""
    with _rig(request, store_kind, tmp_path_factory.mktemp("shared")) as made:
        yield made


@pytest.fixture
def store(rig):
    """The fresh store of `rig`."""
    return rig.store


@pytest.fixture
def server(rig):
    """A running server with no config, on the fresh store of `rig`."""
    return rig.server()


@pytest.fixture
def provider(rig):
    """A scripted model provider, for `rig.server(provider.config())`."""
    return rig.provider()


def pytest_collection_modifyitems(items):
    def wanted(item):
        marker = item.get_closest_marker("stores")
        kind = item.callspec.params.get("store_kind") if hasattr(item, "callspec") else None
        return marker is None or kind is None or kind in marker.args

    items[:] = filter(wanted, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped in CI: {report.longrepr}"
    if report.failed:
        for value in getattr(item, "funcargs", {}).values():
            if isinstance(value, Rig):
                report.sections.extend(value.log_tails())
    return report
