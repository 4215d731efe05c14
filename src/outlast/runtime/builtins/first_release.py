"""A task state that release 0.1.0 recorded, as the task saw it then.

The task may have passed that state, or text made from it, to a later call. If replay showed the
fields that have been added since, it would ask for another call, and the run would park.
"""

import functools
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, cast

from pydantic import BaseModel, Field, create_model

from outlast.state.task_state import Effect, Error, NextAttempt, Pending, TaskState


def as_recorded(
    read: Callable[[], Coroutine[Any, Any, TaskState]],
) -> Callable[[], Coroutine[Any, Any, TaskState]]:
    """Hides the new fields from dumps and `repr`, in a state that 0.1.0 recorded."""

    @functools.wraps(read)
    async def read_as_recorded() -> TaskState:
        state = await read()
        if "seq" in state.model_fields_set:
            return state
        return _first_task_state().model_validate(state.model_dump())

    return read_as_recorded


@functools.cache
def _first_task_state() -> type[TaskState]:
    error = _hiding(Error, ["traceback", "location", "call", "checkpoint", "child"])
    retry = _hiding(NextAttempt, [], error=error)
    pending = _hiding(Pending, ["schema", "misfit", "limit"], retry=retry | None)
    effect = _hiding(Effect, ["child"])
    added = [
        "start_at",
        "labels",
        "priority",
        "held_by",
        "seq",
        "generation",
        "sandbox",
        "image",
        "ram",
        "services",
    ]
    parts = {"pending": list[pending], "effects": list[effect], "error": error | None}  # type: ignore[valid-type]
    return cast(type[TaskState], _hiding(TaskState, added, **parts))


def _hiding(model: type[BaseModel], names: Iterable[str], **types: Any) -> Any:
    """A subclass of the same name, with these fields hidden and others given new types."""
    hidden: dict[str, Any] = {name: (Any, Field(exclude=True, repr=False)) for name in names}
    return create_model(model.__name__, __base__=model, **hidden, **types)
