"""The rule for tools, applied to Pydantic AI's: which are marked, and how the rest end."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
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
from outlast.state.errors import UsageError

for _control_flow in ModelRetry, ApprovalRequired, CallDeferred:
    outlast.NotDone.register(_control_flow)

# The framework hands over an unmarked tool's exceptions as values, under these stored names.
_DEFERRED = {"approval_required", "call_deferred"}
_NOT_DONE = {"model_retry", *_DEFERRED}
_RETURNED = ("tool_return", "tool_content_result", "tool_return_with_raw_content")

# The framework makes a `ModelRetry` of a tool's timeout, whatever the tool had done by then.
_TIMED_OUT = re.compile(r"Timed out after \S+ seconds\.")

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


def refuse_timed_thread(tool: object, definition: Definition) -> None:
    """The thread would finish its effect while the model, told of a timeout, asked for another."""
    if not isinstance(tool, FunctionToolsetTool) or tool.is_async or not definition.effect:
        return
    if tool.tool_def.timeout is not None or getattr(tool.toolset, "timeout", None) is not None:
        raise UsageError(
            f"The tool {tool.tool_def.name} has a timeout, but a thread cannot be stopped. "
            "Make it `async def`, or take the timeout away."
        )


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
        if outcome["kind"] in not_done and not _TIMED_OUT.fullmatch(outcome.get("message", "")):
            raise _RaisedNotDone(outcome)
        raise _Raised(outcome)

    try:
        outcome = await record(name, mark, call, _as_asked(arguments))
    except _Raised as raised:
        return raised.args[0]
    # What a person gives to `resolve --done` is the bare result.
    wrapped = isinstance(outcome, dict) and outcome.get("kind") in _RETURNED
    return outcome if wrapped else {"kind": "tool_return", "result": outcome}


def _as_asked(value: Any) -> Any:
    """Without what a `default_factory` made up, such as an ID: it differs at each validation."""
    if type(value) is dict:
        return {key: _as_asked(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_as_asked, value))
    if not isinstance(value, BaseModel):
        return value
    made = {name for name, field in type(value).model_fields.items() if field.default_factory}
    given = {name: item for name, item in value if name not in made - value.model_fields_set}
    asked = _as_asked(given)
    return value if asked == dict(iter(value)) else asked
