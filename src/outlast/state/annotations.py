"""Reads an annotation to say which classes it allows, in a value and in each of its parts."""

import dataclasses
import typing
from collections.abc import Iterator, Mapping
from functools import lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel


class Allowed:
    """The classes that an annotation allows at one place in a value."""

    def __init__(self, *annotations: Any) -> None:
        self._options = [option for annotation in annotations for option in _options(annotation)]
        self.classes = [_class_of(option) for option in self._options]
        """Instances of these classes are allowed, and so are those of their subclasses."""
        self._inside: dict[type, _Inside] = {}

    def admits(self, cls: type) -> bool:
        return any(issubclass(cls, allowed) for allowed in self.classes)

    def key(self, container: type) -> "Allowed":
        """What the keys may be, if the value here is a mapping of this class."""
        return self._look_inside(container).keys

    def part(self, container: type, name: str | bytes) -> "Allowed":
        """What a field, entry or item may be, if the value here is of this class."""
        inside = self._look_inside(container)
        return inside.named.get(name, inside.others)

    def _look_inside(self, container: type) -> "_Inside":
        if issubclass(container, BaseModel) or dataclasses.is_dataclass(container):
            return _inside_model(container)
        if container not in self._inside:
            pairs = zip(self._options, self.classes, strict=True)
            options = [option for option, cls in pairs if issubclass(container, cls)]
            self._inside[container] = _inside(options, issubclass(container, Mapping))
        return self._inside[container]


@dataclasses.dataclass
class _Inside:
    keys: Allowed
    named: dict[str | bytes, Allowed]
    """The parts that have an annotation of their own. A tuple's are named by their index."""
    others: Allowed


@lru_cache(maxsize=1024)
def _inside_model(cls: type) -> _Inside:
    return _Inside(Allowed(), {n: Allowed(hint) for n, hint in _hints(cls).items()}, Allowed(Any))


def _inside(options: list[Any], is_mapping: bool) -> _Inside:
    keys: list[Any] = []
    others: list[Any] = []
    named: dict[str, list[Any]] = {}
    for option in options:
        cls, arguments = get_origin(option) or option, get_args(option)
        own: dict[str, Any] = {}
        if _is_typed_dict(cls):
            own = _hints(cls)
            keys.append(str)
        elif hasattr(cls, "_fields"):
            own = {str(i): _hints(cls).get(name, Any) for i, name in enumerate(cls._fields)}
        elif cls is tuple and arguments and ... not in arguments:
            own = {str(i): argument for i, argument in enumerate(arguments)}
        else:
            first, second, *_ = *arguments, Any, Any
            keys.append(first)
            others.append(second if is_mapping else first)
        for name, hint in own.items():
            named.setdefault(name, []).append(hint)
    return _Inside(
        Allowed(*keys),
        {name: Allowed(*hints, *others) for name, hints in named.items()},
        Allowed(*others),
    )


def _options(annotation: Any) -> Iterator[Any]:
    """The alternatives that an annotation stands for, without their aliases and qualifiers."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    inner: Any
    if origin in (Union, UnionType):
        inner = arguments
    elif origin is Literal:
        inner = map(type, arguments)
    elif origin is Annotated or origin is typing.Final:
        inner = arguments[:1]
    elif isinstance(annotation, TypeVar):
        inner = annotation.__constraints__ or [annotation.__bound__ or Any]
    elif isinstance(annotation, typing.NewType):
        inner = [annotation.__supertype__]
    elif type(origin or annotation).__name__ == "TypeAliasType":
        inner = [annotation.__value__[arguments] if origin else annotation.__value__]
    else:
        yield NoneType if annotation is None else annotation
        return
    for each in inner:
        yield from _options(each)


def _class_of(option: Any) -> type:
    cls = get_origin(option) or option
    if cls is Any or not isinstance(cls, type):
        return object
    return dict if _is_typed_dict(cls) else cls


def _is_typed_dict(cls: Any) -> bool:
    return hasattr(cls, "__required_keys__")  # `typing` does not know those of typing_extensions.


def _hints(cls: type) -> dict[str, Any]:
    if issubclass(cls, BaseModel):
        return {name: field.annotation for name, field in cls.model_fields.items()}
    try:
        return typing.get_type_hints(cls, localns={cls.__name__: cls})
    except NameError:  # An annotation in quotes names a local class, which only pydantic can find.
        return dict.fromkeys(cls.__annotations__, Any)
