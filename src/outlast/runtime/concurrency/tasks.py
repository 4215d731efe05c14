"""Takes out of asyncio the order that differs from process to process.

`asyncio.wait` and `asyncio.as_completed` pass through sets, which order objects by their place in
memory. A task of a run has a hash that every replay repeats, which cures the sets of tasks. A set
of coroutines has no cure, so the tasks that `as_completed` starts are known by their arguments.
"""

import asyncio
import inspect
import itertools
import sys
from collections.abc import Coroutine
from types import FrameType
from typing import Any

from outlast.state.data import by_inference, ordered, pack, plain
from outlast.state.errors import BadValue


class OrderedTask(asyncio.Task[Any]):
    def __init__(self, coroutine: Any, identity: int, **options: Any) -> None:
        self._identity = identity
        self.children = itertools.count()
        super().__init__(coroutine, **options)

    def __hash__(self) -> int:
        return self._identity


def is_inside_as_completed(caller: FrameType | None) -> bool:
    """Whether this frame, which is creating a task, does so for `asyncio.as_completed`."""
    while caller and caller.f_globals is vars(sys.modules["asyncio.tasks"]):
        if caller.f_code.co_qualname.startswith(("as_completed", "_AsCompletedIterator")):
            return True
        caller = caller.f_back
    return False


def arguments_of(coroutine: Coroutine[Any, Any, Any]) -> tuple[bytes, tuple[int, ...]]:
    """What a coroutine that has not started was given: its data, and the IDs of other objects."""
    objects: list[int] = []

    def describe(value: Any) -> Any:
        if inspect.iscoroutine(value) and value.cr_frame:
            given = value.cr_frame.f_locals.items()
            return [value.__qualname__, {name: describe(item) for name, item in given}]
        try:
            return plain(value, convert)
        except (BadValue, RecursionError):
            return by_identity(value)

    def convert(value: Any) -> Any:
        try:
            return describe(value) if inspect.iscoroutine(value) else by_inference(value)
        except (BadValue, ValueError, TypeError):
            return by_identity(value)

    def by_identity(value: Any) -> str:
        objects.append(id(value))
        return type(value).__name__

    return pack(ordered(describe(coroutine))), tuple(objects)
