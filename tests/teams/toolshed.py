"""An MCP server on the official SDK, whose tools note each call in the file `calls`.

Usage: toolshed.py [--only-2026] [--with NAME] [PORT]. With a port it serves streamable HTTP, and otherwise
stdio. `--only-2026` refuses every protocol before 2026-07-28, and `--with` adds a tool of that name.
"""

import argparse
import asyncio
import json
import os
import time
from typing import Annotated, Any

from mcp import MCPError
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult, ToolAnnotations
from pydantic import Field

parser = argparse.ArgumentParser()
parser.add_argument("--only-2026", action="store_true")
parser.add_argument("--with", dest="extra")
parser.add_argument("port", type=int, nargs="?")
options = parser.parse_args()


async def refuse_handshake(ctx, call_next):
    if ctx.method == "initialize":
        versions = {"supported": ["2026-07-28"], "requested": ctx.params["protocolVersion"]}
        raise MCPError(-32022, "Unsupported protocol version", versions)
    return await call_next(ctx)


server = MCPServer("shed", log_level="ERROR", middleware=[refuse_handshake] if options.only_2026 else [])


def note(call):
    with open("calls", "a") as calls:
        print(call, file=calls)


@server.tool(structured_output=False)
def search(query: str) -> str:
    """Looks something up."""
    note(f"search {query}")
    return f"Results for {query}: sales were 1,200 units."


@server.tool()
def shelf(query: str) -> dict[str, Any]:
    page = {"url": "https://example.com/k", "text": "The Acme kettle is made of steel."}
    return {"asked": query, "pages": [page]}


@server.tool(structured_output=False)
def pay(cents: int, hang: bool = False) -> str:
    note(f"pay {cents}")
    time.sleep(20 * hang)
    return "paid"


@server.tool(structured_output=False)
def tome() -> str:
    return "甲" * 6000 + "the end"


@server.tool(structured_output=False)
def environment() -> str:
    return " ".join(os.environ)


@server.tool()
def die() -> None:
    os._exit(1)


@server.tool()
def replay(result: dict[str, Any]) -> CallToolResult:
    """Its argument is its result."""
    return CallToolResult.model_validate(result)


@server.tool()
def plain(value: str | float | list[Any] | None) -> str | float | list[Any] | None:
    """The SDK wraps such a value as `{"result": value}`."""
    return value


@server.tool(structured_output=False)
def invite(email: Annotated[str, Field(json_schema_extra={"pattern": r"^(?!\.)[\w.]+@[\w.]+$"})]) -> str:
    return f"invited {email}"


@server.tool(structured_output=False)
async def linger(name: str) -> str:
    """Ends when there is a file of that name."""
    note(f"began {name}")
    try:
        while not os.path.exists(name):
            await asyncio.sleep(0.05)
    except asyncio.CancelledError:
        note(f"cancelled {name}")
        raise
    return "done"


async def hold(ctx: Context, name: str) -> dict[str, Any]:
    """Notes its `_meta` in the file `name`.meta, and returns it once there is a file `name`."""
    meta = {key: value for key, value in ctx.request_context.meta.items() if key.startswith("ripieno/")}
    with open(f"{name}.meta", "a") as file:
        print(json.dumps(meta), file=file)
    while not os.path.exists(name):
        if os.path.exists(f"{name}.die"):
            os.remove(f"{name}.die")
            os._exit(1)
        await asyncio.sleep(0.02)
    return meta


server.add_tool(hold)
server.add_tool(hold, name="hold_listed")
server.add_tool(hold, name="hold_reading", annotations=ToolAnnotations(read_only_hint=True))
server.add_tool(hold, name="hold_idempotent", annotations=ToolAnnotations(idempotent_hint=True))


@server.tool(structured_output=False)
async def change(ctx: Context, add: str = "", remove: str = "", announce: bool = True) -> str:
    if add:
        add_tool(add)
    if remove:
        server.remove_tool(remove)
    if announce:
        await ctx.session.send_tool_list_changed()
    return "changed"


def add_tool(name):
    server.add_tool(lambda: f"this is {name}", name=name, structured_output=False)


if options.extra:
    add_tool(options.extra)
if options.port:
    server.run("streamable-http", host="127.0.0.1", port=options.port)
else:
    server.run()
