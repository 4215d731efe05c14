"""Refuses a checkpointer that would give a replay what an earlier execution has written.

A replay gives the graph its input again. `Saver` then starts from the thread as the run first saw
it. Any other checkpointer that has kept the thread adds that input to it a second time.
"""

import weakref
from weakref import WeakKeyDictionary

from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

from outlast.integrations.langgraph.saver import Saver
from outlast.runtime.integration import (
    Frame,
    enclosing_frames,
    in_effect,
    read_history,
    required_frame,
)
from outlast.state.errors import UsageError

_CURE = (
    "so a replay would add the graph's input to the thread a second time. "
    "Use checkpointer=outlast.integrations.langgraph.Saver(), then resume the run."
)

_users: WeakKeyDictionary[object, dict[tuple[str, int, str], weakref.ref[Frame]]]
_users = WeakKeyDictionary()
"""For each `InMemorySaver`: by run, generation and thread, the task's frame that used it first."""


def check_checkpointer(checkpointer: object, config: RunnableConfig | None) -> None:
    """Raises `UsageError` if a graph in the current run cannot be replayed on this checkpointer."""
    if not isinstance(checkpointer, BaseCheckpointSaver) or isinstance(checkpointer, Saver):
        return
    frame, name = required_frame("A graph"), type(checkpointer).__name__
    if in_effect(frame):  # An effect is not replayed.
        return
    if not isinstance(checkpointer, InMemorySaver):
        raise UsageError(f"{name} keeps its threads outside the run, {_CURE}")
    thread = str(ensure_config(config)["configurable"].get("thread_id"))
    use = read_history(lambda history: (history.uid, history.epoch, thread))
    task = enclosing_frames(frame)[-1]
    if _users.setdefault(checkpointer, {}).setdefault(use, weakref.ref(task))() is not task:
        raise UsageError(
            f"This {name} was made outside the task, and has kept the thread {thread!r} from "
            f"before the run was resumed, {_CURE}"
        )


def require_checkpointer(checkpointer: object) -> None:
    """Raises `UsageError` if a graph that has stopped at an interrupt could not go on."""
    if not checkpointer:
        raise UsageError(
            "A graph needs a checkpointer to go on after interrupt(). "
            "Compile it with outlast.integrations.langgraph.Saver()."
        )
