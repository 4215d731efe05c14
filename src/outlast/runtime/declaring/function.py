"""Reads a user's function: binds its arguments by name, and stores its results by annotation."""

import functools
import inspect
import sys
import typing
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from types import GenericAlias, SimpleNamespace
from typing import Any

from outlast.runtime.declaring.arguments import checked_name
from outlast.state import values
from outlast.state.class_names import module_name
from outlast.state.codec import Codec, codec_for
from outlast.state.corrections import Correction
from outlast.state.data import freeze
from outlast.state.entries import Done, Resolved, Result, Signal
from outlast.state.errors import BadValue
from outlast.state.schemas import Schema, schema_of
from outlast.state.values import Encoded, Subject


def is_async(fn: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


def is_required(parameter: inspect.Parameter) -> bool:
    variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not variadic


@dataclass(slots=True)
class StoredResult:
    """A function's result, in its stored form and as the task is to see it."""

    frozen: bytes
    type: str | None
    """The classes in the value that plain data alone cannot bring back."""
    value: Any
    """The value decoded from the stored form, so that it equals what a replay gets."""


class Function:
    """The function behind a task, step or effect, with its name and signature."""

    def __init__(self, fn: Callable[..., Any], name: str | None) -> None:
        if not callable(fn):
            raise TypeError(f"Expected a function, not {fn!r}. Give options by keyword.")
        inner = fn.func if isinstance(fn, functools.partial) else fn
        self.fn = fn
        self.name = checked_name(
            "A name", name or getattr(inner, "__qualname__", type(inner).__qualname__)
        )
        self.is_async = is_async(fn)
        self._source = inspect.unwrap(inner)
        self.wraps_async = is_async(self._source)
        """The function beneath any decorators is an `async def`."""
        try:
            self.signature = inspect.signature(fn)
        except ValueError:  # Some built-in functions publish none.
            self.signature = inspect.signature(lambda *args, **kwargs: None)
        parameters = self.signature.parameters.values()
        self._positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._count = len(parameters)
        self.defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self.is_plain = inspect.isfunction(fn)
        """False for a partial, a bound method or another object that holds arguments itself."""

    def named(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return a call's arguments by name, whether they were passed by position or keyword."""
        if not kwargs and len(args) == len(self._positional) == self._count:
            return dict(zip(self._positional, args))  # noqa: B905 (they are of one length)
        named = {}
        for name, value in self.signature.bind(*args, **kwargs).arguments.items():
            if self.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
                named.update(value)
            else:
                named[name] = value
        return named

    def bind(self, named: Mapping[str, Any]) -> inspect.BoundArguments:
        """Turn the result of `named` back into positional and keyword arguments."""
        bound, rest = self.signature.bind_partial(), dict(named)
        for name, parameter in self.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                bound.arguments[name] = rest
            elif name in rest:
                bound.arguments[name] = rest.pop(name)
        bound.apply_defaults()
        return bound

    def unknown_parameters(self, names: Iterable[str]) -> set[str]:
        """Return the names that no call of the function can give an argument for."""
        parameters = self.signature.parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        return set() if takes_any else set(names) - set(parameters)

    def parameter_codec(self, name: str) -> Codec:
        parameters = self.signature.parameters
        rest = next((p for p in parameters.values() if p.kind is p.VAR_KEYWORD), None)
        parameter = parameters.get(name, rest)
        if parameter is None:
            raise BadValue("there is no such parameter")
        annotation = parameter.annotation
        if parameter.kind is parameter.VAR_POSITIONAL and annotation is not parameter.empty:
            annotation = GenericAlias(list, annotation)
        return self.codec(annotation)

    def subject(self, what: str) -> Subject:
        """Describe one of the function's values, such as "result", for storing or reading it."""
        return Subject(f"The {what} of {self.name}", lambda: self._closure().values())

    def argument_corrections(self, name: str, value: Any, data: Any) -> Correction | None:
        """Return the corrections that `load_argument` needs, to make `value` from `data`."""
        codec, subject = self.parameter_codec(name), self.subject(f"argument {name!r}")
        return values.corrections_for(value, codec.decode(data), codec, subject)

    def load_argument(self, name: str, stored: Encoded, *, strict: bool = True) -> Any:
        """Decode one of the arguments that were stored together, by name."""
        own = Encoded(stored.data[name], (stored.corrections or {}).get(name))
        subject = self.subject(f"argument {name!r}")
        return values.decode(own, self.parameter_codec(name), subject, strict=strict)

    def load_arguments(self, frozen: bytes | None) -> dict[str, Any]:
        """Decode an effect's stored arguments. A required one that was not stored is None."""
        named = {n: None for n, p in self.signature.parameters.items() if is_required(p)}
        stored = Encoded.thawed(frozen)
        for name in stored.data:
            with suppress(BadValue):
                named[name] = self.load_argument(name, stored, strict=False)
        return named

    @property
    def module(self) -> str:
        return module_name(getattr(self._source, "__module__", None) or "")

    def bound(self, *, with_self: bool) -> dict[str, Any]:
        """Return the arguments that a partial holds and, if `with_self`, a method's `self`."""
        fn, fixed = self.fn, {}
        if isinstance(fn, functools.partial):
            fixed = {f"#{place}": value for place, value in enumerate(fn.args)} | fn.keywords
            fn = fn.func
        return {"self": fn.__self__, **fixed} if with_self and inspect.ismethod(fn) else fixed

    def is_default(self, name: str, value: Any) -> bool:
        if name not in self.defaults or type(default := self.defaults[name]) is not type(value):
            return False
        return default is value or (default == value) is True

    @cached_property
    def returns(self) -> Codec:
        try:
            return self.codec(self.signature.return_annotation)
        except BadValue as error:
            raise BadValue(
                f"The result of {self.name} cannot be stored: {error}. Change its annotation."
            ) from error

    @cached_property
    def result_schema(self) -> Schema:
        """The JSON Schema of the result. It is empty if the annotation cannot be used."""
        try:
            return schema_of(self.returns)
        except BadValue:
            return {}

    @cached_property
    def _result(self) -> Subject:
        return self.subject("result")

    def codec(self, annotation: Any) -> Codec:
        """Return the codec for one of the function's annotations, which may be a string."""
        # One annotation at a time, since another may name a type that is never imported.
        holder = SimpleNamespace(__annotations__={"it": annotation})
        try:
            hints = typing.get_type_hints(holder, self.namespace, self._closure(), True)
        except NameError as error:
            raise BadValue(f"its type {annotation} cannot be found ({error})") from error
        return codec_for(hints["it"])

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
                f"The result of {self.name} cannot be stored: {error}. Return data that its "
                "annotation describes, then repeat the command."
            ) from error

    def receive(self, signal: Signal) -> StoredResult:
        """Make a signal's value the result. Raises `BadValue` if it does not fit the annotation."""
        subject = Subject(f"The signal {signal.name!r}")
        return self.store_result(values.decode(Encoded.thawed(signal.value), self.returns, subject))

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
                f"The stored result of {self.name} ({stored_type or 'plain data'}) cannot be "
                f"read: {error.__cause__ if isinstance(error.__cause__, BadValue) else error}. "
                "Put back a type that fits it, then repeat the command."
            ) from error

    @property
    def namespace(self) -> dict[str, Any]:
        """The globals of the module that defines the function, beneath any decorators."""
        module = sys.modules.get(getattr(self._source, "__module__", ""))
        return getattr(self._source, "__globals__", vars(module) if module else {})

    def _closure(self) -> dict[str, Any]:
        """Return the closure's variables, among which an annotation may name a local class."""
        found = {}
        for index, cell in enumerate(getattr(self._source, "__closure__", None) or ()):
            with suppress(ValueError):
                found[self._source.__code__.co_freevars[index]] = cell.cell_contents
        return found
