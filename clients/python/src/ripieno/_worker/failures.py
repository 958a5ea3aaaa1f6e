"""Turns what a handler raised into what the server is told."""

import traceback
from collections.abc import Iterable, Iterator

from pydantic import ValidationError

from ripieno._errors import Fatal, RipienoError, TaskFailed
from ripieno.v1.agent_pb2 import AttemptFailure
from ripieno.v1.types_pb2 import JournalPlace

# Another attempt would be refused in the same way.
_FINAL = (
    "bound_reached",
    "budget_exhausted",
    "diverged",
    "limit_exceeded",
    "permission_denied",
    "rejected",
    "unbounded_call",
)
_KEPT_BYTES = 16 * 1024
_TRACEBACK_BYTES = 64 * 1024


def raised(error: BaseException, steps: Iterable[tuple[BaseException, JournalPlace]] = ()) -> AttemptFailure:
    """`steps` are those that failed, each with what it raised."""
    failure = _classify(error)
    causes = list(_causes(error, set()))
    failure.failed_results.extend(place for there, place in steps if any(there is cause for cause in causes))
    return failure


def _classify(error: BaseException) -> AttemptFailure:
    causes = list(_causes(error, set()))
    for cause in causes:
        if isinstance(cause, Fatal):
            return _failure("", str(cause) or "Fatal", fatal=True)
        code, message = _refusal(cause)
        if code in _FINAL:
            return _failure(code, message, fatal=True)
    if isinstance(error, RipienoError) and not isinstance(error, TaskFailed):
        return _failure(error.code, error.message, fatal=False)
    # A group's own text only counts its members.
    return _failure("", "; ".join(map(_describe, causes if _members(error) else [error])), fatal=False)


def traceback_of(error: BaseException) -> str:
    """The end of the traceback, with the error's causes and a group's members."""
    # Its first frame is the worker's own.
    frames = error.__traceback__ and error.__traceback__.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))[-_TRACEBACK_BYTES:]
    return text.encode(errors="backslashreplace")[-_TRACEBACK_BYTES:].decode(errors="ignore")


def invalid_input(error: Exception) -> AttemptFailure:
    if not isinstance(error, ValidationError):
        return _failure("invalid_input", f"the input cannot be read: {error}", fatal=True)
    problems = (f"{'.'.join(map(str, e['loc'])) or 'input'}: {e['msg']}" for e in error.errors())
    return _failure("invalid_input", f"the input is not a {error.title}: {'; '.join(problems)}", fatal=True)


def invalid_output(error: Exception) -> AttemptFailure:
    return _failure("invalid_output", f"the output cannot be sent: {error}", fatal=False)


def _failure(code: str, message: str, *, fatal: bool) -> AttemptFailure:
    # Protobuf refuses lone surrogates, which Python makes of undecodable file names.
    kept = message[:_KEPT_BYTES].encode(errors="backslashreplace")[:_KEPT_BYTES].decode(errors="ignore")
    return AttemptFailure(code=code, message=kept, fatal=fatal)


def _describe(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _members(error: BaseException) -> list[BaseException]:
    """Those of an exception group, a class that Python 3.10 has only as a backport."""
    members = getattr(error, "exceptions", None)
    return [m for m in members if isinstance(m, BaseException)] if isinstance(members, tuple) else []


def _causes(error: BaseException, seen: set[int]) -> Iterator[BaseException]:
    """The error and what it wraps: frameworks and task groups seldom let one through bare."""
    if id(error) in seen:
        return
    seen.add(id(error))
    yield error
    for inner in (*_members(error), error.__cause__):
        if inner is not None:
            yield from _causes(inner, seen)


def _refusal(error: BaseException) -> tuple[str, str]:
    """The code and message of a refusal by the server, or empty strings."""
    if isinstance(error, RipienoError) and not isinstance(error, TaskFailed):
        return error.code, error.message
    # The OpenAI and Anthropic clients keep the reply in `body`, the first without its wrapper.
    body = getattr(error, "body", None)
    if isinstance(body, dict):
        body = body.get("error", body)
    if isinstance(body, dict):
        return str(body.get("code", "")), str(body.get("message", ""))
    return "", ""
