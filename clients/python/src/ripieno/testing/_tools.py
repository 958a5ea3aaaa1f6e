"""Stands in for the config's MCP servers, with a test's functions as their tools. No I/O."""

from collections.abc import Callable, Mapping
from typing import Any

from ripieno import _json

Tools = Mapping[str, Callable[[Any], object]]


def answer(server: str, tools: Tools, message: dict[str, Any]) -> dict[str, Any]:
    """The result of one JSON-RPC request to `server`."""
    own = {name.partition(".")[2]: tool for name, tool in tools.items() if name.partition(".")[0] == server}
    parameters = message.get("params") or {}
    if message["method"] == "initialize":
        return {
            "protocolVersion": parameters["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": server, "version": "scripted"},
        }
    if message["method"] == "tools/list":
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in own]}
    if message["method"] == "tools/call":
        return _call(own[parameters["name"]], parameters.get("arguments") or {})
    return {}


def _call(tool: Callable[[Any], object], arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        output = tool(arguments)
    except AssertionError:
        raise
    except Exception as error:
        return {"content": [{"type": "text", "text": str(error) or repr(error)}], "isError": True}
    if isinstance(output, str):
        return {"content": [{"type": "text", "text": output}]}
    return {"content": [], "structuredContent": _json.decode(_json.encode(output, "result"))}
