"""Replies of `/chat/completions`."""

from harness.dialects.common import arguments, halves, numbered_tools, signature, sse, usage_field, version


def reply(call):
    answer, kind = call.answer, call.kind.name
    tools = _tools(call)
    finish = {"stop": "tool_calls" if tools else "stop", "refusal": "stop"}.get(answer.end, answer.end)
    usage = usage_field(call, _usage(call))
    head = {"id": "chatcmpl-1", "created": 1, "model": version(call)}

    text_field = "refusal" if answer.end == "refusal" else "content"
    message = {"role": "assistant", "content": None, **_reasoning(call)}
    if isinstance(message["content"], list):
        message["content"] += [{"type": "text", "text": answer.whole_text}] if answer.whole_text else []
    elif answer.whole_text or not tools:
        message[text_field] = answer.whole_text
    if tools:
        message["tool_calls"] = tools
    choices = [
        {"index": index, "message": message, "finish_reason": finish}
        for index in range(call.body.get("n") or 1)
    ]
    whole = {**head, "object": "chat.completion", "choices": choices, **usage}

    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {**head, "object": "chat.completion.chunk", "choices": [choice]}

    deltas = [reasoning] if (reasoning := _reasoning(call)) else []
    deltas += [{text_field: piece} for piece in answer.pieces or [""]]
    deltas += _tool_deltas(kind, tools)
    deltas[0]["role"] = "assistant"
    last = chunk({}, "stop" if kind == "gemini" and finish == "tool_calls" else finish)
    events = [*map(chunk, deltas), last]
    asked = (call.body.get("stream_options") or {}).get("include_usage")
    if usage and kind == "groq":
        last["x_groq"] = {"id": "req_1", **usage}
    if kind in ("mistral", "deepseek"):
        last |= usage
    elif kind == "gemini":
        events = [{**event, **usage} for event in events] if asked else events
    elif usage and (asked or kind == "openrouter"):
        events.append({**last, "choices": [], **usage})
    return whole, events


def preamble(call):
    """What a provider sends before a stream's first event."""
    if call.kind.name == "openrouter":
        return b": OPENROUTER PROCESSING\n\n"
    if call.kind.name == "azure":
        head = {"id": "", "created": 0, "model": "", "object": "chat.completion.chunk", "choices": []}
        return sse({**head, "prompt_filter_results": [{"prompt_index": 0, "content_filter_results": {}}]})[0]
    return b""


def _tools(call):
    tools = [
        {
            "id": f"call{number:0>5}" if call.kind.name == "mistral" else f"call_{number}",
            "type": "function",
            "function": {"name": tool["name"], "arguments": arguments(tool)},
        }
        for number, tool in numbered_tools(call)
    ]
    if tools and call.kind.name == "gemini":
        tools[0]["extra_content"] = {"google": {"thought_signature": signature(tools[0]["function"]["name"])}}
    return tools


def _tool_deltas(kind, tools):
    deltas = []
    for index, tool in enumerate(tools):
        if kind in ("gemini", "mistral", "ollama", "xai", "groq"):
            # These send each call whole, and Gemini does not count them.
            deltas.append({"index": 0 if kind == "gemini" else index, **tool})
            continue
        deltas.append({"index": index, **tool, "function": {**tool["function"], "arguments": ""}})
        deltas += [
            {"index": index, "function": {"arguments": half}}
            for half in halves(tool["function"]["arguments"])
        ]
    return [{"tool_calls": [delta]} for delta in deltas]


def _reasoning(call):
    """The fields of a message that show the answer's reasoning."""
    text = call.answer.reasoning
    if text is None:
        return {}
    match call.kind.name:
        case "openai" | "azure" | "gemini":
            return {}
        case "mistral":
            return {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]}
        case "openrouter":
            detail = {"type": "reasoning.text", "text": text, "signature": signature(text), "index": 0}
            return {"reasoning": text, "reasoning_details": [{**detail, "format": "anthropic-claude-v1"}]}
        case "groq" | "ollama" | "vllm":
            return {"reasoning": text}
    return {"reasoning_content": text}


def _usage(call):
    answer, kind = call.answer, call.kind.name
    usage = {
        "prompt_tokens": answer.input_tokens,
        "completion_tokens": call.output_tokens,
        "total_tokens": answer.input_tokens + call.output_tokens,
        "prompt_tokens_details": {"cached_tokens": answer.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": call.reasoning_tokens},
    }
    if answer.cache_write_tokens:
        name = "cache_creation_input_tokens" if kind == "dashscope" else "cache_write_tokens"
        usage["prompt_tokens_details"][name] = answer.cache_write_tokens
    if kind in ("gemini", "xai"):
        usage["completion_tokens"] -= call.reasoning_tokens
    if kind in ("gemini", "mistral", "ollama", "vllm", "llama.cpp"):
        del usage["completion_tokens_details"]
    if kind == "deepseek":
        usage["prompt_cache_hit_tokens"] = answer.cached_tokens
        usage["prompt_cache_miss_tokens"] = answer.input_tokens - answer.cached_tokens
    return usage
