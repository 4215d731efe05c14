"""Replaces lone surrogates, which stand for undecodable bytes and which no model's API accepts."""

import copy
import re
from pathlib import PurePath
from typing import Any, TypeVar, cast

from outlast.state.data import is_model

SURROGATE = re.compile("[\ud800-\udfff]")

T = TypeVar("T")


def without_surrogates(value: T) -> T:
    """`value` with U+FFFD for each lone surrogate, at any depth. The original is left as it is."""
    return cast(T, _cleaned(value))


def _cleaned(value: Any) -> Any:
    if type(value) is str and value.isascii():  # Python knows this without reading the text.
        return value
    if isinstance(value, str | PurePath):
        text, changes = SURROGATE.subn("\ufffd", str(value))
        return text if changes else value
    if isinstance(value, dict):
        pairs = [*value.items()]
        return value if (cleaned := _cleaned(pairs)) is pairs else dict(cleaned)
    if isinstance(value, list | tuple | set | frozenset):
        items = [_cleaned(item) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    return _cleaned_model(value) if is_model(value) else value


def _cleaned_model(model: Any) -> Any:
    names = getattr(model, "__dataclass_fields__", None) or vars(model)
    fields = {name: getattr(model, name, None) for name in names}
    if (cleaned := _cleaned(fields)) is fields:
        return model
    duplicate = copy.copy(model)
    for name, value in cleaned.items():
        object.__setattr__(duplicate, name, value)  # It may be frozen.
    return duplicate
