"""Requests and replies in the forms of OpenAI's and Anthropic's APIs. No I/O.

A word counts as a token. No tokenizer counts fewer, so a charge stays within its hold.
"""

import base64
import json
import math
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from ripieno.testing._script import Completion, ModelRequest

Object = dict[str, Any]

_CAP_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_DIMENSIONS = 256


def read_request(model: str, body: Object) -> ModelRequest:
    messages = [
        {"role": "system", "content": _text(body[key])} for key in ("system", "instructions") if body.get(key)
    ]
    items = body.get("messages") or body.get("input") or []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        messages += ({"role": role, "content": text} for role, text in _messages(item))
    tools = [tool.get("function", tool).get("name") or tool["type"] for tool in body.get("tools") or []]
    return ModelRequest(model, messages, tools, body)


def _messages(item: Object) -> Iterator[tuple[str, str]]:
    if item.get("type") == "function_call_output":
        yield "tool", _text(item.get("output"))
    elif item.get("type") == "function_call":
        yield "assistant", ""
    elif "role" in item:
        content = item.get("content")
        # Anthropic has tools' results inside a user's message.
        results = (
            [part for part in content if part.get("type") == "tool_result"]
            if isinstance(content, list)
            else []
        )
        for result in results:
            yield "tool", _text(result.get("content"))
        if (text := _text(content)) or not results:
            yield "system" if item["role"] == "developer" else item["role"], text


def _text(content: str | list[Object] | None) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content or [] if "text" in part)


def input_tokens(request: ModelRequest) -> int:
    return max(1, sum(len(message["content"].split()) for message in request.messages))


def _output_tokens(request: ModelRequest, completion: Completion) -> int:
    words = len(completion.text.split()) + len(completion.calls)
    return min([max(1, words), *filter(None, map(request.body.get, _CAP_FIELDS))])


# Each of the next three gives the whole reply, and the events of its stream.


def _chat(request: ModelRequest, completion: Completion) -> tuple[Object, list[Object]]:
    used, made = input_tokens(request), _output_tokens(request, completion)
    usage = {"prompt_tokens": used, "completion_tokens": made, "total_tokens": used + made}
    head = {"id": "chatcmpl-scripted", "created": 0, "model": request.body["model"]}
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id, name, arguments in completion.calls
    ]
    message: Object = {"role": "assistant", "content": completion.text}
    if calls:
        message |= {"content": completion.text or None, "tool_calls": calls}
    finish = "tool_calls" if calls else "stop"
    choices = range(request.body.get("n") or 1)
    whole = [{"index": index, "message": message, "finish_reason": finish} for index in choices]

    deltas: list[Object] = [{"role": "assistant"}, *({"content": piece} for piece in completion.pieces)]
    deltas += ({"tool_calls": [{"index": index, **call}]} for index, call in enumerate(calls))
    chunk = {**head, "object": "chat.completion.chunk"}
    events = [
        {**chunk, "choices": [{"index": index, "delta": delta, "finish_reason": None if delta else finish}]}
        for delta in [*deltas, {}]
        for index in choices
    ]
    events.append({**chunk, "choices": [], "usage": usage})
    return {**head, "object": "chat.completion", "choices": whole, "usage": usage}, events


def _anthropic(request: ModelRequest, completion: Completion) -> tuple[Object, list[Object]]:
    # Each block, the fields that are empty when a stream opens it, and the deltas that fill them.
    blocks: list[tuple[Object, Object, list[Object]]] = []
    if completion.text:
        pieces = [{"type": "text_delta", "text": piece} for piece in completion.pieces]
        blocks.append(({"type": "text", "text": completion.text}, {"text": ""}, pieces))
    for id, name, arguments in completion.calls:
        call = {"type": "tool_use", "id": id, "name": name, "input": json.loads(arguments)}
        blocks.append((call, {"input": {}}, [{"type": "input_json_delta", "partial_json": arguments}]))
    usage = {"input_tokens": input_tokens(request), "output_tokens": _output_tokens(request, completion)}
    stop = {"stop_reason": "tool_use" if completion.calls else "end_turn", "stop_sequence": None}
    head = {"id": "msg_scripted", "type": "message", "role": "assistant", "model": request.body["model"]}

    opened = {**head, "content": [], **dict.fromkeys(stop), "usage": {**usage, "output_tokens": 0}}
    events: list[Object] = [{"type": "message_start", "message": opened}]
    for index, (block, empty, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return {**head, "content": [block for block, _, _ in blocks], **stop, "usage": usage}, events


def _responses(request: ModelRequest, completion: Completion) -> tuple[Object, list[Object]]:
    # Each item, the fields that are empty when a stream opens it, and the events that fill them.
    items: list[tuple[Object, Object, list[Object]]] = []
    if completion.text:
        part = {"type": "output_text", "text": completion.text, "annotations": []}
        steps: list[Object] = [{"type": "response.content_part.added", "part": {**part, "text": ""}}]
        steps += (
            {"type": "response.output_text.delta", "delta": each, "logprobs": []}
            for each in completion.pieces
        )
        steps.append({"type": "response.output_text.done", "text": completion.text, "logprobs": []})
        steps.append({"type": "response.content_part.done", "part": part})
        message = {"type": "message", "id": "msg_scripted", "role": "assistant", "content": [part]}
        items.append((message, {"content": []}, [{**step, "content_index": 0} for step in steps]))
    for id, name, arguments in completion.calls:
        call = {
            "type": "function_call",
            "id": f"fc_{id}",
            "call_id": id,
            "name": name,
            "arguments": arguments,
        }
        steps = [
            {"type": "response.function_call_arguments.delta", "delta": arguments},
            {"type": "response.function_call_arguments.done", "name": name, "arguments": arguments},
        ]
        items.append((call, {"arguments": ""}, steps))
    used, made = input_tokens(request), _output_tokens(request, completion)
    usage = {
        "input_tokens": used,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": made,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": used + made,
    }
    head = {"id": "resp_scripted", "object": "response", "created_at": 0, "model": request.body["model"]}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    started, done = {"status": "in_progress"}, {"status": "completed"}
    whole = {**head, **done, "output": [item | done for item, _, _ in items], "usage": usage}

    events: list[Object] = [{"type": "response.created", "response": {**head, **started, "output": []}}]
    for index, (item, empty, steps) in enumerate(items):
        place = {"output_index": index}
        events.append({"type": "response.output_item.added", **place, "item": item | empty | started})
        events += ({**step, **place, "item_id": item["id"]} for step in steps)
        events.append({"type": "response.output_item.done", **place, "item": item | done})
    events.append({"type": "response.completed", "response": whole})
    return whole, [{**event, "sequence_number": number} for number, event in enumerate(events)]


WRITERS: dict[str, Callable[[ModelRequest, Completion], tuple[Object, list[Object]]]] = {
    "chat/completions": _chat,
    "messages": _anthropic,
    "responses": _responses,
}


def event_stream(events: list[Object]) -> str:
    if "type" in events[0]:
        return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"


def error(message: str) -> Object:
    """Both APIs' clients can read it."""
    return {"type": "error", "error": {"type": "scripted_error", "message": message}}


def embeddings(body: Object) -> Object:
    """Vectors of hashed words, so that texts which share words are near each other."""
    given = body["input"]
    inputs = [given] if isinstance(given, str) or isinstance(given[0], int) else given
    texts = [each.lower().split() if isinstance(each, str) else list(map(str, each)) for each in inputs]
    data = []
    for index, words in enumerate(texts):
        counts = [0] * (body.get("dimensions") or _DIMENSIONS)
        for word in words or [""]:
            counts[zlib.crc32(word.encode()) % len(counts)] += 1
        length = math.hypot(*counts)
        vector: object = [count / length for count in counts]
        if body.get("encoding_format") == "base64":
            vector = base64.b64encode(
                b"".join(struct.pack("<f", count / length) for count in counts)
            ).decode()
        data.append({"object": "embedding", "index": index, "embedding": vector})
    used = max(1, sum(map(len, texts)))
    usage = {"prompt_tokens": used, "total_tokens": used}
    return {"object": "list", "model": body["model"], "data": data, "usage": usage}
