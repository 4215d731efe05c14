"""The one rule for tools: a marked tool is what it says, and any other is an effect."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic_ai import ApprovalRequired, CallDeferred, FunctionToolset, ModelRetry, Tool
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.toolsets.function import FunctionToolsetTool

import outlast
from outlast.runtime.definition import Definition, definition_of

Mark = Callable[[Callable[..., Awaitable[Any]]], Callable[..., Awaitable[Any]]]
"""`outlast.step` or `outlast.effect`, bare or with arguments."""

for _control_flow in ModelRetry, ApprovalRequired, CallDeferred:
    outlast.NotDone.register(_control_flow)

# The framework hands over an unmarked tool's exceptions as values, under these stored names.
_NOT_DONE = {"model_retry", "approval_required", "call_deferred"}
_FAILED = {"tool_failed", "validation_error", "run_cancelled"}
_RETURNED = ("tool_return", "tool_content_result", "tool_return_with_raw_content")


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
    name: str, mark: Mark, body: Callable[[], Awaitable[Any]], arguments: dict[str, Any]
) -> Any:
    """Records a tool call by its name and arguments.

    The model's call ID stays out of it: an ID may repeat between turns, and a request that
    is made again gets a new one.
    """

    async def tool(**arguments: Any) -> Any:
        outcome = await body()
        if isinstance(outcome, Unstorable):
            # The store refuses this, and names the first part that is not data.
            return [outcome.value, outcome]
        if outcome["kind"] in _NOT_DONE:
            raise _RaisedNotDone(outcome)
        if outcome["kind"] in _FAILED:
            raise _Raised(outcome)
        return outcome

    tool.__qualname__ = name
    try:
        outcome = await mark(tool)(**arguments)
    except _Raised as raised:
        return raised.args[0]
    # What a person gives to `resolve --done` is the bare result.
    wrapped = isinstance(outcome, dict) and outcome.get("kind") in _RETURNED
    return outcome if wrapped else {"kind": "tool_return", "result": outcome}
