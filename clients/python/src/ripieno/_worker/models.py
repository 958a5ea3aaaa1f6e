"""What a handler asks of a model."""

from collections.abc import Mapping, Sequence
from typing import Any

from ripieno import _convert, _json
from ripieno._exchange import Exchange
from ripieno._records import Reply
from ripieno._worker import places
from ripieno.v1 import model_pb2

Messages = Sequence[Mapping[str, Any]]


def conversation(
    model: str,
    messages: Messages,
    max_tokens: int | None,
    temperature: float | None,
    key: str | None,
    options: Mapping[str, Any],
) -> model_pb2.Conversation:
    if max_tokens is not None and max_tokens < 1:
        raise ValueError(f"`max_tokens` must be at least 1, not {max_tokens}")
    return model_pb2.Conversation(
        model=model,
        messages_json=_json.encode(messages, "messages").decode(),
        max_tokens=max_tokens or 0,
        temperature=temperature,
        options_json=_json.encode(options, "options").decode() if options else "",
        place=places.named(key),
    )


def chat(conversation: model_pb2.Conversation) -> Exchange[Reply]:
    response: model_pb2.ChatResponse = yield model_pb2.ChatRequest(conversation=conversation)
    return _convert.reply(response.reply)
