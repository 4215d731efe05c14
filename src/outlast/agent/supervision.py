"""What happens around the agent's calls: progress for people, and tool results for the model."""

from dataclasses import dataclass
from typing import Any

from pydantic_ai import ModelResponse, RunContext, ToolCallPart, ToolDefinition, ToolFailed
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import ModelRequestContext

import outlast
from outlast.agent.text import cut
from outlast.state.errors import OutlastError

_OWN_TOOLS = {"shell", "read_file", "write_file", "edit_file"}
_LONGEST_RESULT = 40_000  # above what those return
_LONGEST_REMARK = 400


@dataclass
class Supervision(AbstractCapability[None]):
    """An added tool can neither end the run with an error, nor flood the context with text."""

    async def after_model_request(
        self,
        ctx: RunContext[None],
        *,
        request_context: ModelRequestContext,
        response: ModelResponse,
    ) -> ModelResponse:
        # The log already shows each tool call, and the last reply is the run's result.
        if response.text and response.tool_calls:
            outlast.emit("says", response.text.strip()[:_LONGEST_REMARK])
        return response

    async def after_tool_execute(
        self,
        ctx: RunContext[None],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        result: Any,
    ) -> Any:
        return cut(result, _LONGEST_RESULT) if isinstance(result, str) else result

    async def on_tool_execute_error(
        self,
        ctx: RunContext[None],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        error: Exception,
    ) -> Any:
        if call.tool_name in _OWN_TOOLS or isinstance(error, OutlastError):
            raise error  # a full disk or a damaged store is not for the model to solve
        raise ToolFailed(cut(f"{type(error).__name__}: {error}", _LONGEST_RESULT)) from error
