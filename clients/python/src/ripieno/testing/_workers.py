"""Serves the agents of a user's `Worker` to a test's server, on a thread."""

import time
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager

from ripieno import _exchange
from ripieno._client.blocking import Client
from ripieno._worker.worker import Worker, _in_thread
from ripieno.testing._process import START_S
from ripieno.v1.agent_pb2 import ListAgentsRequest

_POLL_S = 0.01
_STOP_S = 10


@contextmanager
def serving(original: Worker, name: str, url: str, client: Client) -> Iterator[None]:
    """Yields once the server has the agents. `original` is left as it is, so that every test can use it."""
    worker = Worker(url, key="", name=name, grace=0)
    worker._agents.update(original._agents)
    ended = _in_thread(worker.run)
    try:
        deadline = time.monotonic() + START_S
        while name not in _connected(client):
            if ended.done():
                ended.result()
            if time.monotonic() > deadline:
                raise RuntimeError(f"the worker did not connect within {START_S} s")
            time.sleep(_POLL_S)
        yield
    finally:
        worker.drain()
        # A handler that ignores its cancellation must not hang the tests.
        wait([ended], _STOP_S)


def _connected(client: Client) -> list[str]:
    return client._transport.run(
        _exchange.pages(
            ListAgentsRequest(),
            lambda page: (worker.name for agent in page.agents for worker in agent.workers),
        )
    )
