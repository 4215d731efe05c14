"""Asks a person to approve a tool call, but only a call that can be made.

The runtime relies on that. It parks a run whose replay no longer asks for an approval that is
open or granted.
"""

from collections.abc import Mapping
from typing import Any

import outlast
from outlast.integrations._common.tools import DENIED, error_for_model
from outlast.runtime.integration import approval_is_over
from outlast.state.errors import Interrupted
from outlast.state.questions import approval_question


async def ask_approval(
    tool: str, arguments: Mapping[str, Any], obstacle: str | None = None
) -> str | None:
    """Waits for a person. Returns None if they grant the call, or else what the model is told.

    `obstacle` says why the call cannot be made, if it cannot.
    """
    question = approval_question(tool, arguments)
    if obstacle and not approval_is_over(question):
        return obstacle
    try:
        return None if await outlast.approval(question) else DENIED
    except (Interrupted, outlast.NotDone) as error:
        return error_for_model(error)
