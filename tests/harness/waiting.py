"""Waiting for a condition, which tests do in place of sleeping."""

import inspect
import time

# Long enough for a loaded machine. Only a failing test waits for it.
PATIENCE = 30.0


def until(condition, what=None, *, timeout=PATIENCE):
    """Calls `condition` until it gives something true, and returns that. Fails after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            what = what or inspect.getsource(condition).strip()
            raise AssertionError(f"waited {timeout:g} s in vain for: {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value
