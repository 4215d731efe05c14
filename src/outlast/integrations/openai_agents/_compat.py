"""What this integration needs from the private and unexported parts of the OpenAI Agents SDK.

`tests/integrations/openai_agents/test_compat.py` checks each of them against the installed version.
"""

import copy
from typing import Any

from agents import FunctionTool, Model, ModelBehaviorError
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner
from agents.tool import (
    _DEFAULT_FAILURE_HANDLED_ATTR,
    ToolOriginType,
    default_tool_timeout_error_message,
    get_function_tool_origin,
    invoke_function_tool,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval, evaluate_needs_approval_setting

__all__ = [
    "AgentRunner",
    "call_tool",
    "complaint_about",
    "decorated_function",
    "default_tool_timeout_error_message",
    "evaluate_needs_approval_setting",
    "failure_message",
    "get_default_agent_runner",
    "handles_failures",
    "is_agent",
    "model_hooks",
    "needs_approval",
    "raising_copy",
    "refused_arguments",
    "set_default_agent_runner",
    "skip_output_schema",
]


def decorated_function(tool: FunctionTool) -> object | None:
    """The function that `@function_tool` made the tool from. A tool built by hand has none."""
    return getattr(tool, "__wrapped__", None)


def is_agent(tool: FunctionTool) -> bool:
    """Whether the tool was made by `Agent.as_tool`."""
    origin = get_function_tool_origin(tool)
    return origin is not None and origin.type is ToolOriginType.AGENT_AS_TOOL


def raising_copy(tool: FunctionTool) -> FunctionTool:
    """A copy of the tool that raises. `@function_tool` turns errors and cancels into results."""
    duplicate = set_function_tool_failure_error_function(copy.copy(tool), None)
    duplicate.timeout_behavior = "raise_exception"
    return duplicate


async def call_tool(tool: FunctionTool, context: ToolContext[Any], arguments: str) -> Any:
    """Calls the tool as the SDK's runner does, under the tool's timeout."""
    return await invoke_function_tool(function_tool=tool, context=context, arguments=arguments)


async def needs_approval(tool: FunctionTool, context: ToolContext[Any]) -> bool:
    """Applies the tool's `needs_approval` setting to one call."""
    arguments, id = context.tool_arguments, context.tool_call_id
    return (await evaluate_function_tool_approval(tool, context, arguments, id)).outcome != "invoke"


def complaint_about(tool: FunctionTool, arguments: str) -> str | None:
    """Why the SDK would refuse these arguments, if it would. The function does not run."""
    prepare = getattr(tool.on_invoke_tool, "prepare_arguments", None)
    try:
        if prepared := prepare and prepare(arguments, tool.name):
            prepared.owner(arguments, tool.name)  # The first look hides what is wrong.
    except ModelBehaviorError as error:
        return error.message
    return None


def refused_arguments(tool: FunctionTool, error: ModelBehaviorError) -> bool:
    """Whether the SDK raised this error for the model's arguments, before the function ran."""
    return error.message.startswith(f"Invalid JSON input for tool {tool.name}")


def handles_failures(tool: FunctionTool) -> bool:
    """Whether the SDK would turn the tool's errors into results. Not for a tool built by hand."""
    return hasattr(tool.on_invoke_tool, "__agents_bind_function_tool__")


async def failure_message(tool: FunctionTool, context: ToolContext[Any], error: Exception) -> Any:
    """What the tool's `failure_error_function` makes of an error, or None if it has none."""
    return await maybe_invoke_function_tool_failure_error_function(
        function_tool=tool, context=context, error=error
    )


def skip_output_schema(context: ToolContext[Any]) -> None:
    """Marks a call's result as an error message, which need not fit the tool's output schema."""
    setattr(context, _DEFAULT_FAILURE_HANDLED_ATTR, True)


def model_hooks(model: Model) -> dict[str, Any]:
    """A model's optional methods by name. A wrapper's inherited defaults would hide them."""
    names = (name for name in vars(Model) if not name.startswith(("__", "_abc")))
    return {name: getattr(model, name) for name in names if name not in Model.__abstractmethods__}
