"""Compares a value with its decoded data, to find its corrections. See `corrections.py`."""

from collections.abc import Iterable, Mapping
from enum import Enum
from functools import cached_property
from numbers import Number
from typing import Any

from pydantic import BaseModel

from outlast.state.annotations import Allowed
from outlast.state.class_names import full_name
from outlast.state.codec import codec_for
from outlast.state.corrections import (
    SEQUENCES,
    SETS,
    Correction,
    Corrector,
    LocalClasses,
    can_hold,
    data_of,
    data_of_enum,
    fields_of,
    name_of_key,
    name_of_member,
)
from outlast.state.data import EXACT_SCALARS, from_numpy, is_model, is_plain, pack
from outlast.state.errors import BadValue
from outlast.state.standard_types import CONTAINERS, SIMPLE

_USE = "Use a dataclass, a pydantic model, an enum or a standard type"
_MISFIT = "it does not fit the annotation. Correct one of the two"


class Comparison:
    """Finds the corrections that make decoded data equal its original, and lists what none can."""

    def __init__(self, local_classes: LocalClasses | None, *, json_shape: bool) -> None:
        """With no `local_classes` any class is named, for a reader that can do without it."""
        self.losses: list[str] = []
        """Each says what does not come back, and the cure. None quotes the value."""
        self._local_classes = local_classes
        self._corrector = Corrector(local_classes)
        self._json_shape = json_shape
        self._field = ""
        """The innermost field of a model that holds the part being compared."""

    def compare(self, original: Any, decoded: Any, allowed: Allowed) -> Correction:
        original = from_numpy(original)
        cls = type(original)
        if cls is type(decoded) and cls in EXACT_SCALARS:
            if not equal(original, decoded):
                self._lose("a value comes back changed. See to its validators and serializers")
            return {}
        if is_model(original):
            return self._compare_models(original, decoded, allowed)
        if isinstance(original, (Mapping, *SEQUENCES, *SETS)) and not isinstance(original, Enum):
            return self._compare_containers(original, decoded, allowed)
        if cls is type(decoded) and cls not in SIMPLE:
            if _defines_equality(cls) or isinstance(original, Enum):
                self._lose_unless_equal(original, decoded)
            return {}
        try:
            return self._name_simple(original, decoded, allowed)
        except Exception as error:
            # A number is converted to the kind that its annotation asks for.
            if not (_is_number(original) and _is_number(decoded) and original == decoded):
                self._lose_type(original, decoded, error)
            return {}

    def _name_simple(self, original: Any, decoded: Any, allowed: Allowed) -> Correction:
        cls = type(original)
        if isinstance(original, Enum):
            return {"type": self._name(cls, allowed), "data": data_of_enum(original)}
        if cls is not type(decoded):
            _check_keepable(cls, cls in SIMPLE, allowed)
        write = SIMPLE[cls].write
        data = write(original)
        if cls is type(decoded) and write(decoded) == data:
            return {}
        if self._corrector.make(cls.__name__, data, decoded, allowed) is decoded:
            raise BadValue("a validator or a serializer changes it. See to that")
        return {"type": cls.__name__, "data": data}

    def _name(self, cls: type, allowed: Allowed) -> str:
        """The name of a model's or an enum's class, if a replay can be sure to find it."""
        _check_keepable(cls, True, allowed)
        name = full_name(cls)
        found = (each for each in self._corrector.classes_named(name) if allowed.admits(each))
        beside_its_base = "<locals>" in name and _scope(cls) in map(_scope, allowed.classes)
        if self._local_classes is None or next(found, None) is cls or beside_its_base:
            return name
        raise BadValue("its class cannot be found by name. Define it at the top level of a module")

    def _compare_models(self, original: Any, decoded: Any, allowed: Allowed) -> Correction:
        cls = type(original)
        if cls is type(decoded):
            return self._compare_fields(original, decoded, allowed)
        known = len(self.losses)
        try:
            name, codec = self._name(cls, allowed), codec_for(cls)
            data = codec.encode(original)
            made = codec.decode(data)
            inner = self._compare_fields(original, made, allowed)
            made = Corrector(self._local_classes).correct(made, inner, allowed)
            if pack(codec.encode(made)) != pack(data):
                raise BadValue("its validators change it each time that it is read. See to them")
            return {"type": name, "data": data, **inner}
        except Exception as error:  # Validators may raise anything.
            del self.losses[known:]
            self._lose_type(original, decoded, error)
            return self._compare_fields(original, decoded, allowed) if is_model(decoded) else {}

    def _compare_fields(self, original: Any, decoded: Any, allowed: Allowed) -> Correction:
        cls, before, after, parts = type(decoded), fields_of(original), fields_of(decoded), {}
        for name, part in before.items():
            if name in after and part is not after[name] and not _same_data(part, after[name]):
                outer, self._field = self._field, f"{cls.__name__}.{name}"
                try:
                    parts[name] = self._compare_field(cls, name, part, after[name], allowed)
                finally:
                    self._field = outer
        unset = []
        if isinstance(original, BaseModel) and isinstance(decoded, BaseModel):
            unset = sorted(decoded.model_fields_set - original.model_fields_set)
        if cls is type(original) and not equal(_beside_fields(original), _beside_fields(decoded)):
            self._lose(f"a {cls.__name__} loses attributes that are not fields. Make them fields")
        return _correction(parts=parts) | ({"unset": unset} if unset else {})

    def _compare_field(
        self, model: type, name: str, original: Any, decoded: Any, allowed: Allowed
    ) -> Correction:
        allowed = allowed.part(model, name)
        field = getattr(model, "__pydantic_fields__", {}).get(name)
        if field and field.exclude:  # Its author wants it stored nowhere.
            if not equal(original, decoded):
                self._lose("an excluded field is lost. Do not exclude it, if it is needed")
            return {}
        field = getattr(model, "__dataclass_fields__", {}).get(name)
        if field and not field.init and not equal(original, decoded):
            data = data_of(original)
            return {"value": data, **self.compare(original, data, allowed)}
        return self.compare(original, decoded, allowed)

    def _compare_containers(self, original: Any, decoded: Any, allowed: Allowed) -> Correction:
        cls = type(original)
        if not can_hold(cls, decoded):
            self._lose_type(original, decoded, BadValue(_MISFIT))
            return {}
        try:
            correction = self._name_container(original, decoded, allowed)
        except BadValue as error:
            self._lose_type(original, decoded, error)
            correction = {}
        cls = cls if correction else type(decoded)
        inner = self._compare_contents(original, decoded, cls, allowed)
        if inner and not (cls in CONTAINERS or issubclass(cls, tuple)):
            self._lose(f"the contents of a {cls.__name__} come back changed. {_USE}")
            return {}
        return correction | inner

    def _compare_contents(
        self, original: Any, decoded: Any, cls: type, allowed: Allowed
    ) -> Correction:
        """`cls` is the class that the container will have once it has been corrected."""
        if isinstance(original, Mapping):
            return self._compare_entries(original, decoded, cls, allowed)
        if isinstance(original, SETS):
            return self._compare_members(original, decoded, allowed.part(cls, b""))
        if isinstance(decoded, SETS):
            return {}
        if len(original) != len(decoded):
            self._lose_unless_equal(original, decoded)
            return {}
        parts = {
            str(index): self.compare(before, after, allowed.part(cls, str(index)))
            for index, (before, after) in enumerate(zip(original, decoded, strict=True))
            if before is not after
        }
        return _correction(parts=parts)

    def _name_container(self, original: Any, decoded: Any, allowed: Allowed) -> Correction:
        cls = type(original)
        if cls is tuple and self._has_json_shape():
            return {}
        form = CONTAINERS.get(cls)
        if cls is type(decoded) and (not form or form.write(original) == form.write(decoded)):
            return {}
        # In a union, a set may have been picked for a sequence's data, and have lost its order.
        ordered = isinstance(original, SETS) or not isinstance(decoded, SETS)
        _check_keepable(cls, form is not None, allowed if ordered else Allowed())
        return {"type": cls.__name__, "data": CONTAINERS[cls].write(original)}

    def _compare_entries(
        self, original: Mapping[Any, Any], decoded: Mapping[Any, Any], cls: type, allowed: Allowed
    ) -> Correction:
        pairs: Iterable[tuple[Any, Any]] = zip(original, decoded, strict=False)
        if len(original) != len(decoded) or original.keys() == decoded.keys():
            # A TypedDict puts its keys in its own order, and drops those that it does not list.
            same = {key: key for key in decoded}
            pairs = [(key, same[key]) for key in original if key in same]
            if len(pairs) < len(original):
                self._lose("a dict loses keys. List them all in its annotation")
        keys, parts = {}, {}
        for before, after in pairs:
            name = name_of_key(after)
            if self._has_json_shape() and not isinstance(before, str):
                self._lose("a dict's keys come back as text. Add an annotation, such as dict")
            elif before is not after:
                keys[name] = self.compare(before, after, allowed.key(cls))
            if original[before] is not decoded[after]:
                parts[name] = self.compare(
                    original[before], decoded[after], allowed.part(cls, name)
                )
        return _correction(keys=keys, parts=parts)

    def _compare_members(self, original: Any, decoded: Any, allowed: Allowed) -> Correction:
        before = {name_of_member(member): member for member in original}
        after = {name_of_member(member): member for member in decoded}
        if len(before) < len(original) or before.keys() != after.keys():
            self._lose_unless_equal(original, decoded)
            return {}
        members = {
            name: self.compare(before[name], after[name], allowed) for name in sorted(before)
        }
        return _correction(members=members)

    def _has_json_shape(self) -> bool:
        """Whether no annotation covers the part being compared. A model's fields have their own."""
        return self._json_shape and not self._field

    def _lose_unless_equal(self, original: Any, decoded: Any) -> None:
        if not equal(original, decoded):
            self._lose(f"a value of type {type(original).__name__} comes back changed. {_USE}")

    def _lose_type(self, original: Any, decoded: Any, why: Exception) -> None:
        before, after = type(original).__name__, type(decoded).__name__
        how = "changed" if type(original) is type(decoded) else f"as {after}"
        reason = why if isinstance(why, BadValue) else f"reading it raises {type(why).__name__}"
        self._lose(f"{before} comes back {how}, because {reason}")

    def _lose(self, what: str) -> None:
        self.losses.append(f"in {self._field}, {what}" if self._field else what)


def _check_keepable(cls: type, is_listed: bool, allowed: Allowed) -> None:
    if not allowed.admits(cls):
        raise BadValue(_MISFIT)
    if not is_listed:
        raise BadValue(f"no annotation names its class. {_USE}, or name it")


def _scope(cls: type) -> str:
    return full_name(cls).rpartition(".")[0]


def _correction(**groups: dict[Any, Correction]) -> Correction:
    """A correction that holds these groups of others, less all that are empty."""
    return {
        name: needed
        for name, group in groups.items()
        if (needed := {part: inner for part, inner in group.items() if inner})
    }


def _beside_fields(model: Any) -> Any:
    """A model's private attributes, or the attributes of a dataclass that it does not declare."""
    if isinstance(model, BaseModel):
        return model.__pydantic_private__
    return {
        name: value
        for name, value in getattr(model, "__dict__", {}).items()
        if name not in model.__dataclass_fields__
        and not name.startswith("__")
        and not isinstance(getattr(type(model), name, None), cached_property)
    }


def _same_data(original: Any, decoded: Any) -> bool:
    """A quick check for most fields. Packing tells 1 from 1.0 and from True, as `==` does not."""
    return is_plain(original) and is_plain(decoded) and pack(original) == pack(decoded)


def _defines_equality(cls: Any) -> bool:
    return cls.__eq__ is not object.__eq__


def _is_number(value: Any) -> bool:
    return isinstance(value, Number) and type(value) in SIMPLE


def equal(one: Any, other: Any) -> bool:
    """Whether the values are equal, or both NaN. An array's `==` gives no single answer."""
    try:
        return bool(one == other or (one != one and other != other))
    except (ValueError, TypeError, ArithmeticError):
        return True
