"""Keeps a worker's way of stopping out of the processes that its handlers start.

A forked child inherits Python's signal handlers, and asyncio's wake-up socket too. It would ignore the
SIGTERM with which `multiprocessing` ends it, and pass that signal on to the worker's event loop.
"""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_DEFAULTS: dict[int, Any] = {signal.SIGTERM: signal.SIG_DFL, signal.SIGINT: signal.default_int_handler}

_serving: set[object] = set()
_forking = threading.local()


@contextmanager
def with_default_signals() -> Iterator[None]:
    """A child that is forked meanwhile, by any thread, handles SIGTERM and SIGINT as a new Python does."""
    token = object()
    _serving.add(token)
    try:
        yield
    finally:
        _serving.discard(token)


def is_importing_main() -> bool:
    """Whether this is a child of `multiprocessing` that is running its parent's script to find functions."""
    module = sys.modules.get("multiprocessing.process")
    return module is not None and getattr(module.current_process(), "_inheriting", False)


def end_on_sigterm(loop: asyncio.AbstractEventLoop) -> None:
    """For such a child: takes back the handler with which the script meant to stop its worker."""
    is_main = threading.current_thread() is threading.main_thread()
    if sys.platform != "win32" and is_main and callable(signal.getsignal(signal.SIGTERM)):
        # The loop may have caught one already, which it has yet to pass on.
        loop.add_signal_handler(signal.SIGTERM, signal.raise_signal, signal.SIGTERM)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _block_signals() -> None:
    # Python forgets a signal that reaches a child before its hooks have run. A blocked one waits.
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _DEFAULTS) if _serving else None


def _unblock_signals() -> None:
    if (mask := getattr(_forking, "mask", None)) is not None:
        _forking.mask = None
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _reset_signals() -> None:
    if _serving:
        _serving.clear()
        signal.set_wakeup_fd(-1)
        for number, default in _DEFAULTS.items():
            if callable(signal.getsignal(number)):
                signal.signal(number, default)
    _unblock_signals()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_block_signals, after_in_parent=_unblock_signals, after_in_child=_reset_signals
    )
