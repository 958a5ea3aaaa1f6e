"""An MCP server on the official SDK, whose tools note each call in the file `calls`.

Usage: toolshed.py [PORT]. With a port it serves streamable HTTP, and otherwise stdio.
"""

import os
import sys
import time

from mcp.server.mcpserver import MCPServer

server = MCPServer("shed", log_level="ERROR")


def note(call):
    with open("calls", "a") as calls:
        print(call, file=calls)


@server.tool(structured_output=False)
def search(query: str) -> str:
    """Looks something up."""
    note(f"search {query}")
    return f"Results for {query}: sales were 1,200 units."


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


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
