"""Keeps a report that release 0.1.0 recorded as the task saw it then.

The task may have passed that report, or text made from it, to a later call. If replay showed the
fields that have been added since, it would ask for another call, and the run would park.
"""

from collections.abc import Generator, Iterator
from typing import Any, ClassVar

from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer


class WithAddedFields(BaseModel, defer_build=True):
    """A model that leaves its newer fields out of dumps and `repr`, if it was given none of them.

    They can still be read as attributes. Code that makes a new report passes at least one.
    """

    _added: ClassVar[set[str]]
    """The fields that 0.1.0 did not have."""

    def _hidden(self) -> set[str]:
        return self._added if self._added.isdisjoint(self.model_fields_set) else set()

    # A return annotation would replace the model's JSON Schema.
    @model_serializer(mode="wrap")
    def _dump(self, dump: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        data = dump(self)
        for name in self._hidden():
            data.pop(name, None)
        return data

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        hidden = self._hidden()
        return (field for field in super().__repr_args__() if field[0] not in hidden)

    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        hidden = self._hidden()
        return (field for field in super().__iter__() if field[0] not in hidden)
