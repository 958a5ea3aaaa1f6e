"""HTTP clients for OpenAI's and Anthropic's libraries, which send model calls to the server instead."""

import asyncio
import functools
import importlib
import importlib.util
import sys
import threading
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any
from urllib.parse import quote, unquote

from pydantic_core import to_json

from ripieno import _json
from ripieno._endpoints import Address, Endpoints
from ripieno._retry import RETRY_FOR_S, backoff_s
from ripieno._worker import places
from ripieno._worker.activity import Kind, Work
from ripieno._worker.link import Link

# Whatever the provider's address has before these, the server has `/v1`.
_JOURNALLED = ("/chat/completions", "/responses", "/embeddings", "/messages")
_OTHER_ROUTES = ("/responses/input_tokens", "/messages/count_tokens", "/models")
# No other header goes on, nor the query, as a provider's key may be in any of them.
_PASSED_HEADERS = (
    "accept",
    "content-type",
    "user-agent",
    "anthropic-version",
    "anthropic-beta",
    "openai-beta",
)
# A client may close a stream at its last event, before the body's end.
_LAST_EVENTS = (
    b"\ndata: [DONE]",
    b"\nevent: message_stop",
    b"\nevent: response.completed",
    b"\nevent: response.incomplete",
)
_TAIL_BYTES = max(map(len, _LAST_EVENTS))


def http_client() -> Any:
    """For `OpenAI(http_client=…)` or `Anthropic(http_client=…)`. It can be made once, at import.

    Whatever the address and the key of that client, each request goes to the server under the key of the
    attempt that makes it. Outside a handler it raises `RuntimeError`, and sends nothing.
    """
    httpx = _library()
    transport = _with_base(_Transport, httpx.BaseTransport)(httpx)
    return httpx.Client(transport=transport, timeout=httpx.Timeout(600, connect=5), trust_env=False)


def async_http_client() -> Any:
    """`http_client` for `AsyncOpenAI` and `AsyncAnthropic`."""
    httpx = _library()
    transport = _with_base(_AsyncTransport, httpx.AsyncBaseTransport)(httpx)
    return httpx.AsyncClient(transport=transport, timeout=httpx.Timeout(600, connect=5), trust_env=False)


def _library() -> Any:
    """`httpx2`, which the providers' libraries now use, or `httpx` for their older releases."""
    loaded = (sys.modules.get(f"{name}._base_client") for name in ("anthropic", "openai"))
    for module in loaded:
        for name in ("httpx2", "httpx"):
            if hasattr(module, name):
                return getattr(module, name)
    for name in ("httpx2", "httpx"):
        if importlib.util.find_spec(name):
            return importlib.import_module(name)
    raise ImportError("ripieno's HTTP clients need `httpx2` or `httpx`, which `openai` and `anthropic` bring")


@functools.cache
def _with_base(cls: type, base: type) -> Any:
    return type(cls.__name__, (cls, base), {})


class _Call:
    """One request, from its place in the journal to the end of its reply."""

    def __init__(self, httpx: Any, request: Any, body: bytes) -> None:
        scope = places.current.get()
        if scope is None or not isinstance(link := scope.journal.link, Link):
            raise RuntimeError(
                "ripieno's HTTP client works only inside a handler that a worker runs; in a thread of your "
                "own, make the call through `contextvars.copy_context().run`"
            )
        self.journal, self.link = scope.journal, link
        self.scope = self.journal.scope()
        self.work: Work | None = None
        self._httpx, self._request, self._body = httpx, request, body
        self._route = _route(request.url.path)
        self._headers = {name: request.headers[name] for name in _PASSED_HEADERS if name in request.headers}
        self._headers["authorization"] = f"Bearer {self.journal.attempt.assignment.api_key}"
        self._headers["accept-encoding"] = "identity"
        self._claim: places.Claim | None = None
        self._tail = b"\n"
        self._failures, self._first_failure = 0, 0.0
        if self._route in _JOURNALLED:
            key = unquote(request.headers.get("ripieno-key", ""))
            self._claim = self.scope.claim("model", key, _content(body))
            place = {
                "scope": self.scope.path,
                "key": quote(key, safe=""),
                "occurrence": str(self._claim.occurrence),
            }
            self._headers |= {f"ripieno-{name}": value for name, value in place.items() if value}

    def request(self, address: Address) -> Any:
        return self._httpx.Request(
            self._request.method,
            f"{address}/v1{self._route}",
            headers=self._headers,
            content=self._body,
            extensions={"timeout": self._request.extensions.get("timeout", {})},
        )

    def delay_after(self, error: Exception) -> float:
        """As for `ctx.chat`, a call that has no answer yet goes again, to wherever the worker is by then."""
        if not self._failures:
            self._first_failure = time.monotonic()
        if self.journal.attempt.has_ended or time.monotonic() - self._first_failure > RETRY_FOR_S:
            raise error
        self._failures += 1
        return backoff_s(self._failures, 1)

    def response(self, received: Any, stream: Any) -> Any:
        return self._httpx.Response(received.status_code, headers=received.headers, stream=stream)

    def read(self, received: Any, piece: bytes | None) -> None:
        """Notes whether the reply has come whole. None is the body's end."""
        if self._claim is None or not received.is_success:
            return
        if not received.headers.get("content-type", "").startswith("text/event-stream"):
            if piece is None:
                self._claim.keep()
        elif piece:
            text = self._tail + piece
            self._tail = text[-_TAIL_BYTES:]
            if any(event in text for event in _LAST_EVENTS):
                self._claim.keep()

    def end(self) -> None:
        """A call that failed frees its number, which the library's own retry then takes."""
        if self._claim:
            self._claim.give_back()
        if self.work:
            self.journal.attempt.activity.end(self.work)


def _route(path: str) -> str:
    for route in (*_JOURNALLED, *_OTHER_ROUTES):
        if path.rstrip("/").endswith(route):
            return route
    _, found, model = path.partition("/models/")
    if not found:
        served = ", ".join((*_JOURNALLED, *_OTHER_ROUTES))
        raise RuntimeError(f"ripieno's HTTP client has no route for {path!r}; the server has {served}")
    return f"/models/{quote(model, safe='')}"


def _content(body: bytes) -> Sequence[str | bytes]:
    try:
        fields = _json.decode(body)
        return places.model_content(to_json(fields.get("messages")), fields)
    except (ValueError, AttributeError):
        return (body,)


def _options(httpx: Any, endpoints: Endpoints, address: Address) -> dict[str, Any]:
    return {
        "verify": endpoints.ssl_context,
        "trust_env": not address.is_loopback,
        # The server's budgets and rates decide how many calls run at once.
        "limits": httpx.Limits(max_connections=None, max_keepalive_connections=100),
    }


class _Transport:
    def __init__(self, httpx: Any) -> None:
        self._httpx = httpx
        self._clients: dict[tuple[Endpoints, Address], Any] = {}
        self._lock = threading.Lock()

    def handle_request(self, request: Any) -> Any:
        call = _Call(self._httpx, request, request.read())
        try:
            call.work = call.journal.begin(Kind.REQUEST, call.scope)
            while True:
                address = call.link.address
                try:
                    received = self._client(call.link.endpoints, address).send(
                        call.request(address), stream=True
                    )
                except (self._httpx.NetworkError, self._httpx.RemoteProtocolError) as error:
                    time.sleep(call.delay_after(error))
                else:
                    return call.response(
                        received, _with_base(_Body, self._httpx.SyncByteStream)(call, received)
                    )
        except BaseException:
            call.end()
            raise

    def close(self) -> None:
        with self._lock:
            clients, self._clients = self._clients, {}
        for client in clients.values():
            client.close()

    def _client(self, endpoints: Endpoints, address: Address) -> Any:
        with self._lock:
            if (endpoints, address) not in self._clients:
                self._clients[endpoints, address] = self._httpx.Client(
                    **_options(self._httpx, endpoints, address)
                )
            return self._clients[endpoints, address]


class _AsyncTransport:
    def __init__(self, httpx: Any) -> None:
        self._httpx = httpx
        # A connection works only on the loop that made it, and a plain handler may run loops of its own.
        self._clients: dict[tuple[asyncio.AbstractEventLoop, Endpoints, Address], Any] = {}
        self._lock = threading.Lock()

    async def handle_async_request(self, request: Any) -> Any:
        call = _Call(self._httpx, request, await request.aread())
        try:
            call.work = await call.journal.begin_async(Kind.REQUEST, call.scope)
            while True:
                address = call.link.address
                try:
                    client = self._client(call.link.endpoints, address)
                    received = await client.send(call.request(address), stream=True)
                except (self._httpx.NetworkError, self._httpx.RemoteProtocolError) as error:
                    await asyncio.sleep(call.delay_after(error))
                else:
                    body = _with_base(_AsyncBody, self._httpx.AsyncByteStream)(call, received)
                    return call.response(received, body)
        except BaseException:
            call.end()
            raise

    async def aclose(self) -> None:
        with self._lock:
            clients, self._clients = self._clients, {}
        for (loop, _, _), client in clients.items():
            if loop is asyncio.get_running_loop():
                await client.aclose()

    def _client(self, endpoints: Endpoints, address: Address) -> Any:
        key = (asyncio.get_running_loop(), endpoints, address)
        with self._lock:
            if key not in self._clients:
                self._clients = {
                    old: client for old, client in self._clients.items() if not old[0].is_closed()
                }
                self._clients[key] = self._httpx.AsyncClient(**_options(self._httpx, endpoints, address))
            return self._clients[key]


class _Body:
    def __init__(self, call: _Call, received: Any) -> None:
        self._call, self._received = call, received

    def __iter__(self) -> Iterator[bytes]:
        try:
            for piece in self._received.stream:
                self._call.read(self._received, piece)
                yield piece
            self._call.read(self._received, None)
        finally:
            self._call.end()

    def close(self) -> None:
        self._call.end()
        self._received.close()


class _AsyncBody:
    def __init__(self, call: _Call, received: Any) -> None:
        self._call, self._received = call, received

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for piece in self._received.stream:
                self._call.read(self._received, piece)
                yield piece
            self._call.read(self._received, None)
        finally:
            self._call.end()

    async def aclose(self) -> None:
        self._call.end()
        await self._received.aclose()
