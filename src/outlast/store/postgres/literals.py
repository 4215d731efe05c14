"""Writes values into the text of a message."""

from binascii import hexlify
from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any

Quote = Callable[[Any], bytes]

ALWAYS_INLINE = 1024
"""A value of up to this many bytes is not worth an upload."""

_NUMBERS = frozenset([int, float, NoneType])


class Literals:
    """Quotes the values of one message. Bytes for which it has no room are named, not written."""

    def __init__(self, quote: Quote, room: int) -> None:
        self._quote, self.room = quote, room
        self.uploads: list[bytes] = []
        """The values that must be in the table `uploads` before the message is sent."""

    def of(self, value: Any) -> bytes:
        kind = type(value)
        if kind is tuple or kind is list:
            return self.array(value)
        if kind is not bytes:
            return self._quote(value)
        if len(value) > ALWAYS_INLINE:
            if len(value) > self.room:
                self.uploads.append(value)
                return b"uploaded(%d)" % (len(self.uploads) - 1)
            self.room -= len(value)
        return rb" E'\\x%b'::bytea" % hexlify(value)

    def typed_array(self, column: Sequence[Any]) -> bytes:
        array, types = self.array(column), set(map(type, column))
        if types <= _NUMBERS:
            return array + (b"::float8[]" if float in types else b"::bigint[]")
        return array

    def array(self, column: Sequence[Any]) -> bytes:
        """The usual columns take no Python call for each value.

        An array of numbers or of NULLs is left for the query to give it a type.
        """
        types = set(map(type, column))
        if types <= _NUMBERS:
            return f"'{{{','.join(map(repr, column))}}}'".replace("None", "NULL").encode()
        if types == {bytes} and (size := sum(map(len, column))) <= self.room:
            self.room -= size
            return rb"ARRAY[E'\\x%b']::bytea[]" % rb"',E'\\x".join(map(hexlify, column))
        if types == {str}:
            quoted = {text: self._quote(text) for text in {*column}}
            return b"ARRAY[%b]" % b",".join(map(quoted.__getitem__, column))
        return b"ARRAY[%b]" % b",".join(map(self.of, column))
