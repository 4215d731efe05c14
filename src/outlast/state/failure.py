"""Exceptions as plain data. Rebuilding one imports nothing, and calls no `__init__`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from types import MemberDescriptorType
from typing import Any, NoReturn, TypeVar, cast

from pydantic import ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from outlast.state import http_messages, values
from outlast.state.class_names import full_name, loaded_subclasses
from outlast.state.codec import ANYTHING, codec_for
from outlast.state.corrections import Corrector, data_of_enum
from outlast.state.credentials import (
    Redactions,
    redacted,
    redactions_in_urls,
    redactions_of_secrets,
)
from outlast.state.data import freeze, from_numpy, is_plain, pack, plain, thaw, without_secrets
from outlast.state.entries import Entry, ErrorSummary
from outlast.state.errors import BadValue
from outlast.state.standard_types import CONTAINERS, SIMPLE, STANDARD_TYPES
from outlast.state.tracebacks import Traceback, carry, traceback_of

MAX_PART_BYTES = 1024 * 1024
"""Larger arguments and attributes are left out, so that any failure can be stored."""
MAX_SUMMARY_LENGTH = 4000
MAX_ARGUMENT_BYTES = 64 * 1024
"""A failed call's larger arguments are left out, since each may hold a whole conversation."""

FailureData = dict[str, Any]
T = TypeVar("T")

_NOT_KEPT = "__not_kept__"
"""The attribute in which a rebuilt exception lists those that the original had, and it lacks."""
_UNSTORABLE = (BadValue, RecursionError, ValueError)
_ODD_MESSAGE = (AttributeError, TypeError, ValueError, RecursionError)
"""What a mock or a half-made request may raise. That must not stop a failure from being stored."""


def describe(error: BaseException) -> FailureData:
    """An exception as plain data with no credentials, from which `rebuild` makes one like it."""
    return cast(FailureData, redacted(_describe(error), _redactions(error)))


def frozen(
    error: BaseException, secrets: Sequence[bytes] = (), arguments: Mapping[str, Any] | None = None
) -> bytes:
    """The value of the entry for a failure: the exception, its traceback and a call's arguments."""
    redactions = _redactions(error, secrets)
    failure = _describe(error)
    if arguments is not None:
        kept = {n: _bounded(data) for n, data in arguments.items() if n not in ("self", "cls")}
        failure["arguments"] = redacted(kept, redactions_in_urls(" ".join(_texts(kept))))
    return freeze(redacted(failure, redactions) | _traceback(error, redactions))


def frozen_traceback(error: BaseException, secrets: Sequence[bytes] = ()) -> bytes:
    """The value of an entry about an error that the task is not given, as when it is retried."""
    return freeze(_traceback(error, _redactions(error, secrets)))


def traceback_in(entry: Entry) -> Traceback | None:
    """The traceback of an entry that has an `error`. Release 0.1.0 stored none."""
    parts = (thaw(entry.value) or {}).get("traceback")
    return Traceback(*parts) if parts else None


def _traceback(error: BaseException, redactions: Redactions) -> FailureData:
    whole = traceback_of(error)
    masked = redacted([*whole], redactions | redactions_in_urls(whole.text))
    return {"traceback": [*Traceback(*masked).bounded()]}


def _bounded(argument: Any) -> Any:
    size = len(pack(argument))
    return argument if size <= MAX_ARGUMENT_BYTES else f"<{size:,} bytes, too large to keep>"


def _texts(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _texts(item)


def _describe(error: BaseException) -> FailureData:
    classes = [cls for cls in type(error).__mro__ if issubclass(cls, Exception)]
    failure: FailureData = {
        "type": type(error).__name__,
        "message": _message(error)[:MAX_PART_BYTES],
        "classes": [full_name(cls) for cls in classes],
        "args": [_data_or(arg, f"<{type(arg).__name__}>") for arg in error.args],
        **_describe_attributes(error),
    }
    if corrections := _corrections(error, failure):
        failure["corrections"] = corrections
    if isinstance(error, ExceptionGroup):
        failure["group"] = [error.message, [_describe(member) for member in error.exceptions]]
    if isinstance(error, ValidationError):
        lines = [
            [e["type"], e["msg"], e["loc"], _data_or(e["input"], None)] for e in error.errors()
        ]
        failure["validation"] = [error.title, plain(lines)]
    return failure


def _describe_attributes(error: BaseException) -> FailureData:
    attributes, http, not_kept = {}, {}, [*vars(error).get(_NOT_KEPT, ())]
    for name, value in _attributes(error):
        if (data := _data_or(value, ...)) is not ...:
            attributes[name] = data
        elif message := _http_message(value):
            http[name] = message
        elif name in vars(error) or not hasattr(_builtin_base(type(error)), name):
            not_kept.append(name)
    rare = {"http": http, "not_kept": not_kept}
    return {"attributes": attributes} | {key: part for key, part in rare.items() if part}


def _http_message(value: Any) -> Any:
    with suppress(*_ODD_MESSAGE):
        return _data_or(http_messages.describe(value), None, limit=2 * MAX_PART_BYTES)
    return None


def _corrections(error: BaseException, failure: FailureData) -> Any:
    """The corrections to the list of the failure's arguments and its attributes."""
    data = [failure["args"], failure["attributes"]]
    args = [
        a if _data_or(a, ...) is not ... else d for a, d in zip(error.args, data[0], strict=True)
    ]
    original = [args, {name: value for name, value in _attributes(error) if name in data[1]}]
    with suppress(*_UNSTORABLE):
        if not is_plain(original):
            subject = values.Subject(f"An argument or attribute of {failure['type']}")
            corrections = values.corrections_for(original, data, ANYTHING, subject)
            return corrections if len(pack(corrections)) <= MAX_PART_BYTES else None
    return None


def _redactions(error: BaseException, secrets: Sequence[bytes] = ()) -> Redactions:
    """The credentials of the requests behind an exception, whose message may quote a cause's."""
    errors, unseen = {id(error): error}, [error]
    found = redactions_of_secrets(secrets)
    while unseen:
        error = unseen.pop()
        for value in error, *error.args, *dict(_attributes(error)).values():
            with suppress(*_ODD_MESSAGE):
                found |= http_messages.redactions_for(value)
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for other in error.__cause__, error.__context__, *members:
            if other is not None and id(other) not in errors:
                errors[id(other)] = other
                unseen.append(other)
    return found


def summary(error: BaseException, secrets: Sequence[bytes] = ()) -> ErrorSummary:
    message = redacted(_message(error)[:MAX_PART_BYTES], _redactions(error, secrets))
    return ErrorSummary(type(error).__name__, message[:MAX_SUMMARY_LENGTH])


def rebuild(failure: FailureData) -> Exception:
    """An instance of the nearest of the failure's classes that is already loaded."""
    error = _rebuild(failure)
    if "traceback" in failure:
        carry(error, Traceback(*failure["traceback"]))
    return error


def _rebuild(failure: FailureData) -> Exception:
    if "validation" in failure:
        return _validation_error(*failure["validation"])
    loaded = _loaded_classes(Exception)
    for name in failure["classes"]:
        with suppress(KeyError, TypeError):
            error = _instance(loaded[name], failure)
            same = type(error).__name__ == failure["type"] and _message(error) == failure["message"]
            if same and _teach_to_explain(type(error), vars(error).get(_NOT_KEPT, ())):
                return error
            return _instance(_stand_in(loaded[name], failure), failure)
    return _instance(_stand_in(Exception, failure), failure)


def _instance(cls: type[Exception], failure: FailureData) -> Exception:
    if "group" in failure and issubclass(cls, ExceptionGroup):
        message, members = failure["group"]
        group = ExceptionGroup.__new__(cls, message, [rebuild(member) for member in members])
        return cast(Exception, group)
    error: Exception = _builtin_base(cls).__new__(cls)
    args, attributes = _arguments_and_attributes(failure)
    error.args = tuple(args)
    slots = dict(_slots(cls))
    for name, value in attributes.items():
        if name in slots:
            with suppress(AttributeError, TypeError):
                slots[name].__set__(error, value)
        else:
            vars(error)[name] = value
    return error


def _builtin_base(cls: type) -> Any:
    return next(base for base in cls.__mro__ if base.__module__ == "builtins")


def _arguments_and_attributes(failure: FailureData) -> tuple[list[Any], dict[str, Any]]:
    data = [failure["args"], dict(failure["attributes"])]
    corrector = Corrector(lambda: reversed(loaded_subclasses(Enum)))
    args, attributes = corrector.correct(data, failure.get("corrections"), ANYTHING.allowed)
    attributes.update(_typed_by_first_release(failure.get("typed", {})))
    not_kept = [*failure.get("not_kept", ())]
    for name, message in failure.get("http", {}).items():
        with suppress(Exception):  # Each client has its own errors for what it will not make.
            attributes[name] = http_messages.rebuild(message)
        if name not in attributes:
            not_kept.append(name)
    return args, attributes | ({_NOT_KEPT: not_kept} if not_kept else {})


def _stand_in(base: type[Exception], failure: FailureData) -> type[Exception]:
    """A subclass with the name, message and explanations that `base` cannot give from data."""
    members: dict[str, Any] = {"__str__": lambda _: failure["message"], "__module__": __name__}
    if not_kept := failure.get("not_kept"):
        # A default on the class would be taken for the value that was lost.
        members |= {name: _Unset(name) for name in not_kept if not name.startswith("__")}
        members["__getattr__"] = _explain_missing
    return type(failure["type"], (base,), members)


class _Unset:
    """Hides a base class's attribute of the same name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, *_: object) -> NoReturn:
        raise AttributeError(self._name)


def _teach_to_explain(cls: type[Exception], not_kept: list[str]) -> bool:
    """Has the class itself explain attributes that were not kept. False if it needs a stand-in.

    A stand-in is the last resort, since `type(error) is cls` would no longer hold. Other instances
    of the class do not change, as Python calls `__getattr__` only for an attribute that is missing.
    """
    if not not_kept:
        return True
    has_default = any(hasattr(cls, name) and name not in dict(_slots(cls)) for name in not_kept)
    if has_default or _own_getattr(cls):
        return False
    try:
        cls.__getattr__ = _explain_missing  # type: ignore[attr-defined]
    except TypeError:  # A built-in class cannot be changed.
        return False
    return True


def _own_getattr(cls: type) -> Any:
    methods = (vars(base).get("__getattr__") for base in cls.__mro__)
    return next((method for method in methods if method not in (None, _explain_missing)), None)


def _explain_missing(error: Exception, name: str) -> Any:
    message = f"{type(error).__name__!r} object has no attribute {name!r}"
    if not {name, f"_{name}"}.isdisjoint(vars(error).get(_NOT_KEPT, ())):
        message += (
            ": it was not kept when outlast recorded the failure, since it is not data or is over "
            "1 MiB. Read it inside the step or effect, and return or raise what you need of it"
        )
    elif own := _own_getattr(type(error)):
        return own(error, name)
    raise AttributeError(message, name=name, obj=error)


def _validation_error(title: str, lines: list[list[Any]]) -> ValidationError:
    # This class can be neither subclassed nor made empty, and tasks often catch it.
    details = [
        InitErrorDetails(type=PydanticCustomError(kind, message), loc=tuple(where), input=given)
        for kind, message, where, given in lines
    ]
    return ValidationError.from_exception_data(title, details)


def _typed_by_first_release(typed: dict[str, list[Any]]) -> Iterator[tuple[str, Any]]:
    """The attributes that 0.1.0 stored with a type, where there are now corrections."""
    for attribute, (name, data) in typed.items():
        if name in STANDARD_TYPES:
            yield attribute, codec_for(STANDARD_TYPES[name]).decode(data)
        elif (enum := _loaded_classes(Enum).get(name)) and data in enum.__members__:
            yield attribute, enum[data]


def _loaded_classes(base: type[T]) -> dict[str, type[T]]:
    return {full_name(cls): cls for cls in loaded_subclasses(base)}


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


def _data_or(value: Any, otherwise: Any, limit: int = MAX_PART_BYTES) -> Any:
    try:
        data = plain(value, _if_standard)
        return data if len(pack(data)) <= limit else otherwise
    except _UNSTORABLE:
        return otherwise


def _if_standard(value: Any) -> Any:
    """Converts enums and standard types. An object of another class may be a client's settings."""
    if isinstance(value, Enum):
        return data_of_enum(value)
    cls = type(from_numpy(value))
    if cls not in SIMPLE and cls not in CONTAINERS:
        raise BadValue(f"{cls.__name__} is not data")
    return without_secrets(value)


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""
