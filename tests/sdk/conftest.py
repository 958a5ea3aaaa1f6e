import asyncio
import inspect
from collections.abc import AsyncIterator

import pytest

from ripieno import AsyncClient, AsyncTask, Client


class Blocking:
    """Runs each call of an `AsyncClient` or an `AsyncTask` to its end, so one test serves both clients."""

    def __init__(self, inner, runner):
        self._inner = inner
        self._runner = runner

    def __getattr__(self, name):
        found = getattr(self._inner, name)
        return (lambda *given, **named: self._settle(found(*given, **named))) if callable(found) else found

    def _settle(self, value):
        if inspect.iscoroutine(value):
            value = self._runner.run(value)
        if isinstance(value, AsyncIterator):
            return self._items(value)
        return Blocking(value, self._runner) if isinstance(value, AsyncTask) else value

    def _items(self, items):
        async def step():
            return await anext(items, self)

        while (item := self._runner.run(step())) is not self:
            yield item


@pytest.fixture(params=["blocking", "async"])
def connect(request):
    """Makes a client of either kind for a server, with the server's key or with the one given."""
    clients = []
    with asyncio.Runner() as runner:

        def connect(server, key=None):
            where = (server.address, key or server.key or "")
            is_async = request.param == "async"
            clients.append(Blocking(AsyncClient(*where), runner) if is_async else Client(*where))
            return clients[-1]

        yield connect
        for client in clients:
            client.close()
