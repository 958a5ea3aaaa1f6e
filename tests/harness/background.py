"""The event loop on which the provider and the proxy serve, while tests stay synchronous."""

import asyncio
import functools
import threading

from harness.waiting import PATIENCE


@functools.cache
def loop():
    made = asyncio.new_event_loop()
    threading.Thread(target=made.run_forever, name="harness", daemon=True).start()
    return made


def run(coroutine):
    """Runs a coroutine on the loop, from any other thread, and returns its result."""
    return asyncio.run_coroutine_threadsafe(coroutine, loop()).result(PATIENCE)
