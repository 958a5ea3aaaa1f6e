"""Checks requests against the request types of the official SDKs.

Pydantic cannot do this: it leaves the SDKs' `Iterable` fields unchecked until they are read.
"""

import collections.abc
import functools
import importlib
import re
import types
import typing
from dataclasses import dataclass

import typing_extensions

from harness.refusals import Refusal

REQUEST_TYPES = {
    "chat/completions": "openai.types.chat.completion_create_params.CompletionCreateParams",
    "responses": "openai.types.responses.response_create_params.ResponseCreateParams",
    "embeddings": "openai.types.embedding_create_params.EmbeddingCreateParams",
    "messages": "anthropic.types.message_create_params.MessageCreateParams",
    "messages/count_tokens": "anthropic.types.message_count_tokens_params.MessageCountTokensParams",
}
BETA_MESSAGES = "anthropic.types.beta.message_create_params.MessageCreateParams"

# Fields that an SDK requires and its API does not.
OPTIONAL = {
    "FunctionToolParam": {"strict", "parameters"},
    "ResponseInputImageParam": {"detail"},
    "ResponseOutputMessageParam": {"id", "status", "type"},
    "ResponseOutputTextParam": {"annotations"},
    "ResponseReasoningItemParam": {"id"},
}


@dataclass
class Problem:
    # Such as `messages[2].content`.
    path: str
    message: str
    unknown_field: bool = False


def typed(*, unknown=r".*", own=r"(?!)", status=400):
    """The rule that a request has its route's type.

    Both patterns match whole paths without their indexes, such as `messages.content`. `unknown` says
    where a field that the SDK lacks is accepted, and `own` where the provider has types of its own.
    """

    def rule(call):
        def excused(problem):
            path = re.sub(r"\[\d+\]", "", problem.path)
            return re.fullmatch(own, path) or (problem.unknown_field and re.fullmatch(unknown, path))

        beta = call.route == "messages" and "anthropic-beta" in call.headers
        checker = _Checker(excused, nulls=not call.route.startswith("messages"))
        for problem in checker.check(
            call.body, _load(BETA_MESSAGES if beta else REQUEST_TYPES[call.route]), ""
        ):
            raise Refusal(f"{problem.path or 'body'}: {problem.message}", problem.path, status=status)

    return rule


def prepare(route):
    """Imports a route's SDK. That takes seconds, which must not pass while a call waits."""
    _load(REQUEST_TYPES[route])


@functools.cache
def _load(name):
    module, _, attribute = name.rpartition(".")
    return getattr(importlib.import_module(module), attribute)


@dataclass
class _Fields:
    hints: dict
    required: list
    # The values of the fields that tell the members of a union apart.
    tags: dict


@functools.cache
def _fields(typed_dict):
    marked = typing_extensions.get_type_hints(typed_dict, include_extras=True)
    hints = typing_extensions.get_type_hints(typed_dict)
    required = [
        name
        for name, hint in marked.items()
        if typing.get_origin(hint) is typing_extensions.Required
        and name not in OPTIONAL.get(typed_dict.__name__, ())
    ]
    tags = {
        name: typing.get_args(hints[name])
        for name in ("type", "role")
        if typing.get_origin(hints.get(name)) is typing.Literal
    }
    return _Fields(hints, required, tags)


@dataclass
class _Checker:
    excused: typing.Callable
    # Whether null stands for an optional field that is left out.
    nulls: bool

    def check(self, value, hint, path):
        """The problems of a value, less those that are excused."""
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if origin in (typing.Union, types.UnionType):
            return self._union(value, arguments, path)
        if not _has_shape(value, hint):
            return self._problem(path, f"Invalid value: {value!r:.80}")
        if typing_extensions.is_typeddict(hint):
            return self._object(value, _fields(hint), path)
        if isinstance(value, list) and arguments:
            inner = [(item, arguments[0], f"{path}[{index}]") for index, item in enumerate(value)]
        elif isinstance(value, dict) and arguments:
            inner = [(item, arguments[1], f"{path}.{name}") for name, item in value.items()]
        else:
            return []
        return [problem for each in inner for problem in self.check(*each)]

    def _union(self, value, members, path):
        results = []
        for member in members:
            if _has_shape(value, member):
                if not (problems := self.check(value, member, path)):
                    return []
                results.append(problems)
        return min(results, key=len, default=self._problem(path, f"Invalid value: {value!r:.80}"))

    def _object(self, value, fields, path):
        prefix = f"{path}." if path else ""
        problems = []
        for name in fields.required:
            if name not in value:
                problems += self._problem(prefix + name, "Field required")
        for name, item in value.items():
            if name not in fields.hints:
                problems += self._problem(prefix + name, "Extra inputs are not permitted", True)
            elif not (item is None and self.nulls and name not in fields.required):
                problems += self.check(item, fields.hints[name], prefix + name)
        return problems

    def _problem(self, *fields):
        problem = Problem(*fields)
        return [] if self.excused(problem) else [problem]


def _has_shape(value, hint):
    """Whether a value is of the hint's JSON type and has its tags, whatever is inside it."""
    origin = typing.get_origin(hint) or hint
    if origin in (object, typing.Any):
        return True
    if origin is typing.Literal:
        return any(type(value) is type(each) and value == each for each in typing.get_args(hint))
    if typing_extensions.is_typeddict(hint):
        return isinstance(value, dict) and all(
            value[name] in tags for name, tags in _fields(hint).tags.items() if name in value
        )
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list)
    return type(value) is origin or (origin is float and type(value) is int)
