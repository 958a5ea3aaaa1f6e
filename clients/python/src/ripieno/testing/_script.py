"""The replies that a test gives its model, and which request gets which. No I/O."""

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ripieno import _json


@dataclass(frozen=True)
class ModelRequest:
    """A call to the model, in one form whichever API it came by.

    Each of `messages` has a `role` (system, user, assistant or tool) and its text as `content`. `tools` are
    the names on offer, and `body` is the whole request as a provider would get it.
    """

    model: str
    messages: list[dict[str, str]]
    tools: list[str]
    body: dict[str, Any] = field(repr=False)

    @property
    def system(self) -> str:
        """The system prompt."""
        return "\n".join(each["content"] for each in self.messages if each["role"] == "system")

    @property
    def text(self) -> str:
        """The user's last message."""
        return next((each["content"] for each in reversed(self.messages) if each["role"] == "user"), "")


@dataclass(frozen=True)
class ToolCall:
    """A reply in which the model calls a tool. A list of them is several calls in one reply."""

    name: str
    arguments: Mapping[str, object] = field(default_factory=dict)


class Chunks:
    """A reply of text, which a stream carries in these pieces."""

    def __init__(self, *pieces: str) -> None:
        if not all(isinstance(piece, str) for piece in pieces):
            raise TypeError('each piece is a string of its own, as in Chunks("Hel", "lo")')
        self.pieces = pieces

    def __repr__(self) -> str:
        return f"Chunks({', '.join(map(repr, self.pieces))})"


@dataclass(frozen=True)
class HttpError:
    """In place of a reply, the provider fails with this status."""

    status: int
    message: str = "a scripted failure"

    def __post_init__(self) -> None:
        if not 400 <= self.status <= 599:
            raise ValueError(f"the status of an error is from 400 to 599, not {self.status}")


Replies = Iterable[object] | Mapping[str, object] | Callable[[ModelRequest], object]


@dataclass(frozen=True)
class Completion:
    """What the model says. Each of `calls` is an id, a tool's name and its arguments as JSON."""

    pieces: tuple[str, ...] = ()
    calls: tuple[tuple[str, str, str], ...] = ()

    @property
    def text(self) -> str:
        return "".join(self.pieces)


_NONE_LEFT = object()


class Script:
    """Safe to share between threads. It answers one request at a time, so a test's function needs no lock."""

    def __init__(self, replies: Replies) -> None:
        if isinstance(replies, str | bytes) or not (isinstance(replies, Iterable) or callable(replies)):
            raise TypeError("`replies` is a list, a mapping or a function; put a single reply in a list")
        self.requests: list[ModelRequest] = []
        self._lock = threading.Lock()
        self._sources: dict[str, Callable[[ModelRequest], object]] = {}
        if isinstance(replies, Mapping):
            for key, value in replies.items():
                if not isinstance(key, str):
                    raise TypeError(f"a key of `replies` is a model's name or a prompt's text, not {key!r}")
                self._sources[key] = _in_order(value) if isinstance(value, list) else _always(value)
        else:
            self._sources[""] = replies if callable(replies) else _in_order(replies)

    def answer(self, request: ModelRequest) -> Completion | HttpError:
        """Raises `AssertionError` if the test has no reply for it."""
        with self._lock:
            self.requests.append(request)
            number = len(self.requests)
            key = next((key for key in self._sources if _matches(key, request)), None)
            if key is None:
                keys = ", ".join(map(repr, self._sources)) or "none"
                raise AssertionError(f"no key of `replies` matches {_named(number, request)}. Keys: {keys}")
            reply = self._sources[key](request)
            if reply is _NONE_LEFT:
                which = f" for {key!r}" if key else ""
                raise AssertionError(f"the replies{which} ran out at {_named(number, request)}")
            if callable(reply):
                reply = reply(request)
            if reply is None:
                raise AssertionError(f"the reply is None for {_named(number, request)}")
            return reply if isinstance(reply, HttpError) else _completion(reply, number, request)


def _in_order(replies: Iterable[object]) -> Callable[[ModelRequest], object]:
    remaining = iter(replies)
    return lambda _: next(remaining, _NONE_LEFT)


def _always(reply: object) -> Callable[[ModelRequest], object]:
    return lambda _: reply


def _matches(key: str, request: ModelRequest) -> bool:
    return key == request.model or key in request.system or key in request.text


def _named(number: int, request: ModelRequest) -> str:
    def short(text: str) -> str:
        return repr(text if len(text) <= 100 else text[:100] + "…")

    prompt = f"the prompt {short(request.system)} and " if request.system else ""
    return f"request {number}, to {request.model!r}, with {prompt}the message {short(request.text)}"


def _completion(reply: object, number: int, request: ModelRequest) -> Completion:
    if isinstance(reply, str):
        return Completion((reply,))
    if isinstance(reply, Chunks):
        return Completion(reply.pieces)
    if isinstance(reply, BaseException):
        raise TypeError(f"{reply!r} is not a reply; use HttpError(status) to make the provider fail")
    parts = list(reply) if isinstance(reply, list | tuple) else [reply]
    if not any(isinstance(part, ToolCall | Chunks | HttpError) for part in parts):
        return Completion((_json.encode(reply, "reply").decode(),))
    pieces: list[str] = []
    calls = []
    for index, part in enumerate(parts):
        if isinstance(part, ToolCall):
            # The server offers `time.now` as `time_now`.
            offered = part.name.replace(".", "_")
            arguments = _json.encode(dict(part.arguments), "arguments").decode()
            calls.append(
                (f"call_{number}_{index}", offered if offered in request.tools else part.name, arguments)
            )
        elif isinstance(part, str | Chunks):
            pieces += part.pieces if isinstance(part, Chunks) else [part]
        else:
            raise TypeError(f"one reply can hold text and tool calls together, but not {part!r}")
    return Completion(tuple(pieces), tuple(calls))
