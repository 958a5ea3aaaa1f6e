"""Keeps every digit of a JSON number that a handler takes as a `Decimal`.

pydantic reads a number with a fraction as a float first. It reads text exactly, so it is given text.
"""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

_MARK = "x-ripieno-decimal"


class _Digits(str):
    """A number with a fraction or an exponent, as it was written."""


class _Marker(GenerateJsonSchema):
    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        return {_MARK: True}


class Decimals:
    def __init__(self, adapter: TypeAdapter[Any]) -> None:
        self._root = adapter.json_schema(schema_generator=_Marker)
        self._is_needed = _MARK in repr(self._root)

    def quote(self, text: str) -> str:
        """The same JSON, with quotes around each number that is to be a `Decimal`."""
        if not self._is_needed:
            return text
        return json.dumps(self._quote([self._root], json.loads(text, parse_float=_Digits)))

    def _quote(self, schemas: list[Any], value: Any) -> Any:
        # Each once, or the list would double with each level of a recursive union.
        choices = {id(each): each for schema in schemas for each in self._choices(schema, value)}.values()
        if isinstance(value, _Digits):
            # In a union with `str`, the text would stay text.
            takes_text = any(choice.get("type") == "string" for choice in choices)
            return (
                str(value) if any(_MARK in choice for choice in choices) and not takes_text else float(value)
            )
        if isinstance(value, list):
            return [self._quote([_item(each, at) for each in choices], item) for at, item in enumerate(value)]
        if isinstance(value, dict):
            return {
                key: self._quote([_member(each, key) for each in choices], it) for key, it in value.items()
            }
        return value

    def _choices(self, schema: Any, value: Any) -> Iterator[dict[str, Any]]:
        """The schema and all that it refers to, without the members of a union that have another tag."""
        if not isinstance(schema, dict):
            return
        fields = schema.get("properties", {}) if isinstance(value, dict) else {}
        if any(
            key in value and field.get("const", value[key]) != value[key] for key, field in fields.items()
        ):
            return
        yield schema
        target = self._root.get("$defs", {}).get(schema.get("$ref", "").removeprefix("#/$defs/"))
        for part in (target, *schema.get("allOf", ()), *schema.get("anyOf", ()), *schema.get("oneOf", ())):
            yield from self._choices(part, value)


def _item(schema: dict[str, Any], index: int) -> Any:
    first = schema.get("prefixItems", ())
    return first[index] if index < len(first) else schema.get("items")


def _member(schema: dict[str, Any], key: str) -> Any:
    return schema.get("properties", {}).get(key, schema.get("additionalProperties"))
