"""Makes a tool of a function: an agent whose input is an object with one member for each parameter."""

import inspect
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model

from ripieno._worker.agent import Agent, _function_of, _name_of, is_async, undecorated

_CONTEXT_TYPES = ("Context", "SyncContext")


def as_agent(
    function: Callable[..., Any],
    *,
    name: str | None = None,
    description: str | None = None,
    confirm: bool = False,
    **options: Any,
) -> Agent:
    name = _name_of(function) if name is None else name
    if not name or name == "<lambda>":
        raise ValueError(f"{function!r} needs a `name`")
    if inspect.isgeneratorfunction(called := _function_of(function)) or inspect.isasyncgenfunction(called):
        raise TypeError(f"tool {name!r} is a generator, and a tool must return its result")
    parameters = list(inspect.signature(function).parameters.values())
    takes_context = bool(parameters) and _is_context(parameters[0])
    parameters = parameters[takes_context:]
    hints = _hints(name, function, parameters)
    # A parameter may have a name that pydantic keeps for itself, so each field has it only as its alias.
    fields = {f"field_{place}": parameter for place, parameter in enumerate(parameters)}

    def call(ctx: Any, input: Any) -> Any:
        arguments = {parameter.name: getattr(input, field) for field, parameter in fields.items()}
        return function(ctx, **arguments) if takes_context else function(**arguments)

    async def call_async(ctx: Any, input: Any) -> Any:
        return await call(ctx, input)

    handler = call_async if is_async(function) else call
    handler.__annotations__ = {"input": _model(name, fields, hints), "return": hints.get("return", Any)}
    if description is None:
        description = inspect.cleandoc(undecorated(function).__doc__ or "")
    agent = Agent(handler, name=name, description=description, **options)
    agent.wraps_async = inspect.iscoroutinefunction(undecorated(function))
    agent.spec.tool, agent.spec.confirm = True, confirm
    return agent


def _is_context(parameter: inspect.Parameter) -> bool:
    annotation = parameter.annotation
    if annotation is parameter.empty:
        return parameter.name.lstrip("_") in ("ctx", "context", "")
    if isinstance(annotation, str):
        # It may be imported for type checkers alone.
        return parameter.name == "ctx" or annotation.rpartition(".")[2] in _CONTEXT_TYPES
    is_ours = getattr(annotation, "__module__", "").partition(".")[0] == "ripieno"
    return parameter.name == "ctx" or (is_ours and annotation.__name__ in _CONTEXT_TYPES)


def _hints(name: str, function: Callable[..., Any], parameters: list[inspect.Parameter]) -> dict[str, Any]:
    for parameter in parameters:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"tool {name!r}: its arguments are passed by name, so it cannot take {parameter}")
        if parameter.name == "ctx":
            raise TypeError(f"tool {name!r}: `ctx` must be its first parameter")
    annotations = {parameter.name: parameter.annotation for parameter in parameters}
    annotations["return"] = inspect.signature(function).return_annotation
    known = {key: value for key, value in annotations.items() if value is not inspect.Parameter.empty}
    names = getattr(undecorated(function), "__globals__", {})
    try:
        return typing.get_type_hints(SimpleNamespace(__annotations__=known), names, include_extras=True)
    except NameError as error:
        raise TypeError(f"tool {name!r}: {error}; define its types at the top of a module") from None


def _model(name: str, fields: dict[str, inspect.Parameter], hints: dict[str, Any]) -> type[BaseModel]:
    """It refuses other members, so that a misspelt argument is not replaced by its default."""
    definitions: dict[str, Any] = {}
    for field, parameter in fields.items():
        hint, alias = hints.get(parameter.name, Any), Field(alias=parameter.name)
        # Beside an annotated `Field`, Pydantic 2.5 takes `...` for a default value.
        is_required = parameter.default is parameter.empty
        definitions[field] = (hint, alias) if is_required else (Annotated[hint, alias], parameter.default)
    try:
        model: type[BaseModel] = create_model(name, __config__=ConfigDict(extra="forbid"), **definitions)
    except PydanticUserError as error:
        raise TypeError(f"tool {name!r}: one of its parameters has no JSON form: {error}") from None
    return model
