"""Replies in the shapes of OpenAI's and Anthropic's APIs.

Each route's function takes a `Call`, and returns the whole reply and the events of its stream.
"""

import base64
import json
import struct

EMBEDDING = [0.5, -0.25, 0.125]


def render(call, streamed):
    """The bytes of the answer to a call: one piece, or one for each event of a stream."""
    answer = call.answer
    if answer.status != 200:
        return [_json({**_error(call), **answer.extra}).encode()]
    reply, events = ROUTES[call.path](call)
    if not streamed:
        return [_json({**reply, **answer.extra}).encode()]
    lines = [
        (f"event: {event['type']}\n" if "type" in event else "")
        + f"data: {_json({**event, **answer.extra})}\n\n"
        for event in events
    ]
    if call.path == "/v1/chat/completions":
        lines.append("data: [DONE]\n\n")
    return [line.encode() for line in lines]


def _json(value):
    return json.dumps(value, ensure_ascii=False)


def _pieces(answer):
    return [answer.text] if isinstance(answer.text, str) else answer.text


def _version(call):
    return f"{call.body.get('model')}-001"


def _usage(call, usage):
    return {"usage": usage} if call.answer.usage else {}


def _error(call):
    error = {"type": call.answer.error_type, "message": "".join(_pieces(call.answer))}
    if call.path == "/v1/messages":
        return {"type": "error", "error": error}
    return {"error": {**error, "code": call.answer.error_type, "param": None}}


def _chat(call):
    answer = call.answer
    usage = {
        "prompt_tokens": answer.input_tokens,
        "completion_tokens": call.output_tokens,
        "total_tokens": answer.input_tokens + call.output_tokens,
        "prompt_tokens_details": {"cached_tokens": answer.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
    }
    tools = [
        {
            "id": f"call_{index}",
            "type": "function",
            "function": {"name": tool["name"], "arguments": _json(tool["arguments"])},
        }
        for index, tool in enumerate(answer.tool_calls)
    ]
    finish = "length" if answer.truncated else "tool_calls" if tools else "stop"
    head = {"id": "chatcmpl-1", "created": 1, "model": _version(call)}
    message = {
        "role": "assistant",
        "content": "".join(_pieces(answer)),
        **({"tool_calls": tools} if tools else {}),
    }
    choices = [
        {"index": index, "message": message, "finish_reason": finish}
        for index in range(call.body.get("n") or 1)
    ]
    reply = {**head, "object": "chat.completion", "choices": choices, **_usage(call, usage)}

    head["object"] = "chat.completion.chunk"
    deltas = [{"content": piece} for piece in _pieces(answer)]
    deltas += [{"tool_calls": [{"index": index, **tool}]} for index, tool in enumerate(tools)]
    deltas[0]["role"] = "assistant"
    events = [{**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    events.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if answer.usage and (call.body.get("stream_options") or {}).get("include_usage"):
        events.append({**head, "choices": [], "usage": usage})
    return reply, events


def _responses(call):
    answer = call.answer
    usage = {
        "input_tokens": answer.input_tokens,
        "output_tokens": call.output_tokens,
        "total_tokens": answer.input_tokens + call.output_tokens,
        "input_tokens_details": {"cached_tokens": answer.cached_tokens},
        "output_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
    }
    part = {"type": "output_text", "text": "".join(_pieces(answer)), "annotations": []}
    message = {
        "type": "message",
        "id": "msg_1",
        "role": "assistant",
        "status": "completed",
        "content": [part],
    }
    tools = [
        {
            "type": "function_call",
            "id": f"fc_{index}",
            "call_id": f"call_{index}",
            "name": tool["name"],
            "arguments": _json(tool["arguments"]),
        }
        for index, tool in enumerate(answer.tool_calls)
    ]
    status = "incomplete" if answer.truncated else "completed"
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": _version(call)}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    reply = {**head, "status": status, "output": [message, *tools], **_usage(call, usage)}

    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    events = [
        {"type": "response.created", "response": {**head, "status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": {**message, "content": []}},
        {"type": "response.content_part.added", **place, "part": {**part, "text": ""}},
        *(
            {"type": "response.output_text.delta", **place, "delta": piece, "logprobs": []}
            for piece in _pieces(answer)
        ),
        {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []},
        {"type": "response.content_part.done", **place, "part": part},
        {"type": "response.output_item.done", "output_index": 0, "item": message},
    ]
    for index, tool in enumerate(tools, 1):
        events += [
            {"type": f"response.output_item.{stage}", "output_index": index, "item": tool}
            for stage in ("added", "done")
        ]
    events.append({"type": f"response.{status}", "response": reply})
    return reply, [{**event, "sequence_number": number} for number, event in enumerate(events)]


def _messages(call):
    answer = call.answer
    usage = {
        "input_tokens": answer.input_tokens - answer.cached_tokens - answer.cache_write_tokens,
        "cache_read_input_tokens": answer.cached_tokens,
        "cache_creation_input_tokens": answer.cache_write_tokens,
        "output_tokens": call.output_tokens,
    }
    tools = [
        {"type": "tool_use", "id": f"toolu_{index}", "name": tool["name"], "input": tool["arguments"]}
        for index, tool in enumerate(answer.tool_calls)
    ]
    stop = {
        "stop_reason": "max_tokens" if answer.truncated else "tool_use" if tools else "end_turn",
        "stop_sequence": None,
    }
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": _version(call)}
    content = [{"type": "text", "text": "".join(_pieces(answer))}, *tools]
    reply = {**head, "content": content, **stop, **_usage(call, usage)}

    blocks = [
        ({"type": "text", "text": ""}, [{"type": "text_delta", "text": piece} for piece in _pieces(answer)])
    ]
    blocks += [
        ({**tool, "input": {}}, [{"type": "input_json_delta", "partial_json": _json(tool["input"])}])
        for tool in tools
    ]
    opening = {**head, "content": [], "stop_reason": None, **_usage(call, {**usage, "output_tokens": 1})}
    events = [{"type": "message_start", "message": opening}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append(
        {"type": "message_delta", "delta": stop, **_usage(call, {"output_tokens": call.output_tokens})}
    )
    events.append({"type": "message_stop"})
    return reply, events


def _embeddings(call):
    texts = call.body["input"]
    count = len(texts) if isinstance(texts, list) and not isinstance(texts[0], int) else 1
    vector = EMBEDDING
    if call.body.get("encoding_format") == "base64":
        vector = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
    data = [{"object": "embedding", "index": index, "embedding": vector} for index in range(count)]
    usage = dict.fromkeys(["prompt_tokens", "total_tokens"], call.answer.input_tokens)
    return {"object": "list", "model": _version(call), "data": data, **_usage(call, usage)}, []


ROUTES = {
    "/v1/chat/completions": _chat,
    "/v1/responses": _responses,
    "/v1/messages": _messages,
    "/v1/embeddings": _embeddings,
}
