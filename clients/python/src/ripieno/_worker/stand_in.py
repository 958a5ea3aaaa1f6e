"""Answers a handler's requests in the server's place, for `ripieno.testing`."""

from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from google.protobuf.message import Message as Proto

from ripieno import _convert, _json
from ripieno._endpoints import Address
from ripieno._errors import PermissionDenied
from ripieno._memory import Layer
from ripieno._records import Reply
from ripieno._worker import failures
from ripieno._worker.attempts import Attempt
from ripieno._worker.stand_in_files import StandInFiles
from ripieno._worker.stand_in_journal import JournalStandIn
from ripieno._worker.stand_in_memory import StandInMemory
from ripieno.v1 import (
    agent_pb2,
    file_pb2,
    journal_pb2,
    memory_pb2,
    message_pb2,
    model_pb2,
    tool_pb2,
    trigger_pb2,
    types_pb2,
)


@dataclass(frozen=True)
class Sent:
    """A message to another agent. `wait` is true for `call`."""

    agent: str
    input: Any
    wait: bool = False
    priority: str | None = None
    reply_to: str = ""


@dataclass(frozen=True)
class Chat:
    """A model call. `options` has every further argument that was given, such as `max_tokens`."""

    model: str
    messages: list[dict[str, Any]]
    options: dict[str, Any]


@dataclass
class Seen:
    """What a handler has done, in order, with its values as JSON would carry them."""

    messages: list[Sent] = field(default_factory=list)
    tool_calls: list[tuple[str, Any]] = field(default_factory=list)
    published: list[tuple[str, Any]] = field(default_factory=list)
    chats: list[Chat] = field(default_factory=list)
    memory: dict[str, dict[str, Any]] = field(default_factory=dict)
    citations: list[tuple[str, str]] = field(default_factory=list)
    confidence: str | None = None
    progress: list[tuple[str, float | None]] = field(default_factory=list)
    streamed: str = ""
    results: list[tuple[str, Any]] = field(default_factory=list)
    waits: list[str] = field(default_factory=list)
    sleeps: list[timedelta] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)
    approvals: list[tuple[str, Any]] = field(default_factory=list)
    log: list[str] = field(default_factory=list)


class StandIn:
    """What the test has not foreseen raises `AssertionError`, which no handler takes for a refusal."""

    address = first_address = Address("invalid", 0, tls=False)

    def __init__(
        self,
        agents: Mapping[str, Callable[[Any], object]],
        tools: Mapping[str, Callable[[Any], object]],
        replies: Iterable[str | Exception],
        memory: Mapping[Layer, Mapping[str, object]],
        journal: JournalStandIn,
    ) -> None:
        if isinstance(replies, str):
            raise TypeError(f"`replies` is a list, such as [{replies!r}]")
        self._agents = agents
        self._tools = tools
        self._replies = iter(replies)
        self._journal = journal
        self._seen = Seen()
        self._files = StandInFiles()
        self._memory = StandInMemory(memory)

    def seen(self, attempt: Attempt) -> Seen:
        memory = self._memory.values()
        confidence = _convert.confidence(agent_pb2.AttemptResult(confidence=attempt.confidence))
        return replace(self._seen, memory=memory, citations=list(attempt.citations), confidence=confidence)

    def live(self, progress: agent_pb2.Progress | agent_pb2.LogLines) -> None:
        if isinstance(progress, agent_pb2.LogLines):
            self._seen.log += progress.lines
            return
        self._seen.streamed += progress.delta
        if not progress.delta:
            fraction = progress.fraction if progress.HasField("fraction") else None
            self._seen.progress.append((progress.text, fraction))

    def call(self, attempt: Attempt, request: Proto) -> Any:
        if request.DESCRIPTOR.file is journal_pb2.DESCRIPTOR:
            return self._journal.call(attempt, request, self._seen)
        if request.DESCRIPTOR.file is memory_pb2.DESCRIPTOR:
            return self._memory.call(request)
        match request:
            case model_pb2.ChatRequest():
                return model_pb2.ChatResponse(reply=self._reply(request.conversation))
            case message_pb2.SendMessageRequest():
                return self._message(attempt, request)
            case tool_pb2.CallToolRequest():
                return self._tool(attempt, request)
            case trigger_pb2.PublishRequest():
                self._seen.published.append((request.topic, _json.decode(request.value_json)))
                return trigger_pb2.PublishResponse()
            case tool_pb2.ListToolsRequest():
                tools = [tool_pb2.Tool(name=name, input_schema_json="{}") for name in sorted(self._tools)]
                return tool_pb2.ListToolsResponse(tools=tools)
            case file_pb2.WriteFileRequest():
                return self._files.write(request)
            case file_pb2.ReadFileRequest():
                return self._files.read(request)
        raise PermissionDenied("permission_denied", "an attempt's key may not make this call")

    async def call_async(self, attempt: Attempt, request: Proto) -> Any:
        return self.call(attempt, request)

    def stream(
        self, attempt: Attempt, request: model_pb2.StreamChatRequest
    ) -> Generator[str | Reply, None, None]:
        reply = self._reply(request.conversation)
        # A character at a time, as a handler must not count on where the pieces end.
        yield from reply.text
        yield _convert.reply(reply)

    async def stream_async(
        self, attempt: Attempt, request: model_pb2.StreamChatRequest
    ) -> AsyncGenerator[str | Reply, None]:
        for part in self.stream(attempt, request):
            yield part

    def _reply(self, conversation: model_pb2.Conversation) -> model_pb2.Reply:
        options = _json.decode_optional(conversation.options_json) or {}
        if conversation.max_tokens:
            options["max_tokens"] = conversation.max_tokens
        if conversation.HasField("temperature"):
            options["temperature"] = conversation.temperature
        self._seen.chats.append(Chat(conversation.model, _json.decode(conversation.messages_json), options))
        reply = next(self._replies, None)
        if reply is None:
            raise AssertionError(f"`replies` has nothing for model call {len(self._seen.chats)}")
        if isinstance(reply, Exception):
            raise reply
        return model_pb2.Reply(text=reply, finish_reason="stop")

    def _message(self, attempt: Attempt, request: message_pb2.SendMessageRequest) -> Proto:
        step = self._child(attempt, "call" if request.wait else "send")
        priority = _convert.word(request, "priority") if request.priority else None
        input = _json.decode(request.input_json)
        self._seen.messages.append(Sent(request.agent, input, request.wait, priority, request.reply_to))
        if not request.wait:
            return message_pb2.SendMessageResponse(step=step)
        outcome = _outcome("agents", self._agents, request.agent, request.input_json, "agent_error")
        return message_pb2.SendMessageResponse(step=step, **outcome)

    def _tool(self, attempt: Attempt, request: tool_pb2.CallToolRequest) -> Proto:
        step, arguments = self._child(attempt, "tool"), request.arguments_json or "{}"
        self._seen.tool_calls.append((request.name, _json.decode(arguments)))
        outcome = _outcome("tools", self._tools, request.name, arguments, "tool_error")
        if request.content and "output_json" in outcome:
            outcome["output_json"] = _content_blocks(outcome["output_json"])
        return tool_pb2.CallToolResponse(step=step, **outcome)

    def _child(self, attempt: Attempt, verb: str) -> str:
        return f"{attempt.assignment.step}:{verb}[{len(self._seen.messages) + len(self._seen.tool_calls)}]"


def _content_blocks(output_json: str) -> str:
    """A list is taken to be the blocks, and any other result is one block of text."""
    output = _json.decode(output_json)
    if isinstance(output, list):
        return output_json
    block = {"type": "text", "text": output if isinstance(output, str) else output_json}
    return _json.encode([block], "output").decode()


def _outcome(
    argument: str, functions: Mapping[str, Callable[[Any], object]], name: str, input_json: str, code: str
) -> dict[str, Any]:
    if name not in functions:
        raise AssertionError(f"the handler called {name!r}, which is not among `{argument}`")
    try:
        output = functions[name](_json.decode(input_json))
    except AssertionError:
        raise
    except Exception as error:
        failure = failures.raised(error)
        return {"error": types_pb2.Error(code=failure.code or code, message=failure.message)}
    try:
        return {"output_json": _json.encode(output, "output").decode()}
    except ValueError as error:
        failure = failures.invalid_output(error)
        return {"error": types_pb2.Error(code=failure.code, message=failure.message)}
