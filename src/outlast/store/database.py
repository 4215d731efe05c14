"""What a store needs from SQLite or PostgreSQL. Everything above this is written once."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, Protocol

from outlast.state.errors import OutlastError, StoreError
from outlast.store.background import BackgroundThreads
from outlast.store.pack_storage import PackStorage

Params = Mapping[str, Any]
Row = tuple[Any, ...]

Topic = Literal["work", "entries"]
"""What a store announces.

`work`: a run was added, let go or removed, a request was posted, or a worker joined.
`entries`: a run that was passed to `announce_next_entries` has new entries.
"""


class Transaction(Protocol):
    """Runs named queries. Only `execute` costs a round trip: the rest may wait for the commit."""

    def execute(self, query: str, /, **params: Any) -> list[Row]: ...

    def write(self, query: str, /, **params: Any) -> None: ...

    def write_many(self, query: str, rows: Sequence[Params]) -> None:
        """Runs the query for each row: in one statement, if it names its columns (see `sql.py`)."""

    def require(self, query: str, refusal: OutlastError, /, **params: Any) -> None:
        """Refuses the transaction unless the query gives a row."""

    def append_entries(self, rows: Sequence[Params], refusal: OutlastError) -> None:
        """Adds rows to the journal, and moves their runs on. Refuses the transaction unless each
        run's rows have the `token` of its lease, and begin at its next `seq`.
        """

    def read_at_commit(self, query: str, /, **params: Any) -> list[Row]:
        """Gives a list that has the query's rows once the transaction has committed.

        Call it after the writes that it should see. Unlike `execute`, it costs no round trip.
        """


class Database(Protocol):
    """A SQLite or PostgreSQL database with outlast's tables. Safe to use from any thread."""

    directory: Path | None
    """Where it is, if it is a file on this machine."""
    background: BackgroundThreads

    @property
    def now(self) -> Callable[[], float]: ...

    def read(self, query: str, /, **params: Any) -> list[Row]: ...

    def enable_vectors(self) -> None:
        """Readies the extension that compares vectors, or raises a `StoreError` that names it."""

    def read_vectors(self, query: str, /, **params: Any) -> list[Row]:
        """Like `read`, for a query that needs that extension."""

    def transaction(self, *, slow: bool = False) -> AbstractContextManager[Transaction]:
        """Commits, and syncs, on a clean exit. A `slow` transaction may wait for locks and hold
        them.
        """

    def change_count(self, topic: Topic = "work") -> int:
        """A number that changes with each announcement, and maybe more often. It costs no query."""

    def announce_next_entries(self, runs: list[int]) -> bool:
        """Asks these runs' next commits to announce themselves. False if there is no need to."""

    def upkeep_lock(self, *, alone: bool) -> AbstractContextManager[Callable[[], None] | None]:
        """Tries to take the maintenance lock, and gives None if others have it.

        Otherwise it gives a function that raises once the lock has been lost.
        """

    def pack_storage(self) -> PackStorage:
        """Where packs go when no other place is named."""

    def problems(self) -> list[str]: ...

    def size(self) -> int:
        """The database's size in bytes, without the packs."""

    def shrink(self) -> bool:
        """Gives some free space back to the filesystem. False when there is no more."""

    def hang_up(self) -> None:
        """Fails every query that is waiting for an answer, for a process that must exit now."""

    def close(self) -> None: ...


def known_format(store: object, version: int, latest: int) -> int:
    """Returns the store's format version, or refuses one from a newer release."""
    if version > latest:
        raise StoreError(
            f"The store at {store} was written by a newer release of outlast: its "
            f"format is {version}, and this release reads up to {latest}. "
            "Nothing was changed. Upgrade outlast, then repeat the command."
        )
    return version
