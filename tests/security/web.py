"""HTTP/1.1 and gRPC-Web as a browser speaks them, with every header in the test's hands."""

import contextlib
import http.client
import json
import struct
from dataclasses import dataclass

import grpc
from harness.waiting import PATIENCE

from security.cast import HELLO

GRPC_WEB = {"content-type": "application/grpc-web+proto", "x-grpc-web": "1"}
CHAT_BODY = {"model": "small", "messages": HELLO, "max_tokens": 8}

_CODES = {code.value[0]: code.name for code in grpc.StatusCode}
_HTTP_REFUSALS = {403: "PERMISSION_DENIED", 404: "UNIMPLEMENTED"}
_TRAILERS = 0x80


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def code(self):
        """The `error.code` of a refusal."""
        return json.loads(self.body)["error"]["code"]


def bearer(key):
    return {"authorization": f"Bearer {key}"} if key else {}


def frame(message):
    data = message.SerializeToString()
    return struct.pack(">BI", 0, len(data)) + data


@contextlib.contextmanager
def exchange(server, method, path, body=None, headers=None, tls=None):
    """Sends a request to loopback, whatever its `Host` says, and gives the unread response."""
    if tls:
        connection = http.client.HTTPSConnection("127.0.0.1", server.port, timeout=PATIENCE, context=tls)
    else:
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)
    if isinstance(body, dict):
        body, headers = json.dumps(body).encode(), {"content-type": "application/json", **(headers or {})}
    with contextlib.closing(connection):
        connection.request(method, path, body, headers or {})
        with connection.getresponse() as response:
            yield response


def fetch(server, method, path, body=None, headers=None, tls=None):
    with exchange(server, method, path, body, headers, tls) as response:
        return Reply(response.status, response.headers, response.read())


def chat(server, key=None, headers=None, **fields):
    return fetch(
        server, "POST", "/v1/chat/completions", {**CHAT_BODY, **fields}, {**bearer(key), **(headers or {})}
    )


def grpc_web(server, path, message, headers=None, tls=None):
    """How a gRPC-Web call begins: "OK" once it has sent a message, or else the name of its code."""
    with exchange(server, "POST", path, frame(message), {**GRPC_WEB, **(headers or {})}, tls) as response:
        # As gRPC-Web's clients read a refusal that comes before the protocol does.
        if response.status in _HTTP_REFUSALS:
            return _HTTP_REFUSALS[response.status]
        first = next(frames(response))
        return "OK" if isinstance(first, bytes) else first


def frames(response):
    """The bytes of each message of a gRPC-Web response, and then the name of its code."""
    assert response.status == 200, (response.status, response.read())
    status = response.getheader("grpc-status")
    while status is None:
        flags, length = struct.unpack(">BI", response.read(5))
        data = response.read(length)
        if flags & _TRAILERS:
            status = dict(line.split(":", 1) for line in data.decode().splitlines())["grpc-status"]
        else:
            yield data
    yield _CODES[int(status)]
