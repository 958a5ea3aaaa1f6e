"""Carries a trace into tasks and out into handlers, in a program that uses OpenTelemetry."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Iterator
from typing import Any

_UNTRACED = contextlib.nullcontext()


@functools.cache
def _propagator() -> Any:
    module = importlib.import_module("opentelemetry.trace.propagation.tracecontext")
    return module.TraceContextTextMapPropagator()


def _is_in_use() -> bool:
    # A program that has not imported it has no spans, and need not wait for the import.
    return "opentelemetry.trace" in sys.modules


def headers() -> tuple[tuple[str, str], ...]:
    """Those that name the current span, if there is one."""
    if not _is_in_use():
        return ()
    carrier: dict[str, str] = {}
    _propagator().inject(carrier)
    return tuple(carrier.items())


def under(traceparent: str) -> contextlib.AbstractContextManager[None]:
    """Makes that span the parent of any that are started meanwhile."""
    return _attached(traceparent) if traceparent and _is_in_use() else _UNTRACED


@contextlib.contextmanager
def _attached(traceparent: str) -> Iterator[None]:
    context = importlib.import_module("opentelemetry.context")
    token = context.attach(_propagator().extract({"traceparent": traceparent}))
    try:
        yield
    finally:
        context.detach(token)
