"""Replies of Anthropic's `/messages`."""

import re

from harness.dialects.common import arguments, halves, numbered_tools, signature, usage_field, version

STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "content_filter": "refusal"}


def reply(call):
    answer = call.answer
    usage = {
        "input_tokens": answer.input_tokens - answer.cached_tokens - answer.cache_write_tokens,
        "cache_read_input_tokens": answer.cached_tokens,
        "cache_creation_input_tokens": answer.cache_write_tokens,
        "output_tokens": call.output_tokens,
    }
    output = {"output_tokens": call.output_tokens}
    if call.reasoning_tokens:
        output["output_tokens_details"] = {"thinking_tokens": call.reasoning_tokens}
    blocks = [] if answer.reasoning is None else [_thinking(call)]
    blocks += [_text(answer)] if answer.whole_text else []
    blocks += [_tool(number, tool) for number, tool in numbered_tools(call)]

    used_tools = answer.tool_calls and answer.end == "stop"
    reason = "tool_use" if used_tools else STOP_REASONS.get(answer.end, answer.end)
    stop = {"stop_reason": reason, "stop_sequence": None}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": version(call)}
    whole = {
        **head,
        "content": [block for block, _, _ in blocks],
        **stop,
        **usage_field(call, usage | output),
    }

    start = {**head, "content": [], "stop_reason": None}
    if answer.usage is not False:
        start["usage"] = {**usage, "output_tokens": 1}
    events = [{"type": "message_start", "message": start}]
    for index, (block, opening, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block | opening})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": stop, **usage_field(call, output)})
    events.append({"type": "message_stop"})
    return whole, events


def count(call):
    return {"input_tokens": call.answer.input_tokens}, []


def blocks_of(content):
    """A message's content, or a system prompt, as a list of blocks."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def thinking_signature(body, text, turn):
    """Signs thinking in `messages[turn]`. The newest models also sign all that came before it."""
    if not re.match(r"claude-((opus|sonnet|haiku)-5-[5-9]|fable-5-[1-9]|mythos-5-[2-9])", body["model"]):
        return signature(text)

    def bare(content):
        return [{k: v for k, v in block.items() if k != "cache_control"} for block in blocks_of(content)]

    earlier = [bare(message["content"]) for message in body["messages"][:turn]]
    return signature(text, bare(body.get("system", [])), bare(body.get("tools", [])), earlier)


# Each of these gives a block, how it differs when a stream opens it, and the deltas that fill it.


def _thinking(call):
    text = call.answer.reasoning
    signed = thinking_signature(call.body, text, len(call.body["messages"]))
    deltas = [{"type": "thinking_delta", "thinking": half} for half in halves(text) if half]
    deltas.append({"type": "signature_delta", "signature": signed})
    return (
        {"type": "thinking", "thinking": text, "signature": signed},
        {"thinking": "", "signature": ""},
        deltas,
    )


def _text(answer):
    deltas = [{"type": "text_delta", "text": piece} for piece in answer.pieces]
    return {"type": "text", "text": answer.whole_text}, {"text": ""}, deltas


def _tool(number, tool):
    block = {"type": "tool_use", "id": f"toolu_{number}", "name": tool["name"], "input": tool["arguments"]}
    # A call without arguments streams no JSON at all.
    parts = ["", *halves(arguments(tool))] if tool["arguments"] else [""]
    return block, {"input": {}}, [{"type": "input_json_delta", "partial_json": part} for part in parts]
