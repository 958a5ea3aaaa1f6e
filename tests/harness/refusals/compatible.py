"""What the providers that imitate OpenAI's chat completions refuse, and OpenAI does not."""

import re

from harness.dialects.common import came_with_reasoning, signature
from harness.refusals import require, unsupported
from harness.refusals.openai import forces_a_tool, functions, output_format

_EVERYWHERE = {
    *("model", "messages", "stream", "max_tokens", "temperature", "top_p", "stop", "n", "response_format"),
    *("tools", "tool_choice", "parallel_tool_calls", "presence_penalty", "reasoning_effort", "service_tier"),
}
# Mistral's and Groq's fields are those of their own SDKs, mistralai 3.14 and groq 1.7.
MISTRAL_FIELDS = _EVERYWHERE | {
    *(
        "random_seed",
        "metadata",
        "frequency_penalty",
        "min_tokens",
        "repetition_penalty",
        "top_k",
        "logprobs",
    ),
    *("top_logprobs", "prompt_logprobs", "top_prompt_logprobs", "prediction", "prompt_mode", "guardrails"),
    *("prompt_cache_key", "watermarking", "safe_prompt"),
}
MISTRAL_MESSAGES = {
    "system": set(),
    "user": set(),
    "assistant": {"tool_calls", "prefix"},
    "tool": {"tool_call_id", "name"},
}
GROQ_FIELDS = _EVERYWHERE | {
    *("citation_options", "compound_custom", "disable_tool_validation", "documents", "exclude_domains"),
    *("frequency_penalty", "function_call", "functions", "include_domains", "include_reasoning", "metadata"),
    *(
        "max_completion_tokens",
        "reasoning_format",
        "search_settings",
        "seed",
        "store",
        "stream_options",
        "user",
    ),
}
GROQ_MESSAGES = {
    "system": {"name"},
    "developer": {"name"},
    "user": {"name"},
    "assistant": {"name", "tool_calls", "function_call", "reasoning"},
    "tool": {"tool_call_id", "name"},
}
GEMINI_FIELDS = _EVERYWHERE | {
    *("max_completion_tokens", "stream_options", "extra_body", "user", "modalities", "audio", "seed"),
}


def only_fields(fields, of_messages=None, status=400):
    """The rule that a request has no other fields, nor a message others than those of its role."""

    def rule(call):
        for name in call.body:
            require(name in fields, f"{name}: Extra inputs are not permitted", name, status=status)
        for message in call.body["messages"] if of_messages else []:
            role = message["role"]
            require(role in of_messages, f"messages: unknown role '{role}'", status=status)
            extra = message.keys() - {"role", "content"} - of_messages[role]
            require(not extra, f"messages.{role}: {sorted(extra)} is not permitted", status=status)

    return rule


def no_developer_role(call):
    roles = [message["role"] for message in call.body["messages"]]
    require("developer" not in roles, "messages: unknown role 'developer'", "messages")


def _tool_turns(call):
    """The assistant's messages with tool calls since the user's last message."""
    turns = []
    for message in call.body["messages"]:
        if message["role"] == "user":
            turns.clear()
        elif message.get("tool_calls"):
            turns.append(message)
    return turns


def deepseek_thinks(body):
    default = "disabled" if body["model"] == "deepseek-chat" else "enabled"
    return (body.get("thinking") or {}).get("type", default) == "enabled"


def deepseek(call):
    require(output_format(call)["type"] != "json_schema", "This response_format type is unavailable now")
    if deepseek_thinks(call.body):
        require(not forces_a_tool(call), "Thinking mode does not support this tool_choice")
        returned = all(turn.get("reasoning_content") is not None for turn in _tool_turns(call))
        require(returned, "The `reasoning_content` in the thinking mode must be passed back to the API.")


def dashscope_thinks(body):
    by_default = re.match(r"qwen3\.[5-9]|qwq|.*thinking", body["model"]) is not None
    return body.get("reasoning_effort") != "none" and body.get("enable_thinking", by_default)


def dashscope(call):
    budget, code = call.body.get("thinking_budget"), "invalid_parameter_error"
    both = budget is not None and call.body.get("reasoning_effort") is not None
    require(not both, "'reasoning_effort' and 'thinking_budget' cannot be set simultaneously", code=code)
    require(budget is None or budget > 0, "The thinking_budget parameter must be positive", code=code)
    if not dashscope_thinks(call.body):
        return
    require(not forces_a_tool(call), "tool_choice cannot be forced in thinking mode", code=code)
    by_effort = {"minimal": 8192, "low": 8192, "medium": 32768, None: 32768}
    budget = budget or by_effort.get(call.body.get("reasoning_effort"), 0)
    cap = call.body.get("max_completion_tokens")
    message = f"max_completion_tokens [{cap}] must be greater than thinking_budget [{budget}]"
    require(cap is None or cap > budget, message, code=code)


def gemini(call):
    code = "INVALID_ARGUMENT"
    if call.body["model"].startswith("gemini-2"):
        both = functions(call) and output_format(call)["type"] != "text"
        require(not both, "Function calling with a JSON response type is unsupported", code=code)
        return
    for turn in _tool_turns(call):
        first = turn["tool_calls"][0]
        given = first.get("extra_content", {}).get("google", {}).get("thought_signature")
        require(given, "Function call is missing a thought_signature in functionCall parts.", code=code)
        # Google documents these two for calls that another model made.
        exempt = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")
        require(
            given in (signature(first["function"]["name"]), *exempt),
            "Corrupted thought signature.",
            code=code,
        )


def xai(call):
    if "non-reasoning" not in call.body["model"]:
        unsupported("stop", "presence_penalty", "frequency_penalty")(call)


def openrouter(call):
    for turn in _tool_turns(call):
        details = turn.get("reasoning_details") or []
        dropped = came_with_reasoning(turn["tool_calls"][0]["id"]) and not details
        needed = call.body["model"].startswith("google/gemini-3")
        require(
            not (dropped and needed), "Gemini models require OpenRouter reasoning details to be preserved."
        )
        for detail in details:
            intact = detail.get("signature") == signature(detail.get("text"))
            require(intact, "Provider returned error: Invalid `signature` in `thinking` block")


def mistral(call):
    messages = call.body["messages"]
    for message in messages:
        for each in message.get("tool_calls") or []:
            why = f"Tool call id was {each['id']} but must be a-z, A-Z, 0-9, with a length of 9."
            require(re.fullmatch("[a-zA-Z0-9]{9}", each["id"]), why, code="invalid_function_call")
        if message["role"] == "assistant":
            said = message.get("content") or message.get("tool_calls")
            require(said, "Assistant message must have either content or tool_calls.")
    last = messages[-1]
    require(last["role"] in ("user", "tool") or last.get("prefix"), "Expected last role User or Tool.")
    both = output_format(call)["type"] != "text" and forces_a_tool(call)
    require(not both, "A JSON response type with tools is only compatible with `tool_choice: auto`")


def groq(call):
    both = functions(call) and output_format(call)["type"] != "text"
    require(not both, "json mode cannot be combined with tool/function calling", "response_format")
