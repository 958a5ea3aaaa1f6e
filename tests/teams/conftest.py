"""One server for each file, with the file's `crew` on it."""

import pytest
from harness.crew import Desk

from ripieno import Client


@pytest.fixture(scope="module")
def models(shared_rig):
    """The provider of the model `small`, each of whose calls uses 15 tokens."""
    return shared_rig.provider()


@pytest.fixture(scope="module")
def node(request, shared_rig, models):
    config = models.config(model_keys="max_tokens = 5") + getattr(request.module, "CONFIG", "")
    server = shared_rig.server(config, env=getattr(request.module, "ENV", None))
    if crew := getattr(request.module, "crew", None):
        shared_rig.enter_context(crew.serving(server))
    return server


@pytest.fixture(scope="module")
def desk(node):
    with Client(node.address, node.key or "") as client:
        yield Desk(node, client)
