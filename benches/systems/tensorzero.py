"""TensorZero's gateway with no database, so it keeps no budget and records nothing."""

import importlib.metadata
from pathlib import Path

from tensorzero import _start_http_gateway

from benches.programs import gateway_figures, provider
from benches.workloads import MODEL, Sizes


def version() -> str:
    return importlib.metadata.version("tensorzero")


async def trial(folder: Path, variant: str, sizes: Sizes) -> dict[str, float]:
    with provider() as direct:
        config = f"""
            gateway.disable_pseudonymous_usage_analytics = true
            gateway.observability.enabled = false

            [models.{MODEL}]
            routing = ["mock"]

            [models.{MODEL}.providers.mock]
            type = "openai"
            api_base = "{direct}"
            model_name = "{MODEL}"
            api_key_location = "none"
        """
        path = folder / "tensorzero.toml"
        path.write_text(config, "utf-8")
        # It serves on threads of its own, which never take Python's lock.
        gateway = await _start_http_gateway(
            config_file=str(path), clickhouse_url=None, postgres_url=None, valkey_url=None, async_setup=True
        )
        try:
            url = gateway.base_url.rstrip("/")
            return gateway_figures(direct, url, sizes, f"tensorzero::model_name::{MODEL}")
        finally:
            gateway.close()
