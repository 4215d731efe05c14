"""Stores a function's results and arguments as its annotations describe them."""

import typing
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from types import GenericAlias, SimpleNamespace
from typing import Any

from outlast.runtime.declaring.function import Function, is_required
from outlast.state import values
from outlast.state.codec import Codec, codec_for
from outlast.state.corrections import Correction
from outlast.state.data import freeze
from outlast.state.entries import Done, Resolved, Result, Signal
from outlast.state.errors import BadValue
from outlast.state.schemas import Schema, schema_of
from outlast.state.values import Encoded, Subject


@dataclass(slots=True)
class StoredResult:
    """A function's result, in its stored form and as the task is to see it."""

    frozen: bytes
    type: str | None
    """The classes in the value that plain data alone cannot bring back."""
    value: Any
    """The value decoded from the stored form, so that it equals what a replay gets."""


class FunctionCodecs:
    """The codecs of one function. Each is made on first use, since its type may be defined late."""

    def __init__(self, function: Function) -> None:
        self._function, self._name = function, function.name

    @cached_property
    def returns(self) -> Codec:
        try:
            return self._codec(self._function.signature.return_annotation)
        except BadValue as error:
            raise BadValue(
                f"The result of {self._name} cannot be stored: {error}. Change its annotation."
            ) from error

    @cached_property
    def result_schema(self) -> Schema:
        """The JSON Schema of the result. It is empty if the annotation cannot be used."""
        try:
            return schema_of(self.returns)
        except BadValue:
            return {}

    def store_result(self, value: Any) -> StoredResult:
        """Encode what the function returned. Raises `BadValue` if that cannot be stored."""
        try:
            if type(value) in self.returns.as_they_are:
                return StoredResult(freeze(value), None, value)
            codec = self.returns.member(type(value).__name__)
            frozen, replayed = values.round_trip(value, codec, self._result)
            return StoredResult(frozen, codec.type_name or None, replayed)
        except BadValue as error:
            raise BadValue(
                f"The result of {self._name} cannot be stored: {error}. Return data that its "
                "annotation describes, then repeat the command."
            ) from error

    def load_result(self, entry: Result | Resolved | Done, *, strict: bool = True) -> Any:
        """Decode a recorded result. Raises `BadValue` if it no longer fits the annotation."""
        stored_type = None if isinstance(entry, Resolved) else entry.type
        try:
            if stored_type and not self.returns.typed:
                raise BadValue("the function has no return annotation now")
            stored = Encoded.thawed(entry.value)
            codec = self.returns.member(stored_type)
            return values.decode(stored, codec, self._result, strict=strict)
        except BadValue as error:
            raise BadValue(
                f"The stored result of {self._name} ({stored_type or 'plain data'}) cannot be "
                f"read: {error.__cause__ if isinstance(error.__cause__, BadValue) else error}. "
                "Put back a type that fits it, then repeat the command."
            ) from error

    def receive(self, signal: Signal) -> StoredResult:
        """Make a signal's value the result. Raises `BadValue` if it does not fit the annotation."""
        subject = Subject(f"The signal {signal.name!r}")
        return self.store_result(values.decode(Encoded.thawed(signal.value), self.returns, subject))

    def parameter_codec(self, name: str) -> Codec:
        parameters = self._function.signature.parameters
        rest = next((p for p in parameters.values() if p.kind is p.VAR_KEYWORD), None)
        parameter = parameters.get(name, rest)
        if parameter is None:
            raise BadValue("there is no such parameter")
        annotation = parameter.annotation
        if parameter.kind is parameter.VAR_POSITIONAL and annotation is not parameter.empty:
            annotation = GenericAlias(list, annotation)
        return self._codec(annotation)

    def argument_corrections(self, name: str, value: Any, data: Any) -> Correction | None:
        """Return the corrections that `load_argument` needs, to make `value` from `data`."""
        codec, subject = self.parameter_codec(name), self._subject(f"argument {name!r}")
        return values.corrections_for(value, codec.decode(data), codec, subject)

    def load_argument(self, name: str, stored: Encoded, *, strict: bool = True) -> Any:
        """Decode one of the arguments that were stored together, by name."""
        own = Encoded(stored.data[name], (stored.corrections or {}).get(name))
        subject = self._subject(f"argument {name!r}")
        return values.decode(own, self.parameter_codec(name), subject, strict=strict)

    def load_arguments(self, frozen: bytes | None) -> dict[str, Any]:
        """Decode an effect's stored arguments. A required one that was not stored is None."""
        named = {n: None for n, p in self._function.signature.parameters.items() if is_required(p)}
        stored = Encoded.thawed(frozen)
        for name in stored.data:
            with suppress(BadValue):
                named[name] = self.load_argument(name, stored, strict=False)
        return named

    @cached_property
    def _result(self) -> Subject:
        return self._subject("result")

    def _subject(self, what: str) -> Subject:
        """Describe one of the function's values, such as "result", for storing or reading it."""
        return Subject(f"The {what} of {self._name}", lambda: self._function.closure().values())

    def _codec(self, annotation: Any) -> Codec:
        """Return the codec for one of the function's annotations, which may be a string."""
        # One annotation at a time, since another may name a type that is never imported.
        holder = SimpleNamespace(__annotations__={"it": annotation})
        try:
            hints = typing.get_type_hints(
                holder, self._function.namespace, self._function.closure(), True
            )
        except NameError as error:
            raise BadValue(f"its type {annotation} cannot be found ({error})") from error
        return codec_for(hints["it"])


def codecs_of(function: Function) -> FunctionCodecs:
    if function.codecs is None:
        function.codecs = FunctionCodecs(function)
    codecs: FunctionCodecs = function.codecs
    return codecs
