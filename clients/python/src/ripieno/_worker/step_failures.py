"""How a step's function failed, as JSON, and the same failure again for a later attempt."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

_MAX_VALUE_CHARS = 16 * 1024


@dataclass
class Cancellation:
    """The handler cancelled the step after this many seconds, and went on."""

    after_s: float


def describe_cancellation(after_s: float) -> str:
    return json.dumps({"cancelled_after_s": round(after_s, 3)})


def describe(error: Exception) -> str:
    try:
        text = str(error)[:_MAX_VALUE_CHARS]
    except Exception:
        text = ""
    return json.dumps(
        {
            "classes": [_name(each) for each in type(error).__mro__],
            "args": list(error.args) if _is_plain(list(error.args)) else [text],
            "attributes": {name: value for name, value in vars(error).items() if _is_plain(value)},
        }
    )


def rebuild(text: str) -> Exception | Cancellation:
    """Of the nearest class that this process has loaded. Nothing is imported for it."""
    recorded = json.loads(text)
    if "cancelled_after_s" in recorded:
        return Cancellation(recorded["cancelled_after_s"])
    known = {_name(each): each for each in _subclasses(Exception)}
    for name in recorded["classes"]:
        # Some classes, such as pydantic's ValidationError, cannot be made in this way.
        with suppress(Exception):
            error = known[name].__new__(known[name], *recorded["args"])
            if isinstance(error, OSError):
                OSError.__init__(error, *recorded["args"])
            error.args = tuple(recorded["args"])
            vars(error).update(recorded["attributes"])
            return error
    return Exception(*recorded["args"])


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _subclasses(kind: type[Exception]) -> Iterator[type[Exception]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _subclasses(subclass)


def _is_plain(value: Any) -> bool:
    try:
        text = json.dumps(value, allow_nan=False)
    except (TypeError, ValueError, RecursionError):
        return False
    return len(text) <= _MAX_VALUE_CHARS
