"""What a handler can know and do during its attempt."""

import math
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import aclosing, closing
from typing import Any

from ripieno import _convert, _json
from ripieno._errors import Cancelled
from ripieno._records import Feedback, Message, Reply
from ripieno._worker.attempts import Attempt, Attempts
from ripieno._worker.models import Messages, Models, conversation
from ripieno.v1.agent_pb2 import Progress

# At four bytes a character, this still fits a frame.
_LIVE_CHARACTERS = 64 * 1024


class _BaseContext:
    __slots__ = ("_attempt", "_attempts", "_models")

    def __init__(self, attempt: Attempt, attempts: Attempts, models: Models) -> None:
        self._attempt = attempt
        self._attempts = attempts
        self._models = models

    @property
    def task_id(self) -> str:
        return self._attempt.assignment.message.task_id

    @property
    def step(self) -> str:
        """Such as "each[17].parse"."""
        return self._attempt.assignment.step

    @property
    def attempt(self) -> int:
        """From 1."""
        return self._attempt.assignment.attempt

    @property
    def idempotency_key(self) -> str:
        """The same on every attempt at this step. Give it to whatever must not happen twice."""
        return self._attempt.assignment.idempotency_key

    @property
    def feedback(self) -> Feedback | None:
        """Why an earlier output was sent back, if one was."""
        feedback: Feedback | None = _json.decode_optional(self._attempt.assignment.feedback_json)
        return feedback

    @property
    def message(self) -> Message:
        """The assignment's envelope, with the deadline and the task's metadata."""
        return _convert.message(self._attempt.assignment.message)

    @property
    def cancelled(self) -> bool:
        """The attempt has ended without this handler, and its result is no longer wanted."""
        return self._attempt.cancelled

    @property
    def base_url(self) -> str:
        """For an OpenAI or Anthropic client: `/v1` on the node that the worker is connected to."""
        return f"{self._models.address}/v1"

    @property
    def api_key(self) -> str:
        """For use with `base_url`. It charges this attempt, and stops working when the attempt ends."""
        return self._attempt.assignment.api_key

    def progress(self, text: str, fraction: float | None = None) -> None:
        """Tells whoever is watching what the agent is doing, and how far it is, from 0 to 1."""
        if self._is_live():
            fraction = None if fraction is None or math.isnan(fraction) else min(max(fraction, 0.0), 1.0)
            text = text[:_LIVE_CHARACTERS]
            self._attempts.live(Progress(attempt_id=self._attempt.id, text=text, fraction=fraction))

    def stream(self, delta: str) -> None:
        """Shows whoever is watching the next piece of the output. Only the returned output is stored."""
        if self._is_live():
            for start in range(0, len(delta), _LIVE_CHARACTERS):
                piece = delta[start : start + _LIVE_CHARACTERS]
                self._attempts.live(Progress(attempt_id=self._attempt.id, delta=piece))

    def _is_live(self) -> bool:
        return not self._attempt.cancelled and self._attempt.result is None


class Context(_BaseContext):
    """The first argument of an `async` handler. Cancellation reaches it as `asyncio.CancelledError`."""

    __slots__ = ()

    async def chat(
        self,
        model: str,
        messages: Messages,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        **options: Any,
    ) -> Reply:
        """A metered model call. `messages` and `options`, such as `tools`, are in OpenAI's shape."""
        request = conversation(model, messages, max_tokens, temperature, options)
        return await self._models.chat_async(self._attempt, request)

    def chat_stream(
        self,
        model: str,
        messages: Messages,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        **options: Any,
    ) -> "ChatStream":
        """`chat`, with the text as it comes: `async for delta in ctx.chat_stream(…)`."""
        request = conversation(model, messages, max_tokens, temperature, options)
        return ChatStream(self._models.stream_async(self._attempt, request))


class SyncContext(_BaseContext):
    """The first argument of a plain handler. Once the attempt is cancelled, its calls raise `Cancelled`."""

    __slots__ = ()

    def chat(
        self,
        model: str,
        messages: Messages,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        **options: Any,
    ) -> Reply:
        """A metered model call. `messages` and `options`, such as `tools`, are in OpenAI's shape."""
        request = conversation(model, messages, max_tokens, temperature, options)
        return self._models.chat(self._attempt, request)

    def chat_stream(
        self,
        model: str,
        messages: Messages,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        **options: Any,
    ) -> "SyncChatStream":
        """`chat`, with the text as it comes: `for delta in ctx.chat_stream(…)`."""
        request = conversation(model, messages, max_tokens, temperature, options)
        return SyncChatStream(self._models.stream(self._attempt, request))

    def _is_live(self) -> bool:
        if self._attempt.cancelled:
            raise Cancelled
        return super()._is_live()


class _BaseStream:
    _reply: Reply | None = None

    @property
    def reply(self) -> Reply:
        """The whole reply, with its tokens and cost."""
        if self._reply is None:
            raise RuntimeError("the reply is known once the stream has been read to its end")
        return self._reply


class ChatStream(_BaseStream):
    """The pieces of a model's text. The call starts with the loop over them, and ends with it."""

    def __init__(self, parts: AsyncGenerator[str | Reply, None]) -> None:
        self._parts = parts

    async def __aiter__(self) -> AsyncIterator[str]:
        async with aclosing(self._parts) as parts:
            async for part in parts:
                if isinstance(part, str):
                    yield part
                else:
                    self._reply = part


class SyncChatStream(_BaseStream):
    """The pieces of a model's text. The call starts with the loop over them, and ends with it."""

    def __init__(self, parts: Generator[str | Reply, None, None]) -> None:
        self._parts = parts

    def __iter__(self) -> Iterator[str]:
        with closing(self._parts) as parts:
            for part in parts:
                if isinstance(part, str):
                    yield part
                else:
                    self._reply = part
