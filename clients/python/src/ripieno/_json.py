"""Users' JSON to and from text. Integers of up to 4,300 digits, key order and NUL survive both ways."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic_core import from_json, to_json

from ripieno import _losses

_write_untyped = partial(to_json, by_alias=True)
_PLAIN = frozenset((str, int, float, bool, list, dict, type(None)))


def encode(
    value: object, name: str = "value", write: Callable[[Any], bytes] = _write_untyped, custom: bool = False
) -> bytes:
    """The JSON of `value`, which may hold pydantic models and dataclasses at any depth.

    Raises `ValueError` unless all of it is written. The message gives the place, starting from `name`.
    `custom` says that `write` runs a serializer of the user's own, which may leave out what it likes.
    """
    try:
        if type(value) not in _PLAIN:
            _losses.refuse_iterator(value)
        try:
            text = write(value)
            if write is _write_untyped and type(value) is str:
                return text
            written = from_json(text)
        except ValueError as error:
            raise _losses.locate(value, error) from None
        comparison = _losses.Comparison(has_infinity=b"Infinity" in text)
        comparison.check(value, written, custom)
    except _losses.Loss as loss:
        raise ValueError(loss.describe(name)) from None
    return to_json(written) if comparison.sorted_a_set else text


def decode(text: str | bytes) -> Any:
    return from_json(text)


def decode_optional(text: str) -> Any:
    """The API leaves a `*_json` field empty when there is no value."""
    return from_json(text) if text else None
