"""A model provider on loopback that answers as the test says, and refuses what a real one would."""

import asyncio
import collections
import json
import time
from dataclasses import dataclass, field

from aiohttp import web

from harness import background, dialects
from harness.dialects import sse
from harness.kinds import KINDS, Kind
from harness.refusals import Refusal, sdk_types

__all__ = ["Answer", "Call", "Gate", "Provider", "sse"]


class Gate:
    """Holds the answers that name it until `open` is called."""

    def __init__(self):
        self._opened = asyncio.Event()

    def open(self):
        background.loop().call_soon_threadsafe(self._opened.set)

    async def passed(self):
        await self._opened.wait()


@dataclass
class Answer:
    """What to do with one call, in the dialect of the route and streamed if the request asks."""

    # A list gives the pieces of a stream.
    text: str | list[str] = "ok"
    # Each is `{"name": ..., "arguments": {...}}`. Arguments that are text are sent as they are.
    tool_calls: list[dict] = field(default_factory=list)
    # Short for `ending="length"`.
    truncated: bool = False
    # `stop`, `length`, `content_filter`, `refusal` or `error`, each in the route's own words. Any other
    # value, or None, is sent as it is.
    ending: str | None = "stop"
    # Shown and signed as the provider does it. With "" only the signature is sent.
    reasoning: str | None = None

    # The totals: cached and written tokens are part of the input, and reasoning is part of the output.
    input_tokens: int = 10
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    # None is 5 and the reasoning, as far as the request's cap allows.
    output_tokens: int | None = None
    reasoning_tokens: int = 0
    # False leaves the usage out, and a dict adds to its fields or replaces them.
    usage: bool | dict = True

    # Any other status sends an error with `text` as its message and `error_type` as its type and code.
    status: int = 200
    error_type: str = "api_error"
    # With status 200, sends an error of `error_type` after this many events, or in place of a whole reply.
    error_after: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    # More fields for the reply, or for each event of a stream.
    extra: dict = field(default_factory=dict)
    # Sent piece by piece in place of the reply. `sse` makes the pieces of a stream.
    raw: list[bytes] | None = None

    # Seconds before the first byte.
    delay: float = 0
    # Waits for the gate: before the headers, or after `gate_after` events of a stream.
    gate: Gate | None = None
    gate_after: int = 0
    # Drops the connection after this many events of a stream. Zero drops it before the headers.
    cut_after: int | None = None
    # Sends each byte in a packet of its own.
    bytewise: bool = False

    @property
    def pieces(self):
        return [self.text] if isinstance(self.text, str) else self.text

    @property
    def whole_text(self):
        return "".join(self.pieces)

    @property
    def end(self):
        return "length" if self.truncated else self.ending


@dataclass
class Call:
    """A request as the provider saw it."""

    path: str
    # With names in lower case.
    headers: dict[str, str]
    body: dict
    # The body's bytes.
    raw: bytes
    # By `time.monotonic`.
    time: float
    kind: Kind
    # Why the provider would not take it. Such a call uses up no scripted answer.
    refusal: Refusal | None = None
    answer: Answer | None = None
    ended: bool = False
    # The caller went away before the answer was complete.
    hung_up: bool = False

    @property
    def route(self):
        """The path after the base URL, such as `chat/completions`."""
        return self.path.removeprefix(f"{self.kind.base_path}/")

    @property
    def cap(self):
        """The output cap, from whichever field has it, or None."""
        names = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        return next((self.body[name] for name in names if self.body.get(name) is not None), None)

    @property
    def output_limit(self):
        """The most output, with reasoning, that the real provider could bill. None if nothing bounds it."""
        cap, beyond = self.kind.cap(self), self.kind.reasoning_beyond_cap(self)
        return None if cap is None or beyond is None else cap + beyond

    @property
    def output_tokens(self):
        """The output that the answer reports."""
        if self.answer.output_tokens is not None:
            return self.answer.output_tokens
        wanted = min(5, self.kind.cap(self) or 5) + self.answer.reasoning_tokens
        return min(wanted, self.output_limit or wanted)

    @property
    def reasoning_tokens(self):
        """The part of the reported output that is reasoning."""
        return min(self.answer.reasoning_tokens, self.output_tokens)


class Provider:
    """Serves `/v1/chat/completions`, `/v1/responses`, `/v1/embeddings` and `/v1/messages` at `base_url`.

    `kind` names the preset whose provider it stands in for, with that one's routes, refusals and habits.
    Most need a key: give the server `env`. `refusals` lists the messages of the calls that it refused.

    A call gets the next of the answers given to `script`, and when those run out `answer`. Each is an
    `Answer`, or a function that makes one from the `Call` and must not block. `calls` lists what has
    come, and `peak` is the most that were `in_flight` at once.
    """

    def __init__(self, answer=None, kind="generic"):
        self.kind = KINDS[kind]
        self.env = {"SCRIPTED_KEY": "the-providers-key"}
        self.answer = answer or Answer()
        self.calls = []
        self.in_flight = 0
        self.peak = 0
        self._script = collections.deque()
        sdk_types.prepare(next(iter(self.kind.rules)))
        background.run(self._start())

    @property
    def refusals(self):
        return [call.refusal.message for call in self.calls if call.refusal]

    def script(self, *answers):
        self._script.extend(answers)

    def config(self, model="small", *, name="scripted", api="openai", provider_keys="", model_keys=""):
        """TOML for this provider and one model, whose tokens cost 1,000 nano-dollars in and 2,000 out.

        `provider_keys` and `model_keys` are more lines for the two tables.
        """
        if api == "anthropic":
            sdk_types.prepare("messages")
        kind = self.kind.name
        which = f'api = "{api}"' if kind == "generic" else f'preset = "{kind}"\napi_key_env = "SCRIPTED_KEY"'
        return (
            f'\n[providers.{name}]\n{which}\nbase_url = "{self.base_url}"\n{provider_keys}\n'
            f'[models.{model}]\nprovider = "{name}"\n'
            f"usd_per_mtok = {{ input = 1.0, output = 2.0 }}\n{model_keys}\n"
        )

    def close(self):
        background.run(self._runner.cleanup())

    async def _start(self):
        app = web.Application(client_max_size=1 << 28)
        for route in dialects.ROUTES:
            app.router.add_post(f"{self.kind.base_path}/{route}", self._serve)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start()
        self.address = f"127.0.0.1:{self._runner.addresses[0][1]}"
        self.base_url = f"http://{self.address}{self.kind.base_path}"

    async def _serve(self, request):
        raw = await request.read()
        headers = {name.lower(): value for name, value in request.headers.items()}
        call = Call(request.path, headers, json.loads(raw), raw, time.monotonic(), self.kind)
        call.refusal = self.kind.refusal(call)
        call.answer = self._answer(call)
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        self.calls.append(call)
        try:
            return await _respond(request, call)
        except (asyncio.CancelledError, ConnectionError):
            call.hung_up = True
            raise asyncio.CancelledError from None
        finally:
            self.in_flight -= 1
            call.ended = True

    def _answer(self, call):
        if refusal := call.refusal:
            return Answer(refusal.message, status=refusal.status, error_type=refusal.code)
        answer = self._script.popleft() if self._script else self.answer
        return self.kind.able_to_give(call, answer(call) if callable(answer) else answer)


async def _respond(request, call):
    answer = call.answer
    streamed = answer.status == 200 and bool(call.body.get("stream"))
    pieces = dialects.render(call, streamed) if answer.raw is None else answer.raw
    content_type = "text/event-stream" if streamed else "application/json"
    response = web.StreamResponse(
        status=answer.status, headers={"content-type": content_type, **answer.headers}
    )
    await asyncio.sleep(answer.delay)
    for sent in range(len(pieces) + 1):
        if answer.gate and sent == answer.gate_after:
            await answer.gate.passed()
        if sent == answer.cut_after:
            request.transport.close()
            return response
        await response.prepare(request)
        if sent < len(pieces):
            await _write(response, pieces[sent], answer.bytewise)
    return response


async def _write(response, piece, bytewise):
    if not bytewise:
        await response.write(piece)
        return
    for index in range(len(piece)):
        await response.write(piece[index : index + 1])
        # Where it matters, inside a character, the reader gets time to see the byte alone.
        await asyncio.sleep(0.002 if piece[index] > 127 else 0)
