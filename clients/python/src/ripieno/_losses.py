"""Finds what is lost when a value is written as JSON, and where.

pydantic writes null for infinity and asterisks for a secret, and leaves out the fields that the declared
type lacks, all without an error. What it does differs between its releases, so the value is compared with
what was written.
"""

import inspect
import math
from collections import deque
from collections.abc import Iterator, Mapping
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple

from pydantic import BaseModel, RootModel
from pydantic_core import from_json, to_json

from ripieno import _fields

_MASK = "**********"
_SEQUENCES = (list, tuple, set, frozenset, deque)
_MAX_INTEGER = 10**4300
_MAX_DEPTH = 200
_SHOWN_PATH_PARTS = 12


class Loss(Exception):
    """`path` holds keys and indexes, and is filled from the inside out as the exception rises."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[object] = []

    def describe(self, name: str) -> str:
        parts = [f".{p}" if isinstance(p, str) and p.isidentifier() else f"[{p!r}]" for p in self.path[::-1]]
        more = "…" if len(parts) > _SHOWN_PATH_PARTS else ""
        return f"{name}{''.join(parts[:_SHOWN_PATH_PARTS])}{more} {self.problem}"


class _Member(NamedTuple):
    name: object
    key: str
    value: object
    custom: bool = False


class Comparison:
    """Checks one value against its decoded JSON.

    It also sorts the lists that sets became. A set's order differs between processes, and the server knows
    a repeated call by its input.
    """

    def __init__(self, *, has_infinity: bool) -> None:
        self.sorted_a_set = False
        self._has_infinity = has_infinity

    def check(self, value: Any, written: Any, custom: bool) -> None:
        """Raises `Loss`. Under `custom`, a serializer of the user's own chose what to write."""
        if not self._has_infinity and _is_same_json(value, written):
            return
        if isinstance(value, Enum):
            self.check(value.value, written, custom)
        elif isinstance(value, RootModel):
            self.check(value.root, written, custom or any(each.custom for each in _fields.of(value)))
        elif _is_secret(value):
            if written in (_MASK, str(value)):
                raise _secret(value)
        elif isinstance(value, _SEQUENCES):
            if isinstance(written, list) and len(written) == len(value):
                self._check_items(value, written, custom)
        elif isinstance(value, Mapping) or _fields.is_record(value):
            if isinstance(written, dict):
                self._check_members(value, written, custom)
        elif not custom:
            refuse_iterator(value)
            _check_number(value, written)

    def _check_items(self, items: Any, written: list[Any], custom: bool) -> None:
        for index, (item, written_item) in enumerate(zip(items, written, strict=True)):
            self._check_at(index, item, written_item, custom)
        if isinstance(items, (set, frozenset)) and not custom:
            numbers_or_texts = {type(item) for item in written}
            if numbers_or_texts <= {int, float} or numbers_or_texts == {str}:
                written.sort()
            else:
                written.sort(key=to_json)
            self.sorted_a_set = True

    def _check_members(self, value: object, written: dict[str, Any], custom: bool) -> None:
        members = _members(value, check_keys=not custom)
        if len(written) < len(members) and not custom:
            _refuse_dropped(value, members, written)
        # A member that is not under its own key has an alias from the declared type. Order is kept.
        keys = {member.key for member in members}
        other_keys = [key for key in written if key not in keys]
        renamed = sum(member.key not in written for member in members)
        aliases = iter(other_keys if len(other_keys) == renamed else ())
        for member in members:
            key = member.key if member.key in written else next(aliases, None)
            if key is not None:
                self._check_at(member.name, member.value, written[key], custom or member.custom)

    def _check_at(self, place: object, value: object, written: object, custom: bool) -> None:
        try:
            self.check(value, written, custom)
        except Loss as loss:
            loss.path.append(place)
            raise


def refuse_iterator(value: object) -> None:
    if isinstance(value, Iterator):
        raise Loss(f"is an iterator ({_type(value)}), which can be read only once; make a list of it")


def locate(value: object, error: ValueError) -> Loss:
    """The reason why `value` could not be written at all."""
    return _unwritable(value, str(error), ()) or Loss(f"cannot be written as JSON: {error}")


def _unwritable(value: Any, error: str, within: tuple[int, ...]) -> Loss | None:
    if id(value) in within:
        return Loss("refers to a value that contains it")
    if len(within) >= _MAX_DEPTH:
        return Loss(f"is nested more than {_MAX_DEPTH} levels deep")
    if isinstance(value, _SEQUENCES):
        members = [_Member(index, "", item) for index, item in enumerate(value)]
    elif isinstance(value, Mapping) or _fields.is_record(value):
        try:
            members = _members(value, check_keys=True)
        except Loss as loss:
            return loss
    else:
        return _unwritable_leaf(value, error)
    for member in members:
        if not member.custom and (found := _unwritable(member.value, error, (*within, id(value)))):
            found.path.append(member.name)
            return found
    return None


def _unwritable_leaf(value: object, error: str) -> Loss | None:
    if _is_secret(value):
        return _secret(value)
    if isinstance(value, int) and abs(value) >= _MAX_INTEGER:
        return Loss("is an integer of more than 4,300 digits; send it as text")
    try:
        to_json(value)
    except ValueError as own_error:
        if "surrogates" in str(own_error) and "surrogates" in error:
            return Loss("has a lone surrogate, which is not valid Unicode")
        if isinstance(value, (bytes, bytearray)) and "utf-8" in error:
            return Loss("has bytes that are not UTF-8 text; encode them, for example as base64")
        if inspect.isawaitable(value):
            return Loss(f"is a {_type(value)} that was not awaited")
        # Otherwise its declared type knows how to write it, and the fault is elsewhere.
        if _type(value) in error:
            return Loss(f"is of type {_type(value)}, which has no JSON form")
    return None


def _is_same_json(value: object, written: object) -> bool:
    """Settles plain data in one comparison."""
    if value is not None and not isinstance(value, (str, int, float, list, dict)):
        return False
    try:
        return bool(value == written)
    except Exception:
        # It holds something that compares in a way of its own, such as an array.
        return False


def _check_number(value: object, written: object) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        if not isinstance(written, str):
            raise Loss(f"is {float(value)}, and JSON has only finite numbers")
    elif isinstance(value, Decimal) and not value.is_finite():
        raise Loss(f"is {value}, and JSON has only finite numbers")
    elif isinstance(value, (int, Decimal)) and not isinstance(written, (str, int)):
        exact = isinstance(written, float) and value in (Decimal(repr(written)), written)
        if not exact:
            raise Loss("is declared as a float, which cannot hold all of its digits")


def _members(value: Any, *, check_keys: bool) -> list[_Member]:
    if isinstance(value, Mapping):
        return [_Member(key, _key(key) if check_keys else str(key), item) for key, item in value.items()]
    members = []
    for field in _fields.of(value):
        try:
            members.append(_Member(field.name, field.key, getattr(value, field.name), field.custom))
        except Exception:
            # A field that was never set, or a property that raises, has nothing to compare.
            continue
    if isinstance(value, BaseModel) and value.model_extra:
        members += _members(value.model_extra, check_keys=check_keys)
    return members


def _key(key: object) -> str:
    if _is_secret(key):
        raise Loss(f"has a secret ({_type(key)}) as a key, and secrets are not sent")
    if key is None or isinstance(key, (tuple, frozenset)):
        raise Loss(f"has the key {key!r}, and the keys of a JSON object are text")
    try:
        if type(key) is str:
            key.encode()
            return key
        text: str = next(iter(from_json(to_json({key: None}))))
    except ValueError:
        raise Loss(f"has the key {key!r}, which cannot be written as text") from None
    return text


def _refuse_dropped(value: object, members: list[_Member], written: dict[str, Any]) -> None:
    names: dict[str, object] = {}
    for member in members:
        if member.key in names:
            raise Loss(f"has the keys {names[member.key]!r} and {member.name!r}, which are the same in JSON")
        names[member.key] = member.name
    keys = list(names) if isinstance(value, Mapping) else _fields.own_keys(value)
    if len(keys) <= len(written):
        return
    dropped = ", ".join(repr(key) for key in keys if key not in written)
    if isinstance(value, Mapping):
        raise Loss(f"has keys that its declared type lacks and would drop: {dropped}")
    raise Loss(
        f"is of type {_type(value)}, and its declared type would drop {dropped}; "
        f"add {_type(value)} to the annotation, or wrap the declared type in pydantic's SerializeAsAny[…]"
    )


def _is_secret(value: object) -> bool:
    return hasattr(type(value), "get_secret_value")


def _secret(value: object) -> Loss:
    return Loss(
        f"is a secret ({_type(value)}), and all that is sent is stored in the task's log; "
        "exclude it, or send get_secret_value() if it may be stored"
    )


def _type(value: object) -> str:
    return type(value).__name__
