"""Tells SQLite's outages from its lasting errors."""

from pathlib import Path

import apsw

from outlast.state.errors import StoreAway, StoreDamaged, StoreError, StoreFull, StoreMaybeAway
from outlast.store.failures import from_os_error

_DAMAGED = apsw.CorruptError | apsw.NotADBError | apsw.SQLError
"""Outlast's own statements are fixed, so an `SQLError` means that the schema has been changed."""
_REFUSED = apsw.ConstraintError | apsw.TooBigError | apsw.MismatchError
_NO_ROOM = apsw.SQLITE_IOERR_WRITE, apsw.SQLITE_IOERR_SHMSIZE
"""How SQLite reports a quota, a limit on a file's size, and no room for its shared memory."""


def explained(directory: Path, error: apsw.Error | OSError) -> StoreError:
    if isinstance(error, _DAMAGED):
        return StoreDamaged(
            f"The store at {directory} is damaged ({error}). Keep a copy of that "
            "directory, then see how far the damage reaches: outlast check"
        )
    if isinstance(error, apsw.BusyError):
        return StoreAway(
            f"The store at {directory} is locked by another process. Let that process "
            "go on if it is suspended, or end it."
        )
    if isinstance(error, apsw.FullError):
        return StoreFull(
            f"The disk that holds the store at {directory} is full. "
            "Free some space there; nothing that was saved is lost."
        )
    if isinstance(error, _REFUSED):
        return StoreError(f"The store at {directory} refused a write: {error}. Run: outlast check")
    message = (
        f"Cannot use the store at {directory}: {error}. Check that it is a directory "
        "that you can write to, on a disk that is not full, or name another with --store."
    )
    if isinstance(error, OSError):
        return from_os_error(error, message)
    if getattr(error, "extendedresult", None) in _NO_ROOM:
        return StoreFull(message)
    is_lasting = isinstance(error, apsw.ReadOnlyError | apsw.PermissionsError)
    return StoreError(message) if is_lasting else StoreMaybeAway(message)
