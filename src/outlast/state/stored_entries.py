"""Maps entries to and from their stored form: a kind, a call's number and packed `meta`.

The store's rows and archives both use this form: see docs/reference/storage.md. A field is
stored under its own name unless `_KEYS` says otherwise, and is left out while it has its default.
"""

from collections.abc import Callable, Iterable
from dataclasses import MISSING, fields
from itertools import chain
from typing import Any, NamedTuple

from outlast.state import entries
from outlast.state.data import freeze, pack, thaw, unpack
from outlast.state.entries import (
    CallEntry,
    CallHeader,
    CallPreview,
    Carried,
    Divergence,
    Entry,
    ErrorSummary,
    Event,
    Expected,
    Recovery,
    Signal,
    SignalRange,
    SignalRef,
    WaitFor,
)
from outlast.state.sandbox import SandboxOptions, ServiceSpec
from outlast.state.snapshot import Snapshot


class MalformedEntry(ValueError):
    """Stored data is not an entry that this release knows."""


def to_meta(entry: Entry) -> dict[str, Any]:
    """The entry's details as plain data, under their stored keys."""
    layout = _LAYOUTS[entry.kind]
    meta: dict[str, Any] = {}
    if isinstance(entry, CallEntry) and (header := entry.header):
        meta["call"] = header[:4]
        if header.scope:
            meta["scope"] = header.scope
        if header.branch:
            meta["branch"] = header.branch
        if header.inserted:
            meta["inserted"] = True
    for field, key, default, write in layout.writers:
        if (value := getattr(entry, field)) != default:
            meta[key] = write(value) if write else value
    return meta


def from_stored(
    seq: int,
    time: float,
    kind: str,
    name: str,
    call: int | None,
    checkpoint: int | None,
    meta: bytes,
    value: bytes | None,
) -> Entry:
    """Rebuilds an entry from its columns, or raises `MalformedEntry`."""
    if (layout := _LAYOUTS.get(kind)) is None:
        raise MalformedEntry(f"entry {seq} is of the unknown kind {kind!r}")
    try:
        details = _read_meta(layout, unpack(meta))
        if call is not None:
            details["call"] = call
        elif issubclass(layout.cls, CallEntry):
            raise ValueError("it names no call")
        return layout.cls(
            name=name, value=value, seq=seq, time=time, checkpoint=checkpoint, **details
        )
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise MalformedEntry(f"entry {seq} ({kind}) has malformed details: {error}") from error


def packed_meta(entry: Entry) -> bytes:
    return pack(to_meta(entry))


def freeze_events(events: Iterable[Event]) -> bytes:
    """The `value` of a `Rewound` entry."""
    return freeze([[event.name, to_meta(event), event.value] for event in events])


def thaw_events(frozen: bytes | None) -> list[Event]:
    layout = _LAYOUTS[Event.kind]
    return [
        Event(name=name, value=value, **_read_meta(layout, meta))
        for name, meta, value in thaw(frozen)
    ]


def _read_meta(layout: "_Layout", meta: dict[str, Any]) -> dict[str, Any]:
    details: dict[str, Any] = {}
    if "call" in meta:
        address, role, preview, parent = meta.pop("call")
        scope = tuple(meta.pop("scope")) if "scope" in meta else ()
        branch = tuple(meta.pop("branch")) if "branch" in meta else ()
        if not (type(address) is bytes and type(role) is type(preview) is str):
            raise ValueError("'call' has the wrong type")
        inserted = bool(meta.pop("inserted", False))
        details["header"] = CallHeader(address, role, preview, parent, scope, branch, inserted)  # type: ignore[arg-type]
    for key, data in meta.items():
        if key not in layout.readers:
            raise ValueError(f"the key {key!r} is unknown")
        field, form = layout.readers[key]
        if not isinstance(data, form.type):
            raise ValueError(f"{key!r} has the wrong type")
        details[field] = form.read(data) if form.read else data
    return details


# The stored form of each field.


class _Form(NamedTuple):
    type: Any
    """What the stored data must be an instance of."""
    read: Callable[[Any], Any] | None = None
    write: Callable[[Any], Any] | None = None


def _as_list(cls: Callable[..., Any]) -> _Form:
    return _Form(list, lambda data: cls(*data))


def _as_map(cls: Callable[..., Any]) -> _Form:
    return _Form(dict, lambda data: cls(**data), lambda value: value._asdict())


def _write_wait(wait: WaitFor) -> dict[str, Any]:
    return {key: part for key, part in wait._asdict().items() if part is not None or key == "until"}


def _read_divergence(data: dict[str, Any]) -> Divergence:
    return Divergence(**{side: CallPreview(**call) for side, call in data.items()})


def _write_divergence(divergence: Divergence) -> dict[str, Any]:
    return {side: call._asdict() for side, call in divergence._asdict().items()}


def _read_carried(data: dict[str, Any]) -> Carried:
    budget, spent, deadline = data["limits"]
    unread = [SignalRange(*span) for span in data.get("unread", ())]
    if any([*map(type, span)] != [str, int, int, int, bool] or span.size < 1 for span in unread):
        raise ValueError("'unread' has the wrong type")
    copies: dict[str, list[Signal]] = {}
    for name, value, seq in data["signals"]:
        copies.setdefault(name, []).append(Signal(name=name, value=value, seq=seq))
    events = [Event(name=name, value=value) for name, value in data["events"]]
    inherits = bool(data["inherits"]) if "inherits" in data else None
    forks = [(str(source), float(time)) for source, time in data.get("uncopied_forks", ())]
    rival_since = float(data["rival_since"]) if "rival_since" in data else None
    left_behind = inherits, forks, int(data.get("spawned_until", 0)), rival_since
    return Carried(data["epoch"], budget, spent, deadline, unread, copies, events, *left_behind)


def _write_carried(carried: Carried) -> dict[str, Any]:
    copies = () if carried.unread else chain.from_iterable(carried.signals.values())
    return {
        "epoch": carried.epoch,
        "limits": [dict(carried.budget), dict(carried.spent), carried.deadline],
        "signals": [[signal.name, signal.value, signal.seq] for signal in copies],
        "events": [[event.name, event.value] for event in carried.events],
        **({"unread": carried.unread} if carried.unread else {}),
        **({} if carried.inherits is None else {"inherits": carried.inherits}),
        **({"uncopied_forks": carried.uncopied_forks} if carried.uncopied_forks else {}),
        **({"spawned_until": carried.spawned_until} if carried.spawned_until else {}),
        **({"rival_since": carried.rival_since} if carried.rival_since else {}),
    }


def _read_labels(data: dict[Any, Any]) -> dict[str, str]:
    if not all(type(text) is str for pair in data.items() for text in pair):
        raise ValueError("'labels' has the wrong type")
    return data


def _read_path(data: list[Any]) -> tuple[str, ...]:
    if not all(type(name) is str for name in data):
        raise ValueError("'path' has the wrong type")
    return tuple(data)


_PLAIN_FIELDS = {
    str: "accept_in_past cause change child command effect effect_name fork_of key limit "
    "made_by message missed parent preview reason reopens_on signal_key type uid undoes verdict "
    "within worker",
    str | None: "by comment goal note",
    str | bool: "undo",
    bytes: "digest",
    bytes | None: "arguments",
    bool: "answer by_cancel by_person has_copies in_past may_act network reopened silent unordered",
    int: "attempt base epoch format from_checkpoint priority request to to_seq",
    int | None: "of",
    int | float: "after ago at deadline seen_at start_at",
    int | float | None: "wake_at",
    list: "accept compared constraints ended_by forget unasked void",
    list | None: "fix",
    dict: "budget rule schema settings spent",
}
_FORMS = {
    **{name: _Form(type) for type, names in _PLAIN_FIELDS.items() for name in names.split()},
    "carried": _Form(dict, _read_carried, _write_carried),
    "divergence": _Form(dict, _read_divergence, _write_divergence),
    "error": _as_map(ErrorSummary),
    "expects": _as_list(Expected),
    "labels": _Form(dict, _read_labels),
    "path": _Form(list, _read_path),
    "place": _Form(list, tuple),
    "recovery": _as_map(Recovery),
    "sandbox": _as_map(SandboxOptions),
    "services": _Form(
        list,
        lambda data: tuple(ServiceSpec(**spec) for spec in data),
        lambda specs: [spec._asdict() for spec in specs],
    ),
    "signal": _as_list(SignalRef),
    "snapshot": _as_list(Snapshot),
    "wait": _Form(dict, lambda data: WaitFor(**data), _write_wait),
}

_KEYS = {"from_checkpoint": "from", "to_seq": "seq"}
"""The fields whose stored keys are not their names."""

_ALWAYS_STORED = {
    "created": ("goal", "constraints"),
    "continued": ("goal", "constraints", "carried"),
    "rewound": ("note", "undo"),
    "retrying": ("attempt",),
    "cancellation": ("after",),
}
"""The format has these fields even when they have their defaults."""

_NOT_IN_META = {"call", "header", *(field.name for field in fields(Entry))}


class _Layout:
    """How one class of entry is stored, worked out once from its fields."""

    def __init__(self, cls: type[Entry]) -> None:
        self.cls = cls
        stored = [field for field in fields(cls) if field.name not in _NOT_IN_META]
        always = _ALWAYS_STORED.get(cls.kind, ())
        self.readers: dict[str, tuple[str, _Form]] = {}
        self.writers: list[tuple[str, str, object, Callable[[Any], Any] | None]] = []
        for field in stored:
            key, form = _KEYS.get(field.name, field.name), _FORMS[field.name]
            self.readers[key] = field.name, form
            default = MISSING if field.name in always else field.default
            self.writers.append((field.name, key, default, form.write))


_LAYOUTS = {
    cls.kind: _Layout(cls)
    for cls in vars(entries).values()
    if isinstance(cls, type) and issubclass(cls, Entry) and "kind" in vars(cls)
}
