import pytest
from harness.provider import Answer

from conversations.cast import WITH_KEYS, crew


@pytest.fixture(scope="module")
def node(request, shared_rig):
    """One server for each file, with keys, the crew, and the model `small`."""
    config = shared_rig.provider(Answer("ok")).config(model_keys="max_tokens = 5")
    server = shared_rig.server(config + getattr(request.module, "CONFIG", ""), env=WITH_KEYS)
    shared_rig.enter_context(crew.serving(server))
    return server
