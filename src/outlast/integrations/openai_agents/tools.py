"""Records the calls and the approvals of each kind of the SDK's tools."""

import copy
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from types import SimpleNamespace
from typing import Any

from agents import (
    ApplyPatchOperation,
    ApplyPatchResult,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    FunctionTool,
    HostedMCPTool,
    LocalShellTool,
    ShellResult,
    ShellTool,
    Tool,
    ToolApprovalItem,
)
from pydantic import TypeAdapter

import outlast
from outlast.integrations._common.surrogates import without_surrogates
from outlast.integrations._common.sync_async import maybe_await
from outlast.integrations._common.tools import error_for_model, record_tool_call
from outlast.integrations.openai_agents._compat import evaluate_needs_approval_setting
from outlast.integrations.openai_agents.approvals import (
    approval_decision,
    has_recorded_rule,
    must_ask,
)
from outlast.integrations.openai_agents.function_tools import RecordedFunction, storable
from outlast.integrations.openai_agents.progress import Progress
from outlast.integrations.openai_agents.workspace import Workspace
from outlast.runtime.integration import definition_of
from outlast.state.errors import UsageError

_EDITS = "create_file", "update_file", "delete_file"


def durable_tool(tool: Tool, progress: Progress) -> Tool:
    """A copy of a tool whose calls and approvals are recorded."""
    if isinstance(tool, FunctionTool):
        return RecordedFunction(tool, progress).as_tool()
    if isinstance(tool, ComputerTool):
        raise UsageError(
            "A ComputerTool's clicks would be repeated on every replay. "
            "Run its agent outside durable(), inside an outlast.effect."
        )
    tool = copy.copy(tool)
    _record_executor(tool, progress)
    _wait_for_approvals(tool, progress)
    return tool


def _record_executor(tool: Tool, progress: Progress) -> None:
    """Wraps the code that runs a tool. Other tools run at the provider, inside the model's step."""

    def recorded(fn: Any, arguments: Callable[..., dict[str, Any]], returns: Any = None) -> Any:
        return _recorded(tool.name, fn, arguments, returns, progress)

    if isinstance(tool, ShellTool) and tool.executor:
        tool.executor = recorded(tool.executor, lambda call: asdict(call.data.action), ShellResult)
    elif isinstance(tool, LocalShellTool):
        tool.executor = recorded(tool.executor, lambda call: call.data.action.to_dict())
    elif isinstance(tool, CustomTool):
        tool.on_invoke_tool = recorded(tool.on_invoke_tool, lambda _, text: {"input": text})
    elif isinstance(tool, ApplyPatchTool):
        edits = {n: recorded(getattr(tool.editor, n), _edit, ApplyPatchResult) for n in _EDITS}
        tool.editor = SimpleNamespace(**edits)


def _edit(operation: ApplyPatchOperation) -> dict[str, Any]:
    return {name: getattr(operation, name) for name in ("type", "path", "diff", "move_to")}


def _recorded(
    name: str, fn: Any, arguments: Callable[..., dict[str, Any]], returns: Any, progress: Progress
) -> Any:
    """Wraps an executor so that its calls are recorded under `name`.

    `arguments` gives what identifies a call. `returns` is the dataclass that `fn` may give instead
    of text.
    """
    agent, marked = progress.agent, definition_of(fn) is not None
    records_itself = marked or isinstance(getattr(fn, "__self__", fn), Workspace)

    async def call(*args: Any) -> Any:
        return await maybe_await(fn(*args))

    async def call_and_record(*args: Any) -> Any:
        async def body() -> Any:
            result = await call(*args)
            return asdict(result) if returns and isinstance(result, returns) else storable(result)

        data = await record_tool_call(name, progress.options.unmarked, body, arguments(*args))
        typed = returns and isinstance(data, dict)
        return TypeAdapter(returns).validate_python(data) if typed else data

    async def invoke(*args: Any) -> Any:
        try:
            with outlast.scope(agent):
                return without_surrogates(
                    await (call if records_itself else call_and_record)(*args)
                )
        except Exception as error:
            if (words := error_for_model(error)) is None:
                raise
            return ApplyPatchResult("failed", words) if returns is ApplyPatchResult else words

    return invoke


def _recorded_rule(setting: Any, progress: Progress) -> Any:
    """A `needs_approval` hook that applies `setting`, and records its answer."""

    async def needs_approval(context: Any, action: Any, call_id: str) -> bool:
        place = f"{progress.turn} {call_id}"
        if setting is False and not has_recorded_rule(place):
            return False
        rule = partial(evaluate_needs_approval_setting, setting, context, action, call_id)
        return await must_ask(place, rule)

    return needs_approval


def _wait_for_approvals(tool: Tool, progress: Progress) -> None:
    """Has a person decide on the tool's approvals, unless the user gave it a hook that does."""
    agent = progress.agent

    async def on_approval(_: object, item: ToolApprovalItem) -> Any:
        raw: Any = item.raw_item
        call = raw if isinstance(raw, dict) else raw.to_dict(mode="json")
        asked = {k: call[k] for k in ("action", "operation", "operations", "input") if k in call}
        return await approval_decision(agent, tool.name, asked)

    async def on_request(request: Any) -> Any:
        call = request.data
        return await approval_decision(
            agent, f"{call.server_label}.{call.name}", {"input": call.arguments}
        )

    if isinstance(tool, ShellTool | ApplyPatchTool | CustomTool):
        tool.needs_approval = _recorded_rule(tool.needs_approval, progress)
        tool.on_approval = tool.on_approval or on_approval
    elif isinstance(tool, HostedMCPTool):
        tool.on_approval_request = tool.on_approval_request or on_request
