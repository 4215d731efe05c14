"""An `interrupt()` as a question for a person."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langgraph.errors import GraphInterrupt

import outlast
from outlast._text import brief
from outlast.runtime.integration import Frame, current_scope, failed_call_name
from outlast.state.errors import UsageError
from outlast.state.questions import WARNING

log = logging.getLogger("outlast")

_running: dict[tuple[Frame, tuple[str, ...], str], object] = {}
"""The frames, scopes and places in which a graph is running."""


def question_text(value: Any) -> str:
    """The words in which a person is shown an interrupt's value."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, sort_keys=True, default=str)


@contextmanager
def without_overlap(frame: Frame, place: str = "") -> Iterator[None]:
    """Refuses a second graph in the same frame, scope and place while this one runs.

    Two graphs may be alike, and begin in another order on a replay.
    """
    where, mine = (frame, current_scope(), place), object()
    if _running.setdefault(where, mine) is not mine:
        raise UsageError(
            "Two graphs overlap, so one could be given the other's answers. "
            "Put each in its own `with outlast.scope(name)`."
        )
    try:
        yield
    finally:
        del _running[where]


def refuse_if_inside_call(error: GraphInterrupt) -> None:
    """Raises `UsageError` if the interrupt has come out of a step or an effect."""
    if name := failed_call_name(error):
        raise UsageError(
            f"interrupt() was called inside {name}, which records it as a failure. "
            "Call it from the node itself, or use outlast.approval."
        )


def warn_of_rewording(node: str, asked: str | None, now: str) -> None:
    """Warns if a person was `asked` something other than what the node says `now`."""
    if asked is None or asked == now:
        return
    warning = (
        f"The node {node} asked {brief(asked, 200)!r}, and gives the answer to "
        f"{brief(now, 200)!r}. What comes before interrupt() runs again, so work the "
        "question out in an earlier node, or in an @outlast.step."
    )
    log.warning("%s", warning)
    outlast.emit(WARNING, warning)
