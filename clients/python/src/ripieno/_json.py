"""Users' JSON to and from text. Integers of any size, key order and NUL survive both ways."""

from typing import Any

from pydantic_core import from_json, to_json


def encode(value: object) -> bytes:
    """Also takes pydantic models and dataclasses, at any depth."""
    return to_json(value, by_alias=True)


def decode(text: str) -> Any:
    return from_json(text)


def decode_optional(text: str) -> Any:
    """The API leaves a `*_json` field empty when there is no value."""
    return from_json(text) if text else None
