"""LiteLLM's proxy with one worker and no database, so it keeps no budget and records nothing."""

import importlib.metadata
import json
import sys
from pathlib import Path

from benches.programs import free_port, gateway_figures, listening, process, provider
from benches.workloads import Sizes

# It would otherwise fetch each of these as it starts.
_FETCHED = [
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
]


def version() -> str:
    return importlib.metadata.version("litellm")


async def trial(folder: Path, variant: str, sizes: Sizes) -> dict[str, float]:
    port, local = free_port(), {f"LITELLM_LOCAL_{name}": "True" for name in _FETCHED}
    with provider() as direct:
        route = {"model": "openai/gpt-4o-mini", "api_base": direct, "api_key": "none"}
        config = {
            "model_list": [{"model_name": "gpt-4o-mini", "litellm_params": route}],
            "litellm_settings": {"telemetry": False},
            "general_settings": {"master_key": "sk-for-the-benchmark-on-loopback"},
        }
        (folder / "config.yaml").write_text(json.dumps(config), "utf-8")
        flags = f"--config config.yaml --host 127.0.0.1 --port {port}".split()
        command = [str(Path(sys.executable).with_name("litellm")), *flags]
        with process(command, folder, heard=False, LITELLM_LOG="ERROR", LITELLM_MODE="PRODUCTION", **local):
            await listening(port)
            return gateway_figures(direct, f"http://127.0.0.1:{port}/v1", sizes)
