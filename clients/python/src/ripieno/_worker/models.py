"""What a handler asks of a model."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from ripieno import _convert, _json
from ripieno._exchange import Exchange
from ripieno._records import Reply
from ripieno._worker import places
from ripieno.v1 import model_pb2

Messages = Sequence[Mapping[str, Any]]
Request = TypeVar("Request", model_pb2.ChatRequest, model_pb2.StreamChatRequest)


def request(
    kind: type[Request],
    model: str,
    messages: Messages,
    max_tokens: int | None,
    temperature: float | None,
    key: str | None,
    options: Mapping[str, Any],
) -> Request:
    if max_tokens is not None and max_tokens < 1:
        raise ValueError(f"`max_tokens` must be at least 1, not {max_tokens}")
    made = kind(
        conversation=model_pb2.Conversation(
            model=model,
            max_tokens=max_tokens or 0,
            temperature=temperature,
            options_json=_json.encode(options, "options").decode() if options else "",
            place=places.named(key),
        )
    )
    # Set in place, as the messages can be long and the constructor copies.
    made.conversation.messages_json = _json.encode(messages, "messages").decode()
    return made


def chat(request: model_pb2.ChatRequest) -> Exchange[Reply]:
    response: model_pb2.ChatResponse = yield request
    return _convert.reply(response.reply)
