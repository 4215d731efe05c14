"""The middleware that makes a LangChain agent durable."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import (
    AgentMiddleware,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool

import outlast
from outlast.integrations._common.models import MODEL_RETRY
from outlast.integrations._common.options import Options
from outlast.integrations._common.sync_async import run_blocking
from outlast.integrations._common.tools import UNMARKED, Mark
from outlast.integrations.langgraph._compat import loop_of
from outlast.integrations.langgraph.checkpointers import check_checkpointer
from outlast.integrations.langgraph.models import ask_model
from outlast.integrations.langgraph.reviews import review_calls_to
from outlast.integrations.langgraph.scopes import subgraph_scope
from outlast.integrations.langgraph.tools import ToolUse, definition_behind
from outlast.integrations.mcp import mark_for
from outlast.runtime.integration import Limited, in_run


class Durability(AgentMiddleware[Any, Any, Any]):
    """Records an agent's model and tool calls in the current run. Outside a run it does nothing.

    A model call is a step, budgeted, held to `limit` and retried by `retry`. A tool marked with
    `outlast.step` or `outlast.effect` keeps that mark, and an MCP tool is marked by its hints. Any
    other is marked with `unmarked`: by default it is an effect, and if it is cut off the model is
    told that it may have happened.

    Put this last in the list of middleware. A `HumanInTheLoopMiddleware` may be anywhere, and asks
    for one approval for each call.
    """

    def __init__(
        self,
        *,
        unmarked: Mark = UNMARKED,
        retry: outlast.Retry = MODEL_RETRY,
        limit: Limited = None,
    ) -> None:
        self._options = Options(unmarked, retry, limit)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> Any:
        return (
            run_blocking(self._ask(request, handler, blocks=True)) if in_run() else handler(request)
        )

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> Any:
        return await (self._ask(request, handler, blocks=False) if in_run() else handler(request))

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        return (
            run_blocking(self._use(request, handler, blocks=True)) if in_run() else handler(request)
        )

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        return await (self._use(request, handler, blocks=False) if in_run() else handler(request))

    async def _ask(self, request: ModelRequest[Any], handler: Any, *, blocks: bool) -> Any:
        if loop := loop_of(config := ensure_config()):
            check_checkpointer(loop.checkpointer, config)
        review_calls_to(request.tools)
        with subgraph_scope():
            return await ask_model(request, handler, self._options, blocks=blocks)

    async def _use(self, request: ToolCallRequest, handler: Any, *, blocks: bool) -> Any:
        tool, arguments = request.tool, request.tool_call["args"]
        mark = self._mark(tool, arguments, blocks=blocks) if tool else self._options.unmarked
        with subgraph_scope():
            return await ToolUse(request, handler, mark, blocks).outcome()

    def _mark(self, tool: BaseTool, arguments: dict[str, Any], *, blocks: bool) -> Mark | None:
        """The mark with which to record a tool's call, or None if the tool records itself."""
        if definition_behind(tool, blocks=blocks):
            return None
        metadata = tool.metadata or {}
        # langchain.mcp nests the hints, and langchain-mcp-adapters puts them at the top.
        mcp = metadata.get("mcp")
        hints = mcp.get("tool", {}).get("annotations") if isinstance(mcp, dict) else metadata
        return mark_for(hints, self._options.unmarked)
