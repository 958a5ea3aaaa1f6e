import pytest


@pytest.fixture
def nodes(rig):
    """Three nodes with no config."""
    return [rig.server() for _ in range(3)]
