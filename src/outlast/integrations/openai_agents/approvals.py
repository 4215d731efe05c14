"""The SDK's pauses for a person, as waits."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import outlast
from outlast.integrations._common.interruptions import again_if_interrupted
from outlast.integrations._common.tools import DENIED, question, words_for
from outlast.runtime.integration import next_is_recorded, query
from outlast.state.errors import Interrupted


async def must_ask(place: str, rule: Callable[[], Awaitable[bool]]) -> bool:
    """On the record, or a replay under another rule would carry out a call that was denied."""

    @query
    async def needs_approval() -> bool:
        return await rule()

    with outlast.scope(place):
        return await again_if_interrupted(needs_approval)


def had_a_rule(place: str) -> bool:
    with outlast.scope(place):
        return next_is_recorded("outlast.needs_approval")


async def refusal(agent: str, tool: str, arguments: Mapping[str, Any]) -> str | None:
    """Waits for a person. Gives what the model is told, unless the call is allowed."""
    try:
        with outlast.scope(agent):
            return None if await outlast.approval(question(tool, arguments)) else DENIED
    except (Interrupted, outlast.NotDone) as error:
        return words_for(error)


async def decision(agent: str, tool: str, arguments: Mapping[str, Any]) -> Any:
    """The same, as an `on_approval` hook's answer."""
    reason = await refusal(agent, tool, arguments)
    return {"approve": False, "reason": reason} if reason else {"approve": True}
