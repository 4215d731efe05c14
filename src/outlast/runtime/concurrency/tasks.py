"""Makes the order of a run's asyncio tasks the same in every process.

`asyncio.wait` and `asyncio.as_completed` pass through sets, which order objects by their place in
memory. A task of a run has a hash that every replay repeats, which cures the sets of tasks. A set
of coroutines has no cure, so the tasks that `as_completed` starts are known by their variables.
"""

import asyncio
import dataclasses
import inspect
import itertools
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import FrameType
from typing import Any, NamedTuple
from uuid import UUID

from blake3 import blake3

from outlast.state.data import EXACT_SCALARS, is_model, pack

MAX_DEPTH = 8
_KNOWN_BY_TEXT = (str, int, float, Enum, PurePath, UUID, Decimal, date, time, timedelta)
_IO_MODULES = (
    "asyncio.base_events", "asyncio.selector_events", "asyncio.streams", "asyncio.subprocess",
    "aiohttp", "httpcore", "httpx",
)  # fmt: skip
"""Prefixes of the modules in which a task waits only for a socket or a process."""


class OrderedTask(asyncio.Task[Any]):
    def __init__(self, coroutine: Any, identity: int, **options: Any) -> None:
        self._identity = identity
        self.children = itertools.count()
        super().__init__(coroutine, **options)

    def __hash__(self) -> int:
        return self._identity


def is_in_io(task: asyncio.Task[Any]) -> bool:
    """Whether a task is known to be waiting for a socket or a process."""
    awaited: Any = task.get_coro()
    while frame := getattr(awaited, "cr_frame", None):
        if frame.f_globals.get("__name__", "").startswith(_IO_MODULES):
            return True
        awaited = awaited.cr_await
    return False


def as_completed_frame(caller: FrameType | None) -> FrameType | None:
    """The call of `asyncio.as_completed` for which this Python frame creates a task, if any."""
    while caller and caller.f_globals.get("__name__") == "asyncio.tasks":
        if caller.f_code.co_qualname in ("as_completed", "_AsCompletedIterator.__init__"):
            return caller
        caller = caller.f_back
    return None


def variables_of(coroutine: Any, prefix: str = "") -> dict[str, Any]:
    """The name, arguments and closure of a coroutine that has not started, and of those in it."""
    variables = {prefix: getattr(coroutine, "__qualname__", None)}
    frame = getattr(coroutine, "cr_frame", None)
    for name, value in frame.f_locals.items() if frame else ():
        if inspect.iscoroutine(value):
            variables |= variables_of(value, f"{prefix}{name}.")
        else:
            variables[prefix + name] = value
    return variables


class Identity(NamedTuple):
    data: bytes
    """A digest of what every process sees alike."""
    objects: int = 0
    """A hash of the IDs of whatever may hold more than that."""


def tell_apart(siblings: Sequence[dict[str, Any]]) -> list[tuple[bytes, bool]]:
    """For the variables of each coroutine: a digest, and whether another one may share that.

    What all of them have in common is left out, since it is often large, or new on each replay.
    """
    seen: dict[int, tuple[Any, Identity]] = {}
    parts: list[list[Identity]] = [[] for _ in siblings]
    for name in sorted({name for variables in siblings for name in variables}):
        values = [variables.get(name) for variables in siblings]
        if any(value is not values[0] for value in values):
            column = [_identity(value, seen, MAX_DEPTH) for value in values]
            if len({identity.data for identity in column}) == 1:
                column = [identity._replace(data=b"") for identity in column]
            for part, identity in zip(parts, column, strict=True):
                part.append(identity)
    identities = [_combined(part) for part in parts]
    objects_by_data = defaultdict(set)
    for data, objects in identities:
        objects_by_data[data].add(objects)
    return [(data, len(objects_by_data[data]) > 1) for data, _ in identities]


def _identity(value: Any, seen: dict[int, tuple[Any, Identity]], depth: int) -> Identity:
    if type(value) in EXACT_SCALARS or isinstance(value, _KNOWN_BY_TEXT):
        return Identity(_digest(pack(value if type(value) in EXACT_SCALARS else str(value))))
    if id(value) not in seen:
        seen[id(value)] = value, Identity(_digest(type(value).__name__.encode()), id(value))
        if depth and (items := _contents(value)) is not None:
            inner = [_identity(item, seen, depth - 1) for item in items]
            data, objects = _combined(
                sorted(inner) if isinstance(value, set | frozenset) else inner
            )
            # A model may have private fields too.
            seen[id(value)] = value, Identity(data, id(value) if is_model(value) else objects)
    return seen[id(value)][1]


def _contents(value: Any) -> list[Any] | None:
    if isinstance(value, list | tuple | set | frozenset):
        return [*value]
    if isinstance(value, dict):
        return [*value, *value.values()]
    if dataclasses.is_dataclass(type(value)):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return [*vars(value).values()] if is_model(value) else None


def _combined(parts: Sequence[Identity]) -> Identity:
    data = _digest(b"".join(part.data for part in parts))
    return Identity(data, hash(tuple(part.objects for part in parts)))


def _digest(data: bytes) -> bytes:
    return blake3(data).digest(8)
