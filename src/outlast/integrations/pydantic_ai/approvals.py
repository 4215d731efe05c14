"""A tool call that needs approval waits for a person, as an outlast wait."""

import asyncio
from dataclasses import replace
from typing import Any

from pydantic_ai import (
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    ToolApproved,
    ToolCallPart,
    ToolDenied,
)

import outlast
from outlast.integrations._common.tools import DENIED
from outlast.integrations.pydantic_ai.refusals import tool_call_scope
from outlast.runtime.integration import next_is_recorded, query
from outlast.state.errors import Interrupted
from outlast.state.questions import approval_question

_WITHDRAWN = "This call was interrupted while it waited for approval, so it did not happen."


async def ask_approvals(
    ctx: RunContext[Any], requests: DeferredToolRequests
) -> DeferredToolResults:
    """Asks a person about all of a turn's calls at once, and returns the answers."""
    ids = [call.tool_call_id for call in requests.approvals]
    answers = await asyncio.gather(*(_ask(ctx, call) for call in requests.approvals))
    return DeferredToolResults(approvals=dict(zip(ids, answers, strict=True)))


def was_denied(ctx: RunContext[Any]) -> bool:
    """Whether a denial of the present call is on record.

    A replay must not carry out a denied call, even if its tool no longer needs approval.
    """
    with tool_call_scope(ctx):
        return next_is_recorded("outlast.denial")


async def _ask(ctx: RunContext[Any], call: ToolCallPart) -> ToolApproved | ToolDenied:
    try:
        if await outlast.approval(approval_question(call.tool_name, call.args_as_dict())):
            return ToolApproved()
        answer = ToolDenied(DENIED)
    except Interrupted:
        answer = ToolDenied(_WITHDRAWN)
    tool = ctx.tool_manager.get_tool_def(call.tool_name) if ctx.tool_manager else None
    own = replace(ctx, tool_call_id=call.tool_call_id)
    # A tool that raised `ApprovalRequired` itself has that on record, and raises it in a replay.
    if (tool and tool.kind == "unapproved") or was_denied(own):
        with tool_call_scope(own):
            await denial()
    return answer


@query
async def denial() -> None:
    """Records that a call was denied, as the call `outlast.denial`."""
