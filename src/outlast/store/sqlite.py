"""Connections to a SQLite store: its settings, its migrations and its errors."""

import fcntl
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import apsw

from outlast.state.errors import StoreDamaged, StoreError
from outlast.store.mounts import refuse_shared_filesystem
from outlast.store.sql import migrations, queries

Params = Mapping[str, Any]
Row = tuple[Any, ...]

FILE_NAME = "store.db"
BUSY_TIMEOUT_MS = 10_000


class Transaction:
    """Runs named queries on one connection."""

    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        self._queries = queries()

    def execute(self, query: str, /, **params: Any) -> list[Row]:
        return self._connection.execute(self._queries[query], params).fetchall()

    def execute_many(self, query: str, rows: Iterable[Params]) -> None:
        self._connection.executemany(self._queries[query], rows)


class SQLite:
    """One database file, with a connection for writes and a pool for reads."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._idle: list[apsw.Connection] = []
        self._lock = threading.Lock()
        self._closed = False
        self._watcher: apsw.Connection | None = None
        with self._explained():
            refuse_shared_filesystem(directory)
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._writer = self._connect()
            self._migrate()

    def read(self, query: str, /, **params: Any) -> list[Row]:
        with self._explained():
            with self._lock:
                connection = self._idle.pop() if self._idle else self._connect()
            try:
                return Transaction(connection).execute(query, **params)
            finally:
                with self._lock:
                    if self._closed:
                        connection.close()
                    else:
                        self._idle.append(connection)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Commits, and syncs, on a clean exit. For the writer's thread alone."""
        with self._explained():
            self._writer.execute("BEGIN IMMEDIATE")
            try:
                yield Transaction(self._writer)
                self._writer.execute("COMMIT")
            finally:
                if self._writer.in_transaction:
                    self._writer.execute("ROLLBACK")

    def change_count(self) -> int:
        """A number that is different after any commit. Far cheaper to poll than a query."""
        with self._lock, self._explained():
            if self._closed:
                return 0
            self._watcher = self._watcher or self._connect()
            return int(self._watcher.execute("PRAGMA data_version").get)

    def problems(self) -> list[str]:
        """What SQLite finds wrong when it reads every page."""
        try:
            return [line for (line,) in self.read("integrity") if line != "ok"]
        except StoreDamaged as error:
            return [str(error)]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for connection in filter(None, (*self._idle, self._watcher, self._writer)):
                connection.close()
            self._idle.clear()

    def _connect(self) -> apsw.Connection:
        connection = apsw.Connection(str(self.directory / FILE_NAME))
        connection.set_busy_timeout(BUSY_TIMEOUT_MS)
        connection.execute("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        return connection

    def _migrate(self) -> None:
        used = (self.directory / "workers").exists()
        if self._version() == len(migrations()):
            return
        if used and self._version() == 0:
            raise apsw.CorruptError(f"{FILE_NAME} is empty, though workers have used it")
        # SQLite does not wait for a lock when it changes the journal mode, so first openers queue.
        with exclusive(self.directory):
            if self._version() == 0:
                self._writer.pragma("auto_vacuum", "incremental")  # So that `gc` can shrink it.
            self._writer.pragma("journal_mode", "wal")
            with self.transaction():
                for script in migrations()[self._version() :]:
                    self._writer.execute(script)
                self._writer.pragma("user_version", len(migrations()))

    def _version(self) -> int:
        version: int = self._writer.pragma("user_version")
        if version > len(migrations()):
            raise StoreError(
                f"The store at {self.directory} was written by a newer release of outlast: its "
                f"format is {version}, and this release reads up to {len(migrations())}. "
                "Nothing was changed. Upgrade outlast, then repeat the command."
            )
        return version

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (apsw.CorruptError, apsw.NotADBError) as error:
            raise StoreDamaged(
                f"The store at {self.directory} is damaged ({error}). Keep a copy of that "
                "directory, then see how far the damage reaches: outlast check"
            ) from error
        except apsw.FullError as error:
            raise StoreError(
                f"The disk that holds the store at {self.directory} is full. "
                "Free some space there; nothing that was saved is lost."
            ) from error
        except (apsw.Error, OSError) as error:
            raise self.unusable(error) from error

    def unusable(self, error: Exception) -> StoreError:
        return StoreError(
            f"Cannot use the store at {self.directory}: {error}. Check that it is a directory "
            "that you can write to, on a disk that is not full, or name another with --store."
        )


@contextmanager
def exclusive(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
