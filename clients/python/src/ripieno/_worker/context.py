"""What a handler can know and do during its attempt."""

import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterable, Iterator
from contextlib import aclosing, closing
from typing import Any, Literal, Protocol

from google.protobuf.message import Message as Proto

from ripieno import _convert, _json
from ripieno._endpoints import Address
from ripieno._errors import Cancelled, InvalidArgument
from ripieno._exchange import run, run_async
from ripieno._memory import AsyncMemory, Memory, Place
from ripieno._records import Feedback, Message, Reply, Tool
from ripieno._worker import errands, models
from ripieno._worker.attempts import Attempt
from ripieno._worker.errands import Priority
from ripieno._worker.models import Messages, conversation
from ripieno.v1 import model_pb2, types_pb2
from ripieno.v1.agent_pb2 import Citation, Progress

# At four bytes a character, this still fits a frame.
_LIVE_CHARACTERS = 64 * 1024
_MAX_CITATIONS = 1000


class Server(Protocol):
    """Whatever answers a handler's calls: the link to a node, or a test's stand-in."""

    address: Address

    def call(self, attempt: Attempt, request: Proto) -> Any: ...

    async def call_async(self, attempt: Attempt, request: Proto) -> Any: ...

    def stream(
        self, attempt: Attempt, conversation: model_pb2.Conversation
    ) -> Generator[str | Reply, None, None]: ...

    def stream_async(
        self, attempt: Attempt, conversation: model_pb2.Conversation
    ) -> AsyncGenerator[str | Reply, None]: ...


class _BaseContext:
    __slots__ = ("_attempt", "_link", "_live")

    def __init__(self, attempt: Attempt, live: Callable[[Progress], None], link: Server) -> None:
        self._attempt = attempt
        self._live = live
        self._link = link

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
    def traceparent(self) -> str:
        """The attempt's place in a trace, as W3C Trace Context writes it. Empty if it is in none."""
        return self._attempt.assignment.traceparent

    @property
    def cancelled(self) -> bool:
        """The attempt has ended without this handler, and its result is no longer wanted."""
        return self._attempt.cancelled

    @property
    def base_url(self) -> str:
        """For an OpenAI or Anthropic client: `/v1` on the node that the worker is connected to."""
        return f"{self._link.address}/v1"

    @property
    def api_key(self) -> str:
        """For use with `base_url`. It charges this attempt, and stops working when the attempt ends."""
        return self._attempt.assignment.api_key

    def progress(self, text: str, fraction: float | None = None) -> None:
        """Tells whoever is watching what the agent is doing, and how far it is, from 0 to 1."""
        if self._is_live():
            fraction = None if fraction is None or math.isnan(fraction) else min(max(fraction, 0.0), 1.0)
            text = text[:_LIVE_CHARACTERS]
            self._live(Progress(attempt_id=self._attempt.id, text=text, fraction=fraction))

    def stream(self, delta: str) -> None:
        """Shows whoever is watching the next piece of the output. Only the returned output is stored."""
        if self._is_live():
            for start in range(0, len(delta), _LIVE_CHARACTERS):
                piece = delta[start : start + _LIVE_CHARACTERS]
                self._live(Progress(attempt_id=self._attempt.id, delta=piece))

    def cite(self, text: str, uri: str) -> None:
        """Names a source of the output, with its own words.

        `input:`, `step:NAME` and `memory:LAYER/KEY` must hold `text`, or the output is sent back. Any other
        absolute URI is taken on the agent's word.
        """
        citations = self._attempt.citations
        if len(citations) >= _MAX_CITATIONS and (text, uri) not in citations:
            raise InvalidArgument("limit_exceeded", f"an output has at most {_MAX_CITATIONS} citations")
        citations[text, uri] = Citation(text=text, uri=uri)

    def confidence(self, level: Literal["quoted", "inferred", "unsupported"]) -> None:
        """Says how the output stands to its sources."""
        self._attempt.confidence = _convert.number(types_pb2.Confidence, "level", level)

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
        return await run_async(models.chat(request), self._send)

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
        return ChatStream(self._link.stream_async(self._attempt, request))

    @property
    def memory(self) -> AsyncMemory:
        """The state that this task's agents share, and its plan's space of knowledge."""
        return AsyncMemory(self._send, Place())

    async def call(
        self, agent: str, input: object = ..., *, priority: Priority | None = None, reply_to: str = ""
    ) -> Any:
        """Asks another agent, and waits for its output without holding a slot. Raises `CallFailed`."""
        return await run_async(errands.call(agent, input, priority, reply_to), self._send)

    async def send(
        self, agent: str, input: object = ..., *, priority: Priority | None = None, reply_to: str = ""
    ) -> str:
        """Tells another agent, and returns the child's name. The task waits for it, and fails with it."""
        return await run_async(errands.send(agent, input, priority, reply_to), self._send)

    async def broadcast(
        self,
        agents: Iterable[str],
        input: object = ...,
        *,
        priority: Priority | None = None,
        reply_to: str = "",
    ) -> list[str]:
        """Does `send` to each agent in turn."""
        return await run_async(errands.broadcast(agents, input, priority, reply_to), self._send)

    async def tool(self, name: str, arguments: object = None, *, content: bool = False) -> Any:
        """Calls a tool that the operator has granted to this agent. Raises `CallFailed`.

        Returns its structured content, or else its text. With `content`, returns all of the result as a
        list of MCP content blocks.
        """
        return await run_async(errands.tool(name, arguments, content), self._send)

    async def tools(self) -> list[Tool]:
        """The tools that this agent is granted."""
        return await run_async(errands.tools(), self._send)

    async def _send(self, request: Proto) -> Any:
        return await self._link.call_async(self._attempt, request)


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
        return run(models.chat(request), self._send)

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
        return SyncChatStream(self._link.stream(self._attempt, request))

    @property
    def memory(self) -> Memory:
        """The state that this task's agents share, and its plan's space of knowledge."""
        return Memory(self._send, Place())

    def call(
        self, agent: str, input: object = ..., *, priority: Priority | None = None, reply_to: str = ""
    ) -> Any:
        """Asks another agent, and waits for its output without holding a slot. Raises `CallFailed`."""
        return run(errands.call(agent, input, priority, reply_to), self._send)

    def send(
        self, agent: str, input: object = ..., *, priority: Priority | None = None, reply_to: str = ""
    ) -> str:
        """Tells another agent, and returns the child's name. The task waits for it, and fails with it."""
        return run(errands.send(agent, input, priority, reply_to), self._send)

    def broadcast(
        self,
        agents: Iterable[str],
        input: object = ...,
        *,
        priority: Priority | None = None,
        reply_to: str = "",
    ) -> list[str]:
        """Does `send` to each agent in turn."""
        return run(errands.broadcast(agents, input, priority, reply_to), self._send)

    def tool(self, name: str, arguments: object = None, *, content: bool = False) -> Any:
        """Calls a tool that the operator has granted to this agent. Raises `CallFailed`.

        Returns its structured content, or else its text. With `content`, returns all of the result as a
        list of MCP content blocks.
        """
        return run(errands.tool(name, arguments, content), self._send)

    def tools(self) -> list[Tool]:
        """The tools that this agent is granted."""
        return run(errands.tools(), self._send)

    def _send(self, request: Proto) -> Any:
        return self._link.call(self._attempt, request)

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
