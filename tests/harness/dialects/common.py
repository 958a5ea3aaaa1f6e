"""What the routes' replies share."""

import base64
import hashlib
import json
import re

# Ends the id of a tool call that came with reasoning. A later request then shows by itself whether
# it has dropped that reasoning, so the provider remembers nothing.
REASONED = "r"


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def sse(*events):
    """A piece of a stream for each event, which is a dict, or text such as `[DONE]`."""

    def frame(event):
        if isinstance(event, str):
            return f"data: {event}\n\n"
        return (f"event: {event['type']}\n" if "type" in event else "") + f"data: {dumps(event)}\n\n"

    return [frame(event).encode() for event in events]


def signature(*signed):
    """Opaque text that changes with any of `signed`."""
    return base64.b64encode(hashlib.sha256(json.dumps(signed, sort_keys=True).encode()).digest()).decode()


def version(call):
    return f"{call.body.get('model')}-001"


def usage_field(call, usage):
    scripted = call.answer.usage
    if scripted is False:
        return {}
    return {"usage": usage if scripted is True else {**usage, **scripted}}


def numbered_tools(call):
    """The answer's tool calls, each with a number that no earlier call of the conversation has."""
    if not call.answer.tool_calls:
        return []
    earlier = re.findall(rb'"(?:call_?|toolu_)(\d+)r?"', call.raw)
    first = max(map(int, earlier), default=-1) + 1
    mark = "" if call.answer.reasoning is None else REASONED
    return [(f"{number}{mark}", tool) for number, tool in enumerate(call.answer.tool_calls, first)]


def came_with_reasoning(tool_call_id):
    return re.fullmatch(rf"[a-z]+_?\d+{REASONED}", tool_call_id) is not None


def arguments(tool):
    """A tool call's arguments as text. Text is taken as it is, so it may be broken JSON."""
    return tool["arguments"] if isinstance(tool["arguments"], str) else dumps(tool["arguments"])


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]
