"""What pydantic is told to write of a model or a dataclass."""

import dataclasses
import functools
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, PlainSerializer, TypeAdapter, WrapSerializer
from pydantic_core import to_jsonable_python
from typing_extensions import is_typeddict


@dataclass(frozen=True)
class Field:
    name: str
    key: str
    """Its name in JSON, as far as the class itself says."""
    custom: bool
    """A serializer of the user's own writes it."""


def is_record(value: object) -> bool:
    return isinstance(value, BaseModel) or hasattr(type(value), "__dataclass_fields__")


def of(record: object) -> tuple[Field, ...]:
    """The fields that are not excluded, in the order in which they are written."""
    cls: type = type(record)
    return _of_class(cls)


@functools.lru_cache(maxsize=1024)
def _of_class(cls: Any) -> tuple[Field, ...]:
    decorators = getattr(cls, "__pydantic_decorators__", None)
    serialized: set[str] = set()
    computed: dict[str, Any] = {}
    if decorators:
        serialized = {name for each in decorators.field_serializers.values() for name in each.info.fields}
        computed = {name: each.info for name, each in decorators.computed_fields.items()}
        if any(each.info.mode == "plain" for each in decorators.model_serializers.values()):
            serialized.add("*")
    if getattr(cls, "model_config", {}).get("json_encoders"):
        serialized.add("*")

    def field(name: str, alias: str | None, *annotations: object) -> Field:
        custom = bool({name, "*"} & serialized) or any(map(has_serializer, annotations))
        return Field(name, alias or name, custom)

    infos = cls.model_fields if issubclass(cls, BaseModel) else getattr(cls, "__pydantic_fields__", {})
    names = infos if issubclass(cls, BaseModel) else [each.name for each in dataclasses.fields(cls)]
    hints = {} if issubclass(cls, BaseModel) else _hints(cls)
    fields = []
    for name in names:
        if (info := infos.get(name)) is None:
            fields.append(field(name, None, hints.get(name)))
        elif not info.exclude:
            fields.append(field(name, info.serialization_alias, info.annotation, *info.metadata))
    return (*fields, *(field(name, info.alias, info.return_type) for name, info in computed.items()))


def has_serializer(annotation: object, within: tuple[object, ...] = ()) -> bool:
    """Whether a serializer of the user's own is in the annotation, not counting those inside models."""
    if isinstance(annotation, (PlainSerializer, WrapSerializer)):
        return True
    if any(annotation is outer for outer in within):
        return False
    parts = list(typing.get_args(annotation))
    if is_typeddict(annotation):
        parts += _hints(annotation).values()
    elif type(annotation).__name__ == "TypeAliasType":
        parts.append(getattr(annotation, "__value__", None))
    return any(has_serializer(part, (*within, annotation)) for part in parts)


def own_keys(record: Any) -> list[str]:
    """The keys that a record has when its own class writes it, whatever it was declared as."""
    cls: type = type(record)
    try:
        written = _adapter(cls).dump_python(record, mode="json", by_alias=True, warnings=False)
    except Exception:
        # A dataclass that pydantic cannot describe, or a field that it cannot write.
        written = to_jsonable_python(record, by_alias=True, serialize_unknown=True)
    return list(written) if isinstance(written, Mapping) else []


@functools.lru_cache(maxsize=1024)
def _adapter(cls: Any) -> TypeAdapter[Any]:
    return TypeAdapter(cls)


def _hints(cls: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(cls, include_extras=True)
    except (NameError, TypeError):
        return dict(getattr(cls, "__annotations__", {}))
