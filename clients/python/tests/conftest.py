import os

import pytest


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("RIPIENO_")]:
        monkeypatch.delenv(name)
