"""Reads a user's function: its name, its signature, and its arguments by name."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from outlast.runtime.declaring.arguments import checked_name
from outlast.runtime.declaring.wrappers import is_async
from outlast.state.class_names import module_name


def is_required(parameter: inspect.Parameter) -> bool:
    variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not variadic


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
        self.codecs: Any = None
        """The function's `FunctionCodecs`, once `encoding` has needed them."""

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

    @property
    def namespace(self) -> dict[str, Any]:
        """The globals of the module that defines the function, beneath any decorators."""
        module = sys.modules.get(getattr(self._source, "__module__", ""))
        return getattr(self._source, "__globals__", vars(module) if module else {})

    def closure(self) -> dict[str, Any]:
        """Return the closure's variables, among which an annotation may name a local class."""
        found = {}
        for index, cell in enumerate(getattr(self._source, "__closure__", None) or ()):
            with suppress(ValueError):
                found[self._source.__code__.co_freevars[index]] = cell.cell_contents
        return found
