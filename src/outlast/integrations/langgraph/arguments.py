"""Reads a LangChain tool's parameters, and checks a call's arguments without running the tool."""

from collections.abc import Container
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolCall
from langchain_core.tools import BaseTool
from langchain_core.utils.pydantic import get_fields
from pydantic import ValidationError

from outlast.integrations._common.tools import describe_invalid_arguments
from outlast.integrations.langgraph._compat import validate_arguments
from outlast.runtime.integration import Definition


def obstacle_to(request: ToolCallRequest, extra_tools: Container[str]) -> str | None:
    """Why a call cannot be made, if it cannot. Middleware may yet supply one of `extra_tools`."""
    call = request.tool_call
    if request.tool is None:
        return None if call["name"] in extra_tools else f"There is no tool {call['name']}."
    return complaint_about_sent(request.tool, call)


def complaint_about_sent(tool: BaseTool, call: ToolCall) -> str | None:
    """What is wrong with the model's own arguments, before LangChain adds those that it injects."""
    try:
        validate_arguments(tool, call)
    except ValidationError as error:
        offered = _offered(tool)
        if any(problem["loc"][:1] and problem["loc"][0] in offered for problem in error.errors()):
            return describe_invalid_arguments(error)
    except (TypeError, LookupError, AttributeError):
        pass  # A validator of the tool's has missed an injected value.
    return None


def complaint_about(tool: BaseTool, call: ToolCall) -> str | None:
    """What is wrong with a call's arguments, if anything.

    A `ValidationError` alone does not show that, since the tool's body may raise one too.
    """
    try:
        validate_arguments(tool, call)
    except ValidationError as error:
        return describe_invalid_arguments(error)
    return None


def schema_of(tool: BaseTool) -> dict[str, Any]:
    schema = tool.tool_call_schema
    return schema if isinstance(schema, dict) else {"properties": tool.args}


def injected_in_match(tool: BaseTool, definition: Definition | None) -> set[str]:
    """The parameters in a tool's `match` that LangChain supplies, and the model does not."""
    if not (definition and definition.match):
        return set()
    return set(definition.match) - _offered(tool)


def _offered(tool: BaseTool) -> set[str]:
    """The parameters that the model is shown."""
    schema = tool.tool_call_schema
    return set(schema.get("properties", {}) if isinstance(schema, dict) else get_fields(schema))
