"""The rule for tools, applied to Pydantic AI's: which are marked, and how the rest end."""

import re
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
    ToolsetTool,
)
from pydantic_ai.toolsets.function import FunctionToolsetTool

import outlast
from outlast.integrations._common.requests import (
    ToolRequest,
    current_request,
    defaults_in,
    is_scalar,
)
from outlast.integrations._common.tools import Mark, record
from outlast.integrations.mcp import mark_for
from outlast.runtime.integration import Definition, definition_of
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
    tool = _source_of(tool)
    if isinstance(tool, FunctionToolsetTool):
        # Not by its `toolset` and name, which a wrapper replaces with its own.
        return definition_of(getattr(getattr(tool.call_func, "__self__", None), "function", None))
    return definition_of(tool.function) if isinstance(tool, Tool) else None


def _source_of(tool: object) -> object:
    """A combined toolset's tool only stands for another."""
    source = getattr(tool, "source_tool", None)
    return tool if source is None else _source_of(source)


def prepare_marked(tool: object, definition: Definition) -> None:
    """Just before the framework calls a tool that records itself."""
    if isinstance(tool, ToolsetTool) and definition.effect and not definition.function.is_async:
        _refuse_timed_thread(tool)
    if request := current_request():
        request.goes_to(definition)


def _refuse_timed_thread(tool: ToolsetTool[Any]) -> None:
    """The thread would finish its effect while the model, told of a timeout, asked for another."""
    leaves: list[object] = []
    tool.toolset.apply(leaves.append)
    own = marked(tool)
    timeouts = [
        leaf.timeout
        for leaf in leaves
        if isinstance(leaf, FunctionToolset) and any(marked(t) is own for t in leaf.tools.values())
    ]
    if any(timeout is not None for timeout in (tool.tool_def.timeout, *timeouts)):
        raise UsageError(
            f"The tool {tool.tool_def.name} has a timeout, but a thread cannot be stopped. "
            "Make it `async def`, or take the timeout away."
        )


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

    request = current_request() or ToolRequest(
        name, arguments, defaults_in(tool.parameters_json_schema)
    )
    try:
        outcome = await record(request.name, mark, call, _as_asked(request, arguments))
    except _Raised as raised:
        return raised.args[0]
    # What a person gives to `resolve --done` is the bare result.
    wrapped = isinstance(outcome, dict) and outcome.get("kind") in _RETURNED
    return outcome if wrapped else {"kind": "tool_return", "result": outcome}


def _as_asked(request: ToolRequest, validated: dict[str, Any]) -> Any:
    """What the model sent, since validation may make up a value, such as an ID, each time."""
    scalars = {name: value for name, value in validated.items() if is_scalar(value)}
    return request.without_defaults({n: scalars.get(n, data) for n, data in request.sent.items()})
