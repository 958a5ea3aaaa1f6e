"""Where each of a handler's requests stands in its step's journal. No I/O."""

import hashlib
import heapq
import threading
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

from google.protobuf.message import Message as Proto
from pydantic_core import to_json

from ripieno import _json
from ripieno.v1 import journal_pb2, memory_pb2, message_pb2, model_pb2, tool_pb2, trigger_pb2
from ripieno.v1.types_pb2 import JournalPlace

if TYPE_CHECKING:
    from ripieno._worker.journal import Journal

_KEY_BYTES = 1024
_SCOPE_BYTES = 16 * 1024

# Re-entrant, because the collector may close a dropped stream while the lock is held.
_lock = threading.RLock()


class Scope:
    """The handler itself, or one named piece of it. It numbers the entries that are made directly inside."""

    __slots__ = ("_counts", "_returned", "journal", "path", "refine", "shielded")

    def __init__(self, journal: "Journal", path: str = "", *, shielded: bool = False) -> None:
        self.journal = journal
        self.path = path
        # A drain lets the calls in it go on, so that the piece can finish and be recorded.
        self.shielded = shielded
        # For a framework that knows which of its own pieces is calling.
        self.refine: Callable[[], Scope] | None = None
        self._counts: dict[tuple[str, str | bytes], int] = {}
        self._returned: dict[tuple[str, str, bytes], list[int]] = {}

    def child(self, key: str, occurrence: int) -> "Scope":
        part = f"{quote(key, safe='')}#{occurrence}"
        path = f"{self.path}/{part}" if self.path else part
        if len(path) > _SCOPE_BYTES:
            raise ValueError(f"steps are nested too deeply: their names are over {_SCOPE_BYTES} bytes in all")
        return Scope(self.journal, path, shielded=True)

    def claim(self, kind: str, key: str, content: Sequence[str | bytes] = ()) -> "Claim":
        """Takes the lowest free number among the entries of this kind and key or, with no key, content."""
        if len(key.encode()) > _KEY_BYTES:
            raise ValueError(f"a step's name or a `key` has at most {_KEY_BYTES} bytes: {key[:40]!r}…")
        digest = _digest(content)
        with _lock:
            if returned := self._returned.get((kind, key, digest)):
                occurrence = heapq.heappop(returned)
            else:
                occurrence = self._counts.get((kind, key or digest), 0)
                self._counts[kind, key or digest] = occurrence + 1
        return Claim(self, kind, key, digest, occurrence)


@dataclass(slots=True)
class Claim:
    """One entry's number."""

    scope: Scope
    kind: str
    key: str
    digest: bytes
    occurrence: int
    settled: bool = False

    @property
    def place(self) -> JournalPlace:
        return JournalPlace(scope=self.scope.path, key=self.key, occurrence=self.occurrence)

    def keep(self) -> None:
        self.settled = True

    def give_back(self) -> None:
        """Frees the number of a request that was refused or broken off, unless it is kept.

        Only the same content takes it again. A loop that goes on to its next item under the same key would
        otherwise be given that item's answer for this one in a replay.
        """
        with _lock:
            if not self.settled:
                self.settled = True
                returned = self.scope._returned.setdefault((self.kind, self.key, self.digest), [])
                heapq.heappush(returned, self.occurrence)


# It follows the handler into its tasks, and into `asyncio.to_thread`.
current: ContextVar[Scope | None] = ContextVar("ripieno_scope", default=None)


class Entry(NamedTuple):
    """A request as the journal knows it."""

    kind: str
    # The request's own field, to be filled in.
    place: JournalPlace
    # None leaves the counting to the server.
    content: Sequence[str | bytes] | None


def describe(request: Proto) -> Entry | None:
    """None for a request that is not journalled."""
    match request:
        case model_pb2.ChatRequest() | model_pb2.StreamChatRequest():
            chat = request.conversation
            fields = {**(_json.decode_optional(chat.options_json) or {}), "model": chat.model}
            if chat.max_tokens:
                fields["max_tokens"] = chat.max_tokens
            if chat.HasField("temperature"):
                fields["temperature"] = chat.temperature
            return Entry("model", chat.place, model_content(chat.messages_json, fields))
        case message_pb2.SendMessageRequest():
            kind = "call" if request.wait else "send"
            return Entry(kind, request.place, (request.agent, request.input_json))
        case tool_pb2.CallToolRequest():
            return Entry("tool", request.place, (request.name, request.arguments_json or "{}"))
        case trigger_pb2.PublishRequest():
            return Entry(f"topic {request.topic}", request.place, (request.value_json,))
        case journal_pb2.WaitRequest():
            question, approval = request.question, request.approval
            what = (request.signal, question.text, question.schema_json, approval.text, approval.content_json)
            return Entry("wait", request.place, what)
        case journal_pb2.GetRemainingBudgetRequest():
            return Entry("budget", request.place, ())
        case memory_pb2.GetMemoryRequest():
            read = (str(request.place.layer), request.key)
            return Entry("read", request.journal_place, None if request.update else read)
        case memory_pb2.SearchMemoryRequest():
            search = (str(request.place.layer), request.query, str(request.limit))
            return Entry("search", request.journal_place, search)
        case memory_pb2.ListMemoryRequest():
            page = (str(request.place.layer), request.prefix, request.page_token)
            return Entry("list", request.journal_place, page)
        case memory_pb2.PutMemoryRequest():
            version = str(request.if_version) if request.HasField("if_version") else ""
            write = (str(request.place.layer), request.key, request.value_json, version)
            return Entry("write", request.journal_place, None if request.update else write)
    return None


def model_content(messages_json: str | bytes, fields: Mapping[str, Any]) -> Sequence[str | bytes]:
    """The server knows a model call by its body, whether it comes from `ctx.chat` or by HTTP."""
    rest = {
        name: fields[name] for name in sorted(fields) if name not in ("messages", "stream", "stream_options")
    }
    return messages_json, to_json(rest)


def named(key: str | None) -> JournalPlace:
    """The place of a request with the handler's `key=`, to be completed when it is counted."""
    if key is not None and (not isinstance(key, str) or not key):
        raise ValueError(f"`key` must be text that is not empty, not {key!r}")
    return JournalPlace(key=key or "")


def _digest(content: Sequence[str | bytes]) -> bytes:
    if not content:
        return b""
    digest = hashlib.sha256()
    for part in content:
        data = part.encode() if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "big"))
        digest.update(data)
    return digest.digest()
