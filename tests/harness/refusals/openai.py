"""What OpenAI refuses in chat completions, Responses and embeddings. Most of its imitators do too."""

import json
import re

from harness.dialects.common import came_with_reasoning, signature
from harness.refusals import require, schemas, unsupported

NAME = "[a-zA-Z0-9_-]{1,64}"


def functions(call):
    """The request's function tools, in the shape that Responses gives them."""
    tools = call.body.get("tools") or []
    return [tool.get("function", tool) for tool in tools if tool["type"] == "function"]


def output_format(call):
    """The format asked for, in the shape that Responses gives it."""
    if call.route == "responses":
        return (call.body.get("text") or {}).get("format") or {"type": "text"}
    asked = call.body.get("response_format") or {"type": "text"}
    return {**asked.get("json_schema", {}), "type": asked["type"]}


def forces_a_tool(call):
    return call.body.get("tool_choice") not in (None, "auto", "none")


def tools_are_well_formed(call):
    for function in functions(call):
        name = function["name"]
        require(re.fullmatch(NAME, name), f"Invalid tool name '{name}': expected {NAME}.", "tools")
        if function.get("parameters"):
            schemas.openai_function(function["parameters"], function.get("strict"), "tools")
    choice = call.body.get("tool_choice")
    if isinstance(choice, dict) and choice["type"] == "function":
        name = choice.get("function", choice)["name"]
        offered = name in [function["name"] for function in functions(call)]
        require(offered, f"Tool choice '{name}' is not among the tools.", "tool_choice")


def format_is_well_formed(call):
    asked = output_format(call)
    if asked["type"] == "json_object":
        # The `instructions` of Responses do not count.
        said = json.dumps(call.body.get("input" if call.route == "responses" else "messages"))
        message = "The messages must contain the word 'json' to use a format of type 'json_object'."
        require("json" in said.lower(), message, "messages")
    if asked["type"] == "json_schema":
        require(
            re.fullmatch(NAME, asked["name"]), f"Invalid format name: expected {NAME}.", "response_format"
        )
        if asked.get("strict"):
            schemas.openai_strict(asked.get("schema") or {}, "response_format")


def chat_messages_are_well_formed(call):
    require(call.body["messages"], "Invalid 'messages': empty array.", "messages")
    waiting = []
    for message in call.body["messages"]:
        if message["role"] == "tool":
            answered = message["tool_call_id"]
            require(answered in waiting, f"Tool message '{answered}' responds to no preceding tool call.")
            waiting.remove(answered)
            continue
        require(not waiting, f"These tool calls have no tool message: {waiting}.", "messages")
        require(message.get("tool_calls") != [], "Invalid 'tool_calls': empty array.", "messages")
        waiting = [each["id"] for each in message.get("tool_calls") or []]
        if message["role"] == "assistant":
            said = ("content", "tool_calls", "function_call", "audio", "refusal")
            require(any(message.get(name) is not None for name in said), "Expected 'content', got null.")
    require(not waiting, f"These tool calls have no tool message: {waiting}.", "messages")


def chat_fields_have_their_companions(call):
    body = call.body
    require(body.get("tools") != [], "Invalid 'tools': empty array.", "tools")
    for name, needed in [
        ("stream_options", "stream"),
        ("tool_choice", "tools"),
        ("parallel_tool_calls", "tools"),
    ]:
        require(
            body.get(name) is None or body.get(needed), f"'{name}' is only allowed with '{needed}'.", name
        )


def one_cap(call):
    caps = [call.body.get(name) for name in ("max_tokens", "max_completion_tokens")]
    require(None in caps, "'max_tokens' and 'max_completion_tokens' cannot both be set.", "max_tokens")


def chat_call_ids_are_short(call):
    for message in call.body["messages"]:
        for each in message.get("tool_calls") or []:
            require(len(each["id"]) <= 40, "A tool call's id may have at most 40 characters.", "messages")


def model_takes_the_settings(call):
    """A name that is not one of OpenAI's, as an Azure deployment's may be, is taken for GPT-6 Sol."""
    body, model = call.body, call.body["model"]
    effort = body.get("reasoning_effort") or (body.get("reasoning") or {}).get("effort")
    if model.startswith(("gpt-3", "gpt-4", "gpt-audio")):
        require(
            effort is None, "Unsupported parameter: this model takes no reasoning effort.", "reasoning_effort"
        )
        return
    first_five = re.match(r"gpt-5($|-)", model)
    always_reasons = first_five or re.match(r"o\d|gpt-6(\.\d)?-astra|gpt-6\.\d-sol", model)
    refused = {"none": always_reasons, "minimal": not first_five, "max": call.route != "responses"}
    message = f"Unsupported value: this model does not support the effort '{effort}'."
    require(not refused.get(effort), message, "reasoning_effort", code="unsupported_value")
    message = (
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'."
    )
    require(body.get("max_tokens") is None, message, "max_tokens", code="unsupported_parameter")
    if effort == "none" or (effort is None and re.match(r"gpt-5\.[1-4]", model)):
        return
    for name in ("temperature", "top_p"):
        message = f"Unsupported value: '{name}' does not support {body.get(name)} with this model."
        if call.route == "responses" or name == "top_p":
            message = f"Unsupported parameter: '{name}' is not supported with this model."
        require(body.get(name) in (None, 1), message, name, code="unsupported_value")
    unsupported("presence_penalty", "frequency_penalty", "logit_bias", "logprobs", "stop")(call)
    older = first_five or re.match(r"o\d|gpt-5\.[1-3]", model) or (model.startswith("gpt-5.5") and not effort)
    if call.route == "chat/completions" and not older:
        message = (
            f"Function tools with reasoning_effort are not supported for {model} in /v1/chat/completions."
        )
        require(not functions(call), f"{message} Use /v1/responses.", "reasoning_effort")


def _items(call):
    items = call.body.get("input")
    return items if isinstance(items, list) else []


def response_items_are_well_formed(call):
    body = call.body
    continued = any(body.get(name) for name in ("previous_response_id", "conversation", "prompt"))
    require(body.get("model"), "Missing required parameter: 'model'.", "model")
    require(body.get("input") or continued, "Missing required parameter: 'input'.", "input")
    waiting = set()
    for item in _items(call):
        if item.get("type") == "function_call":
            waiting.add(item["call_id"])
        if item.get("type") == "function_call_output":
            name = item.get("call_id")
            require(
                name in waiting or continued, f"No tool call found for output with call_id {name}.", "input"
            )
            waiting.discard(name)
        if item.get("role") == "assistant" and isinstance(item.get("content"), list):
            output = all(part["type"] in ("output_text", "refusal") for part in item["content"])
            require(output, "An assistant's content must be 'output_text' or 'refusal'.", "input")
    require(not waiting, f"No tool output found for function calls {sorted(waiting)}.", "input")


def reasoning_items_are_intact(call):
    items, reasoned = _items(call), False
    for item, following in zip(items, [*items[1:], {}], strict=False):
        name = item.get("id")
        if item.get("type") == "reasoning":
            sealed = item.get("encrypted_content")
            stored = name and call.body.get("store") is not False
            message = f"Item with id '{name}' not found. Items are not persisted when `store` is false."
            require(sealed or stored, message, "input", status=404)
            intact = not sealed or (sealed == signature(name) if name else len(sealed) == len(signature()))
            require(intact, "The encrypted content could not be verified.", code="invalid_encrypted_content")
            followed = following.get("role") == "assistant" or following.get("type", "").endswith("_call")
            require(followed, f"Item '{name}' was provided without its required following item.", "input")
            reasoned = True
        elif item.get("type") == "function_call":
            dropped = name and came_with_reasoning(name) and not reasoned
            require(
                not dropped, f"Item '{name}' was provided without its required 'reasoning' item.", "input"
            )
        elif item.get("role") != "assistant":
            reasoned = False


def embedding_input_is_bounded(call):
    texts = call.body["input"]
    require(texts, "'input' cannot be empty.", "input")
    many = isinstance(texts, list) and not isinstance(texts[0], int)
    require(not many or len(texts) <= 2048, "'input' may have at most 2048 items.", "input")
