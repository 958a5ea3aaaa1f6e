"""Each preset works against a stand-in as strict as its provider, and charges what that one bills."""

import json
from dataclasses import replace

import pytest
from harness.api import pb
from harness.kinds import KINDS
from harness.provider import Answer
from harness.server import output_of

from gateway.books import ended_call
from gateway.callers import CHAT, MESSAGES, RESPONSES, chat, openai_client, user

pytestmark = pytest.mark.stores("sqlite")

# A current model of each preset. In the config it has the preset's name, with `_` for a dot.
MODELS = {
    "openai": "gpt-6-luna",
    "azure": "production",
    "anthropic": "claude-sonnet-5-6",
    "deepseek": "deepseek-flash",
    "dashscope": "qwen3.8-max",
    "gemini": "gemini-3.8-flash",
    "xai": "grok-4.7",
    "openrouter": "anthropic/claude-sonnet-5.6",
    "mistral": "mistral-medium-latest",
    "groq": "openai/gpt-oss-120b",
    "ollama": "qwen3",
    "vllm": "Qwen/Qwen3-8B",
    "llama.cpp": "qwen3",
}
on_every_preset = pytest.mark.parametrize("preset", [kind for kind in KINDS if kind != "generic"])

CAP_FIELDS = {"max_tokens", "max_completion_tokens", "max_output_tokens"}
# As people write them: open, with an optional field and with bounds, which no strict mode takes as it is.
SCHEMA = {
    "type": "object",
    "required": ["city", "days"],
    "properties": {
        "city": {"type": "string", "minLength": 1},
        "days": {"type": "integer", "minimum": 1},
        "note": {"type": "string"},
    },
}
TRIP = {"city": "北京", "days": 3}
THOUGHT = "The notes may have it."


def alias(preset):
    return preset.replace(".", "_")


@pytest.fixture(scope="module")
def stand_ins(shared_rig):
    return {preset: shared_rig.provider(kind=preset) for preset in MODELS}


@pytest.fixture(scope="module")
def node(shared_rig, stand_ins):
    config = ""
    for preset, provider in stand_ins.items():
        # Nothing caps xAI's reasoning, so the operator says how much to hold for.
        keys = f'name = "{MODELS[preset]}"\n' + ("reasoning_tokens = 2000" if preset == "xai" else "")
        config += provider.config(alias(preset), name=alias(preset), model_keys=keys)
        for other in MODELS.keys() - {preset}:
            config += f'[models.{alias(f"{preset}_then_{other}")}]\nprovider = "{alias(preset)}"\n{keys}\n'
            config += f'fallback = ["{alias(other)}"]\nusd_per_mtok = {{ input = 1.0, output = 2.0 }}\n'
    config = config.replace("input = 1.0, output = 2.0", "input = 3, cached_input = 0.5, output = 7")
    return shared_rig.server(config, env=provider.env)


@pytest.fixture
def stand_in(stand_ins, preset):
    stand_ins[preset].calls.clear()
    return stand_ins[preset]


def plan(preset, **agent):
    planner = {"model": alias(preset), "prompt": "Plan a trip.", "max_tokens": 1000, **agent}
    return {
        "budget": {"usd": 1},
        "agents": {"planner": planner},
        "steps": {"plan": {"agent": "planner", "input": "去哪里？", "backoff": "1ms"}},
        "output": "${{ steps.plan.output }}",
    }


def note(key, value="rain"):
    return {"name": "memory_put", "arguments": {"key": key, "value": value}}


def in_turn(provider, *answers):
    """Answers the calls that the provider accepts in order. Unlike a script, it leaves nothing behind."""
    provider.answer = lambda _: answers[min(len(accepted(provider)), len(answers) - 1)]


def accepted(provider):
    return [call for call in provider.calls if not call.refusal]


@on_every_preset
def test_a_prompt_agent_uses_a_tool_fits_its_schema_and_is_charged_what_was_billed(node, stand_in, preset):
    first = Answer("", [note("a"), note("b")], reasoning=THOUGHT)
    second = Answer(['{"city": "北', '京", "days": 3}'], reasoning="That will do.")
    in_turn(
        stand_in,
        replace(first, input_tokens=200, output_tokens=340, reasoning_tokens=300),
        replace(second, input_tokens=290, cached_tokens=128, output_tokens=61, reasoning_tokens=50),
    )

    task = node.run(plan(preset, tools=["memory.put"], output_schema=SCHEMA))

    assert output_of(task) == TRIP
    assert sorted(event.memory.key for event in node.events(task.task_id, "memory.written")) == ["a", "b"]
    assert (len(stand_in.calls), stand_in.refusals) == (2, [])
    # These would accept a request that has lost the reasoning, and then answer worse.
    if preset in ("anthropic", "openrouter"):
        assert THOUGHT.encode() in stand_in.calls[1].raw
    if preset in ("openai", "azure"):
        assert any(item.get("encrypted_content") for item in stand_in.calls[1].body["input"])
    assert all("the-providers-key" in str(call.headers) for call in stand_in.calls)
    nano_usd = (200 + 290 - 128) * 3000 + 128 * 500 + (340 + 61) * 7000
    assert task.spent == pb.Amount(tokens=200 + 340 + 290 + 61, nano_usd=nano_usd, calls=2)
    assert not any(event.call.estimated for event in node.events(task.task_id, "call.ended"))


@on_every_preset
@pytest.mark.parametrize(
    ("schema", "value"),
    [(SCHEMA, TRIP), ({"type": "array", "minItems": 2}, [1, "a"]), ({"enum": ["yes", "no"]}, "no")],
    ids=["object", "array", "enum"],
)
def test_an_answer_that_misses_the_schema_is_asked_for_again(node, stand_in, preset, schema, value):
    text = json.dumps(value if schema is SCHEMA else {"value": value})
    in_turn(stand_in, Answer("Let me see.", reasoning=THOUGHT), Answer(text))

    assert node.output(plan(preset, output_schema=schema)) == value
    assert (len(stand_in.calls), stand_in.refusals) == (2, [])


@on_every_preset
def test_a_temperature_and_a_tiny_cap_work_and_a_refused_call_is_free(node, stand_in, preset):
    in_turn(stand_in, Answer("", [note("a")]), Answer("Oslo"))

    task = node.run(plan(preset, tools=["memory.put"], temperature=0, max_tokens=10))

    assert output_of(task) == "Oslo"
    assert task.spent == pb.Amount(tokens=30, nano_usd=20 * 3000 + 10 * 7000, calls=2)


@on_every_preset
def test_a_tool_loop_goes_on_after_its_oldest_turns_are_dropped(node, stand_in, preset):
    turns = [Answer("", [note(f"k{turn}", "rain " * 900)], reasoning=THOUGHT) for turn in range(6)]
    in_turn(stand_in, *turns, Answer("Oslo"))

    assert node.output(plan(preset, tools=["memory.put"], context_tokens=6000)) == "Oslo"
    last = accepted(stand_in)[-1].raw
    assert len(accepted(stand_in)) == 7 and b"k5" in last and b'"k0' not in last


@on_every_preset
def test_a_tool_loop_is_summarised_told_of_a_repeated_call_and_made_to_answer(node, stand_in, preset):
    read = {"name": "memory_get", "arguments": {"key": "none"}}
    turns = iter([*([note(f"k{turn}", "rain " * 900)] for turn in range(5)), *[[read]] * 3])

    def answer(call):
        if "tools" not in call.body:
            return Answer("It rains.", reasoning=THOUGHT)
        is_last = b"can call no more tools" in call.raw
        return Answer(json.dumps(TRIP)) if is_last else Answer("", next(turns), reasoning=THOUGHT)

    stand_in.answer = answer
    keys = {"context_tokens": 6000, "summarize": alias(preset), "output_schema": SCHEMA}

    task = node.run(plan(preset, tools=["memory.*"], **keys))

    assert (output_of(task), node.steps(task.task_id)["plan"].forced_by) == (TRIP, "repeated_calls")
    last = accepted(stand_in)[-1].raw
    assert b"It rains." in last and b"already made this call" in last and b'"k0' not in last


@on_every_preset
def test_a_tool_loop_goes_on_after_a_result_that_is_too_long_to_show(node, stand_in, preset):
    read = {"name": "memory_get", "arguments": {"key": "a"}}
    turns = [Answer("", [tool], reasoning=THOUGHT) for tool in (note("a", "rain " * 5000), read)]
    in_turn(stand_in, *turns, Answer("Oslo"))

    assert node.output(plan(preset, tools=["memory.put", "memory.get"])) == "Oslo"
    assert b"read_more" in accepted(stand_in)[2].raw


@on_every_preset
def test_a_tool_loop_falls_back_to_any_other_provider_halfway(node, stand_ins, stand_in, preset):
    stand_in.answer = Answer("Oslo")
    for other in sorted(MODELS.keys() - {preset}):
        stand_ins[other].calls.clear()
        stand_in.calls.clear()
        in_turn(
            stand_ins[other], Answer("", [note("a")], reasoning=THOUGHT), Answer("No credit.", status=402)
        )

        assert node.output(plan(f"{other}_then_{preset}", tools=["memory.put"])) == "Oslo", other
        assert b"rain" in accepted(stand_in)[0].raw


@on_every_preset
@pytest.mark.parametrize("effort", [None, "low", "high"])
def test_the_hold_covers_the_most_that_the_provider_can_write(node, stand_in, preset, effort):
    def longest(call):
        limit = 3000 if preset == "xai" else call.output_limit or 100_000
        return Answer(output_tokens=limit, reasoning_tokens=limit - 5)

    stand_in.answer = longest

    task = node.run(plan(preset, options={"reasoning_effort": effort} if effort else {}))

    assert output_of(task) == "ok"
    [ended] = node.events(task.task_id, "call.ended")
    assert ended.call.output_tokens == stand_in.calls[0].output_tokens >= 1000
    assert not ended.call.HasField("overrun")


@on_every_preset
@pytest.mark.parametrize("ending", ["content_filter", "refusal", "error"])
def test_an_answer_that_was_broken_off_is_no_output_and_runs_no_tool(node, stand_in, preset, ending):
    stand_in.answer = Answer("Take two, but do not", [note("a")], ending=ending, headers={"retry-after": "0"})
    broken = plan(preset, tools=["memory.put"])
    broken["steps"]["plan"]["retries"] = 0

    task = node.run(broken)

    assert task.status == pb.TASK_STATUS_FAILED
    assert node.events(task.task_id, "memory.written") == []
    assert accepted(stand_in) and not stand_in.refusals


def serve(rig, preset, provider_keys="", model_keys=""):
    provider = rig.provider(kind=preset)
    keys = f'name = "{MODELS[preset]}"\nmax_tokens = 77\n{model_keys}'
    config = provider.config(provider_keys=provider_keys, model_keys=keys)
    return rig.server(config, env=provider.env), provider


def caps(call):
    return {name: value for name, value in call.body.items() if name in CAP_FIELDS}


@pytest.mark.parametrize("preset", [preset for preset in MODELS if preset != "anthropic"])
@pytest.mark.parametrize("stream", [False, True])
def test_the_cap_is_sent_in_a_field_that_the_provider_honours(node, stand_in, preset, stream):
    stand_in.answer = Answer()
    for asked, cap in [({"max_tokens": 11}, 11), ({"max_completion_tokens": 22}, 22)]:
        completions = openai_client(node).chat.completions
        list(completions.create(model=alias(preset), messages=user(), stream=stream, **asked))
        call = stand_in.calls[-1]
        assert (call.kind.cap(call), set(caps(call).values())) == (cap, {cap})


@pytest.mark.parametrize(
    ("preset", "ask"),
    [
        ("openai", lambda server: openai_client(server).responses.create(model="small", input="hello")),
        ("openai", lambda server: CHAT.ask(server, cap=None)),
        ("deepseek", lambda server: CHAT.ask(server, cap=None)),
        ("anthropic", lambda server: chat(server, cap=0)),
    ],
)
def test_a_call_without_a_cap_gets_the_models(rig, preset, ask):
    server, provider = serve(rig, preset)
    ask(server)
    assert [call.output_limit for call in provider.calls] == [77]


def test_reasoning_that_nothing_caps_is_refused_under_a_budget(rig):
    server, provider = serve(rig, "xai")
    error = server.run(plan("small")).error
    assert (error.code, provider.calls) == ("unbounded_call", [])
    assert "reasoning" in error.message


def test_cap_fields_override_the_preset(rig):
    server, provider = serve(rig, "ollama", 'cap_fields = ["max_completion_tokens", "num_predict"]')
    CHAT.ask(server, cap=11)
    [call] = provider.calls
    assert (caps(call), call.body["num_predict"]) == ({"max_completion_tokens": 11}, 11)


def test_two_caps_in_one_request_cannot_pass_the_hold(rig):
    server, provider = serve(rig, "vllm")
    CHAT.ask(server, cap=10, max_completion_tokens=5000)
    assert max(caps(provider.calls[0]).values()) < ended_call(server).hold.tokens


@pytest.mark.parametrize(
    ("preset", "status", "error_type", "final"),
    [
        ("openai", 429, "insufficient_quota", True),
        ("openai", 429, "rate_limit_exceeded", False),
        ("dashscope", 429, "insufficient_quota", False),
        ("dashscope", 400, "Arrearage", True),
        ("deepseek", 402, "unknown_error", True),
        ("openrouter", 402, "", True),
        ("gemini", 429, "RESOURCE_EXHAUSTED", False),
        ("ollama", 503, "api_error", False),
        ("anthropic", 529, "overloaded_error", False),
    ],
)
def test_an_error_is_retried_unless_it_is_final_for_that_provider(rig, preset, status, error_type, final):
    server, provider = serve(rig, preset)
    provider.script(Answer(status=status, error_type=error_type, headers={"retry-after": "0"}))
    route = MESSAGES[0] if preset == "anthropic" else CHAT
    if final:
        assert route.refusal(server, model="small").status_code == status
    else:
        assert route.ask(server, model="small") == "ok"
    assert len(provider.calls) == (1 if final else 2)


def test_providers_in_the_environment_serve_models_by_their_own_names(rig, provider):
    env = {"OPENAI_BASE_URL": provider.base_url, "OPENAI_API_KEY": "one"}
    env |= {"ANTHROPIC_BASE_URL": f"http://{provider.address}", "ANTHROPIC_API_KEY": "another"}
    server = rig.server(env=env)
    RESPONSES[0].ask(server, model="qwen3")
    chat(server, model="claude-haiku-4-5")
    first, second = provider.calls
    assert (first.body["model"], first.headers["authorization"]) == ("qwen3", "Bearer one")
    assert (second.path, second.headers["x-api-key"]) == ("/v1/messages", "another")
