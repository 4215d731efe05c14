"""Tells whether a value has been changed in place, for far less than it costs to store it."""

import marshal
from typing import Any

from langchain_core.messages import BaseMessage

_VERSION = 2
"""Later ones give other bytes for the same value, as its reference counts change."""


def fingerprint(value: Any) -> object:
    """Equal to an earlier one only if the value is as it was. It is never stored or decoded.

    `marshal`, unlike `==`, tells 1 from True. A text is not copied, and compares by identity.
    """
    try:
        if isinstance(value, BaseMessage) and not value.__pydantic_private__:
            fields = value.__dict__.copy()
            text = fields.pop("content") if type(fields.get("content")) is str else None
            return type(value), text, marshal.dumps((fields, value.__pydantic_extra__), _VERSION)
        return value if type(value) is str else marshal.dumps(value, _VERSION)
    except ValueError:
        return object()  # It holds more than plain data, so it may always have changed.
