"""The rule for tools, applied to Pydantic AI's: which are marked, and how the rest end."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    FunctionToolset,
    ModelRetry,
    Tool,
    ToolDefinition,
)
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.toolsets.function import FunctionToolsetTool

import outlast
from outlast.integrations.tools import Mark, record
from outlast.runtime.definition import Definition, definition_of

for _control_flow in ModelRetry, ApprovalRequired, CallDeferred:
    outlast.NotDone.register(_control_flow)

# The framework hands over an unmarked tool's exceptions as values, under these stored names.
_DEFERRED = {"approval_required", "call_deferred"}
_NOT_DONE = {"model_retry", *_DEFERRED}
_RETURNED = ("tool_return", "tool_content_result", "tool_return_with_raw_content")

# How an MCP tool is known, even when a dynamic toolset gives it.
_MCP_METADATA = {"meta", "annotations"}


class _Raised(Exception):
    """Carries such a value through the ledger, which must not take it for a success."""


class _RaisedNotDone(_Raised, outlast.NotDone):
    pass


@dataclass
class Unstorable:
    """A tool's result that the framework cannot turn into data."""

    value: object


def marked(tool: object) -> Definition | None:
    """The step or effect behind one of the framework's tools, if it is one."""
    if isinstance(tool, FunctionToolsetTool) and isinstance(tool.toolset, FunctionToolset):
        tool = tool.toolset.tools.get(tool.original_name or tool.tool_def.name)
    return definition_of(tool.function) if isinstance(tool, Tool) else None


def marked_tools(agent: AbstractAgent[Any, Any] | None) -> dict[str, Definition]:
    """An agent's steps and effects, by the names that the model calls them."""
    leaves: list[object] = []
    for toolset in agent.toolsets if agent else ():
        toolset.apply(leaves.append)
    return {
        name: definition
        for leaf in leaves
        if isinstance(leaf, FunctionToolset)
        for name, tool in leaf.tools.items()
        if (definition := marked(tool))
    }


async def call_unmarked(
    tool: ToolDefinition,
    unmarked: Mark,
    body: Callable[[], Awaitable[Any]],
    name: str,
    arguments: dict[str, Any],
) -> Any:
    """Records a call to a tool that does not record itself."""
    mark, not_done = unmarked, _NOT_DONE
    if tool.metadata and tool.metadata.keys() >= _MCP_METADATA:
        from outlast.integrations.mcp import mark_for

        # The framework makes a `ModelRetry` of any error of the server's, whatever it had done.
        mark, not_done = mark_for(tool.metadata["annotations"], unmarked), _DEFERRED

    async def call() -> Any:
        outcome = await body()
        if isinstance(outcome, Unstorable):
            # The store refuses this, and names the first part that is not data.
            return [outcome.value, outcome]
        if outcome["kind"] in _RETURNED:
            return outcome
        raise (_RaisedNotDone if outcome["kind"] in not_done else _Raised)(outcome)

    try:
        outcome = await record(name, mark, call, arguments)
    except _Raised as raised:
        return raised.args[0]
    # What a person gives to `resolve --done` is the bare result.
    wrapped = isinstance(outcome, dict) and outcome.get("kind") in _RETURNED
    return outcome if wrapped else {"kind": "tool_return", "result": outcome}
