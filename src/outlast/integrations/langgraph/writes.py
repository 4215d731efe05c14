"""What a node wrote, as data that a replay turns back into the same values.

LangGraph's serialiser does the work. Corrections bring back what it drops, such as a time's zone.
"""

import dataclasses
import sys
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from enum import Enum
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Send
from pydantic import BaseModel

from outlast.runtime.integration import NOT_DATA, digest
from outlast.state.codec import ANYTHING
from outlast.state.corrections import Corrector
from outlast.state.data import EXACT_SCALARS, by_inference, is_model, pack, plain, unpack
from outlast.state.values import Subject, corrections_for

Stored = list[Any]
"""The serialiser's type and bytes, the module and name of each class that they rebuild, and the
packed corrections, if there are any."""

_TUPLE = "__outlast_tuple__"
_EXACT = (*EXACT_SCALARS, list, dict, Send, BaseMessage)
_SUBJECT = Subject("What a graph's node wrote")
_WRITER = JsonPlusSerializer(allowed_msgpack_modules=None)


def store(value: Any) -> Stored | None:
    """The value as data, or None if that would not bring all of its classes back."""
    with suppress(TypeError, ValueError, RecursionError):
        kinds = [*_kinds_in(value)]
        names = {(cls.__module__, cls.__name__) for cls in kinds if _holds_data(cls)}
        stored = [*_WRITER.dumps_typed(_with_tuples_marked(value)), sorted(names)]
        if can_load(stored) and [*_kinds_in(loaded := load(stored))] == kinds:
            if all(issubclass(cls, _EXACT) for cls in {*kinds}):
                return stored
            corrections = corrections_for(_data_in(value), _data_in(loaded), ANYTHING, _SUBJECT)
            return [*stored, pack(corrections)] if corrections else stored
    return None


def can_load(stored: Stored) -> bool:
    """Whether all of the value's classes are loaded. A name in the store never imports a module."""
    return all(_holds_data(getattr(sys.modules.get(module), n, None)) for module, n in stored[2])


def load(stored: Stored) -> Any:
    """The value that `store` was given. Ask `can_load` first."""
    kind, data, names, *packed = stored
    reader = JsonPlusSerializer(allowed_msgpack_modules=[*map(tuple, names)])
    value = _with_tuples_restored(reader.loads_typed((kind, data)))
    if not packed:
        return value
    corrected = Corrector().correct(_data_in(value), unpack(packed[0]), ANYTHING.allowed)
    if isinstance(value, Send):
        value.arg = corrected
        return value
    return corrected


def _data_in(value: Any) -> Any:
    return value.arg if isinstance(value, Send) else value


def fingerprint(value: Any) -> bytes:
    """A digest of the data in a value, without the IDs that messages are given at random."""
    try:
        return digest(plain(value, _as_data))
    except NOT_DATA:
        return b""


def _as_data(value: Any) -> Any:
    if isinstance(value, BaseMessage):
        return {name: field for name, field in vars(value).items() if name != "id"}
    if isinstance(value, Send):
        return [value.node, value.arg]
    if is_model(value):
        return fields_of(value)
    with suppress(*NOT_DATA):
        return by_inference(value)
    return type(value).__name__


def _holds_data(cls: Any) -> bool:
    return isinstance(cls, type) and (
        dataclasses.is_dataclass(cls)
        or issubclass(cls, BaseModel | Enum)
        or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
    )


def fields_of(model: Any) -> dict[str, Any]:
    """The fields of a pydantic model or a dataclass."""
    if isinstance(model, BaseModel):
        return dict(model)
    return {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}


def _kinds_in(value: Any) -> Iterator[type]:
    """The classes of a value and of all that it holds. A tuple counts as a list."""
    yield list if type(value) is tuple else type(value)
    if isinstance(value, BaseMessage):
        return  # Whatever a provider has attached is kept as a checkpoint keeps it.
    if isinstance(value, Send):
        value = [value.arg]
    elif isinstance(value, set | frozenset):
        yield from sorted({kind for item in value for kind in _kinds_in(item)}, key=repr)
    elif is_model(value):
        value = fields_of(value)
    if isinstance(value, dict):
        value = [*value, *value.values()]
    for item in value if isinstance(value, list | tuple) else ():
        yield from _kinds_in(item)


def _with_tuples_marked(value: Any) -> Any:
    """The serialiser would make lists of them, which a reducer cannot add to a tuple."""
    if type(value) is tuple:
        return {_TUPLE: [*map(_with_tuples_marked, value)]}
    return _with_each_part(value, _with_tuples_marked)


def _with_tuples_restored(value: Any) -> Any:
    if type(value) is dict and _TUPLE in value:
        return tuple(map(_with_tuples_restored, value[_TUPLE]))
    return _with_each_part(value, _with_tuples_restored)


def _with_each_part(value: Any, change: Any) -> Any:
    if type(value) is list:
        return [*map(change, value)]
    if type(value) is dict:
        return {key: change(item) for key, item in value.items()}
    if isinstance(value, Send):
        value = copy(value)
        value.arg = change(value.arg)
    return value
