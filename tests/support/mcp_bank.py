"""A bank on the official MCP SDK's server. As a program it speaks over stdio."""

import os
import signal
import sys
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations


def bank(reach):
    """`reach(point, value)` is told of each call, once it has had its effect."""
    server = MCPServer("bank", log_level="CRITICAL")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def balance(account: str) -> str:
        reach("balance", account)
        return "12"

    @server.tool(annotations=ToolAnnotations(idempotent_hint=True))
    def freeze(account: str) -> str:
        reach("freeze", account)
        return "frozen"

    @server.tool()
    def pay(order: str) -> str:
        reach("pay", order)
        if order == "jammed":
            raise ToolError("The printer jammed.")
        return f"receipt for {order}"

    return server


def _die_after_paying(point, value):
    with Path(sys.argv[1]).open("a") as calls:
        print(point, value, file=calls)
    if point == "pay":
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    bank(_die_after_paying).run()
