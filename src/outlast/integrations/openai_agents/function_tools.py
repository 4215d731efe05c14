"""Function tools, which include MCP servers' tools and agents that are used as tools."""

import json
from collections.abc import Iterable
from functools import partial
from typing import Any

from agents import (
    FunctionTool,
    ModelBehaviorError,
    Tool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
    ToolTimeoutError,
    UserError,
)
from agents.tool_context import ToolContext
from pydantic_core import to_jsonable_python

import outlast
from outlast.integrations._common.surrogates import without_surrogates
from outlast.integrations._common.sync_async import maybe_await
from outlast.integrations._common.tool_requests import tool_request
from outlast.integrations._common.tools import error_for_model, record_tool_call
from outlast.integrations.mcp import mark_for
from outlast.integrations.openai_agents import _compat
from outlast.integrations.openai_agents.approvals import ask_approval, has_recorded_rule, must_ask
from outlast.integrations.openai_agents.mcp_servers import McpToolError
from outlast.integrations.openai_agents.progress import Progress
from outlast.runtime.integration import Definition, definition_of


class BadArguments(ModelBehaviorError, outlast.NotDone):
    """The SDK refused the model's arguments, so the function never ran."""


def recorded_names(tools: Iterable[Tool]) -> dict[str, str]:
    """The name under which each function tool's calls are recorded, by the tool's name."""
    return {
        tool.name: definition.name
        if (definition := _definition_behind(tool))
        else tool.qualified_name
        for tool in tools
        if isinstance(tool, FunctionTool) and not _compat.is_agent(tool)
    }


def _definition_behind(tool: FunctionTool) -> Definition | None:
    return definition_of(_compat.decorated_function(tool) or tool.on_invoke_tool)


def _arguments(text: str) -> dict[str, Any]:
    """A call's arguments by name. Text that is not a JSON object becomes the argument `input`."""
    try:
        arguments = json.loads(text or "{}")
    except ValueError:
        arguments = None
    return arguments if isinstance(arguments, dict) else {"input": text}


class RecordedFunction:
    """Wraps a function tool so that its approvals and its calls are recorded."""

    def __init__(self, tool: FunctionTool, progress: Progress) -> None:
        self._tool, self._progress, self._agent = tool, progress, progress.agent

    def as_tool(self) -> FunctionTool:
        """The tool to give the SDK in place of the original."""
        tool = _compat.raising_copy(self._tool)
        tool.on_invoke_tool, tool.timeout_seconds = self._invoke, None
        if tool.needs_approval is not False:
            # A guardrail holds up only its own call, and comes before the hooks and the timeout.
            asking = ToolInputGuardrail[Any](self._ask, name="approval")
            tool.tool_input_guardrails = [asking, *(tool.tool_input_guardrails or ())]
            tool.needs_approval = False
        return tool

    async def _ask(self, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        if words := await self._refusal(data.context):
            return ToolGuardrailFunctionOutput.reject_content(words)
        return ToolGuardrailFunctionOutput.allow()

    def _place(self, context: ToolContext[Any]) -> str:
        """A name for this call that no other call in the run has."""
        return f"{self._progress.turn} {context.tool_call_id}"

    async def _refusal(self, context: ToolContext[Any]) -> str | None:
        """Waits for a person if the call needs approval. Returns the refusal, if there is one."""
        tool = self._tool
        if await must_ask(self._place(context), partial(_compat.needs_approval, tool, context)):
            text = context.tool_arguments
            obstacle = _compat.complaint_about(tool, text)
            return await ask_approval(self._agent, tool.qualified_name, _arguments(text), obstacle)
        return None

    async def _invoke(self, context: ToolContext[Any], text: str) -> Any:
        rule_is_gone = self._tool.needs_approval is False and has_recorded_rule(
            self._place(context)
        )
        if rule_is_gone and (refused := await self._refusal(context)):
            _compat.skip_output_schema(context)
            return refused
        try:
            with outlast.scope(self._agent):
                return without_surrogates(await self._call(context, text))
        except Exception as error:
            if (words := await self._error_text(context, error)) is None:
                raise
            _compat.skip_output_schema(context)
            return without_surrogates(words)

    async def _call(self, context: ToolContext[Any], text: str) -> Any:
        """Runs an agent in its own scope, a marked tool as it is, and any other under a mark."""
        tool = self._tool
        if _compat.is_agent(tool):
            position = self._progress.positions.get(context.tool_call_id, 0)
            with outlast.scope(f"{tool.qualified_name}#{position + 1}"):
                return await self._body(context, text)
        if definition := _definition_behind(tool):
            # A tool that was built by hand gets the text itself, which nothing has validated.
            by_hand = _compat.decorated_function(tool) is None
            sent, schema = _arguments(text), tool.params_json_schema
            with tool_request(tool.name, sent, schema, None if by_hand else definition):
                return await self._body(context, text)

        async def body() -> Any:
            return storable(await self._body(context, text), tool.output_json_schema is not None)

        mark = mark_for(tool.mcp_annotations, self._progress.options.unmarked)
        return await record_tool_call(tool.qualified_name, mark, body, _arguments(text))

    async def _body(self, context: ToolContext[Any], text: str) -> Any:
        tool = _compat.raising_copy(self._tool)
        try:
            return await _compat.call_tool(tool, context, text)
        except ModelBehaviorError as error:
            # Any other comes from inside the function, which may have done something by then.
            if _compat.refused_arguments(tool, error):
                raise BadArguments(error.message) from None
            raise

    async def _error_text(self, context: ToolContext[Any], error: Exception) -> Any:
        """What the model is told of an error. None ends the agent's run, as the SDK would."""
        if isinstance(error, McpToolError):
            return str(error)
        if not isinstance(error, BadArguments) and (words := error_for_model(error)):
            return words
        if isinstance(error, ToolTimeoutError):
            return await self._timeout_text(context, error)
        cause = error.__cause__ if isinstance(error, UserError) else error
        # A tool that was built by hand has no handler, and outlast's errors are for its author.
        if not _compat.handles_failures(self._tool) or isinstance(cause, outlast.OutlastError):
            return None
        return await _compat.failure_message(self._tool, context, error)

    async def _timeout_text(self, context: ToolContext[Any], error: ToolTimeoutError) -> Any:
        tool = self._tool
        if tool.timeout_behavior == "raise_exception":
            return None
        if tool.timeout_error_function is None:
            seconds = error.timeout_seconds
            return _compat.default_tool_timeout_error_message(
                tool_name=tool.name, timeout_seconds=seconds
            )
        return await maybe_await(tool.timeout_error_function(context, error))


_PARTS = ToolOutputText, ToolOutputImage, ToolOutputFileContent


def storable(value: Any, has_schema: bool = False) -> Any:
    """An unmarked tool's result as data, in a form that reads the same to the model."""
    if has_schema:
        return to_jsonable_python(value, by_alias=True)
    if isinstance(value, _PARTS):
        return value.model_dump(exclude_none=True)
    if isinstance(value, list | tuple) and any(isinstance(item, _PARTS) for item in value):
        return [storable(item) for item in value]
    return value if _is_json(value) else str(value)


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, float, bool)
