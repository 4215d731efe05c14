"""Gives messages the same IDs on every replay, in a graph whose nodes are not recorded.

LangGraph draws a random ID for each message that has none. A step that is passed the messages would
then never be recognised again, and one that returns them would add them a second time. A recorded
node needs none of this, since its record holds the IDs.
"""

from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

from outlast.integrations.langgraph import _compat
from outlast.integrations.langgraph._compat import GraphLoop, NodeTask
from outlast.integrations.langgraph.places import is_recorded
from outlast.runtime.integration import Frame, current_frame, digest, next_address, read_history

_counts: WeakKeyDictionary[Frame, Counter[bytes]] = WeakKeyDictionary()
"""How many IDs each place in a frame's graphs has been given."""


def for_input(loop: GraphLoop) -> AbstractContextManager[None]:
    """The context in which an invocation is to read its input."""
    frame = current_frame()
    if frame is None or is_recorded(loop, frame):
        return nullcontext()
    return _ids_at(frame, _compat.position_of(loop))


def give_to_output(loop: GraphLoop, task: NodeTask, frame: Frame) -> None:
    """Gives an ID to each message that a finished task wrote without one."""
    with _ids_at(frame, [*_compat.position_of(loop), task.path]):
        _compat.give_message_ids(loop, task)


def _ids_at(frame: Frame, position: list[Any]) -> AbstractContextManager[None]:
    def next_id() -> str:
        # A fork or an import has another ID and `uid` than its original, but the same start.
        run = read_history(lambda history: [history.created.time, history.epoch])
        place = digest([run, next_address("message"), repr(position)])
        counts = _counts.setdefault(frame, Counter())
        counts[place] += 1
        return str(UUID(bytes=digest([place, counts[place]]), version=4))

    return _compat.message_ids_from(next_id)
