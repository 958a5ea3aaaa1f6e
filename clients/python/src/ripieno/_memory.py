"""Shared state, as handlers and clients reach it."""

import asyncio
import inspect
import itertools
import random
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from google.protobuf.message import Message as Proto

from ripieno import _convert, _documents, _durations, _json
from ripieno._documents import StrPath
from ripieno._durations import Duration
from ripieno._errors import Conflict
from ripieno._exchange import Exchange, pages, request_id, run, run_async
from ripieno._records import Hit, Imported, MemoryEntry, Versioned
from ripieno.v1 import memory_pb2, types_pb2

Layer = Literal["working", "project", "knowledge", "conversation", "private"]


@dataclass(frozen=True)
class Place:
    """A task, a space of knowledge or, with neither, wherever an attempt's key leads."""

    task_id: str = ""
    space: str = ""

    def get(self, key: str, layer: Layer | None, *, update: bool = False) -> Exchange[Versioned]:
        found: memory_pb2.GetMemoryResponse = yield memory_pb2.GetMemoryRequest(
            place=self._at(layer), key=key, update=update and self._is_attempts
        )
        return Versioned(_json.decode_optional(found.value_json), found.version)

    def put(
        self,
        key: str,
        value: object,
        layer: Layer | None,
        if_version: int | None,
        if_changed: bool,
        expire: Duration | None,
    ) -> Exchange[int]:
        request = self._request(key, _json.encode(value).decode(), layer, if_version)
        request.if_changed = if_changed
        if expire is not None:
            request.expire.FromTimedelta(_durations.parse("`expire`", expire))
        return _write(request)

    def store(self, texts: Mapping[str, str], prefix: str, layer: Layer | None) -> Exchange[list[Imported]]:
        imported = []
        for key, text in texts.items():
            request = self._request(
                prefix + key, _json.encode(text).decode(), self._for_documents(layer), None
            )
            request.if_changed = True
            written: memory_pb2.PutMemoryResponse = yield request
            imported.append(Imported(request.key, written.version, written.unchanged))
        return imported

    def search(self, query: str, layer: Layer | None, limit: int) -> Exchange[list[Hit]]:
        if limit < 1:
            raise ValueError(f"`limit` must be at least 1, not {limit}")
        found: memory_pb2.SearchMemoryResponse = yield memory_pb2.SearchMemoryRequest(
            place=self._at(self._for_documents(layer)), query=query, limit=limit
        )
        return [Hit(hit.key, hit.version, hit.text, hit.score) for hit in found.hits]

    def replace(self, key: str, value: object, layer: Layer | None, version: int) -> Exchange[int]:
        """The write of an update."""
        request = self._request(key, _json.encode(value).decode(), layer, version)
        request.update = self._is_attempts
        return _write(request)

    def delete(self, key: str, layer: Layer | None, if_version: int | None) -> Exchange[int]:
        return _write(self._request(key, "", layer, if_version))

    def entries(self, key: str | None, layer: Layer | None, prefix: str = "") -> Exchange[list[MemoryEntry]]:
        if key == "":
            raise ValueError("the key is empty")
        request = memory_pb2.ListMemoryRequest(place=self._at(layer), key=key or "", prefix=prefix)
        return pages(request, lambda page: map(_convert.memory_entry, page.entries))

    @property
    def _is_attempts(self) -> bool:
        return not (self.task_id or self.space)

    def _request(
        self, key: str, text: str, layer: Layer | None, if_version: int | None
    ) -> memory_pb2.PutMemoryRequest:
        return memory_pb2.PutMemoryRequest(
            place=self._at(layer), key=key, value_json=text, if_version=if_version, request_id=request_id()
        )

    def _for_documents(self, layer: Layer | None) -> Layer | None:
        """Searches and imports are of knowledge, unless a layer or a task is named."""
        return "knowledge" if layer is None and not self.task_id else layer

    def _at(self, layer: Layer | None) -> memory_pb2.MemoryPlace:
        word = ("knowledge" if self.space else "working") if layer is None else layer
        number = _convert.number(types_pb2.MemoryLayer, "layer", word)
        return memory_pb2.MemoryPlace(layer=number, task_id=self.task_id, space=self.space)


def _write(request: memory_pb2.PutMemoryRequest) -> Exchange[int]:
    written: memory_pb2.PutMemoryResponse = yield request
    return written.version


def _pause_s(conflicts: int) -> float:
    """Spreads out writers that keep meeting, of whom only one can win each time."""
    return random.uniform(0, min(0.01 * (1 << min(conflicts, 6)), 0.5))


class Memory:
    """Versioned keys. `layer` defaults to `working`, or for a space to `knowledge`."""

    def __init__(self, send: Callable[[Proto], Any], place: Place) -> None:
        self._send = send
        self._place = place

    def get(self, key: str, *, layer: Layer | None = None) -> Versioned:
        """The value and its version, or `(None, 0)` if the key has no value."""
        return run(self._place.get(key, layer), self._send)

    def put(
        self,
        key: str,
        value: object,
        *,
        layer: Layer | None = None,
        if_version: int | None = None,
        if_changed: bool = False,
        expire: Duration | None = None,
    ) -> int:
        """Returns the new version. Raises `Conflict` unless `get` would give `if_version`, if that is set.

        With `if_changed`, a key that has this value already gets no new version. Knowledge can `expire`.
        """
        return run(self._place.put(key, value, layer, if_version, if_changed, expire), self._send)

    def update(self, key: str, fn: Callable[[Any], object], *, layer: Layer | None = None) -> Versioned:
        """Writes `fn(value)`, where no value is None. It starts over if someone else writes meanwhile."""
        conflicts = itertools.count()
        while True:
            old = run(self._place.get(key, layer, update=True), self._send)
            new = fn(old.value)
            try:
                return Versioned(new, run(self._place.replace(key, new, layer, old.version), self._send))
            except Conflict:
                time.sleep(_pause_s(next(conflicts)))

    def delete(self, key: str, *, layer: Layer | None = None, if_version: int | None = None) -> None:
        run(self._place.delete(key, layer, if_version), self._send)

    def entries(self, *, layer: Layer | None = None, prefix: str = "") -> list[MemoryEntry]:
        """The newest version of each key that has a value and starts with `prefix`, by key."""
        return run(self._place.entries(None, layer, prefix), self._send)

    def history(self, key: str, *, layer: Layer | None = None) -> list[MemoryEntry]:
        """Every version of a key, from the first. For clients only."""
        return run(self._place.entries(key, layer), self._send)

    def search(self, query: str, layer: Layer | None = None, limit: int = 5) -> list[Hit]:
        """The passages that best match the query's words, the best first. A handler searches `knowledge`."""
        return run(self._place.search(query, layer, limit), self._send)

    def import_files(self, *paths: StrPath, prefix: str = "", layer: Layer | None = None) -> list[Imported]:
        """Stores files and folders as `ripieno memory import` does. A handler stores them in `knowledge`."""
        texts = _documents.read(paths)
        return run(self._place.store(texts, prefix, layer), self._send)


class AsyncMemory:
    """`Memory` for asyncio."""

    def __init__(self, send: Callable[[Proto], Awaitable[Any]], place: Place) -> None:
        self._send = send
        self._place = place

    async def get(self, key: str, *, layer: Layer | None = None) -> Versioned:
        """The value and its version, or `(None, 0)` if the key has no value."""
        return await run_async(self._place.get(key, layer), self._send)

    async def put(
        self,
        key: str,
        value: object,
        *,
        layer: Layer | None = None,
        if_version: int | None = None,
        if_changed: bool = False,
        expire: Duration | None = None,
    ) -> int:
        """Returns the new version. Raises `Conflict` unless `get` would give `if_version`, if that is set.

        With `if_changed`, a key that has this value already gets no new version. Knowledge can `expire`.
        """
        return await run_async(self._place.put(key, value, layer, if_version, if_changed, expire), self._send)

    async def update(self, key: str, fn: Callable[[Any], object], *, layer: Layer | None = None) -> Versioned:
        """Writes `fn(value)`, where no value is None. It starts over if someone else writes meanwhile.

        `fn` may be async.
        """
        conflicts = itertools.count()
        while True:
            old = await run_async(self._place.get(key, layer, update=True), self._send)
            new = fn(old.value)
            if inspect.isawaitable(new):
                new = await new
            try:
                write = self._place.replace(key, new, layer, old.version)
                return Versioned(new, await run_async(write, self._send))
            except Conflict:
                await asyncio.sleep(_pause_s(next(conflicts)))

    async def delete(self, key: str, *, layer: Layer | None = None, if_version: int | None = None) -> None:
        await run_async(self._place.delete(key, layer, if_version), self._send)

    async def entries(self, *, layer: Layer | None = None, prefix: str = "") -> list[MemoryEntry]:
        """The newest version of each key that has a value and starts with `prefix`, by key."""
        return await run_async(self._place.entries(None, layer, prefix), self._send)

    async def history(self, key: str, *, layer: Layer | None = None) -> list[MemoryEntry]:
        """Every version of a key, from the first. For clients only."""
        return await run_async(self._place.entries(key, layer), self._send)

    async def search(self, query: str, layer: Layer | None = None, limit: int = 5) -> list[Hit]:
        """The passages that best match the query's words, the best first. A handler searches `knowledge`."""
        return await run_async(self._place.search(query, layer, limit), self._send)

    async def import_files(
        self, *paths: StrPath, prefix: str = "", layer: Layer | None = None
    ) -> list[Imported]:
        """Stores files and folders as `ripieno memory import` does. A handler stores them in `knowledge`."""
        texts = await asyncio.to_thread(_documents.read, paths)
        return await run_async(self._place.store(texts, prefix, layer), self._send)
