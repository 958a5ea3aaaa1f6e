"""Replies of `/responses`."""

from harness.dialects.common import arguments, halves, numbered_tools, signature, usage_field, version


def reply(call):
    answer = call.answer
    usage = {
        "input_tokens": answer.input_tokens,
        "output_tokens": call.output_tokens,
        "total_tokens": answer.input_tokens + call.output_tokens,
        "input_tokens_details": {
            "cached_tokens": answer.cached_tokens,
            "cache_write_tokens": answer.cache_write_tokens,
        },
        "output_tokens_details": {"reasoning_tokens": call.reasoning_tokens},
    }
    items = [] if answer.reasoning is None else [_reasoning(call)]
    items += [_message(answer)] if answer.whole_text else []
    items += [_tool(number, tool) for number, tool in numbered_tools(call)]

    ending = _ending(answer.end)
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": version(call)}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    whole = {**head, **ending, "output": [item for item, _, _ in items], **usage_field(call, usage)}

    events = [{"type": "response.created", "response": {**head, "status": "in_progress", "output": []}}]
    for index, (item, opening, steps) in enumerate(items):
        events.append({"type": "response.output_item.added", "output_index": index, "item": item | opening})
        events += [{**step, "item_id": item["id"], "output_index": index} for step in steps]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": f"response.{ending['status']}", "response": whole})
    return whole, [{**event, "sequence_number": number} for number, event in enumerate(events)]


def _ending(end):
    if end in ("stop", "refusal"):
        return {"status": "completed"}
    if end == "error":
        return {"status": "failed", "error": {"code": "server_error", "message": "The model failed."}}
    reason = "max_output_tokens" if end == "length" else end
    return {"status": "incomplete", "incomplete_details": {"reason": reason}}


# Each of these gives an item, how it differs when a stream opens it, and the events that fill it.


def _reasoning(call):
    text, name = call.answer.reasoning, f"rs_{len(call.raw)}"
    part = {"type": "summary_text", "text": text}
    item = {"type": "reasoning", "id": name, "summary": [part] if text else []}
    steps = [
        {"type": "response.reasoning_summary_part.added", "part": {**part, "text": ""}},
        {"type": "response.reasoning_summary_text.delta", "delta": text},
        {"type": "response.reasoning_summary_text.done", "text": text},
        {"type": "response.reasoning_summary_part.done", "part": part},
    ]
    return (
        {**item, "encrypted_content": signature(name)},
        # Only the finished item has all of its encrypted content.
        {"summary": [], "encrypted_content": signature(name)[:8]},
        [{**step, "summary_index": 0} for step in steps if text],
    )


def _message(answer):
    if answer.end == "refusal":
        kind, field, of_part, of_step = "refusal", "refusal", {}, {}
    else:
        kind, field, of_part, of_step = "output_text", "text", {"annotations": []}, {"logprobs": []}
    part = {"type": kind, field: answer.whole_text, **of_part}
    steps = [
        {"type": "response.content_part.added", "part": {**part, field: ""}},
        *({"type": f"response.{kind}.delta", "delta": piece, **of_step} for piece in answer.pieces),
        {"type": f"response.{kind}.done", field: answer.whole_text, **of_step},
        {"type": "response.content_part.done", "part": part},
    ]
    return (
        {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]},
        {"status": "in_progress", "content": []},
        [{**step, "content_index": 0} for step in steps],
    )


def _tool(number, tool):
    text = arguments(tool)
    item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}", "name": tool["name"]}
    steps = [{"type": "response.function_call_arguments.delta", "delta": half} for half in halves(text)]
    steps.append({"type": "response.function_call_arguments.done", "arguments": text})
    return (
        {**item, "arguments": text, "status": "completed"},
        {"arguments": "", "status": "in_progress"},
        steps,
    )
