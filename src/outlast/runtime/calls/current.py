"""Finds the frame that the calling code is in, which leads to its run.

The decorators reach the runtime only through that frame, so they need not import it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from outlast.runtime.concurrency.event_loop import current_activity
from outlast.state.errors import UsageError

if TYPE_CHECKING:
    from outlast.runtime.execution.execution import Frame

current_frame = cast("Callable[[], Frame | None]", current_activity.get)
"""Returns the frame of the task or the call whose code is running, or None outside a run."""


def in_run() -> bool:
    return current_frame() is not None


def required_frame(what: str) -> Frame:
    if frame := current_frame():
        return frame
    raise UsageError(f"{what} works only inside a run. Start the task with outlast.run(...).")
