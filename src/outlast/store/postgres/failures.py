"""Tells PostgreSQL's outages from its lasting errors."""

import re

import psycopg
from psycopg import errors

from outlast.state.errors import (
    StoreAway,
    StoreBusy,
    StoreDamaged,
    StoreError,
    StoreFull,
    StoreMaybeAway,
)
from outlast.state.url import DatabaseURL

_BUSY = errors.LockNotAvailable | errors.DeadlockDetected | errors.SerializationFailure
_DAMAGED = (
    errors.DataCorrupted
    | errors.IndexCorrupted
    | errors.UndefinedTable
    | errors.UndefinedColumn
    | errors.UndefinedFunction
)
_LASTING_CLASSES = ("0A", "22", "23", "28", "3D", "3F", "42", "44", "54", "P0")
"""The SQLSTATE classes of bad data, broken constraints, missing rights, limits and triggers."""

# A failed connection has no SQLSTATE, only the words of libpq, the server or a pooler.
_UNREACHABLE = re.compile(
    r"connection refused|timeout expired|timed out|no route to host|is unreachable"
    r"|closed the connection|connection reset|eof detected|is the server running"
    r"|the database system is|too many (clients|connections)|connection slots"
    r"|no more connections|server login has been failing|cannot connect to server"
    r"|terminating connection|resolve host|translate host name",
    re.IGNORECASE,
)
_REFUSED = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|does not exist|no such database"
    r"|not permitted to log in|permission denied|certificate|does not support SSL",
    re.IGNORECASE,
)
_READ_ONLY = re.compile("session is read-only|in hot standby")


def from_statement(url: DatabaseURL, error: psycopg.Error) -> StoreError:
    """Classifies the error of a statement whose connection is still up."""
    where, words = f"The database at {url}", _words(error)
    if isinstance(error, _BUSY):
        return StoreBusy(f"{where} is busy with another transaction.")
    if isinstance(error, errors.DiskFull):
        return StoreFull(
            f"The disk of the database at {url} is full ({words}). "
            "Free some space there; nothing that was saved is lost."
        )
    if isinstance(error, errors.ReadOnlySqlTransaction):
        return _read_only(url)
    if isinstance(error, _DAMAGED):
        return StoreDamaged(
            f"{where} is damaged ({words}), or its role may no longer use the schema outlast. "
            "Restore it from a backup, or see how far the damage reaches: outlast check"
        )
    if isinstance(error, errors.InsufficientPrivilege):
        return StoreError(f"{where} cannot be used: {words}. Grant that to outlast's role.")
    kind = StoreError if (error.sqlstate or "").startswith(_LASTING_CLASSES) else StoreMaybeAway
    return kind(f"{where} refused a statement: {words}. See its log.")


def from_connecting(url: DatabaseURL, error: psycopg.Error) -> StoreError:
    """Classifies a failure to connect. While any host of several is down, that is an outage."""
    text = str(error)
    if _UNREACHABLE.search(text):
        return unreachable(url, error)
    if _READ_ONLY.search(text):
        return _read_only(url)
    return (StoreError if _REFUSED.search(text) else StoreMaybeAway)(
        f"The database at {url} refused the connection: {_words(error)}. "
        "Correct --store, the password or the server's rules."
    )


def unreachable(url: DatabaseURL, error: psycopg.Error) -> StoreAway:
    return StoreAway(
        f"Cannot reach the database at {url}: {_words(error)}. "
        "Check that it is up, and that --store names it rightly."
    )


def _read_only(url: DatabaseURL) -> StoreMaybeAway:
    """During a failover, a name can lead to a standby for a while."""
    return StoreMaybeAway(
        f"The database at {url} is read-only, as a standby is. Name its primary in --store."
    )


def _words(error: psycopg.Error) -> str:
    text = error.diag.message_primary or str(error) or type(error).__name__
    return text.splitlines()[0].removeprefix("connection failed: ").rstrip(".")
