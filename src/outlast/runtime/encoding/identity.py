"""Works out the data that identifies a call, its digest, and the arguments that are stored."""

import reprlib
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from blake3 import blake3

from outlast.runtime.declaring.definition import Definition
from outlast.runtime.encoding.function_codecs import codecs_of
from outlast.state.data import (
    EXACT_SCALARS,
    by_inference,
    freeze,
    is_huge_integer,
    is_model,
    ordered,
    pack,
    plain,
    with_numpy,
)
from outlast.state.errors import BadValue

DIGEST_BYTES = 16
NOT_DATA = (BadValue, RecursionError, ValueError, TypeError)


class _BriefRepr(reprlib.Repr):
    def repr_int(self, number: int, level: int) -> str:
        if is_huge_integer(number):
            return f"<an integer of {number.bit_length():,} bits>"
        return super().repr_int(number, level)


_brief = _BriefRepr()
_brief.maxlevel, _brief.maxlist, _brief.maxdict, _brief.maxstring = 3, 3, 3, 72


def matched_arguments(definition: Definition, named: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that identify a call, as plain data.

    An argument equal to its default is left out, so that new code may add a parameter.
    """
    as_they_are = definition.matches_all and EXACT_SCALARS.issuperset(map(type, named.values()))
    matched = named if as_they_are else _as_data(definition, named)
    return definition.rematch(definition, named, matched) if definition.rematch else matched


def _as_data(definition: Definition, named: dict[str, Any]) -> dict[str, Any]:
    matched, convert = {}, _with_class if definition.effect else by_inference
    for name, value in named.items():
        if definition.match is not None and name not in definition.match:
            continue
        optional = name in ("self", "cls") and not definition.effect
        try:
            if not definition.function.is_default(name, value):
                # What is left out for holding numpy's numbers must stay out of the digest.
                matched[name] = plain(value, convert if optional else partial(with_numpy, convert))
        except NOT_DATA as error:
            if optional:
                continue
            raise BadValue(
                f"{definition.name} cannot recognise its calls by the argument {name!r}: {error}. "
                "Name the other parameters in match=(...), or pass data."
            ) from None
    if definition.match is None and not definition.function.is_plain:
        for name, value in definition.function.bound(with_self=definition.effect).items():
            with suppress(*NOT_DATA):
                matched.setdefault(name, plain(value, convert))
    return matched


def store_arguments(definition: Definition, named: Mapping[str, Any]) -> bytes:
    """Encode an effect's arguments for the ledger, leaving out those that are not data."""
    data, corrections, codecs = {}, {}, codecs_of(definition.function)
    for name, value in {**definition.function.bound(with_self=False), **named}.items():
        with suppress(*NOT_DATA):
            data[name] = plain(value, partial(with_numpy, by_inference))
            if definition.undo:  # Only that hook is given the arguments again.
                corrections[name] = codecs.argument_corrections(name, value, data[name])
    try:
        return freeze(data, corrections if any(corrections.values()) else None)
    except BadValue as error:
        raise BadValue(f"The arguments of {definition.name} cannot be stored: {error}.") from None


def _with_class(value: Any) -> Any:
    """Convert a value with its class's name, so a Refund differs from a Charge of equal fields."""
    data = by_inference(value)
    return {type(value).__name__: data} if is_model(value) else data


def digest(data: Any) -> bytes:
    """Hash plain data, ignoring the order of its keys. Stored call identities depend on this."""
    return short_hash(pack(ordered(data)))


def short_hash(packed: bytes) -> bytes:
    return blake3(packed).digest(DIGEST_BYTES)


def preview(matched: Mapping[str, Any]) -> str:
    """Describe a call's arguments in at most 240 characters, for the journal.

    Each turn of a conversation is passed all earlier ones, so whole arguments would take
    quadratic space.
    """
    parts = []
    for name, data in matched.items():
        if type(data) is str:
            parts.append(f"{name}={data if len(data) <= 70 else data[:33] + '...' + data[-34:]!r}")
        elif type(data) is int and data.bit_length() <= 64:
            parts.append(f"{name}={data}")
        else:
            parts.append(f"{name}={_brief.repr(data)}")
    return ", ".join(parts)[:240]
