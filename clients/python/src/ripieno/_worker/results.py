"""A step's result as JSON. It is always read back from that, so the first run gives what a replay will."""

import collections.abc
import functools
import inspect
import typing
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ripieno import _fields, _json
from ripieno._errors import Diverged, Fatal
from ripieno._worker.agent import undecorated


class _Codec(NamedTuple):
    encode: Callable[[Any], bytes]
    decode: Callable[[str], Any]


_PLAIN = _Codec(functools.partial(_json.encode, name="result"), _json.decode)


class Result:
    """Writes and reads the result of `fn` by its return annotation or, without one, as plain JSON."""

    def __init__(self, name: str, fn: Callable[..., Any]) -> None:
        self._name = name
        try:
            self._codec = _codec_of(_return_type(fn))
        except PydanticUserError as error:
            raise Fatal(f"step {name!r} cannot be recorded, as its return type has no JSON form") from error

    def first(self, value: object) -> tuple[str, Any]:
        """The text to record, and the value for the handler.

        A failure is fatal, since a retry would repeat the function's effect and then fail in the same way.
        """
        try:
            text = self._codec.encode(value).decode()
        except ValueError as error:
            raise Fatal(f"step {self._name!r} returned what is not JSON: {error}") from None
        try:
            return text, self._codec.decode(text)
        except ValidationError as error:
            raise Fatal(f"step {self._name!r} returned {_mismatch(error)}") from None

    def replayed(self, text: str) -> Any:
        try:
            return self._codec.decode(text)
        except ValidationError as error:
            raise Diverged("diverged", f"step {self._name!r} has recorded {_mismatch(error)}") from None


def _mismatch(error: ValidationError) -> str:
    problems = (f"{'.'.join(map(str, e['loc'])) or 'result'}: {e['msg']}" for e in error.errors())
    return f"what does not fit its return type, {error.title}: {'; '.join(problems)}"


def _return_type(fn: Callable[..., Any]) -> Any:
    if inspect.isclass(fn):
        return fn if hasattr(fn, "__dataclass_fields__") or hasattr(fn, "__pydantic_fields__") else Any
    function = fn if type(fn) is FunctionType and not hasattr(fn, "__wrapped__") else undecorated(fn)
    try:
        annotation = getattr(function, "__annotations__", {}).get("return", Any)
        if annotation is Any or type(annotation) is type:
            return annotation
        holder = SimpleNamespace(__annotations__={"return": annotation})
        names = getattr(function, "__globals__", {})
        hint = typing.get_type_hints(holder, names, include_extras=True)["return"]
    except NameError:
        # It is imported for type checkers alone.
        return Any
    if typing.get_origin(hint) in (collections.abc.Awaitable, collections.abc.Coroutine):
        return (Any, *typing.get_args(hint))[-1]
    return hint


def _codec_of(hint: Any) -> _Codec:
    if hint in (Any, object, typing.NoReturn, getattr(typing, "Never", Any)):
        return _PLAIN
    try:
        hash(hint)
    except TypeError:
        return _typed.__wrapped__(hint)
    return _typed(hint)


@functools.lru_cache(maxsize=1024)
def _typed(hint: Any) -> _Codec:
    adapter: TypeAdapter[Any] = TypeAdapter(hint)
    write = functools.partial(adapter.dump_json, by_alias=True, warnings=False)
    custom = _fields.has_serializer(hint)
    return _Codec(
        functools.partial(_json.encode, name="result", write=write, custom=custom), adapter.validate_json
    )
