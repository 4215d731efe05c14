"""Lays an entry out as a row of `journal`, with a checksum, and reads it back."""

import zlib
from typing import Any

from outlast.state.entries import Entry, Signal, call_of, snapshot_of
from outlast.state.errors import StoreDamaged
from outlast.state.stored_entries import MalformedEntry, from_stored, packed_meta
from outlast.store.database import Row


def to_row(run: int, entry: Entry, token: str | None = None) -> dict[str, Any]:
    """Lays an entry out as a row of `journal`, with the lease's token to check."""
    meta, call, snapshot = packed_meta(entry), call_of(entry), snapshot_of(entry)
    head = entry.seq, entry.kind, entry.name, call, entry.checkpoint
    return {
        "token": token,
        "run": run,
        "seq": entry.seq,
        "time": entry.time,
        "kind": entry.kind,
        "name": entry.name,
        "call": call,
        "checkpoint": entry.checkpoint,
        "snapshot": snapshot.digest if snapshot else None,
        "signal_key": entry.signal_key if isinstance(entry, Signal) else None,
        "checksum": _checksum(head, meta, entry.value),
        "meta": meta,
        "value": entry.value,
    }


def from_row(run_id: str, row: Row) -> Entry:
    """Rebuilds an entry from its row, or raises `StoreDamaged`."""
    seq, time, kind, name, call, checkpoint, checksum, meta, value = row
    if checksum != _checksum((seq, kind, name, call, checkpoint), meta, value):
        raise damaged(run_id, f"entry {seq} is not what was written")
    try:
        return from_stored(seq, time, kind, name, call, checkpoint, meta, value)
    except MalformedEntry as error:
        raise damaged(run_id, str(error)) from error


def damaged(run_id: str, how: str) -> StoreDamaged:
    return StoreDamaged(
        f"The journal of run {run_id!r} is damaged: {how}. Restore the store from a backup, "
        "or see how far the damage reaches: outlast check"
    )


def _checksum(head: tuple[object, ...], meta: bytes, value: bytes | None) -> int:
    seq, kind, name, call, checkpoint = head
    text = f"{seq} {kind} {name} {call} {checkpoint}"
    return zlib.crc32(value or b"", zlib.crc32(text.encode() + meta))
