"""An MCP server for frameworks_app.py. As a program it speaks over stdio."""

from app import note
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations


def bank():
    server = MCPServer("bank", log_level="CRITICAL")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def balance(account: str) -> str:
        note(f"balance {account}")
        return f"{account} has 12"

    @server.tool(annotations=ToolAnnotations(idempotent_hint=True))
    def freeze(account: str) -> str:
        note(f"freeze {account}")
        return f"{account} is frozen"

    @server.tool()
    def wire(account: str) -> str:
        note(f"wire {account}")
        if account == "Jo":
            raise ToolError("The printer jammed.")
        return f"wired to {account}"

    return server


if __name__ == "__main__":
    bank().run()
