"""Tells whether a value has been changed in place, without serialising it."""

from collections.abc import Collection
from itertools import chain
from operator import is_
from typing import Any

from langchain_core.messages import BaseMessage

from outlast.state.data import EXACT_SCALARS


class Watch:
    """Remembers each object in a value. Those that cannot change are compared by identity, which
    takes no longer for a long text and, unlike `==`, tells 1 from True.
    """

    __slots__ = ("_messages", "_objects", "_sizes", "_sure", "_views", "value")

    def __init__(self, value: Any) -> None:
        self.value, self._sure = value, True
        self._messages: list[tuple[BaseMessage, object, object]] = []
        self._views: list[Collection[Any]] = []
        self._objects: list[Any] = []
        self._sizes: list[int] = []
        self._enter(value)

    def unchanged(self) -> bool:
        for message, fields, extra in self._messages:
            if message.__dict__ is not fields or message.__pydantic_extra__ is not extra:
                return False
        return (
            self._sure
            and list(map(len, self._views)) == self._sizes
            # In a list first, since another thread may resize a dict between two comparisons.
            and all(map(is_, list(chain.from_iterable(self._views)), self._objects))
        )

    def _enter(self, value: Any) -> None:
        kind = type(value)
        if kind is dict:
            self._see(value)
            if value:
                self._see(value.values())
        elif kind is list or kind is tuple:
            self._see(value)
        elif isinstance(value, BaseMessage) and not value.__pydantic_private__:
            fields, extra = value.__dict__, value.__pydantic_extra__
            self._messages.append((value, fields, extra))
            self._enter(fields)
            self._enter(extra)
        elif kind not in EXACT_SCALARS:
            self._sure = False

    def _see(self, view: Collection[Any]) -> None:
        objects = list(view)
        self._views.append(view)
        self._sizes.append(len(objects))
        self._objects += objects
        for item in objects:
            if type(item) not in EXACT_SCALARS:
                self._enter(item)
