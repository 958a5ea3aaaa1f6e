"""One HTTP server on loopback, in place of all that a config names outside: providers, tools and agents."""

import json
import secrets
import socketserver
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from ripieno.testing import _dialects, _tools
from ripieno.testing._script import HttpError, Script

# A status, a media type and a body.
_Response = tuple[int, str, str]


class Outside:
    """What the test did not foresee, or what its functions raised, is refused and kept in `failures`."""

    def __init__(self, script: Script, tools: _tools.Tools) -> None:
        self.failures: list[BaseException] = []
        # The config's name for a model, by its provider and the provider's name for it.
        self.model_names: dict[tuple[str, str], str] = {}
        self._script = script
        self._tools = tools
        # A program that has merely found the port cannot take a reply, or run a test's function.
        self._secret = secrets.token_hex(8)
        self._listener = _Listener(self._respond)
        self._thread = threading.Thread(
            target=self._listener.serve_forever, args=[0.02], name="ripieno-scripted-model", daemon=True
        )
        self._thread.start()

    def url(self, table: str, name: str) -> str:
        """The address for an entry of the config's `providers`, `tools` or `agents`."""
        port = self._listener.server_address[1]
        return f"http://127.0.0.1:{port}/{self._secret}/{table}/{quote(name, safe='')}"

    def close(self) -> None:
        self._listener.shutdown()
        self._listener.server_close()
        self._thread.join()

    def _respond(self, method: str, path: str, body: bytes) -> _Response:
        secret, table, name, route = [*urlsplit(path).path.split("/", 4), "", "", "", ""][1:5]
        if secret != self._secret:
            return _as_json(404, _dialects.error("not found"))
        name = unquote(name)
        try:
            if table == "agents":
                raise AssertionError(
                    f"the A2A agent {name!r} was called. Give the test's worker an agent of that name, "
                    f"or pass connect=[{name!r}] to call the real one"
                )
            if method != "POST":
                return _as_json(405, _dialects.error(f"{method} is not scripted"))
            if table == "tools":
                return self._tool_server(name, json.loads(body))
            return self._provider(name, route.removeprefix("v1/"), json.loads(body))
        # `pytest.fail` and `pytest.raises` raise what is no `Exception`.
        except BaseException as error:
            self.failures.append(error)
            # The one status after which the server tries no retry, no fallback and no other options.
            return _as_json(413, _dialects.error(f"ripieno.testing: {describe(error)}"))

    def _provider(self, provider: str, route: str, body: dict[str, Any]) -> _Response:
        if route == "embeddings":
            return _as_json(200, _dialects.embeddings(body))
        is_count = route in ("messages/count_tokens", "responses/input_tokens")
        if not is_count and route not in _dialects.WRITERS:
            raise AssertionError(f"the scripted model has no route /{route}")
        request = _dialects.read_request(self.model_names.get((provider, body["model"]), body["model"]), body)
        if is_count:
            return _as_json(200, {"input_tokens": _dialects.input_tokens(request)})
        answer = self._script.answer(request)
        if isinstance(answer, HttpError):
            return _as_json(answer.status, _dialects.error(answer.message))
        whole, events = _dialects.WRITERS[route](request, answer)
        return (
            (200, "text/event-stream", _dialects.event_stream(events))
            if body.get("stream")
            else _as_json(200, whole)
        )

    def _tool_server(self, name: str, message: dict[str, Any]) -> _Response:
        if not any(tool.startswith(f"{name}.") for tool in self._tools):
            raise AssertionError(
                f"the tool server {name!r} is needed. Give its tools as tools={{'{name}.TOOL': function}}, "
                f"or pass connect=[{name!r}] to use the real one"
            )
        if "id" not in message:
            return 202, "text/plain", ""
        result = _tools.answer(name, self._tools, message)
        return _as_json(200, {"jsonrpc": "2.0", "id": message["id"], "result": result})


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, AssertionError) and str(error) else repr(error)


def _as_json(status: int, value: object) -> _Response:
    return status, "application/json", json.dumps(value)


class _Listener(socketserver.ThreadingTCPServer):
    """Not `ThreadingHTTPServer`, which looks up the machine's name, and that can take seconds."""

    daemon_threads = True
    # A `for_each` makes many calls at once.
    request_queue_size = 1024

    def __init__(self, respond: Callable[[str, str, bytes], _Response]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond = respond


class _Handler(BaseHTTPRequestHandler):
    server: _Listener
    disable_nagle_algorithm = True

    def handle(self) -> None:
        # The server hangs up when a task is cancelled.
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length") or 0)
        if len(body := self.rfile.read(length)) < length:
            return
        status, media_type, text = self.server.respond(self.command, self.path, body)
        content = text.encode()
        self.send_response(status)
        self.send_header("content-type", media_type)
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_DELETE = do_POST

    def log_message(self, format: str, *arguments: Any) -> None:
        """Silent, as it would only repeat `Server.requests`."""
