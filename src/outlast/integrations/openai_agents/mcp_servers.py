"""Raises an MCP tool's `isError` result, which the SDK would have the ledger take for a success."""

import functools
from typing import TYPE_CHECKING, Any

from agents import UserError

from outlast.state.errors import UsageError

if TYPE_CHECKING:
    from agents.mcp import MCPServer


class McpToolError(UserError):
    """Holds what the tool said. The SDK passes a `UserError` on as it is. Its name is stored."""


def raising_errors(server: "MCPServer") -> "MCPServer":
    """A view of a server that shares its connection and state, and raises error results."""
    if getattr(server, "max_retry_attempts", 0):
        raise UsageError(
            f"The MCP server {server.name} would send a failed call again behind the ledger's "
            "back. Set its max_retry_attempts to 0."
        )
    # The SDK checks a server's type and identity, so a plain proxy would not do.
    kind: type = type(server)
    view: MCPServer = object.__new__(_raising(kind))
    view.__dict__ = server.__dict__
    return view


@functools.cache
def _raising(base: Any) -> Any:
    """A subclass of a server's class whose `call_tool` raises error results."""

    async def call_tool(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = await base.call_tool(self, *args, **kwargs)
        if result.is_error:
            raise McpToolError("\n".join(c.text for c in result.content if c.type == "text"))
        return result

    return type(base.__name__, (base,), {"call_tool": call_tool})
