"""`Server`: a real server for one test, and the order in which its parts start and stop."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager

from ripieno._client.blocking import Client
from ripieno._worker.worker import Worker
from ripieno.testing import _config, _process, _workers
from ripieno.testing._outside import Outside, describe
from ripieno.testing._script import ModelRequest, Replies, Script
from ripieno.testing._tools import Tools

_KEY = "not-a-real-key"
_NOT_RUNNING = "the server is not running; use it as `with Server(…) as server:`"


class Server:
    """A real server on a temporary store, whose models give `replies`. It runs inside a `with` block.

    `replies` is a list in order, a mapping from a model's name or a part of a prompt, or a function of a
    `ModelRequest`. `worker` is one or several `Worker`s whose agents are to be served. `config` is a path or
    a dict, by default `ripieno.toml` if there is one. `tools` has a function of the arguments for each
    `SERVER.TOOL`, in place of the config's MCP servers. `connect` names the MCP servers and A2A agents that
    are to be the real ones.

    Leaving the block raises `AssertionError` if a request had no reply, even if the plan got over that.
    """

    def __init__(
        self,
        replies: Replies = (),
        *,
        worker: Worker | Iterable[Worker] = (),
        config: _config.Source | None = None,
        tools: Tools | None = None,
        connect: Iterable[str] = (),
    ) -> None:
        self._script = Script(replies)
        self._workers = list(worker) if isinstance(worker, Iterable) else [worker]
        if not all(isinstance(each, Worker) for each in self._workers):
            raise TypeError("`worker` is a ripieno.Worker, or a list of them")
        self._config = config
        self._tools = dict(tools or {})
        self._connect = [connect] if isinstance(connect, str) else list(connect)
        self._parts = ExitStack()
        self._process: _process.Process | None = None
        self._client: Client | None = None

    @property
    def client(self) -> Client:
        """A client of this server."""
        if self._client is None:
            raise RuntimeError(_NOT_RUNNING)
        return self._client

    @property
    def url(self) -> str:
        """Its address, which RIPIENO_SERVER also has while it runs."""
        if self._client is None or self._process is None:
            raise RuntimeError(_NOT_RUNNING)
        return self._process.url

    @property
    def requests(self) -> list[ModelRequest]:
        """The model's requests so far, in the order of their arrival."""
        return list(self._script.requests)

    @property
    def log(self) -> str:
        """What the server has printed so far."""
        return self._process.log if self._process else ""

    def __enter__(self) -> "Server":
        if self._process:
            raise RuntimeError("a Server runs once; make a new one")
        binary, config = _process.find_binary(), _config.Config.read(self._config)
        with ExitStack() as parts:
            self._outside = outside = parts.enter_context(closing(Outside(self._script, self._tools)))
            agents = [name for worker in self._workers for name in worker._agents]
            config.confine(outside, self._tools, agents, self._connect)
            addresses = {
                "OPENAI_BASE_URL": outside.url("providers", "openai") + "/v1",
                "ANTHROPIC_BASE_URL": outside.url("providers", "anthropic"),
            }
            env = _process.inherited_variables(config, connects=bool(self._connect))
            env |= {**addresses, _config.KEY_VARIABLE: _KEY}
            self._process = process = parts.enter_context(closing(_process.Process(binary, config, env)))

            # For clients that the code under test makes itself, and for the programs that it starts.
            redirected = {**addresses, "OPENAI_API_KEY": _KEY, "ANTHROPIC_API_KEY": _KEY}
            removed = dict.fromkeys(["ANTHROPIC_AUTH_TOKEN", "RIPIENO_KEY", "RIPIENO_ADMIN_KEY"])
            direct = ",".join(
                filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"])
            )
            local = {"RIPIENO_SERVER": process.url, "no_proxy": direct, "NO_PROXY": direct}
            parts.enter_context(_variables({**redirected, **removed, **local}))

            client = parts.enter_context(Client(process.url, key=""))
            for index, worker in enumerate(self._workers, 1):
                parts.enter_context(_workers.serving(worker, f"test-worker-{index}", process.url, client))
            self._client, self._parts = client, parts.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        __tracebackhide__ = True
        # What is cut off by stopping is no failure of the test's.
        failures = list(self._outside.failures)
        self._client = None
        self._parts.close()
        if failures and (kind is None or issubclass(kind, Exception)):
            raise AssertionError(describe(failures[0])) from failures[0]


@contextmanager
def _variables(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Changes this process's environment for a while. None removes a variable."""

    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in changes}
    apply(changes)
    try:
        yield
    finally:
        apply(before)
