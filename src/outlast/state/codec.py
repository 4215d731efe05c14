"""Turns values into plain data and back, as a type annotation describes them."""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache
from types import UnionType
from typing import Any, Union, get_args, get_origin

from pydantic import PydanticSchemaGenerationError, PydanticUserError, TypeAdapter, ValidationError

from outlast.state.annotations import Allowed
from outlast.state.data import EXACT_SCALARS, is_model, pack, plain, without_secrets
from outlast.state.errors import BadValue

_UNTYPED = (inspect.Signature.empty, Any, object)
_BUILT_IN = ("builtins", "typing", "types", "collections.abc")
_OF_DATA = (*_UNTYPED, *EXACT_SCALARS, None, dict, list, Union, UnionType)


class Codec:
    """Converts the values of one annotation to plain data and back.

    A `BadValue` from here holds only a clause, so that the caller can say whose value it was.
    """

    def __init__(self, annotation: Any) -> None:
        self.type_name = ", ".join(dict.fromkeys(_custom_types(annotation)))
        """The classes in the annotation that plain data alone cannot bring back."""
        self.typed = annotation not in _UNTYPED
        self.is_missing = annotation is inspect.Signature.empty
        """Without any annotation a value has JSON's shape: lists for tuples, and text for keys."""
        exact = [type(None) if annotation is None else annotation]
        self.as_they_are = {cls for cls in EXACT_SCALARS if not self.typed or cls in exact}
        """Values of these types are their own data, and come back the same."""
        self.keeps_data = _only_of_data(annotation)
        """Encoding leaves plain data as it is."""
        self.annotation = annotation if self.typed else Any
        if not self.as_they_are:
            _ = self._adapter  # So that a type which cannot be stored is refused now.
        union = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else ()
        self._members = {
            cls.__name__: cls
            for cls in union
            if _custom_types(cls) == [getattr(cls, "__name__", "")]
        }

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        """Made only when needed, since a process's first adapter is slow and text needs none."""
        try:
            return TypeAdapter(self.annotation)
        except (PydanticUserError, NameError) as error:
            why = "" if isinstance(error, PydanticSchemaGenerationError) else f" ({error})"
            raise BadValue(f"pydantic cannot store the type {self.annotation!r}{why}") from error

    @cached_property
    def allowed(self) -> Allowed:
        return Allowed(self.annotation)

    def member(self, name: str | None) -> "Codec":
        """Narrows a union to the class so named. Data alone may fit several of its members."""
        return codec_for(self._members[name]) if name and name in self._members else self

    def encode(self, value: Any) -> Any:
        try:
            if self.annotation is not Any and type(value) not in self.as_they_are:
                value = self._adapter.dump_python(value, round_trip=True, warnings=False)
            return plain(value, without_secrets)
        except RecursionError:
            raise BadValue("it contains itself, or is nested too deeply") from None
        except (ValueError, TypeError) as error:
            raise BadValue(str(error)) from error

    def decode(self, data: Any) -> Any:
        if type(data) in self.as_they_are or self.annotation is Any:
            return data
        try:
            return self._adapter.validate_python(data, strict=False, by_name=True)
        except ValidationError as error:
            with suppress(BadValue):
                if (reread := _with_keys_parsed(data, error)) is not None:
                    return self.decode(reread)
            first = error.errors(include_url=False, include_input=False)[0]
            where = f" at {'.'.join(map(str, first['loc']))}" if first["loc"] else ""
            raise BadValue(f"it does not fit {error.title}{where} ({first['msg']})") from error
        except PydanticUserError as error:
            raise BadValue(error.message) from error

    def decode_faithfully(
        self, data: Any, original: Any, correct: Callable[[Any], Any] = lambda value: value
    ) -> Any:
        """Decodes and corrects what was just encoded. Refuses a value that is then another one."""
        value = self.decode(data)
        if not self.type_name:
            return correct(value)
        once = self.encode(value)
        if once != data and pack(self.encode(self.decode(once))) != pack(once):
            raise BadValue("its validators change it each time that it is read")
        value = correct(value)
        _same_classes(original, value)
        return value


def _with_keys_parsed(data: Any, error: ValidationError) -> Any:
    """A copy of the data in which each key that was refused as text is the JSON that it spells.

    pydantic reads the key "1" as an int, but not as an enum's member or a literal whose value is 1.
    Returns None if there is no such key.
    """
    places = [line["loc"][:-1] for line in error.errors() if line["loc"][-1:] == ("[key]",)]
    refused: dict[int, set[Any]] = {}
    for *path, key in places:
        refused.setdefault(id(_part_at(data, path)), set()).add(key)
    parsed = []

    def parse(key: Any) -> Any:
        with suppress(ValueError, TypeError):
            if not isinstance(scalar := json.loads(key), str | list | dict):
                parsed.append(key)
                return scalar
        return key

    def copy(part: Any) -> Any:
        if type(part) is dict:
            keys = refused.get(id(part), ())
            return {parse(key) if key in keys else key: copy(item) for key, item in part.items()}
        return [*map(copy, part)] if type(part) is list else part

    reread = copy(data) if refused else None
    return reread if parsed else None


def _part_at(data: Any, path: list[Any]) -> Any:
    for step in path:
        with suppress(LookupError, TypeError):  # pydantic's paths also name the members of unions.
            data = data[step]
    return data


def _same_classes(before: Any, after: Any) -> None:
    if is_model(before) and is_model(after):
        if not isinstance(before, type(after)):
            raise BadValue(
                f"a {type(before).__name__} would come back as a {type(after).__name__}; give "
                "each class a Literal field that tells them apart"
            )
        before, after = getattr(before, "__dict__", {}), getattr(after, "__dict__", {})
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before.keys() & after.keys():
            _same_classes(before[key], after[key])
    elif isinstance(before, list | tuple) and isinstance(after, list | tuple):
        for pair in zip(before, after, strict=False):
            _same_classes(*pair)


def codec_for(annotation: Any) -> Codec:
    try:
        # Unions are equal in any order, but pydantic tries their members in order.
        return _cached(annotation, repr(annotation))
    except TypeError:
        return Codec(annotation)


@lru_cache(maxsize=1024)
def _cached(annotation: Any, _spelling: str) -> Codec:
    return Codec(annotation)


def _only_of_data(annotation: Any) -> bool:
    outer = get_origin(annotation) or annotation
    return outer in _OF_DATA and all(map(_only_of_data, get_args(annotation)))


def _custom_types(annotation: Any) -> list[str]:
    cls = get_origin(annotation) or annotation
    custom = isinstance(cls, type) and cls not in _UNTYPED and cls.__module__ not in _BUILT_IN
    inner = [name for argument in get_args(annotation) for name in _custom_types(argument)]
    return [cls.__name__, *inner] if custom else inner


ANYTHING = Codec(Any)
"""For signals, facts and the attributes of exceptions."""
