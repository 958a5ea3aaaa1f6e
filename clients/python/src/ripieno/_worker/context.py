"""What a handler can know and do during its attempt."""

import math
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Generator, Iterable, Iterator
from contextlib import aclosing, closing
from functools import partial
from typing import Any, Literal

from google.protobuf.message import Message as Proto

from ripieno import _convert, _json, _triggers
from ripieno._durations import Duration
from ripieno._errors import Cancelled, InvalidArgument
from ripieno._exchange import run, run_async
from ripieno._files import AsyncFiles, Files
from ripieno._memory import AsyncMemory, Memory, Place
from ripieno._records import Budget, Feedback, Message, Reply, Tool, Verdict
from ripieno._worker import errands, logs, models, places, waits
from ripieno._worker.attempts import Attempt, Live
from ripieno._worker.errands import Priority
from ripieno._worker.journal import Journal, Server
from ripieno._worker.models import Messages
from ripieno._worker.steps import AsyncStep, SyncStep
from ripieno.v1 import types_pb2
from ripieno.v1.agent_pb2 import Citation, Progress
from ripieno.v1.model_pb2 import ChatRequest, StreamChatRequest

# At four bytes a character, this still fits a frame.
_LIVE_CHARACTERS = 64 * 1024
_MAX_CITATIONS = 1000


class _BaseContext:
    __slots__ = ("_attempt", "_journal", "_link", "_live")

    def __init__(self, attempt: Attempt, live: Live, link: Server) -> None:
        self._attempt = attempt
        self._live = live
        self._link = link
        self._journal = Journal(attempt, live, link)

    @property
    def task_id(self) -> str:
        return self._attempt.assignment.message.task_id

    @property
    def step(self) -> str:
        """Such as "each[17].parse"."""
        return self._attempt.assignment.step

    @property
    def attempt(self) -> int:
        """From 1. It also rises when the handler has been suspended or handed back."""
        return self._attempt.assignment.attempt

    @property
    def idempotency_key(self) -> str:
        """The same on every attempt at this step. Give it to whatever must not happen twice."""
        return self._attempt.assignment.idempotency_key

    @property
    def isolated(self) -> bool:
        """Whether the task is isolated, as in an eval. If so, skip effects that the server cannot see."""
        return self._attempt.assignment.isolated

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
        """The attempt has ended without this handler's result: it was cancelled, suspended or handed back."""
        return self._attempt.cancelled

    @property
    def base_url(self) -> str:
        """For an OpenAI or Anthropic client: `/v1` on the node that the worker is connected to."""
        return f"{self._link.address}/v1"

    @property
    def api_key(self) -> str:
        """For use with `base_url`. It charges this attempt, and stops working when the attempt ends."""
        return self._attempt.assignment.api_key

    @property
    def budget(self) -> Budget:
        """What is left now of the tightest budget above this attempt. Each read is a blocking call."""
        # A drain must not hold it, as it may be on the loop that the handler's running steps need.
        return run(waits.budget(), partial(self._journal.send, shielded=True))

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

    def log(self, text: str) -> None:
        """Keeps a line with the attempt, for `ripieno task show`, as far as the server's limit allows."""
        logs.write(self._journal, text)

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
        return not self._attempt.has_ended


class Context(_BaseContext):
    """The first argument of an `async` handler. Cancellation reaches it as `asyncio.CancelledError`.

    A call takes its place in the journal when it is made, and runs when it is awaited.
    """

    __slots__ = ()

    @property
    def step(self) -> AsyncStep:
        """The step's name. As `ctx.step(name, fn, *args)`, it runs `fn` once and records the result."""
        return AsyncStep(self._journal)

    def wait(self, name: str, *, timeout: Duration | None = None) -> Coroutine[Any, Any, Any]:
        """The value of the task's oldest unread signal of this name. Raises `TimeoutError`."""
        return self._journal.start(waits.signal(name, timeout))

    def sleep(self, duration: Duration) -> Coroutine[Any, Any, None]:
        """Waits without a slot. A later attempt wakes at the time that the first one set."""
        return self._journal.start(waits.sleep(duration))

    def ask(
        self, question: str, *, schema: Any = None, timeout: Duration | None = None, key: str | None = None
    ) -> Coroutine[Any, Any, Any]:
        """The answer of the task's owner. `schema` is a JSON Schema or a type. Raises `TimeoutError`."""
        return self._journal.start(waits.ask(question, schema, timeout, key))

    def approval(
        self, text: str, content: object = None, *, timeout: Duration | None = None
    ) -> Coroutine[Any, Any, Verdict]:
        """Waits for an approver's yes to `content`. Raises `Rejected` or `TimeoutError`."""
        return self._journal.start(waits.approval(text, content, timeout))

    def signal_url(self, name: str) -> Coroutine[Any, Any, str]:
        """An address at which a POST sends this one signal to this task. It holds a secret."""
        return self._journal.start(waits.signal_url(name, self._link.first_address))

    def chat(
        self,
        model: str,
        messages: Messages,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        key: str | None = None,
        **options: Any,
    ) -> Coroutine[Any, Any, Reply]:
        """A metered model call. `messages` and `options`, such as `tools`, are in OpenAI's shape."""
        request = models.request(ChatRequest, model, messages, max_tokens, temperature, key, options)
        return self._journal.start(models.chat(request))

    def chat_stream(
        self,
        model: str,
        messages: Messages,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        key: str | None = None,
        **options: Any,
    ) -> "ChatStream":
        """`chat`, with the text as it comes: `async for delta in ctx.chat_stream(…)`."""
        request = models.request(StreamChatRequest, model, messages, max_tokens, temperature, key, options)
        return ChatStream(self._journal.stream_async(request))

    @property
    def files(self) -> AsyncFiles:
        """The files of this task."""
        return AsyncFiles(self._send)

    @property
    def memory(self) -> AsyncMemory:
        """The state that this task's agents share, and its plan's space of knowledge."""
        return AsyncMemory(self._send, Place())

    def call(
        self,
        agent: str,
        input: object = ...,
        *,
        priority: Priority | None = None,
        reply_to: str = "",
        key: str | None = None,
    ) -> Coroutine[Any, Any, Any]:
        """Asks another agent, and waits for its output without holding a slot. Raises `CallFailed`."""
        return self._journal.start(errands.call(agent, input, priority, reply_to, key))

    def send(
        self,
        agent: str,
        input: object = ...,
        *,
        priority: Priority | None = None,
        reply_to: str = "",
        key: str | None = None,
    ) -> Coroutine[Any, Any, str]:
        """Tells another agent, and returns the child's name. The task waits for it, and fails with it."""
        return self._journal.start(errands.send(agent, input, priority, reply_to, key))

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

    def tool(
        self, name: str, arguments: object = None, *, content: bool = False, key: str | None = None
    ) -> Coroutine[Any, Any, Any]:
        """Calls a tool that the operator has granted to this agent. Raises `CallFailed`.

        Returns its structured content, or else its text. With `content`, returns all of the result as a
        list of MCP content blocks.
        """
        return self._journal.start(errands.tool(name, arguments, content, key))

    def publish(
        self, topic: str, value: object = ..., *, key: str | None = None
    ) -> Coroutine[Any, Any, _triggers.Published]:
        """Starts a task of each stored plan that subscribes. A later attempt does not publish it again."""
        return self._journal.start(_triggers.publish(topic, value, self.idempotency_key, places.named(key)))

    async def tools(self) -> list[Tool]:
        """The tools that this agent is granted."""
        return await run_async(errands.tools(), self._send)

    async def _send(self, request: Proto) -> Any:
        return await self._journal.send_async(request)


class SyncContext(_BaseContext):
    """The first argument of a plain handler. Once the attempt is cancelled, its calls raise `Cancelled`."""

    __slots__ = ()

    @property
    def step(self) -> SyncStep:
        """The step's name. As `ctx.step(name, fn, *args)`, it runs `fn` once and records the result."""
        return SyncStep(self._journal)

    def wait(self, name: str, *, timeout: Duration | None = None) -> Any:
        """The value of the task's oldest unread signal of this name. Raises `TimeoutError`."""
        return run(waits.signal(name, timeout), self._send)

    def sleep(self, duration: Duration) -> None:
        """Waits without a slot. A later attempt wakes at the time that the first one set."""
        return run(waits.sleep(duration), self._send)

    def ask(
        self, question: str, *, schema: Any = None, timeout: Duration | None = None, key: str | None = None
    ) -> Any:
        """The answer of the task's owner. `schema` is a JSON Schema or a type. Raises `TimeoutError`."""
        return run(waits.ask(question, schema, timeout, key), self._send)

    def approval(self, text: str, content: object = None, *, timeout: Duration | None = None) -> Verdict:
        """Waits for an approver's yes to `content`. Raises `Rejected` or `TimeoutError`."""
        return run(waits.approval(text, content, timeout), self._send)

    def signal_url(self, name: str) -> str:
        """An address at which a POST sends this one signal to this task. It holds a secret."""
        return run(waits.signal_url(name, self._link.first_address), self._send)

    def chat(
        self,
        model: str,
        messages: Messages,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        key: str | None = None,
        **options: Any,
    ) -> Reply:
        """A metered model call. `messages` and `options`, such as `tools`, are in OpenAI's shape."""
        request = models.request(ChatRequest, model, messages, max_tokens, temperature, key, options)
        return run(models.chat(request), self._send)

    def chat_stream(
        self,
        model: str,
        messages: Messages,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        key: str | None = None,
        **options: Any,
    ) -> "SyncChatStream":
        """`chat`, with the text as it comes: `for delta in ctx.chat_stream(…)`."""
        request = models.request(StreamChatRequest, model, messages, max_tokens, temperature, key, options)
        return SyncChatStream(self._journal.stream(request))

    @property
    def files(self) -> Files:
        """The files of this task."""
        return Files(self._send)

    @property
    def memory(self) -> Memory:
        """The state that this task's agents share, and its plan's space of knowledge."""
        return Memory(self._send, Place())

    def call(
        self,
        agent: str,
        input: object = ...,
        *,
        priority: Priority | None = None,
        reply_to: str = "",
        key: str | None = None,
    ) -> Any:
        """Asks another agent, and waits for its output without holding a slot. Raises `CallFailed`."""
        return run(errands.call(agent, input, priority, reply_to, key), self._send)

    def send(
        self,
        agent: str,
        input: object = ...,
        *,
        priority: Priority | None = None,
        reply_to: str = "",
        key: str | None = None,
    ) -> str:
        """Tells another agent, and returns the child's name. The task waits for it, and fails with it."""
        return run(errands.send(agent, input, priority, reply_to, key), self._send)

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

    def tool(
        self, name: str, arguments: object = None, *, content: bool = False, key: str | None = None
    ) -> Any:
        """Calls a tool that the operator has granted to this agent. Raises `CallFailed`.

        Returns its structured content, or else its text. With `content`, returns all of the result as a
        list of MCP content blocks.
        """
        return run(errands.tool(name, arguments, content, key), self._send)

    def publish(self, topic: str, value: object = ..., *, key: str | None = None) -> _triggers.Published:
        """Starts a task of each stored plan that subscribes. A later attempt does not publish it again."""
        return run(_triggers.publish(topic, value, self.idempotency_key, places.named(key)), self._send)

    def tools(self) -> list[Tool]:
        """The tools that this agent is granted."""
        return run(errands.tools(), self._send)

    def _send(self, request: Proto) -> Any:
        return self._journal.send(request)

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
