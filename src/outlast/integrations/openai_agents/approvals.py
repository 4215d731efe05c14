"""The SDK's pauses for a person, as waits."""

from collections.abc import Mapping
from typing import Any

import outlast
from outlast.integrations.tools import DENIED, question, words_for
from outlast.state.errors import Interrupted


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
