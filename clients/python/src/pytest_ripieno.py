"""ripieno's pytest fixture.

pytest loads this in every run, so it stands outside the package and imports that only for a test that asks.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ripieno.testing import Server


@pytest.fixture
def ripieno_server() -> Iterator[Callable[..., "Server"]]:
    """A function that starts a `ripieno.testing.Server` with its arguments. The server ends with the test."""
    from ripieno.testing import Server

    with ExitStack() as servers:

        def start(*arguments: Any, **options: Any) -> Server:
            return servers.enter_context(Server(*arguments, **options))

        yield start
