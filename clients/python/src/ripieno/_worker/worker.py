"""`Worker`: the agents of one process, and how it starts and stops."""

import asyncio
import gc
import os
import signal
import socket
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar, overload

from ripieno import _loops
from ripieno._durations import Duration
from ripieno._endpoints import Endpoints, File, Servers
from ripieno._worker import children, idleness, tool
from ripieno._worker.agent import Agent
from ripieno._worker.context import Context, SyncContext
from ripieno._worker.session import Session, Shutdown

Handler = TypeVar(
    "Handler", bound=Callable[[Context, Any], Awaitable[Any]] | Callable[[SyncContext, Any], Any]
)
Function = TypeVar("Function", bound=Callable[..., Any])


class Worker:
    """Serves agents over one stream, and reconnects for as long as it runs.

    `server`, `key` and the TLS files default to RIPIENO_SERVER, RIPIENO_KEY and RIPIENO_TLS_*. `name` is
    for people. `grace` is how many seconds the work in hand gets to finish in a drain; None sets no limit.
    """

    def __init__(
        self,
        server: Servers | None = None,
        key: str | None = None,
        name: str | None = None,
        *,
        tls_ca: File | None = None,
        tls_cert: File | None = None,
        tls_key: File | None = None,
        grace: float | None = 30.0,
    ) -> None:
        self._endpoints = Endpoints(server, key, tls_ca, tls_cert, tls_key)
        self._name = name
        self._grace_s = grace
        self._agents: dict[str, Agent] = {}
        self._shutdown = Shutdown()
        self._serving = False

    @overload
    def agent(self, name: Handler, /) -> Handler: ...

    @overload
    def agent(
        self,
        name: str | None = None,
        *,
        description: str | None = None,
        version: str = "",
        slots: int = 1,
        timeout: Duration | None = None,
        retries: int | None = None,
        delegates: Iterable[str] | None = None,
    ) -> Callable[[Handler], Handler]: ...

    def agent(self, name: Any = None, **options: Any) -> Any:
        """Registers a handler of `(ctx, input)` as an agent, and returns it unchanged.

        The name, the description and the schemas come from the function's name, docstring and annotations.
        `slots` is how many attempts run at once. `timeout` and `retries` are for steps that set none.
        `delegates` lists the only agents that it may send messages to.
        """
        if callable(name):
            return self.agent(**options)(name)

        def register(handler: Handler) -> Handler:
            self._add(Agent(handler, name=name, **options))
            return handler

        return register

    @overload
    def tool(self, name: Function, /) -> Function: ...

    @overload
    def tool(
        self,
        name: str | None = None,
        *,
        confirm: bool = False,
        description: str | None = None,
        version: str = "",
        slots: int = 1,
        timeout: Duration | None = None,
        retries: int | None = None,
        delegates: Iterable[str] | None = None,
    ) -> Callable[[Function], Function]: ...

    def tool(self, name: Any = None, **options: Any) -> Any:
        """Registers a function as a tool, and returns it unchanged.

        Its parameters are the tool's arguments, apart from a first one that is `ctx`. With `confirm`, each
        call waits for a person. The rest is as for `agent`.
        """
        if callable(name):
            return self.tool(**options)(name)

        def register(function: Function) -> Function:
            self._add(tool.as_agent(function, name=name, **options))
            return function

        return register

    def _add(self, agent: Agent) -> None:
        if self._serving:
            raise RuntimeError("agents must be registered before the worker runs")
        if agent.spec.name in self._agents:
            raise ValueError(f"this worker already has an agent named {agent.spec.name!r}")
        self._agents[agent.spec.name] = agent

    def run(self) -> None:
        """Serves until SIGTERM, Ctrl-C or `drain`, and then drains. A second Ctrl-C stops at once.

        Raises `RipienoError` if the server refuses the key or an agent.
        """
        if _loops.running():
            raise RuntimeError(
                "`worker.run()` cannot be used while an event loop is running, as in a notebook; use "
                "`await worker.serve()`, or `asyncio.create_task(worker.serve())` to serve in the background"
            )
        if children.is_importing_main():
            # A script with no `if __name__ == "__main__"` would make each child a worker that never returns.
            return
        if threading.current_thread() is not threading.main_thread():
            # Signals and the garbage collector belong to the program that started the thread.
            asyncio.run(self.serve())
            return
        with self._draining_on_signals(), _imports_frozen():
            asyncio.run(self.serve())

    @_loops.starts_a_worker
    async def serve(self) -> None:
        """`run` on the caller's event loop, leaving signals to the caller. Cancelling it stops at once."""
        if children.is_importing_main():
            children.end_on_sigterm(asyncio.get_running_loop())
            return
        if not self._agents:
            raise ValueError("the worker has no agents; register one with @worker.agent")
        if self._serving:
            raise RuntimeError("the worker is already running")
        name = self._name or f"{socket.gethostname()}:{os.getpid()}"
        session = Session(self._endpoints, name, self._agents, self._shutdown, asyncio.get_running_loop())
        self._serving = True
        ended = asyncio.wrap_future(_in_thread(session.run))
        try:
            with children.with_default_signals(), idleness.tracking_tasks(asyncio.get_running_loop()):
                await asyncio.shield(ended)
        except asyncio.CancelledError:
            self._shutdown.drain(0)
            await asyncio.wait([ended])
            raise
        finally:
            self._serving = False
            self._shutdown = Shutdown()

    def drain(self) -> None:
        """Takes no more work, and ends `run` or `serve` once each attempt is finished or handed back.

        For any thread.
        """
        self._shutdown.drain(self._grace_s)

    @contextmanager
    def _draining_on_signals(self) -> Iterator[None]:
        latest = 0

        def on_signal(number: int, _: object) -> None:
            nonlocal latest
            earlier, latest = latest, number
            if number == signal.SIGINT and self._shutdown.draining:
                self._shutdown.drain(0)
                # After SIGTERM, as `ripieno dev` sends it, it only ends the grace period.
                if earlier != signal.SIGTERM:
                    raise KeyboardInterrupt
            self.drain()

        previous = {number: signal.signal(number, on_signal) for number in (signal.SIGTERM, signal.SIGINT)}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def _imports_frozen() -> Iterator[None]:
    """Otherwise each full collection goes through all that has been imported, and every handler waits."""
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _in_thread(function: Callable[[], None]) -> Future[None]:
    """Not the loop's executor, whose threads the handlers may need and the interpreter waits for."""
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            function()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(None)

    threading.Thread(target=run, name="ripieno-worker", daemon=True).start()
    return future
