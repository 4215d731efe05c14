"""Checks a task's input against its signature, stores it, and reads it back."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from outlast.runtime.declaring.function import is_required
from outlast.runtime.declaring.task import Task
from outlast.runtime.encoding.function_codecs import codecs_of
from outlast.runtime.encoding.identity import digest
from outlast.state.comparison import equal
from outlast.state.data import by_inference, is_plain, plain
from outlast.state.entries import FirstEntry
from outlast.state.errors import BadValue, UsageError
from outlast.state.values import Encoded


def encode_input(task: Task[..., Any], given: Mapping[str, Any]) -> Encoded:
    """Check values, or their JSON forms, against the signature, and encode them by name."""
    corrections, codecs = {}, codecs_of(task._function)

    def encode(name: str) -> Any:
        codec, value = codecs.parameter_codec(name), given[name]
        valid = codec.decode(value)
        data = codec.encode(valid)
        # Validation reads JSON forms, but it also makes a mere int of an IntEnum.
        meant = value if not is_plain(value) and equal(value, valid) else valid
        if not (codec.keeps_data and is_plain(meant)):
            corrections[name] = codecs.argument_corrections(name, meant, data)
        return data

    data = _convert(task, given, encode)
    return Encoded(data, corrections if any(corrections.values()) else None)


def same_input(task: Task[..., Any], one: Encoded, other: Encoded) -> bool:
    if not (one.corrections and other.corrections):  # JSON has none, nor has 0.1.0's input.
        one, other = Encoded(one.data), Encoded(other.data)
    return _digest(task, one) == _digest(task, other)


def bound_to_input(task: Task[..., Any], created: FirstEntry) -> Callable[[], Any]:
    """Bind the function to the run's stored input. The first execution gets that input too."""
    stored = Encoded.thawed(created.value)
    bound = task._function.bind(_decode_input(task, stored))
    return functools.partial(task.fn, *bound.args, **bound.kwargs)


def _decode_input(task: Task[..., Any], stored: Encoded) -> dict[str, Any]:
    load = functools.partial(codecs_of(task._function).load_argument, stored=stored)
    return _convert(task, stored.data, load)


def _digest(task: Task[..., Any], stored: Encoded) -> bytes:
    named = _decode_input(task, stored).items()
    given = {name: value for name, value in named if not task._function.is_default(name, value)}
    return digest(plain(given, by_inference))


def _convert(
    task: Task[..., Any], named: Mapping[str, Any], convert: Callable[[str], Any]
) -> dict[str, Any]:
    """Call `convert` on the name of each argument, and refuse input that does not fit."""
    converted = {}
    for name, value in named.items():
        try:
            unchanged = task._function.is_default(name, value) and value is None
            converted[name] = None if unchanged else convert(name)
        except BadValue as error:
            raise _bad_input(task, f"{name!r} cannot be used: {error}") from None
    for name, parameter in task._function.signature.parameters.items():
        if is_required(parameter) and name not in named:
            raise _bad_input(task, f"{name!r} is missing")
    return converted


def _bad_input(task: Task[..., Any], why: str) -> UsageError:
    signature = task._function.signature.replace(return_annotation=inspect.Signature.empty)
    return UsageError(
        f"The input does not fit {task.name}{signature}: {why}. "
        "Correct the input, then repeat the command."
    )
