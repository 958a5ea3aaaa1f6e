"""The JSON Schemas of a handler's types, and the patterns in them that the server leaves to the worker.

The server runs only regular expressions that take linear time, so none with look-around or back-references.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue
from pydantic_core import SchemaError, SchemaValidator, core_schema

from ripieno import _json
from ripieno._losses import Loss

_JSON_TYPES: dict[type, tuple[str, ...]] = {
    type(None): ("null",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("integer", "number"),
    str: ("string",),
    list: ("array",),
    dict: ("object",),
}


class Schema:
    def __init__(self, adapter: TypeAdapter[Any], mode: JsonSchemaMode) -> None:
        """Raises `re.error` for a pattern that neither the server nor this worker can run."""
        self._root = _finite(adapter.json_schema(mode=mode, schema_generator=_Generator))
        self.text = _json.encode(self._root, "schema").decode()
        self._patterns = {each: re.compile(each) for each in _patterns(self._root) if not _is_linear(each)}

    def check_patterns(self, text: str | bytes, name: str) -> None:
        """Raises `ValueError` if the JSON misses a pattern that the server does not run."""
        if self._patterns and (miss := self._miss(self._root, _json.decode(text))):
            raise ValueError(miss.describe(name))

    def _miss(self, schema: Any, value: Any) -> Loss | None:
        if not isinstance(schema, dict):
            return None
        pattern = self._patterns.get(schema.get("pattern", ""))
        if pattern and isinstance(value, str) and not pattern.search(value):
            return Loss(f"does not match the pattern {pattern.pattern}")
        for part in (self._target(schema), *schema.get("allOf", ())):
            if miss := self._miss(part, value):
                return miss
        choices = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
        misses = [self._miss(choice, value) for choice in choices if self._may_fit(choice, value)]
        if misses and all(misses):
            return misses[0]
        for place, part, item in _parts(schema, value):
            if miss := self._miss(part, item):
                miss.path.append(place)
                return miss
        return None

    def _may_fit(self, schema: Any, value: Any) -> bool:
        """Tells the members of a union apart by their type, their constants and their required fields."""
        if not isinstance(schema, dict):
            return schema is not False
        types = schema.get("type", _JSON_TYPES[type(value)])
        if set(_JSON_TYPES[type(value)]).isdisjoint([types] if isinstance(types, str) else types):
            return False
        if schema.get("const", value) != value or value not in schema.get("enum", [value]):
            return False
        if isinstance(value, dict) and not value.keys() >= set(schema.get("required", ())):
            return False
        parts = (self._may_fit(part, item) for _, part, item in _parts(schema, value))
        return self._may_fit(self._target(schema), value) and all(parts)

    def _target(self, schema: dict[str, Any]) -> Any:
        return self._root.get("$defs", {}).get(schema.get("$ref", "").removeprefix("#/$defs/"))


class _Generator(GenerateJsonSchema):
    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        """Leaves out the pattern that some releases write, which refuses their own "1E+3"."""
        generated = super().decimal_schema(schema)
        for choice in generated.get("anyOf", [generated]):
            choice.pop("pattern", None)
        return generated


def _parts(schema: dict[str, Any], value: Any) -> Iterator[tuple[object, Any, Any]]:
    """The place, the schema and the value of each item, member and key."""
    if isinstance(value, list):
        first = schema.get("prefixItems", ())
        for index, item in enumerate(value):
            yield index, first[index] if index < len(first) else schema.get("items"), item
    elif isinstance(value, dict):
        for key, item in value.items():
            yield key, schema.get("properties", {}).get(key, schema.get("additionalProperties")), item
            yield key, schema.get("propertyNames"), key


def _patterns(schema: Any) -> Iterator[str]:
    if isinstance(schema, list):
        for item in schema:
            yield from _patterns(item)
    elif isinstance(schema, dict):
        if isinstance(schema.get("pattern"), str) and "type" in schema:
            yield schema["pattern"]
        for item in schema.values():
            yield from _patterns(item)


def _is_linear(pattern: str) -> bool:
    # pydantic's default engine is the server's, Rust's `regex`.
    try:
        SchemaValidator(core_schema.str_schema(pattern=pattern))
    except SchemaError:
        return False
    return True


def _finite(schema: Any) -> Any:
    """Without the defaults and bounds that are infinite, which JSON cannot hold."""
    if isinstance(schema, list):
        return [_finite(item) for item in schema if _is_finite(item)]
    if isinstance(schema, dict):
        return {key: _finite(item) for key, item in schema.items() if _is_finite(item)}
    return schema


def _is_finite(value: object) -> bool:
    return not isinstance(value, float) or math.isfinite(value)
