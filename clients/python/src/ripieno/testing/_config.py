"""Turns a user's config into one that reaches nothing outside the test."""

import codecs
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ripieno.testing._outside import Outside

Source = str | os.PathLike[str] | Mapping[str, object]
Table = dict[str, Any]

KEY_VARIABLE = "RIPIENO_SCRIPTED_KEY"

_DEFAULT_FILE = Path("ripieno.toml")
# The server chooses a preset, and so an API and prices, by a provider's host, which is about to be replaced.
_PRESETS_BY_DOMAIN = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "openai.azure.com": "azure",
    "openai.azure.us": "azure",
    "openai.azure.cn": "azure",
    "cognitiveservices.azure.com": "azure",
    "api.cognitive.microsoft.com": "azure",
    "services.ai.azure.com": "azure",
    "generativelanguage.googleapis.com": "gemini",
    "api.x.ai": "xai",
    "openrouter.ai": "openrouter",
    "mistral.ai": "mistral",
    "api.groq.com": "groq",
    "api.deepseek.com": "deepseek",
    "aliyuncs.com": "dashscope",
}


@dataclass
class Config:
    """`name` is for errors, and `folder` is what the paths in it are relative to."""

    tables: Table
    name: str
    folder: Path
    # Of the servers and agents that the test connects to: the variables that they need,
    # and whether one is a program.
    variables: set[str] = field(default_factory=set)
    runs_programs: bool = False

    @classmethod
    def read(cls, source: Source | None) -> "Config":
        # Imported here, so that tests which start no server do not wait for it.
        import tomlkit

        if source is None:
            source = _DEFAULT_FILE if _DEFAULT_FILE.exists() else {}
        if isinstance(source, Mapping):
            # Through text, to get a copy that shares nothing with the caller's.
            return cls(tomlkit.parse(tomlkit.dumps(source)).unwrap(), "`config`", Path.cwd())
        if "\n" in os.fspath(source):
            raise ValueError("`config` is a path or a dict, not the text of a config")
        path = Path(source)
        content = path.read_bytes()
        is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            tables = tomlkit.parse(content.decode("utf-16" if is_wide else "utf-8-sig")).unwrap()
        except UnicodeDecodeError:
            raise ValueError(f"{path} is not UTF-8; save it in that encoding") from None
        except tomlkit.exceptions.TOMLKitError as error:
            raise ValueError(f"{path} is not valid TOML: {error}") from None
        return cls(tables, str(path), path.absolute().parent)

    def text(self) -> str:
        import tomlkit

        return tomlkit.dumps(self.tables)

    def confine(
        self, outside: Outside, tools: Collection[str], agents: Collection[str], connect: Collection[str]
    ) -> None:
        """Points all but `connect` at `outside`. `tools` and `agents` are those that the test gives."""
        server = self._table("server")
        for key in ("listen", "db", "db_ca", "tls", "public_url"):
            server.pop(key, None)
        server["shutdown_grace"] = "1ms"
        self._table("a2a").pop("url", None)
        self.tables.pop("webhook", None)

        tool_servers = self._entries("tools")
        remote_agents = {name: agent for name, agent in self._entries("agents").items() if "a2a" in agent}
        for name in connect:
            if name not in tool_servers and name not in remote_agents:
                raise ValueError(
                    f"`connect` has {name!r}, which is no tool server or A2A agent of {self.name}"
                )
        for name in tools:
            tool_server, _, tool = name.partition(".")
            if not tool or tool_server not in tool_servers or tool_server in connect:
                raise ValueError(
                    f"`tools` has {name!r}. It takes SERVER.TOOL, for a server under [tools] in {self.name} "
                    "that is not in `connect`. A tool in code belongs to the worker"
                )

        self._script_providers(outside)
        for name, table in tool_servers.items():
            if name in connect:
                self._connect(table)
                continue
            for key in ("command", "env", "pass_env", "api_key_env"):
                table.pop(key, None)
            table["url"] = outside.url("tools", name)
        for name, table in remote_agents.items():
            if name in connect:
                self._connect(table)
            elif name in agents:
                for key in ("a2a", "api_key_env", "description", "input_schema", "output_schema"):
                    table.pop(key, None)
            else:
                table.pop("api_key_env", None)
                table["a2a"] = outside.url("agents", name)

    def _connect(self, table: Table) -> None:
        self.variables.update(table.get("pass_env", ()), filter(None, [table.get("api_key_env")]))
        self.runs_programs |= "command" in table

    def _script_providers(self, outside: Outside) -> None:
        providers = self._entries("providers")
        # These two serve the models that the config does not name.
        providers.setdefault("openai", {})
        providers.setdefault("anthropic", {"api": "anthropic"})
        for name, model in self._entries("models").items():
            provider, remote = str(model.get("provider")), str(model.get("name", name))
            if (provider, remote) in outside.model_names and provider in providers:
                # Two names for one model would make requests that look alike.
                model["provider"] = f"{provider}-{len(providers)}"
                providers[model["provider"]] = dict(providers[provider])
                provider = model["provider"]
            outside.model_names[provider, remote] = name
        for name, table in providers.items():
            if preset := _preset_at(str(table.get("base_url", ""))):
                table.setdefault("preset", preset)
            for rate in ("rpm", "tpm"):
                table.pop(rate, None)
            # Without retries, each call takes one reply.
            table.update(base_url=outside.url("providers", name) + "/v1", api_key_env=KEY_VARIABLE, retries=0)

    def _table(self, key: str) -> Table:
        table = self.tables.setdefault(key, {})
        if not isinstance(table, dict):
            raise ValueError(f"in {self.name}, {key} must be a table, as in [{key}]")
        return table

    def _entries(self, key: str) -> dict[str, Table]:
        entries = self._table(key)
        for name, entry in entries.items():
            if not isinstance(entry, dict):
                raise ValueError(f"in {self.name}, {key}.{name} must be a table, as in [{key}.NAME]")
        return entries


def _preset_at(url: str) -> str | None:
    host = f".{urlsplit(url).hostname or ''}".rstrip(".")
    return next(
        (preset for domain, preset in _PRESETS_BY_DOMAIN.items() if host.endswith(f".{domain}")), None
    )
