"""Shared state, as handlers and clients reach it."""

import asyncio
import inspect
import itertools
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from google.protobuf.message import Message as Proto

from ripieno import _convert, _json
from ripieno._errors import Conflict
from ripieno._exchange import Exchange, pages, request_id, run, run_async
from ripieno._records import MemoryEntry, Versioned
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

    def put(self, key: str, value: object, layer: Layer | None, if_version: int | None) -> Exchange[int]:
        return self._write(key, _json.encode(value).decode(), layer, if_version)

    def replace(self, key: str, value: object, layer: Layer | None, version: int) -> Exchange[int]:
        """The write of an update."""
        return self._write(key, _json.encode(value).decode(), layer, version, update=self._is_attempts)

    def delete(self, key: str, layer: Layer | None, if_version: int | None) -> Exchange[int]:
        return self._write(key, "", layer, if_version)

    def entries(self, key: str | None, layer: Layer | None) -> Exchange[list[MemoryEntry]]:
        if key == "":
            raise ValueError("the key is empty")
        request = memory_pb2.ListMemoryRequest(place=self._at(layer), key=key or "")
        return pages(request, lambda page: map(_convert.memory_entry, page.entries))

    @property
    def _is_attempts(self) -> bool:
        return not (self.task_id or self.space)

    def _write(
        self, key: str, text: str, layer: Layer | None, if_version: int | None, *, update: bool = False
    ) -> Exchange[int]:
        written: memory_pb2.PutMemoryResponse = yield memory_pb2.PutMemoryRequest(
            place=self._at(layer),
            key=key,
            value_json=text,
            if_version=if_version,
            request_id=request_id(),
            update=update,
        )
        return written.version

    def _at(self, layer: Layer | None) -> memory_pb2.MemoryPlace:
        word = ("knowledge" if self.space else "working") if layer is None else layer
        number = _convert.number(types_pb2.MemoryLayer, "layer", word)
        return memory_pb2.MemoryPlace(layer=number, task_id=self.task_id, space=self.space)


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
        self, key: str, value: object, *, layer: Layer | None = None, if_version: int | None = None
    ) -> int:
        """Returns the new version. Raises `Conflict` unless `get` would give `if_version`, if that is set."""
        return run(self._place.put(key, value, layer, if_version), self._send)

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

    def entries(self, *, layer: Layer | None = None) -> list[MemoryEntry]:
        """The newest version of each key that has a value, by key. For clients only."""
        return run(self._place.entries(None, layer), self._send)

    def history(self, key: str, *, layer: Layer | None = None) -> list[MemoryEntry]:
        """Every version of a key, from the first. For clients only."""
        return run(self._place.entries(key, layer), self._send)


class AsyncMemory:
    """`Memory` for asyncio."""

    def __init__(self, send: Callable[[Proto], Awaitable[Any]], place: Place) -> None:
        self._send = send
        self._place = place

    async def get(self, key: str, *, layer: Layer | None = None) -> Versioned:
        """The value and its version, or `(None, 0)` if the key has no value."""
        return await run_async(self._place.get(key, layer), self._send)

    async def put(
        self, key: str, value: object, *, layer: Layer | None = None, if_version: int | None = None
    ) -> int:
        """Returns the new version. Raises `Conflict` unless `get` would give `if_version`, if that is set."""
        return await run_async(self._place.put(key, value, layer, if_version), self._send)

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

    async def entries(self, *, layer: Layer | None = None) -> list[MemoryEntry]:
        """The newest version of each key that has a value, by key. For clients only."""
        return await run_async(self._place.entries(None, layer), self._send)

    async def history(self, key: str, *, layer: Layer | None = None) -> list[MemoryEntry]:
        """Every version of a key, from the first. For clients only."""
        return await run_async(self._place.entries(key, layer), self._send)
