"""The test agents on the Python SDK. `harness/workers.py` says what they do.

Usage: worker.py AGENTS_JSON JOURNAL GATES
"""

import asyncio
import contextlib
import hashlib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from ripieno import Cancelled, Context, Fatal, SyncContext, Worker

AGENTS = json.loads(sys.argv[1])
JOURNAL = os.open(sys.argv[2], os.O_WRONLY | os.O_APPEND)
GATES = Path(sys.argv[3])
POLL_SECONDS = 0.01


@contextlib.contextmanager
def recorded(agent, ctx, input):
    fields = {
        "pid": os.getpid(),
        "agent": agent,
        "task_id": ctx.task_id,
        "step": ctx.step,
        "attempt": ctx.attempt,
        "idempotency_key": ctx.idempotency_key,
        # The SDK does not show it to handlers.
        "attempt_id": ctx._attempt.id,
        "key_digest": hashlib.sha256(ctx.api_key.encode()).hexdigest(),
        "feedback": ctx.feedback,
        "metadata": dict(ctx.message.metadata),
        "input": input if len(json.dumps(input)) <= 4096 else None,
    }

    def record(event, **changes):
        # One write a line, so that lines of several processes do not mix.
        line = json.dumps({"event": event, "time": time.time(), **fields, **changes})
        os.write(JOURNAL, line.encode() + b"\n")

    record("started")
    try:
        yield record
    except (asyncio.CancelledError, Cancelled):
        record("cancelled")
        raise
    except Exception:
        record("failed")
        raise
    record("finished")


def report(ctx, script):
    if "progress" in script:
        ctx.progress(script["progress"], 0.5)
    for delta in script.get("stream", []):
        ctx.stream(delta)


def conversation(chat):
    messages = [{"role": "user", "content": chat.get("text", "hello")}]
    cap = {"max_tokens": chat["max_tokens"]} if "max_tokens" in chat else {}
    return (chat.get("model", "small"), messages), cap


async def ask(ctx, chat):
    arguments, cap = conversation(chat)
    if chat.get("stream"):
        return "".join([delta async for delta in ctx.chat_stream(*arguments, **cap)])
    return (await ctx.chat(*arguments, **cap)).text


async def run_loop(agent, ctx, loop, record):
    replies = ["nothing"]
    for turn in range(1, loop["turns"] + 1):
        if turn == loop.get("fail_at") and ctx.attempt == 1:
            raise RuntimeError("the loop stumbles")
        if turn in loop.get("wait_at", ()):
            await ctx.wait("go")
        elif turn in loop.get("sleep_at", ()):
            await ctx.sleep(0.4)
        name = f"turn {turn}"
        prompt = f"{ctx.task_id} {ctx.step} {agent} {name} after {replies[-1]}"
        replies.append(
            await ask(ctx, {"text": prompt, "max_tokens": 20, "stream": loop.get("via") == "stream"})
        )
        await ctx.call("effect", {"outputs": [name], "previous": replies[-1]})
        await ctx.step(name, record, "stepped", input=name)
    return replies[1:]


def block(gate):
    while gate and not (GATES / gate).exists():
        time.sleep(POLL_SECONDS)


def conclude(ctx, script, output):
    if "fail" in script and ctx.attempt <= script.get("fail_until", ctx.attempt):
        raise (Fatal if script.get("fatal") else RuntimeError)(script["fail"])
    if "outputs" in script:
        return script["outputs"][: ctx.attempt][-1]
    if "output_bytes" in script:
        return "x" * (script["output_bytes"] - 2)
    return script.get("output", output)


def make_handler(agent, defaults, plain):
    def script_of(input):
        return {**defaults, **input} if isinstance(input, dict) else defaults

    async def async_handler(ctx: Context, input: Any) -> Any:
        script, output = script_of(input), input
        with recorded(agent, ctx, input) as record:
            report(ctx, script)
            if "chat" in script:
                output = await ask(ctx, script["chat"])
            if "loop" in script:
                output = await run_loop(agent, ctx, script["loop"], record)
            await asyncio.sleep(script.get("sleep", 0))
            while "gate" in script and not (GATES / script["gate"]).exists():
                await asyncio.sleep(POLL_SECONDS)
            block(script.get("block"))
            return conclude(ctx, script, output)

    def plain_handler(ctx: SyncContext, input: Any) -> Any:
        script, output = script_of(input), input
        with recorded(agent, ctx, input):
            report(ctx, script)
            if "chat" in script:
                arguments, cap = conversation(script["chat"])
                if script["chat"].get("stream"):
                    output = "".join(ctx.chat_stream(*arguments, **cap))
                else:
                    output = ctx.chat(*arguments, **cap).text
            time.sleep(script.get("sleep", 0))
            while "gate" in script and not (GATES / script["gate"]).exists():
                if ctx.cancelled:
                    raise Cancelled
                time.sleep(POLL_SECONDS)
            block(script.get("block"))
            return conclude(ctx, script, output)

    return plain_handler if plain else async_handler


worker = Worker()
for name, options in AGENTS.items():
    handler = make_handler(name, options.pop("script", {}), options.pop("plain", False))
    worker.agent(name=name, **options)(handler)
worker.run()
