"""Turns the SDK's pauses for a person into durable waits."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import outlast
from outlast.integrations._common import approvals
from outlast.integrations._common.interruptions import retry_if_interrupted
from outlast.runtime.integration import next_is_recorded, query


async def must_ask(place: str, rule: Callable[[], Awaitable[bool]]) -> bool:
    """Whether a call needs approval, by `rule`.

    The answer is recorded, or a replay under another rule would carry out a call that was denied.
    """

    @query
    async def needs_approval() -> bool:
        return await rule()

    with outlast.scope(place):
        return await retry_if_interrupted(needs_approval)


def has_recorded_rule(place: str) -> bool:
    """Whether an earlier execution recorded an answer of `must_ask` at this place."""
    with outlast.scope(place):
        return next_is_recorded("outlast.needs_approval")


async def ask_approval(
    agent: str, tool: str, arguments: Mapping[str, Any], obstacle: str | None = None
) -> str | None:
    """Waits for a person. Gives what the model is told, unless the call is allowed."""
    with outlast.scope(agent):
        return await approvals.ask_approval(tool, arguments, obstacle)


async def approval_decision(agent: str, tool: str, arguments: Mapping[str, Any]) -> Any:
    """Waits for a person, and returns their answer as an `on_approval` hook must."""
    reason = await ask_approval(agent, tool, arguments)
    return {"approve": False, "reason": reason} if reason else {"approve": True}
