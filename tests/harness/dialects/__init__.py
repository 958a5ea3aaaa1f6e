"""Replies in the shapes of OpenAI's and Anthropic's APIs, with each provider's own habits.

Each route's `reply` takes a `Call`, and returns the whole reply and the events of its stream.
"""

from harness.dialects import chat, embeddings, messages, responses
from harness.dialects.common import dumps, sse
from harness.dialects.embeddings import EMBEDDING

__all__ = ["EMBEDDING", "ROUTES", "render", "sse"]

ROUTES = {
    "chat/completions": chat.reply,
    "responses": responses.reply,
    "embeddings": embeddings.reply,
    "messages": messages.reply,
    "messages/count_tokens": messages.count,
    "responses/input_tokens": messages.count,
}


def render(call, streamed):
    """The bytes of the answer to a call: one piece, or one for each event of a stream."""
    answer = call.answer
    if answer.status != 200 or (answer.error_after is not None and not streamed):
        error = {**_error(call), **answer.extra}
        return [dumps([error] if call.kind.name == "gemini" else error).encode()]
    reply, events = ROUTES[call.route](call)
    if not streamed:
        return [dumps({**reply, **answer.extra}).encode()]
    if answer.error_after is not None:
        events = [*events[: answer.error_after], _error_event(call, reply)]
    pieces = sse(*({**event, **answer.extra} for event in events))
    if call.route == "chat/completions":
        pieces[0] = chat.preamble(call) + pieces[0]
        pieces += sse("[DONE]")
    return pieces


def _error(call):
    answer = call.answer
    failed_late = answer.status == 200
    status = 502 if failed_late else answer.status
    error = {"type": answer.error_type, "message": "The model failed." if failed_late else answer.whole_text}
    if call.route.startswith("messages"):
        return {"type": "error", "error": error}
    match call.kind.name:
        case "gemini":
            return {"error": {"code": status, "message": error["message"], "status": answer.error_type}}
        case "openrouter":
            return {"error": {"code": status, "message": error["message"]}}
        case "mistral":
            return {"object": "error", **error, "param": None, "code": None}
        case "xai":
            return {"code": answer.error_type, "error": error["message"]}
    param = call.refusal.param if call.refusal else None
    return {"error": {**error, "code": answer.error_type, "param": param}}


def _error_event(call, reply):
    if call.route == "responses":
        error = {"code": call.answer.error_type, "message": "The model failed.", "param": None}
        return {"type": "error", **error, "sequence_number": call.answer.error_after}
    if call.kind.name == "openrouter":
        choice = {"index": 0, "delta": {"content": ""}, "finish_reason": "error"}
        head = {name: reply[name] for name in ("id", "created", "model")}
        return {**head, "object": "chat.completion.chunk", "choices": [choice], **_error(call)}
    return _error(call)
