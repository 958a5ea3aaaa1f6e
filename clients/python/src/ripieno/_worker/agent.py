"""Makes an agent of a function: its name, its schemas, and its input and output as JSON."""

import inspect
import re
import typing
from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial
from types import SimpleNamespace
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from ripieno import _durations, _fields, _json
from ripieno._durations import Duration
from ripieno._worker.decimals import Decimals
from ripieno._worker.schemas import Schema
from ripieno.v1 import agent_pb2

_WRAPPER_NAMES = ("wrapper", "wrapped", "inner")


class Agent:
    def __init__(
        self,
        handler: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        version: str = "",
        slots: int = 1,
        timeout: Duration | None = None,
        retries: int | None = None,
        delegates: Iterable[str] | None = None,
    ) -> None:
        called, function = _function_of(handler), undecorated(handler)
        name = _name_of(handler) if name is None else name
        if not name or name == "<lambda>":
            raise ValueError(f"{handler!r} needs a `name`")
        if inspect.isgeneratorfunction(called) or inspect.isasyncgenfunction(called):
            raise TypeError(
                f"agent {name!r} is a generator, and a handler must return its output; "
                "pass each piece to `ctx.stream(…)` in place of `yield`, and return the whole"
            )
        if slots < 1:
            raise ValueError(f"agent {name!r}: `slots` must be at least 1, not {slots}")
        if retries is not None and retries < 0:
            raise ValueError(f"agent {name!r}: `retries` must be at least 0, not {retries}")
        if isinstance(delegates, str):
            raise TypeError(f"agent {name!r}: `delegates` is a list of names, such as [{delegates!r}]")

        self.handler = handler
        self.is_async = inspect.iscoroutinefunction(called)
        self.wraps_async = inspect.iscoroutinefunction(function)
        self.spec = agent_pb2.AgentSpec(
            name=name,
            description=inspect.cleandoc(function.__doc__ or "") if description is None else description,
            version=version,
            slots=slots,
            retries=retries,
            delegates=None if delegates is None else agent_pb2.Delegates(agents=list(delegates)),
        )
        if timeout is not None:
            self.spec.timeout.FromTimedelta(_duration(name, timeout))

        self.decode: Callable[[str], Any] = _json.decode
        self.encode: Callable[[Any], bytes] = partial(_json.encode, name="output")
        input_type, output_type = _types(name, handler, function)
        try:
            if input_type is not Any:
                self.spec.input_schema_json, self.decode = _reader(input_type)
            if output_type is not Any:
                self.spec.output_schema_json, self.encode = _writer(output_type)
        except PydanticUserError as error:
            raise TypeError(f"agent {name!r}: its input or output has no JSON form: {error}") from None
        except re.error as error:
            raise TypeError(f"agent {name!r}: the pattern {error.pattern!r} is not valid: {error}") from None


def _reader(annotation: Any) -> tuple[str, Callable[[str], Any]]:
    adapter: TypeAdapter[Any] = TypeAdapter(annotation)
    schema, decimals = Schema(adapter, "validation"), Decimals(adapter)

    def decode(text: str) -> Any:
        value = adapter.validate_json(decimals.quote(text))
        schema.check_patterns(text, "input")
        return value

    return schema.text, decode


def _writer(annotation: Any) -> tuple[str, Callable[[Any], bytes]]:
    adapter: TypeAdapter[Any] = TypeAdapter(annotation)
    schema = Schema(adapter, "serialization")
    # An output of the wrong type is sent as it is, and the server returns it with feedback.
    write = partial(adapter.dump_json, by_alias=True, warnings=False)
    custom = _fields.has_serializer(annotation)

    def encode(output: object) -> bytes:
        text = _json.encode(output, "output", write, custom)
        schema.check_patterns(text, "output")
        return text

    return schema.text, encode


def _name_of(handler: Callable[..., Any]) -> str:
    name: str = getattr(handler, "__name__", "")
    if inspect.isfunction(handler) and handler.__closure__ and not hasattr(handler, "__wrapped__"):
        takes_anything = handler.__code__.co_flags & inspect.CO_VARARGS and not handler.__code__.co_argcount
        if takes_anything or name in _WRAPPER_NAMES:
            raise TypeError(
                f"{handler.__qualname__} hides the name and the types of the handler that it wraps; "
                "put @functools.wraps on it, or give the agent a `name`"
            )
    return name


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(_function_of(function))


def _function_of(handler: Callable[..., Any]) -> Callable[..., Any]:
    """The function that a call of `handler` runs first."""
    while isinstance(handler, partial):
        handler = handler.func
    return handler if inspect.isroutine(handler) else type(handler).__call__


def undecorated(handler: Callable[..., Any]) -> Callable[..., Any]:
    """The function under all partials, callable objects and decorators that say what they wrap."""
    handler = inspect.unwrap(handler)
    if isinstance(handler, partial):
        return undecorated(handler.func)
    function: Callable[..., Any] = inspect.unwrap(_function_of(handler))
    return function


def _types(name: str, handler: Callable[..., Any], function: Callable[..., Any]) -> tuple[Any, Any]:
    """The input's and the output's type, each `Any` if the handler leaves it open."""
    signature = inspect.signature(handler)
    marker = object()
    try:
        bound = signature.bind(None, marker).arguments
    except TypeError:
        raise TypeError(f"agent {name!r} must take two arguments, (ctx, input), not {signature}") from None
    annotations = {"return": signature.return_annotation}
    for parameter, value in bound.items():
        if value is marker:
            annotations["input"] = signature.parameters[parameter].annotation
    # The context's annotation is left out, as it may be imported for type checkers alone.
    known = {key: value for key, value in annotations.items() if value is not signature.empty}
    names = getattr(function, "__globals__", {})
    try:
        hints = typing.get_type_hints(SimpleNamespace(__annotations__=known), names, include_extras=True)
    except NameError as error:
        raise TypeError(f"agent {name!r}: {error}; define its types at the top of a module") from None
    hints = {key: hint for key, hint in hints.items() if hint is not object and not _never_returns(hint)}
    return hints.get("input", Any), hints.get("return", Any)


def _never_returns(hint: object) -> bool:
    return hint is typing.NoReturn or hint is getattr(typing, "Never", typing.NoReturn)


def _duration(name: str, value: Duration) -> timedelta:
    duration = _durations.parse(f"agent {name!r}: `timeout`", value)
    if duration <= timedelta(0):
        raise ValueError(f"agent {name!r}: `timeout` must be above zero")
    return duration
