"""What Anthropic refuses in messages."""

import re

from harness.dialects.common import came_with_reasoning
from harness.dialects.messages import blocks_of, thinking_signature
from harness.refusals import require, schemas

# Models from Opus 4.7 on, and those of them that also refuse to be made to call a tool.
ADAPTIVE_ONLY = r"claude-(opus-4-[78]|[a-z]+-5)"
NEVER_FORCED = r"claude-((opus|sonnet)-5-[5-9]|(fable|mythos)-5-[1-9])"
ALWAYS_THINKING = r"claude-((opus|sonnet)-5-[5-9]|fable|mythos)"


def has_a_version(call):
    require("anthropic-version" in call.headers, "anthropic-version: header is required")


def messages_are_well_formed(call):
    messages = call.body["messages"]
    require(messages, "messages: at least one message is required")
    require(messages[0]["role"] != "system", "messages.0: use the top-level `system` parameter")
    _no_empty_text(blocks_of(call.body.get("system") or []), "system")
    waiting, seen, answering = set(), set(), False
    for index, message in enumerate(messages):
        where, blocks = f"messages.{index}", blocks_of(message["content"] or [])
        prefill = message is messages[-1] and message["role"] == "assistant"
        require(blocks or prefill, f"{where}: all messages must have non-empty content")
        _no_empty_text(blocks, where)
        for block in blocks:
            if block["type"] == "tool_result":
                name = block["tool_use_id"]
                require(name in waiting, f"{where}: unexpected `tool_use_id` in `tool_result`: {name}")
                waiting.remove(name)
                _no_empty_text(blocks_of(block.get("content") or []), where)
                answering = True
            elif answering or message["role"] != "assistant":
                require(not waiting, f"{where}: `tool_use` without `tool_result` immediately after")
                answering = False
            if block["type"] == "tool_use":
                name = block["id"]
                require(re.fullmatch("[a-zA-Z0-9_-]+", name), f"{where}: `tool_use.id` has other characters")
                require(name not in seen, f"{where}: `tool_use` ids must be unique")
                waiting.add(name)
                seen.add(name)
    require(not waiting, "messages: `tool_use` without `tool_result` immediately after")


def _no_empty_text(blocks, where):
    empty = any(block["type"] == "text" and not block["text"].strip() for block in blocks)
    require(not empty, f"{where}: text content blocks must contain non-whitespace text")


def tools_and_format_are_well_formed(call):
    tools = call.body.get("tools", [])
    names = [tool["name"] for tool in tools if "name" in tool]
    require(len(names) == len(set(names)), "tools: Tool names must be unique.")
    for tool in tools:
        if "input_schema" in tool:
            require(re.fullmatch("[a-zA-Z0-9_-]{1,128}", tool["name"]), f"tools: invalid name {tool['name']}")
            schemas.anthropic_tool(tool["input_schema"], tool.get("strict"), "tools")
    choice = call.body.get("tool_choice", {})
    require(tools or choice.get("type") != "any", "tool_choice: `any` may only be given with tools")
    require("name" not in choice or choice["name"] in names, "tool_choice: the tool is not among the tools")
    if asked := call.body.get("output_config", {}).get("format"):
        schemas.anthropic_strict(asked["schema"], "output_config.format")


def thinking_fits_the_settings(call):
    body = call.body
    thinking = body.get("thinking", {})
    if thinking.get("type") == "enabled":
        budget = thinking["budget_tokens"]
        require(budget >= 1024, "thinking.budget_tokens: Input should be greater than or equal to 1024")
        interleaved = "interleaved-thinking" in call.headers.get("anthropic-beta", "")
        fits = interleaved or budget < body.get("max_tokens", float("inf"))
        require(fits, "`max_tokens` must be greater than `thinking.budget_tokens`")
        require(not _forces_a_tool(body), "Thinking may not be enabled when tool_choice forces tool use.")
    if thinking.get("type") in ("enabled", "adaptive"):
        require(body.get("temperature", 1) == 1, "`temperature` may only be 1 when thinking is enabled.")
        require("top_k" not in body, "`top_k` must be unset when thinking is enabled.")


def thinking_comes_back_intact(call):
    body = call.body
    # Thinking may be dropped from the turns before the last thing that the user said.
    dropped = None
    for index, message in enumerate(body["messages"]):
        blocks = blocks_of(message["content"])
        kinds = [block["type"] for block in blocks]
        if message["role"] == "user" and "tool_result" not in kinds:
            dropped = None
        for block in blocks:
            if block["type"] == "thinking":
                intact = block["signature"] == thinking_signature(body, block["thinking"], index)
                why = "The block was altered, or is bound to a different conversation."
                require(intact, f"messages.{index}: Invalid `signature` in `thinking` block. {why}")
            if block["type"] == "tool_use" and came_with_reasoning(block["id"]) and kinds[0] != "thinking":
                dropped = index
    # With adaptive thinking, the model goes on without what was dropped.
    if body.get("thinking", {}).get("type") == "enabled":
        require(dropped is None, f"messages.{dropped}.content.0.type: Expected `thinking`")


def model_takes_the_settings(call):
    body, model = call.body, call.body["model"]
    thinking = body.get("thinking", {}).get("type")
    if re.match(ADAPTIVE_ONLY, model):
        for name in ("temperature", "top_p", "top_k"):
            require(name not in body, f"`{name}` is deprecated for this model.")
        require(thinking != "enabled", "`thinking.type.enabled` is not supported for this model.")
        require(body["messages"][-1]["role"] != "assistant", "This model does not support prefill.")
    elif re.match(r"claude-[a-z]+-4-5", model):
        require(thinking != "adaptive", "Adaptive thinking is not supported on this model.")
    require(not {"temperature", "top_p"} <= body.keys(), "`temperature` and `top_p` cannot both be given.")
    if re.match(NEVER_FORCED, model):
        require(not _forces_a_tool(body), "tool_choice: `tool` and `any` are not supported for this model.")
    if re.match(ALWAYS_THINKING, model):
        require(thinking != "disabled", "`thinking.type.disabled` is not supported for this model.")


def _forces_a_tool(body):
    return body.get("tool_choice", {}).get("type") in ("any", "tool")
