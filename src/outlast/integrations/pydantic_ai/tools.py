"""Records Pydantic AI's tool calls: a marked tool records itself, and any other gets a mark."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    FunctionToolset,
    ModelRetry,
    ToolDefinition,
    ToolsetTool,
)

import outlast
from outlast.integrations._common.tool_requests import (
    ToolRequest,
    current_request,
    defaults_in,
    is_scalar,
)
from outlast.integrations._common.tools import Mark, record_tool_call
from outlast.integrations.mcp import mark_for
from outlast.integrations.pydantic_ai import _compat
from outlast.runtime.integration import Definition, definition_of
from outlast.state.errors import UsageError

for _control_flow in ModelRetry, ApprovalRequired, CallDeferred:
    outlast.NotDone.register(_control_flow)


class _Raised(Exception):
    """A tool's exception, which the framework gives as a value. The ledger must see a failure.

    The name and the module of this class and its subclass are stored.
    """


class _RaisedNotDone(_Raised, outlast.NotDone):
    """The same, for an exception that means that the tool did nothing."""


@dataclass
class Unstorable:
    """A tool's result that the framework cannot turn into data."""

    value: object


def definition_behind(tool: object) -> Definition | None:
    """The step or effect behind one of the framework's tools, if it is one."""
    return definition_of(_compat.function_of(tool))


def prepare_marked(tool: object, definition: Definition) -> None:
    """Checks a tool that records itself, and binds it to the current request, before its call."""
    if isinstance(tool, ToolsetTool) and definition.effect and not definition.function.is_async:
        _refuse_timed_thread(tool)
    if request := current_request():
        request.bind(definition)


def _refuse_timed_thread(tool: ToolsetTool[Any]) -> None:
    """Raises `UsageError` if a `def` effect has a timeout.

    Its thread would finish the effect while the model, told of the timeout, asked for another.
    """
    leaves: list[object] = []
    tool.toolset.apply(leaves.append)
    own = definition_behind(tool)
    timeouts = [
        leaf.timeout
        for leaf in leaves
        if isinstance(leaf, FunctionToolset)
        and any(definition_behind(t) is own for t in leaf.tools.values())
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
    mark, not_done = unmarked, _compat.DEFERRED | {_compat.MODEL_RETRY}
    if _compat.is_mcp_tool(tool):
        # The framework makes a `ModelRetry` of any error of the server's, whatever it had done.
        mark, not_done = mark_for(_compat.mcp_annotations(tool), unmarked), _compat.DEFERRED

    async def call() -> Any:
        outcome = await body()
        if isinstance(outcome, Unstorable):
            # The store refuses this, and names the first part that is not data.
            return [outcome.value, outcome]
        if outcome["kind"] in _compat.RETURNED:
            return outcome
        # A tool that timed out may have done anything by then.
        if outcome["kind"] in not_done and not _compat.timed_out(outcome):
            raise _RaisedNotDone(outcome)
        raise _Raised(outcome)

    request = current_request() or ToolRequest(
        name, arguments, defaults_in(tool.parameters_json_schema)
    )
    try:
        outcome = await record_tool_call(request.name, mark, call, _as_asked(request, arguments))
    except _Raised as raised:
        return raised.args[0]
    # What a person gives to `resolve --done` is the bare result.
    wrapped = isinstance(outcome, dict) and outcome.get("kind") in _compat.RETURNED
    return outcome if wrapped else _compat.returned(outcome)


def _as_asked(request: ToolRequest, validated: dict[str, Any]) -> Any:
    """The arguments as the model sent them. Validation may make up a new value, such as an ID."""
    scalars = {name: value for name, value in validated.items() if is_scalar(value)}
    return request.without_defaults({n: scalars.get(n, data) for n, data in request.sent.items()})
