"""What happens around the agent's calls: progress for people, and tool results for the model."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import (
    ModelResponse,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolFailed,
    ToolReturn,
    ToolReturnPart,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import ModelRequestContext

import outlast
from outlast.agent.text import shorten
from outlast.integrations._common.surrogates import without_surrogates
from outlast.integrations.pydantic_ai.refusals import with_cut_call_refused
from outlast.state.errors import OutlastError

_LONGEST_RESULT = 40_000  # above what the agent's own tools return
_LONGEST_REMARK = 400


@dataclass
class Supervision(AbstractCapability[Any]):
    """Logs the model's remarks, and keeps tools' errors and long results from ending the run."""

    own_tools: Collection[str] = ()

    async def after_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        response: ModelResponse,
    ) -> ModelResponse:
        # The log already shows each tool call, and the last reply is the run's result.
        if response.text and response.tool_calls:
            outlast.emit("says", response.text.strip()[:_LONGEST_REMARK])
        return with_cut_call_refused(response)  # Release 0.1.0 recorded such a reply as it came.

    async def after_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        result: Any,
    ) -> Any:
        return _shortened(without_surrogates(result))

    async def on_tool_execute_error(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        error: Exception,
    ) -> Any:
        if call.tool_name in self.own_tools or isinstance(error, OutlastError):
            raise error  # a full disk or a damaged store is not for the model to solve
        raise ToolFailed(shorten(f"{type(error).__name__}: {error}", _LONGEST_RESULT)) from error


def _shortened(result: Any) -> Any:
    """Leaves out the middle of a tool's result if it is too long for the context."""
    if isinstance(result, ToolReturn):
        value, content = _shortened(result.return_value), _shortened(result.content)
        return replace(result, return_value=value, content=content)
    part = ToolReturnPart("", result)
    if len(text := part.model_response_str()) <= _LONGEST_RESULT:
        return result
    text = shorten(text, _LONGEST_RESULT)
    return [text, *part.files] if part.files else text
