"""Records Deep Agents' own tools: file tools as workspace calls, and sub-agents in scopes."""

from typing import Any

from langchain.agents.middleware import ModelRequest, ToolCallRequest
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool

import outlast
from outlast.integrations._common.options import Options
from outlast.integrations._common.tools import Mark
from outlast.integrations.deepagents._compat import (
    FILE_TOOLS,
    SUBAGENT_TOOLS,
    TODO_TOOLS,
    append_to_system_message,
)
from outlast.integrations.langgraph import middleware
from outlast.integrations.langgraph._compat import function_of
from outlast.sandbox.backend import WORKSPACE

_WHERE = (
    f"Your files are in {WORKSPACE}, where commands start. Nothing written elsewhere is kept, and "
    "no process outlives the command that started it."
)


class Durability(middleware.Durability):
    """LangChain's `Durability`, which also knows a deep agent's own tools."""

    def __init__(self, opaque: list[str], options: Options) -> None:
        """`opaque` names the sub-agents whose own calls are not known to be recorded."""
        super().__init__(unmarked=options.unmarked, retry=options.retry, limit=options.limit)
        self._opaque = opaque

    async def _ask(self, request: ModelRequest[Any], handler: Any, *, blocks: bool) -> Any:
        system = append_to_system_message(request.system_message, _WHERE)
        return await super()._ask(request.override(system_message=system), handler, blocks=blocks)

    async def _use(self, request: ToolCallRequest, handler: Any, *, blocks: bool) -> Any:
        if not request.tool or _module_of(request.tool) != SUBAGENT_TOOLS:
            return await super()._use(request, handler, blocks=blocks)
        with outlast.scope(f"task {_position(request)}"):
            return await super()._use(request, handler, blocks=blocks)

    def _mark(self, tool: BaseTool, arguments: dict[str, Any], *, blocks: bool) -> Mark | None:
        # By where the code is from: a tool of the user's may have the same name.
        module = _module_of(tool)
        if module == SUBAGENT_TOOLS and arguments.get("subagent_type") in self._opaque:
            return self._options.unmarked
        if module == SUBAGENT_TOOLS or (module, tool.name) == (FILE_TOOLS, "execute"):
            return None  # The sub-agent's calls, and the shell's, record themselves.
        if module == FILE_TOOLS:
            return outlast.step(workspace=True)
        if module == TODO_TOOLS:
            return outlast.step
        return super()._mark(tool, arguments, blocks=blocks)


def _module_of(tool: BaseTool) -> str | None:
    return getattr(function_of(tool, blocks=True), "__module__", None)


def _position(request: ToolCallRequest) -> int:
    """The position of a tool call in its reply. Two that run together may have equal arguments."""
    reply = next(m for m in reversed(request.state["messages"]) if isinstance(m, AIMessage))
    return [call["id"] for call in reply.tool_calls].index(request.tool_call["id"])
