"""Notices what nodes change in the state without returning it, as in `state["items"].append(x)`.

LangGraph hands a node the state's own objects, so later nodes and the graph's result see such a
change. A replay does not run the node, so it must make the change itself. Nodes that run together
share those objects, so the changes of a whole step go in the record of the last one to finish.
"""

import threading
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from langgraph.channels import LastValue

from outlast.integrations.langgraph import _compat, writes
from outlast.integrations.langgraph._compat import GraphLoop, NodeTask, Write
from outlast.state.data import is_model

_STEP = "__outlast_step"
_lock = threading.Lock()


@dataclass
class _Step:
    number: int
    before: dict[str, bytes] | None = None
    """The fingerprint of each channel, from before any node ran. A replayed step needs none."""
    finished: set[str] = field(default_factory=set)


def _step_of(loop: GraphLoop) -> _Step:
    step: _Step | None = vars(loop).get(_STEP)
    if step is None or step.number != loop.step:
        step = vars(loop)[_STEP] = _Step(loop.step)
    return step


def watch(loop: GraphLoop) -> None:
    """Notes the state as it is before a node runs."""
    with _lock:
        if (step := _step_of(loop)).before is None:
            step.before = {name: writes.fingerprint(v) for name, v in _mutable(loop).items()}


def note_finished(loop: GraphLoop, task: NodeTask) -> bool:
    """Returns whether this task is the last of its step to finish."""
    with _lock:
        finished = _step_of(loop).finished
        finished.add(task.id)
        return all(other.id in finished or other.writes for other in [*loop.tasks.values()])


def changed(loop: GraphLoop, output: list[Write]) -> dict[str, Any]:
    """The values that this step has changed in place, but for those that `output` replaces."""
    before = _step_of(loop).before or {}
    replaced = {name for name, _ in output if isinstance(loop.specs.get(name), LastValue)}
    return {
        name: value
        for name, value in _mutable(loop).items()
        if name in before and name not in replaced and writes.fingerprint(value) != before[name]
    }


def repeat(loop: GraphLoop, channel: str, value: Any) -> None:
    """Changes a channel's object in place, so that it equals `value`."""
    held: Any = _mutable(loop).get(channel)
    if held.__class__ != value.__class__:  # New code has changed the schema of the state.
        return
    if is_model(held):
        for name, part in writes.fields_of(value).items():
            object.__setattr__(held, name, part)
    elif isinstance(held, list | deque):
        held.clear()
        held.extend(value)
    elif isinstance(held, dict | set):
        held.clear()
        held.update(value)


def _mutable(loop: GraphLoop) -> dict[str, Any]:
    return {
        name: value
        for name, value in _compat.tracked_state(loop).items()
        if isinstance(value, list | deque | dict | set) or is_model(value)
    }
