"""The providers that `Provider` can stand in for: their routes, their rules and their output caps."""

from dataclasses import dataclass, replace

from harness.refusals import Refusal, anthropic, compatible, key_in, openai, require, within
from harness.refusals.sdk_types import typed


@dataclass(frozen=True)
class Kind:
    # The name of the server's preset.
    name: str
    # The rules of each route that it serves, in the order in which they are checked.
    rules: dict
    # The fields in which chat completions honour a cap. It ignores the other, if it accepts it.
    cap_fields: tuple = ("max_completion_tokens", "max_tokens")
    base_path: str = "/v1"
    # It enforces a JSON format on the whole output, which leaves the model no way to call a tool.
    format_prevents_tools: bool = False

    def refusal(self, call):
        """The `Refusal` of a call, or None if the provider would accept it."""
        try:
            require(call.route in self.rules, f"Unknown URL: {call.path}", status=404, code="not_found")
            for rule in self.rules[call.route]:
                rule(call)
        except Refusal as refusal:
            return refusal
        return None

    def cap(self, call):
        """The cap that it honours in a call, or None."""
        names = self.cap_fields if call.route == "chat/completions" else ("max_output_tokens", "max_tokens")
        return next((call.body[name] for name in names if call.body.get(name) is not None), None)

    def reasoning_beyond_cap(self, call):
        """The most reasoning tokens that it may bill on top of the cap, or None if nothing bounds them."""
        body = call.body
        if self.name == "xai":
            return 0 if "non-reasoning" in body["model"] or body.get("reasoning_effort") == "none" else None
        if (
            self.name == "dashscope"
            and compatible.dashscope_thinks(body)
            and call.route == "chat/completions"
        ):
            return 0 if body.get("max_completion_tokens") else body.get("thinking_budget")
        return 0

    def able_to_give(self, call, answer):
        """The scripted answer, changed where this provider could not give it."""
        if not answer.tool_calls or call.route != "chat/completions":
            return answer
        constrained = openai.output_format(call)["type"] != "text" and not openai.forces_a_tool(call)
        if self.format_prevents_tools and constrained:
            return replace(answer, text="{}", tool_calls=[])
        if self.name == "deepseek" and compatible.deepseek_thinks(call.body) and answer.reasoning is None:
            return replace(answer, reasoning="A tool is needed.")
        return answer


BEARER = key_in("authorization")
_OPENAI_STYLE = (openai.tools_are_well_formed, openai.format_is_well_formed, within("temperature", 0, 2))
CHAT = (
    openai.chat_messages_are_well_formed,
    openai.chat_fields_have_their_companions,
    *_OPENAI_STYLE,
    within("max_tokens", 1),
    within("max_completion_tokens", 1),
)
RESPONSES = (openai.response_items_are_well_formed, *_OPENAI_STYLE, within("max_output_tokens", 16))
EMBEDDINGS = (openai.embedding_input_is_bounded,)
MESSAGES = (
    anthropic.has_a_version,
    anthropic.messages_are_well_formed,
    anthropic.tools_and_format_are_well_formed,
    anthropic.thinking_fits_the_settings,
    anthropic.thinking_comes_back_intact,
    within("temperature", 0, 1),
)


def _compatible(*rules, key=(BEARER,), chat_type=None, routes=("responses", "embeddings")):
    """The rules of a provider that imitates OpenAI, whose chat completions also have `rules`."""
    others = {"responses": RESPONSES, "embeddings": EMBEDDINGS}
    return {
        "chat/completions": (*key, chat_type or typed(), *CHAT, *rules),
        **{route: (*key, typed(), *others[route]) for route in routes},
    }


def _openai(key):
    exact, model = typed(unknown=""), openai.model_takes_the_settings
    chat = (openai.one_cap, openai.chat_call_ids_are_short, model)
    return {
        "chat/completions": (key, typed(unknown=r"(messages|tools)\..*"), *CHAT, *chat),
        "responses": (key, exact, *RESPONSES, openai.reasoning_items_are_intact, model),
        "embeddings": (key, exact, *EMBEDDINGS),
    }


def _anthropic(*rules):
    return dict.fromkeys(["messages", "messages/count_tokens"], rules)


_ALL = [
    # Serves both APIs, needs no key, ignores unknown fields, and has no rule about any one model.
    Kind("generic", _compatible(key=()) | _anthropic(typed(), *MESSAGES) | {"responses/input_tokens": ()}),
    Kind("openai", _openai(BEARER)),
    Kind("azure", _openai(key_in("api-key", "authorization")), base_path="/openai/v1"),
    Kind(
        "anthropic",
        _anthropic(
            key_in("x-api-key", "authorization"),
            # Its SDK has dropped these, but its older models take them.
            typed(unknown="temperature|top_p|top_k"),
            *MESSAGES,
            anthropic.model_takes_the_settings,
        ),
    ),
    Kind(
        "deepseek",
        _compatible(
            compatible.no_developer_role, within("n", 1, 1), compatible.deepseek, routes=["responses"]
        ),
        cap_fields=("max_tokens",),
    ),
    Kind("dashscope", _compatible(compatible.no_developer_role, compatible.dashscope)),
    Kind(
        "gemini",
        _compatible(
            compatible.only_fields(compatible.GEMINI_FIELDS),
            openai.one_cap,
            compatible.gemini,
            routes=["embeddings"],
        ),
    ),
    Kind("xai", _compatible(compatible.xai, routes=["responses"])),
    Kind("openrouter", _compatible(compatible.openrouter)),
    Kind(
        "mistral",
        _compatible(
            compatible.only_fields(compatible.MISTRAL_FIELDS, compatible.MISTRAL_MESSAGES, status=422),
            compatible.mistral,
            chat_type=typed(own=r"messages\.content|tool_choice|service_tier", status=422),
            routes=["embeddings"],
        ),
        cap_fields=("max_tokens",),
    ),
    Kind(
        "groq",
        _compatible(
            compatible.only_fields(compatible.GROQ_FIELDS, compatible.GROQ_MESSAGES),
            within("n", 1, 1),
            compatible.groq,
            chat_type=typed(own="reasoning_effort|service_tier"),
            routes=["responses"],
        ),
    ),
    Kind("ollama", _compatible(key=()), cap_fields=("max_tokens",), format_prevents_tools=True),
    Kind("vllm", _compatible(key=()), format_prevents_tools=True),
    Kind("llama.cpp", _compatible(key=()), format_prevents_tools=True),
]
KINDS = {kind.name: kind for kind in _ALL}
