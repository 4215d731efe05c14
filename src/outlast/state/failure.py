"""Exceptions as plain data. Rebuilding one imports nothing, and calls no `__init__`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path, PosixPath
from types import MemberDescriptorType
from typing import Any, TypeVar, cast
from uuid import UUID

from pydantic import ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from outlast.state.codec import codec_for
from outlast.state.data import by_inference, pack, plain
from outlast.state.entries import ErrorSummary
from outlast.state.errors import BadValue

MAX_PART_BYTES = 1024 * 1024
"""Larger arguments and attributes are left out, so that any failure can be stored."""
MAX_SUMMARY_LENGTH = 4000

FailureData = dict[str, Any]
T = TypeVar("T")

_SIMPLE = {cls.__name__: cls for cls in (Decimal, UUID, PosixPath, datetime, date, timedelta)}


def describe(error: BaseException) -> FailureData:
    """An exception as plain data, from which `rebuild` makes one like it."""
    classes = [cls for cls in type(error).__mro__ if issubclass(cls, Exception)]
    failure: FailureData = {
        "type": type(error).__name__,
        "message": _message(error)[:MAX_PART_BYTES],
        "classes": [_full_name(cls) for cls in classes],
        "args": [_data_or(arg, f"<{type(arg).__name__}>") for arg in error.args],
        "attributes": {
            name: data
            for name, value in _attributes(error)
            if (data := _data_or(value, ...)) is not ...
        },
    }
    if typed := {name: form for name, value in _attributes(error) if (form := _typed(value))}:
        failure["typed"] = typed
    if isinstance(error, ExceptionGroup):
        failure["group"] = [error.message, [describe(member) for member in error.exceptions]]
    if isinstance(error, ValidationError):
        lines = [
            [e["type"], e["msg"], e["loc"], _data_or(e["input"], None)] for e in error.errors()
        ]
        failure["validation"] = [error.title, plain(lines)]
    return failure


def summary(error: BaseException) -> ErrorSummary:
    return ErrorSummary(type(error).__name__, _message(error)[:MAX_SUMMARY_LENGTH])


def rebuild(failure: FailureData) -> Exception:
    """An instance of the nearest of the failure's classes that is already loaded."""
    if "validation" in failure:
        return _validation_error(*failure["validation"])
    loaded = _loaded_classes(Exception)
    for name in failure["classes"]:
        with suppress(KeyError, TypeError):
            error = _instance(loaded[name], failure)
            if type(error).__name__ == failure["type"] and _message(error) == failure["message"]:
                return error
            return _instance(_stand_in(loaded[name], failure), failure)
    return _instance(_stand_in(Exception, failure), failure)


def _instance(cls: type[Exception], failure: FailureData) -> Exception:
    builtin: Any = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    if "group" in failure and issubclass(cls, ExceptionGroup):
        message, members = failure["group"]
        group = ExceptionGroup.__new__(cls, message, [rebuild(member) for member in members])
        return cast(Exception, group)
    error: Exception = builtin.__new__(cls)
    error.args = tuple(failure["args"])
    slots = dict(_slots(cls))
    for name, value in (failure["attributes"] | dict(_untyped(failure.get("typed", {})))).items():
        if name in slots:
            with suppress(AttributeError, TypeError):
                slots[name].__set__(error, value)
        else:
            vars(error)[name] = value
    return error


def _stand_in(base: type[Exception], failure: FailureData) -> type[Exception]:
    """A subclass with the name and message that `base` cannot give from data alone."""
    members = {"__str__": lambda _: failure["message"], "__module__": __name__}
    return type(failure["type"], (base,), members)


def _validation_error(title: str, lines: list[list[Any]]) -> ValidationError:
    # This class can be neither subclassed nor made empty, and tasks often catch it.
    details = [
        InitErrorDetails(type=PydanticCustomError(kind, message), loc=tuple(where), input=given)
        for kind, message, where, given in lines
    ]
    return ValidationError.from_exception_data(title, details)


def _typed(value: Any) -> list[Any] | None:
    if isinstance(value, Enum):
        return [_full_name(type(value)), value.name]
    name = type(value).__name__
    return [name, by_inference(value)] if _SIMPLE.get(name) is type(value) else None


def _untyped(typed: dict[str, list[Any]]) -> Iterator[tuple[str, Any]]:
    for attribute, (name, data) in typed.items():
        if name in _SIMPLE:
            yield attribute, codec_for(_SIMPLE[name]).decode(data)
        elif (enum := _loaded_classes(Enum).get(name)) and data in enum.__members__:
            yield attribute, enum[data]


def _loaded_classes(base: type[T]) -> dict[str, type[T]]:
    classes = [base]
    for cls in classes:
        classes.extend(cls.__subclasses__())
    return {_full_name(cls): cls for cls in classes}


def _full_name(cls: type) -> str:
    return f"{module_name(cls.__module__)}:{cls.__qualname__}"


def module_name(module: str) -> str:
    """A module's stable name: a file is `__main__` under `python`, but not under `outlast run`."""
    if module == "__main__":
        return Path(getattr(sys.modules[module], "__file__", module)).stem
    return module


def _slots(cls: type) -> Iterator[tuple[str, MemberDescriptorType]]:
    for base in cls.__mro__:
        for name, member in vars(base).items():
            if isinstance(member, MemberDescriptorType) and not name.startswith("__"):
                yield name, member


def _attributes(error: BaseException) -> Iterator[tuple[str, Any]]:
    for name, _ in _slots(type(error)):
        if (value := getattr(error, name, None)) is not None:
            yield name, value
    for name, value in vars(error).items():
        if name == "__notes__" or not name.startswith("__"):
            yield name, value


def _data_or(value: Any, otherwise: Any) -> Any:
    try:
        data = plain(value)
        return data if len(pack(data)) <= MAX_PART_BYTES else otherwise
    except (BadValue, RecursionError, ValueError):
        return otherwise


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""
