"""What this integration needs from the private and unexported parts of the OpenAI Agents SDK.

`tests/integrations/openai_agents/test_compat.py` checks each of them against the installed version.
"""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from agents import FunctionTool, Model, ModelBehaviorError, Usage
from agents.models._retry_runtime import provider_managed_retries_disabled
from agents.models.fake_id import FAKE_RESPONSES_ID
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
from openai import AsyncOpenAI

__all__ = [
    "FAKE_RESPONSES_ID",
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
    "no_client_retries",
    "raising_copy",
    "refused_arguments",
    "set_default_agent_runner",
    "skip_output_schema",
    "usage_before",
    "with_chat_hook",
    "with_client",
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


def no_client_retries() -> AbstractContextManager[None]:
    """A block in which the SDK's models keep their clients from repeating a request."""
    return provider_managed_retries_disabled(True)


def usage_before(error: ModelBehaviorError) -> Usage:
    """What a reply used before the SDK gave up on it."""
    return error._terminal_usage or Usage()


def with_client(model: Any, change: Callable[[AsyncOpenAI], AsyncOpenAI]) -> Model:
    """A copy of one of the SDK's models for OpenAI, with a changed client. A stand-in is kept."""
    duplicate: Any = copy.copy(model)
    if isinstance(client := model._get_client(), AsyncOpenAI):
        changed = change(client)
        duplicate._get_client = lambda: changed
    return duplicate  # type: ignore[no-any-return]


def with_chat_hook(model: Model, hook: Callable[[Any], Any]) -> Model:
    """A copy of a LiteLLM or any-llm model whose completions and streams pass through `hook`."""
    name = "_fetch_chat_response" if hasattr(model, "_fetch_chat_response") else "_fetch_response"

    async def fetch(*args: Any, **kwargs: Any) -> Any:
        answer = await getattr(model, name)(*args, **kwargs)
        return (answer[0], hook(answer[1])) if isinstance(answer, tuple) else hook(answer)

    duplicate = copy.copy(model)
    setattr(duplicate, name, fetch)
    return duplicate
