"""Turns values into plain data and back, as a type annotation describes them."""

import inspect
from functools import cached_property, lru_cache
from types import UnionType
from typing import Any, Union, get_args, get_origin

from pydantic import PydanticSchemaGenerationError, PydanticUserError, TypeAdapter, ValidationError

from outlast.state.data import EXACT_SCALARS, is_model, pack, plain, without_secrets
from outlast.state.errors import BadValue

_UNTYPED = (inspect.Signature.empty, Any, object)
_BUILT_IN = ("builtins", "typing", "types", "collections.abc")


class Codec:
    """Converts the values of one annotation to plain data and back.

    A `BadValue` from here holds only a clause, so that the caller can say whose value it was.
    """

    def __init__(self, annotation: Any) -> None:
        self.type_name = ", ".join(dict.fromkeys(_custom_types(annotation)))
        """The classes in the annotation that plain data alone cannot bring back."""
        self.typed = annotation not in _UNTYPED
        exact = [type(None) if annotation is None else annotation]
        self.as_they_are = {cls for cls in EXACT_SCALARS if not self.typed or cls in exact}
        """Values of these types are their own data, and come back the same."""
        self._annotation = annotation if self.typed else Any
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
            return TypeAdapter(self._annotation)
        except (PydanticUserError, NameError) as error:
            why = "" if isinstance(error, PydanticSchemaGenerationError) else f" ({error})"
            raise BadValue(f"pydantic cannot store the type {self._annotation!r}{why}") from error

    def member(self, name: str | None) -> "Codec":
        """Narrows a union to the class so named. Data alone may fit several of its members."""
        return codec_for(self._members[name]) if name and name in self._members else self

    def encode(self, value: Any) -> Any:
        try:
            if not self.typed or type(value) in self.as_they_are:
                return plain(value)
            dumped = self._adapter.dump_python(value, round_trip=True, warnings=False)
            return plain(dumped, without_secrets)
        except RecursionError:
            raise BadValue("it contains itself, or is nested too deeply") from None
        except (ValueError, TypeError) as error:
            raise BadValue(str(error)) from error

    def decode(self, data: Any) -> Any:
        if type(data) in self.as_they_are:
            return data
        try:
            return self._adapter.validate_python(data, strict=False, by_name=True)
        except ValidationError as error:
            first = error.errors(include_url=False, include_input=False)[0]
            where = f" at {'.'.join(map(str, first['loc']))}" if first["loc"] else ""
            raise BadValue(f"it does not fit {error.title}{where} ({first['msg']})") from error
        except PydanticUserError as error:
            raise BadValue(error.message) from error

    def decode_faithfully(self, data: Any, original: Any) -> Any:
        """Decodes what was just encoded, and refuses a value that the trip has changed."""
        value = self.decode(data)
        if self.type_name:
            _same_classes(original, value)
            once = self.encode(value)
            if once != data and pack(self.encode(self.decode(once))) != pack(once):
                raise BadValue("its validators change it each time that it is read")
        return value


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


def _custom_types(annotation: Any) -> list[str]:
    cls = get_origin(annotation) or annotation
    custom = isinstance(cls, type) and cls not in _UNTYPED and cls.__module__ not in _BUILT_IN
    inner = [name for argument in get_args(annotation) for name in _custom_types(argument)]
    return [cls.__name__, *inner] if custom else inner
