import pytest

from fronts.cast import WITH_KEYS, client_key, crew, store_plans


@pytest.fixture(scope="module")
def model(shared_rig):
    return shared_rig.provider()


@pytest.fixture(scope="module")
def node(request, shared_rig, model):
    """One server for each file, with keys, the crew, the plans and the model `small`."""
    config = model.config(model_keys="max_tokens = 50") + getattr(request.module, "CONFIG", "")
    server = shared_rig.server(config, env=WITH_KEYS)
    shared_rig.enter_context(crew.serving(server))
    store_plans(server)
    return server


@pytest.fixture
def key(node):
    """A client's key that has no tasks yet."""
    return client_key(node)
