"""A tool call that was refused stays refused, whatever tools a later worker has.

A refusal runs no call, so it would leave no record, and a replay with a new tool or a wider
signature would carry out a request that the model had long since given up.
"""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai import ModelResponse, ModelRetry, RunContext, ToolCallPart

import outlast
from outlast.integrations._common.recorded_values import record_value
from outlast.integrations._common.tools import describe_invalid_arguments
from outlast.runtime.integration import has_missed_approval, is_replaying, next_is_recorded

_KEY = "outlast_refused"
_CUT_OFF = (
    "Your reply reached the output limit in the middle of this call, so it was not run. Ask for "
    "less at a time: write a long file in several parts, for example."
)


def refusal_metadata(response: ModelResponse, reasons: dict[int, str]) -> dict[str, Any]:
    """Metadata for a reply whose tool calls at these positions are refused as soon as it comes."""
    metadata = response.metadata or {}
    added = {str(position): reason for position, reason in reasons.items()}
    return {**metadata, _KEY: metadata.get(_KEY, {}) | added}


def with_cut_call_refused(response: ModelResponse) -> ModelResponse:
    """Refuses the call in which a reply reached the output limit, if it did so in one.

    What is left of its arguments may be valid, and yet hold only half of a file.
    """
    last = response.parts[-1] if response.parts else None
    if response.finish_reason != "length" or not isinstance(last, ToolCallPart):
        return response
    metadata = refusal_metadata(response, {len(response.tool_calls) - 1: _CUT_OFF})
    # With the true reason, the framework would give up.
    return replace(response, finish_reason="tool_call", metadata=metadata)


def refusal_text(error: ValidationError | ModelRetry) -> str:
    """A refusal as text, so that the model reads the same the first time as after a replay."""
    return error.message if isinstance(error, ModelRetry) else describe_invalid_arguments(error)


async def record_refusal(ctx: RunContext[Any], reason: str) -> None:
    """Records a refusal of the present tool call that came after its reply was committed."""
    # In a replay the call may have run, or been approved. Only this worker's code refuses it.
    if not (is_replaying() or has_missed_approval()):
        with tool_call_scope(ctx):
            await record_value("refusal", reason)


async def earlier_refusal(ctx: RunContext[Any]) -> str | None:
    """Why the present tool call was refused, if it was."""
    reply, position = reply_and_position(ctx)
    reasons: dict[str, str] = (reply.metadata or {}).get(_KEY, {})
    if reason := reasons.get(str(position)):
        return reason
    with tool_call_scope(ctx):
        return await record_value("refusal", "") if next_is_recorded("outlast.refusal") else None


def tool_call_scope(ctx: RunContext[Any]) -> AbstractContextManager[None]:
    """A scope that belongs to the present tool call alone."""
    # The time is part of the recorded reply. A call's ID alone may come again in another turn.
    reply, position = reply_and_position(ctx)
    return outlast.scope(f"{reply.timestamp.timestamp()} {ctx.run_step} {position}")


def reply_and_position(ctx: RunContext[Any]) -> tuple[ModelResponse, int | str | None]:
    """The reply that asks for the present tool call, and the call's position in it."""
    reply = next(m for m in reversed(ctx.messages) if isinstance(m, ModelResponse))
    ids = [call.tool_call_id for call in reply.tool_calls]
    return reply, ids.index(ctx.tool_call_id) if ctx.tool_call_id in ids else ctx.tool_call_id
