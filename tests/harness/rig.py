"""The owner of everything that one test, or one file of tests, starts."""

import contextlib
import tempfile
from pathlib import Path

from harness.environment import BINARY
from harness.process import Process
from harness.provider import Provider
from harness.proxy import Proxy
from harness.raw_worker import RawWorker
from harness.server import Server
from harness.workers import Worker


class Rig(contextlib.ExitStack):
    """A folder, a store, and whatever was started through it, all ended in reverse order on exit.

    Being an `ExitStack`, it takes on anything else through `enter_context` and `callback`.
    """

    def __init__(self, directory, store):
        super().__init__()
        self.directory = directory
        self.store = store
        self.callback(store.close)
        self._servers = []
        self._processes = []
        self._providers = []

    def server(self, config="", *, db=None, start=True, **options):
        """A `Server` on the rig's store, or on `db`. On PostgreSQL each call adds a node."""
        directory = Path(tempfile.mkdtemp(prefix="server-", dir=self.directory))
        server = Server(directory, self.store.url if db is None else db, config, **options)
        self._servers.append(server)
        self.callback(server.close)
        return server.start() if start else server

    def worker(self, server, agents=("echo",), *, language="python", address=None, env=None, wait=True):
        """A `Worker` process, once `server` lists it, unless `wait` is false.

        It connects to `server` with its key, or to `address`, which may be a proxy's or several.
        """
        env = {**server.client_env, **({"RIPIENO_SERVER": address} if address else {}), **(env or {})}

        def connected():
            agent = server.agents().get(next(iter(agents)))
            return {each.worker_id for each in agent.workers} if agent else set()

        before = connected() if wait else set()
        worker = self._keep(Worker(self.directory, agents, language=language, env=env))
        if wait:
            worker.worker_id = worker.until(lambda: connected() - before, "the worker to connect").pop()
        return worker

    def raw_worker(self, server, agents=("echo",), *, address=None, **options):
        """A `RawWorker` on `server` or `address`, whose hello has been answered or refused."""
        worker = RawWorker(address or server.address, agents, **{"key": server.key, **options})
        self.callback(worker.close)
        return worker

    def provider(self, answer=None, *, kind="generic"):
        """A scripted `Provider`, which stands in for the provider of the preset `kind`."""
        self._providers.append(self.enter_context(contextlib.closing(Provider(answer, kind))))
        return self._providers[-1]

    def proxy(self, target):
        """A `Proxy` before `target`: `host:port`, or anything with an `address`."""
        return self.enter_context(contextlib.closing(Proxy(getattr(target, "address", target))))

    def process(self, *command, **options):
        """Any program, as a `Process` in the background."""
        return self._keep(Process(command, self.directory, **options))

    def background_cli(self, server, *arguments, env=None, **options):
        """`ripieno ARGUMENTS` against `server`, as a `Process` in the background."""
        return self.process(BINARY, *arguments, env={**server.client_env, **(env or {})}, **options)

    def write(self, name, text):
        """Writes a file in the rig's folder, and returns its path."""
        path = self.directory / name
        path.write_bytes(text.encode())
        return path

    def log_tails(self):
        """A title and the end of stderr for each process, and what providers refused, for a failed test."""
        runs = [run for server in self._servers for run in server.runs] + self._processes
        tails = [(f"stderr of {run.name} {run.pid}", text[-3000:]) for run in runs if (text := run.stderr)]
        refusals = [message for provider in self._providers for message in provider.refusals]
        return tails + ([("refused by a scripted provider", "\n".join(refusals[-10:]))] if refusals else [])

    def _keep(self, process):
        self._processes.append(process)
        self.callback(process.kill)
        return process
