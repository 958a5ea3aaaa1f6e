"""What a handler asks of other agents and of tools. Each becomes a child step."""

from collections.abc import Iterable
from typing import Any, Literal, TypeVar

from ripieno import _convert, _json
from ripieno._errors import child_failure
from ripieno._exchange import Exchange, pages, request_id
from ripieno._records import Tool
from ripieno._worker import places
from ripieno.v1 import message_pb2, tool_pb2, types_pb2

Priority = Literal["low", "normal", "high"]


def call(
    agent: str, input: object, priority: Priority | None, reply_to: str, key: str | None
) -> Exchange[Any]:
    response: message_pb2.SendMessageResponse = yield _message(
        agent, input, priority, reply_to, key, wait=True
    )
    return _json.decode(_succeeded(response).output_json)


def send(
    agent: str, input: object, priority: Priority | None, reply_to: str, key: str | None
) -> Exchange[str]:
    response: message_pb2.SendMessageResponse = yield _message(
        agent, input, priority, reply_to, key, wait=False
    )
    return _succeeded(response).step


def broadcast(
    agents: Iterable[str], input: object, priority: Priority | None, reply_to: str
) -> Exchange[list[str]]:
    if isinstance(agents, str):
        raise TypeError(f"`agents` is a list of names, such as [{agents!r}]")
    steps = []
    for agent in agents:
        steps.append((yield from send(agent, input, priority, reply_to, None)))
    return steps


def tool(name: str, arguments: object, content: bool, key: str | None) -> Exchange[Any]:
    text = "" if arguments is None else _json.encode(arguments, "arguments").decode()
    response = yield tool_pb2.CallToolRequest(
        request_id=request_id(), name=name, arguments_json=text, content=content, place=places.named(key)
    )
    return _json.decode(_succeeded(response).output_json)


def tools() -> Exchange[list[Tool]]:
    return pages(tool_pb2.ListToolsRequest(), lambda page: map(_convert.tool, page.tools))


def _message(
    agent: str, input: object, priority: Priority | None, reply_to: str, key: str | None, *, wait: bool
) -> message_pb2.SendMessageRequest:
    number = types_pb2.PRIORITY_UNSPECIFIED
    if priority is not None:
        number = _convert.number(types_pb2.Priority, "priority", priority)
    return message_pb2.SendMessageRequest(
        request_id=request_id(),
        agent=agent,
        input_json="{}" if input is ... else _json.encode(input, "input").decode(),
        wait=wait,
        priority=number,
        reply_to=reply_to,
        place=places.named(key),
    )


_Response = TypeVar("_Response", message_pb2.SendMessageResponse, tool_pb2.CallToolResponse)


def _succeeded(response: _Response) -> _Response:
    if response.HasField("error"):
        raise child_failure(response.error.code, response.error.message, response.step)
    return response
