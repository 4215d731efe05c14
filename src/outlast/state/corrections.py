"""Corrections: what a value's plain data and its annotation, together, do not say about it.

Data and an annotation bring most values back. They do not say that a `Payment` was a `Refund`, that
the key "404" was a number, or which zone a time was in. A `Comparison` of a value with its decoded
data lists such differences, and a `Corrector` applies that list to each later decoding. So the data
stays what people and other programs can read, and is still validated by today's annotation.

A correction is plain data too, a map with any of these keys:

    type, data   The value is of this class, and is made from this data.
    keys         Corrections to a mapping's keys, by their text.
    parts        Corrections to a model's fields, a mapping's values or a sequence's items.
    members      Corrections to a set's members, by their packed data.
    unset        The fields of a pydantic model that were left to their defaults.
    value        The data of a dataclass's field that `__init__` does not take.
"""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from enum import Enum, Flag
from typing import Any, NamedTuple

from pydantic import BaseModel

from outlast.state.annotations import Allowed
from outlast.state.class_names import classes_at, full_name, loaded_subclasses
from outlast.state.codec import codec_for
from outlast.state.data import is_model, key_text, pack, plain, without_secrets
from outlast.state.errors import BadValue
from outlast.state.standard_types import CONTAINERS, SIMPLE, STANDARD_TYPES

Correction = dict[str, Any]
LocalClasses = Callable[[], Iterable[Any]]
"""Returns a function's variables from enclosing functions, where its local classes are found."""

SEQUENCES = (list, tuple, deque)
SETS = (set, frozenset)


class Unmade(NamedTuple):
    """A class that a correction names, and why no value of it could be made."""

    name: str
    why: str


class Corrector:
    """Applies corrections. What it cannot make stays as it was decoded, and is listed."""

    def __init__(self, local_classes: LocalClasses | None = None) -> None:
        self.unmade: list[Unmade] = []
        self._local_classes = local_classes or tuple

    def correct(self, value: Any, correction: Correction | None, allowed: Allowed) -> Any:
        """Returns the corrected value. The models in `value` are changed in place."""
        if not correction:
            return value
        value = correction.get("value", value)
        name = correction.get("type")
        container = STANDARD_TYPES.get(name or "")
        if name and container not in CONTAINERS:
            try:
                value = self.make(name, correction["data"], value, allowed)
            except Exception as error:  # Validators may raise anything.
                self.unmade.append(Unmade(name, str(error)))
                if not is_model(value):
                    return value
        if is_model(value):
            return self._correct_fields(value, correction, allowed)
        if not isinstance(value, (Mapping, *SEQUENCES, *SETS)):
            return value
        if container in CONTAINERS and allowed.admits(container) and can_hold(container, value):
            contents = self._correct_contents(value, container, correction, allowed)
            try:
                return CONTAINERS[container].read(correction["data"], contents)
            except TypeError as error:  # A set's member was not made, and its data has no hash.
                self.unmade.append(Unmade(container.__name__, str(error)))
                return contents
        return _refilled(value, self._correct_contents(value, type(value), correction, allowed))

    def make(self, name: str, data: Any, decoded: Any, allowed: Allowed) -> Any:
        """A value of the class so named, in place of `decoded`. This is where a name is trusted."""
        if standard := STANDARD_TYPES.get(name):
            if standard is not type(decoded):
                return SIMPLE[standard].read(data) if allowed.admits(standard) else decoded
            made = SIMPLE[standard].read(data)
            # If the data differs too, a validator has changed it, and that change is meant.
            return made if data_of(made) == data_of(decoded) else decoded
        found = self._find(name, allowed)
        return _member(found, data) if issubclass(found, Enum) else codec_for(found).decode(data)

    def _find(self, name: str, allowed: Allowed) -> type:
        found = [cls for cls in self.classes_named(name) if _may_be_named(cls)]
        if fitting := [cls for cls in found if allowed.admits(cls)]:
            return fitting[0]
        # A class that has moved to another module is still known by its base and its own name.
        bases = filter(_may_be_named, allowed.classes)
        family: set[type] = set().union(*map(loaded_subclasses, bases))
        moved = [cls for cls in family if cls.__qualname__ == name.partition(":")[2]]
        if len(moved) == 1:
            return moved[0]
        raise BadValue("it does not fit the annotation" if found else "that class is not loaded")

    def classes_named(self, name: str) -> Iterable[type]:
        if "<locals>" not in name:
            return classes_at(name)
        variables = self._local_classes()
        return [cls for cls in variables if isinstance(cls, type) and full_name(cls) == name]

    def _correct_fields(self, model: Any, correction: Correction, allowed: Allowed) -> Any:
        fields = fields_of(model)
        for name, inner in correction.get("parts", {}).items():
            if name in fields:
                part = self.correct(fields[name], inner, allowed.part(type(model), name))
                _set_field(model, name, part)
        if isinstance(model, BaseModel):
            model.model_fields_set.difference_update(correction.get("unset", ()))
        return model

    def _correct_contents(
        self, value: Any, cls: type, correction: Correction, allowed: Allowed
    ) -> Any:
        """The corrected contents of a container that is to be a `cls`, as a dict or a list."""
        parts, keys = correction.get("parts", {}), correction.get("keys", {})
        if isinstance(value, Mapping):
            named = ((name_of_key(key), key, item) for key, item in value.items())
            return {
                self.correct(key, keys.get(name), allowed.key(cls)): self.correct(
                    item, parts.get(name), allowed.part(cls, name)
                )
                for name, key, item in named
            }
        members = correction.get("members")
        names: Iterable[str | bytes]
        names = map(name_of_member, value) if members else map(str, range(len(value)))
        if isinstance(value, SETS):
            parts = {}  # A set has no order for their indexes to refer to.
        return [
            self.correct(item, (members or parts).get(name), allowed.part(cls, name))
            for name, item in zip(names, value, strict=True)
        ]


def _may_be_named(cls: type) -> bool:
    return issubclass(cls, BaseModel | Enum) or dataclasses.is_dataclass(cls)


def _member(cls: type[Enum], data: Any) -> Enum:
    if issubclass(cls, Flag):
        return cls(data)
    for member in cls:
        if data_of_enum(member) == data:
            return member
    raise BadValue("the enum no longer has that value")


def can_hold(container: type, value: Any) -> bool:
    """Whether a container of this class can hold the contents of this value."""
    kinds = Mapping if issubclass(container, Mapping) else (*SEQUENCES, *SETS)
    return isinstance(value, kinds)


def _refilled(container: Any, contents: Any) -> Any:
    """A container like this one with other contents, if it is a tuple or of a standard type."""
    if isinstance(container, tuple):
        return tuple.__new__(type(container), contents)
    form = CONTAINERS.get(type(container))
    return form.read(form.write(container), contents) if form else container


def fields_of(model: Any) -> dict[str, Any]:
    if isinstance(model, BaseModel):
        declared = {name: part for name, part in vars(model).items() if name in _declared(model)}
        return declared | (model.model_extra or {})
    names = (field.name for field in dataclasses.fields(model))
    return {name: getattr(model, name) for name in names if hasattr(model, name)}


def _declared(model: BaseModel) -> Mapping[str, Any]:
    return type(model).__pydantic_fields__


def _set_field(model: Any, name: str, value: Any) -> None:
    """Sets a field, also of a frozen model, and without validating it again."""
    if isinstance(model, BaseModel) and model.model_extra and name in model.model_extra:
        model.model_extra[name] = value
    else:
        object.__setattr__(model, name, value)


def data_of(value: Any) -> Any:
    return plain(value, without_secrets)


def data_of_enum(member: Enum) -> Any:
    """The member's value, or its name if the value is not data."""
    try:
        return data_of(member.value)
    except BadValue:
        return member.name


def name_of_key(key: Any) -> str:
    return key if type(key) is str else key_text(key, without_secrets)


def name_of_member(member: Any) -> bytes:
    return pack(data_of(member))
