"""Against a real model on llama.cpp, the charge is the usage that it reports, and within the hold.

PARAGRAPHS names another file of JSON Lines, each with a `text`, for a larger run. `pytest -s` shows
how tight the holds were.
"""

import os
import statistics
from pathlib import Path

import pytest
from harness.environment import ROOT
from harness.server import json_lines

from gateway.books import cost, ended_calls, set_budget, spent
from gateway.callers import openai_client, user
from scripts import local_model

PARAGRAPHS = Path(os.environ.get("PARAGRAPHS") or Path(__file__).with_name("paragraphs.jsonl"))
CAP = 4


def usage_of(completions, text, stream):
    request = {"model": "small", "messages": user(text), "max_tokens": CAP, "timeout": 300}
    if not stream:
        return completions.create(**request).usage
    return list(completions.create(**request, stream=True, stream_options={"include_usage": True}))[-1].usage


@pytest.mark.stores("sqlite")
@pytest.mark.timeout(1800)  # The first run downloads the model.
def test_the_charge_equals_the_reported_usage_and_never_exceeds_the_hold(rig):
    base_url = rig.enter_context(local_model.serve("135M", rig.directory / "model.log"))
    server = rig.server(
        f'[providers.local]\npreset = "llama.cpp"\nbase_url = "{base_url}"\n'
        f'[models.small]\nprovider = "local"\nname = "{local_model.NAME}"\n'
        "usd_per_mtok = { input = 1.0, output = 2.0 }\n"
    )
    set_budget(server, nano_usd=10**10)
    texts = [line["text"] for line in json_lines(PARAGRAPHS.read_text("utf-8"))]
    completions = openai_client(server).chat.completions
    usages = [usage_of(completions, text, stream=index % 2) for index, text in enumerate(texts)]

    calls = ended_calls(server, len(texts))
    for usage, call in zip(usages, calls, strict=True):
        assert 0 < usage.completion_tokens <= CAP
        assert (call.charge, call.estimated) == (cost(usage.prompt_tokens, usage.completion_tokens), False)
        assert call.charge.tokens <= call.hold.tokens
        assert call.charge.nano_usd <= call.hold.nano_usd
    assert spent(server).tokens == sum(usage.total_tokens for usage in usages)

    held = sum(call.hold.tokens for call in calls)
    shares = [call.charge.tokens / call.hold.tokens for call in calls]
    print(
        f"\n{len(calls)} calls: {spent(server).tokens} tokens charged, {held} held; "
        f"charge/hold min {min(shares):.2f}, median {statistics.median(shares):.2f}, max {max(shares):.2f}"
    )


@pytest.mark.stores("sqlite")
@pytest.mark.timeout(1800)  # The first run downloads the model.
def test_model_test_passes_and_says_that_this_model_has_no_tools(rig):
    base_url = rig.enter_context(local_model.serve("135M", rig.directory / "model.log"))
    config = (ROOT / "examples/demo/local.toml").read_text("utf-8")
    server = rig.server(config.replace("http://127.0.0.1:8080/v1", base_url))

    found = {line["check"]: line["result"] for line in server.cli_json("model", "test", "small", timeout=300)}

    # It writes at random, and may stop before the cap. Its chat template has no place for tools.
    assert found.pop("cap") in ("ok", "unknown")
    assert found == {"key": "ok", "usage": "ok", "tools": "unsupported", "structured output": "ok"}
