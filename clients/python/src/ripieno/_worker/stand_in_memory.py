"""Memory in the server's place, for `ripieno.testing`."""

import re
from collections.abc import Mapping
from typing import Any

from google.protobuf.message import Message as Proto

from ripieno import _convert, _json
from ripieno._errors import Conflict, InvalidArgument, PermissionDenied
from ripieno._memory import Layer
from ripieno.v1 import memory_pb2, types_pb2

_WHOLE_BYTES = 4096
# A Han character, or a run of other letters and digits.
_WORD = re.compile(r"[\u3400-\u9fff]|[^\W_\u3400-\u9fff]+")


class StandInMemory:
    """Nothing expires. A search scores each paragraph by how many of the query's words it has."""

    def __init__(self, memory: Mapping[Layer, Mapping[str, object]]) -> None:
        # The text of each version, which is empty for a deletion.
        self._layers: dict[str, dict[str, list[str]]] = {"working": {}, "project": {}, "knowledge": {}}
        for layer, values in memory.items():
            _convert.number(types_pb2.MemoryLayer, "layer", layer)
            self._layers[layer] = {key: [_json.encode(value).decode()] for key, value in values.items()}

    def values(self) -> dict[str, dict[str, Any]]:
        return {
            layer: {key: _json.decode(versions[-1]) for key, versions in keys.items() if versions[-1]}
            for layer, keys in self._layers.items()
        }

    def call(self, request: Proto) -> Proto:
        match request:
            case memory_pb2.GetMemoryRequest():
                return self._get(request.place, request.key)
            case memory_pb2.PutMemoryRequest():
                return self._put(request)
            case memory_pb2.SearchMemoryRequest():
                return self._search(request)
            case memory_pb2.ListMemoryRequest() if not request.key:
                return self._list(request)
        raise PermissionDenied("permission_denied", "an attempt's key may not list the versions of a key")

    def _get(self, place: memory_pb2.MemoryPlace, key: str) -> memory_pb2.GetMemoryResponse:
        versions = self._layers.get(_convert.word(place, "layer"), {}).get(key, [""])
        version = len(versions) if versions[-1] else 0
        return memory_pb2.GetMemoryResponse(value_json=versions[-1], version=version)

    def _put(self, request: memory_pb2.PutMemoryRequest) -> Proto:
        layer, old = _convert.word(request.place, "layer"), self._get(request.place, request.key)
        if request.HasField("expire") and layer != "knowledge":
            raise InvalidArgument("invalid_argument", "only a value of knowledge can expire")
        if request.HasField("if_version") and request.if_version != old.version:
            message = f"{request.key!r} is at version {old.version} and not {request.if_version}"
            raise Conflict("conflict", message)
        if request.if_changed and not request.HasField("expire") and request.value_json == old.value_json:
            return memory_pb2.PutMemoryResponse(version=old.version, unchanged=True)
        versions = self._layers.setdefault(layer, {}).setdefault(request.key, [])
        versions.append(request.value_json)
        return memory_pb2.PutMemoryResponse(version=len(versions))

    def _newest(self, place: memory_pb2.MemoryPlace) -> list[tuple[str, int, str]]:
        """The key, version and JSON of each value, by key."""
        keys = self._layers.get(_convert.word(place, "layer"), {})
        return sorted((key, len(versions), versions[-1]) for key, versions in keys.items() if versions[-1])

    def _list(self, request: memory_pb2.ListMemoryRequest) -> Proto:
        page = memory_pb2.ListMemoryResponse()
        for key, version, text in self._newest(request.place):
            if key.startswith(request.prefix):
                size = len(text.encode())
                value = types_pb2.Payload(size_bytes=size, json=text if size <= _WHOLE_BYTES else "")
                page.entries.add(layer=request.place.layer, key=key, version=version, value=value)
        return page

    def _search(self, request: memory_pb2.SearchMemoryRequest) -> Proto:
        wanted, hits = set(_WORD.findall(request.query.lower())), []
        for key, version, text in self._newest(request.place):
            value = _json.decode(text)
            for paragraph in (value if isinstance(value, str) else text).split("\n\n"):
                score = len(wanted.intersection(_WORD.findall(f"{key} {paragraph}".lower())))
                if score and paragraph.strip():
                    hits.append(
                        memory_pb2.MemoryHit(key=key, version=version, text=paragraph.strip(), score=score)
                    )
        return memory_pb2.SearchMemoryResponse(hits=sorted(hits, key=lambda hit: -hit.score)[: request.limit])
