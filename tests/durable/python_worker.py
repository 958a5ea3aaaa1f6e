"""Python agents for tests that kill, drain or redeploy their worker.

`VERSION` and `WORDING` in the environment tell one deployment from another. What the handlers do is
printed, a line each, and a file in the working directory opens the gate of that name.
"""

import asyncio
import logging
import os
import time
from pathlib import Path

import ripieno

WORDING = os.environ.get("WORDING", "Turn")
OPTIONS = {"version": os.environ.get("VERSION", ""), "slots": 8}

# The libraries take seconds to import, which most tests are spared.
if os.environ.get("LIBRARY") == "openai":
    import openai

    async_openai = openai.AsyncOpenAI(api_key="unused", http_client=ripieno.async_http_client())
if os.environ.get("LIBRARY") == "anthropic":
    import anthropic

    plain_anthropic = anthropic.Anthropic(api_key="unused", http_client=ripieno.http_client())

logging.basicConfig()
logging.getLogger("ripieno").setLevel(logging.INFO)
worker = ripieno.Worker(grace=float(os.environ.get("GRACE", "30")))


def say(text):
    os.write(1, f"{text}\n".encode())


def pass_gate(name):
    say(f"at {name}")
    while not Path(name).exists():
        time.sleep(0.005)


async def pass_gate_async(name):
    say(f"at {name}")
    while not Path(name).exists():
        await asyncio.sleep(0.005)


def prompt(turn, last):
    return [{"role": "user", "content": f"{WORDING if turn == 3 else 'Turn'} {turn}, after: {last}"}]


@worker.agent(**OPTIONS)
async def loop(ctx, input):
    """Twenty times, asks the model and gives its reply to the agent `effect`."""
    texts = [""]
    for turn in range(1, 21):
        key = f"turn {turn}" if input.get("keys") else None
        messages = prompt(turn, texts[-1])
        if turn == input.get("gate_at"):
            await pass_gate_async(f"gate-{ctx.attempt}")
        if turn == input.get("raise_at") and ctx.attempt == 1:
            raise RuntimeError("a slip")
        if os.environ.get("LIBRARY"):
            completion = await async_openai.chat.completions.create(model="small", messages=messages)
            texts.append(completion.choices[0].message.content)
        elif input.get("stream"):
            texts.append("".join([delta async for delta in ctx.chat_stream("small", messages, key=key)]))
        else:
            texts.append((await ctx.chat("small", messages, key=key)).text)
        await ctx.call("effect", {"turn": turn, "text": texts[-1]}, key=key)
    return texts[1:]


@worker.agent(**OPTIONS)
def plain_loop(ctx, input):
    texts = [""]
    for turn in range(1, 21):
        key = f"turn {turn}" if input.get("keys") else None
        messages = prompt(turn, texts[-1])
        if turn == input.get("gate_at"):
            pass_gate(f"gate-{ctx.attempt}")
        if turn == input.get("raise_at") and ctx.attempt == 1:
            raise RuntimeError("a slip")
        if os.environ.get("LIBRARY"):
            with plain_anthropic.messages.stream(model="small", messages=messages, max_tokens=50) as stream:
                texts.append(stream.get_final_text())
        elif input.get("stream"):
            texts.append("".join(ctx.chat_stream("small", messages, key=key)))
        else:
            texts.append(ctx.chat("small", messages, key=key).text)
        ctx.call("effect", {"turn": turn, "text": texts[-1]}, key=key)
    return texts[1:]


def build(name):
    pass_gate(name)
    say(f"built {name}")
    return os.getpid()


@worker.agent(**OPTIONS)
async def builder(ctx, input):
    """Makes a step of each gate in its input, and returns the processes that ran them."""
    return [await ctx.step("build", build, name) for name in input]


@worker.agent(**OPTIONS)
def plain_builder(ctx, input):
    return [ctx.step("build", build, name) for name in input]


@worker.agent(**OPTIONS)
async def waiter(ctx, input):
    return [await ctx.wait("go"), OPTIONS["version"]]


@worker.agent(**OPTIONS)
def plain_waiter(ctx, input):
    return [ctx.wait("go"), OPTIONS["version"]]


@worker.agent(**OPTIONS)
async def builder_that_waits(ctx, input):
    return await asyncio.gather(ctx.wait("go"), ctx.step("build", build, input))


@worker.agent(**OPTIONS)
async def unjournalled(ctx, input):
    await pass_gate_async(input)
    return os.getpid()


worker.run()
