"""The standard types that a stored name may select, and how each is written as plain data."""

import ipaddress
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from outlast.state.data import EXACT_SCALARS
from outlast.state.errors import BadValue


class Form(NamedTuple):
    write: Callable[[Any], Any]
    """Returns a value as plain data. For a container, that is all but its contents."""
    read: Callable[..., Any]
    """Makes the value from that data. For a container, it is given the contents too."""


def _write_zone(zone: tzinfo | None) -> Any:
    if zone is None:
        return None
    if isinstance(zone, ZoneInfo) and zone.key:
        return zone.key
    if (offset := zone.utcoffset(None)) is None:
        raise BadValue("its time zone has no key. Use zoneinfo.ZoneInfo(key)")
    named = type(zone) is timezone and zone.tzname(None) != timezone(offset).tzname(None)
    return [offset.total_seconds(), *([zone.tzname(None)] if named else [])]


def _read_zone(data: Any) -> tzinfo | None:
    if data is None:
        return None
    if isinstance(data, str):
        return ZoneInfo(data)
    return timezone(timedelta(seconds=data[0]), *data[1:])


def _with_zone(cls: type[datetime] | type[time]) -> Form:
    def write(value: datetime | time) -> list[Any]:
        return [value.replace(tzinfo=None).isoformat(), _write_zone(value.tzinfo), value.fold]

    def read(data: list[Any]) -> datetime | time:
        return cls.fromisoformat(data[0]).replace(tzinfo=_read_zone(data[1]), fold=data[2])

    return Form(write, read)


def _as_it_is(cls: type) -> Form:
    return Form(lambda value: value, lambda data: _checked(data, cls))


def _checked(data: Any, cls: type) -> Any:
    if type(data) is not cls:
        raise BadValue(f"it is not a {cls.__name__}")
    return data


def _only_contents(cls: type) -> Form:
    return Form(lambda _: None, lambda _, contents: cls(contents))


def _write_factory(value: defaultdict[Any, Any]) -> str | None:
    factory = value.default_factory
    if factory is not None and factory not in STANDARD_TYPES.values():
        raise BadValue("its default_factory is code. Use a standard type for it, or a dict")
    return factory and factory.__name__


_WRITTEN_AS_TEXT = (
    *(Decimal, UUID, PosixPath, PurePosixPath, PureWindowsPath),
    *(ipaddress.IPv4Address, ipaddress.IPv4Network, ipaddress.IPv4Interface),
    *(ipaddress.IPv6Address, ipaddress.IPv6Network, ipaddress.IPv6Interface),
)

SIMPLE: dict[type, Form] = {
    **{cls: _as_it_is(cls) for cls in EXACT_SCALARS},
    **{cls: Form(str, cls) for cls in _WRITTEN_AS_TEXT},
    bytearray: Form(bytes, lambda data: bytearray(_checked(data, bytes))),
    complex: Form(repr, complex),
    Fraction: Form(lambda value: [*value.as_integer_ratio()], lambda data: Fraction(*data)),
    date: Form(date.isoformat, date.fromisoformat),
    datetime: _with_zone(datetime),
    time: _with_zone(time),
    timedelta: Form(lambda t: [t.days, t.seconds, t.microseconds], lambda data: timedelta(*data)),
}

CONTAINERS: dict[type, Form] = {
    **{cls: _only_contents(cls) for cls in (list, tuple, set, frozenset)},
    **{cls: _only_contents(cls) for cls in (dict, OrderedDict, Counter)},
    deque: Form(lambda value: value.maxlen, lambda maxlen, items: deque(items, maxlen)),
    defaultdict: Form(
        _write_factory, lambda name, items: defaultdict(name and STANDARD_TYPES[name], items)
    ),
}

STANDARD_TYPES: dict[str, type] = {cls.__name__: cls for cls in (*SIMPLE, *CONTAINERS)}
