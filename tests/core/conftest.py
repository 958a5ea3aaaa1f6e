"""One server and one worker for each file of tests that need no server of their own."""

import uuid

import pytest
from harness.workers import LANGUAGES


@pytest.fixture(scope="module")
def node(shared_rig):
    return shared_rig.server()


@pytest.fixture(scope="module")
def worker(shared_rig, node):
    """Serves `echo` on `node`, with slots to spare."""
    return shared_rig.worker(node, {"echo": {"slots": 32}})


@pytest.fixture
def gate():
    """A name that no other test has opened."""
    return f"gate-{uuid.uuid4()}"


@pytest.fixture(params=LANGUAGES)
def language(request):
    return request.param
