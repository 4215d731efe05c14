"""A store in one SQLite file."""

import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import apsw

from outlast._extras import how_to_install
from outlast.state.errors import StoreDamaged, StoreError
from outlast.store.background import BackgroundThreads
from outlast.store.database import Row, Topic, known_format
from outlast.store.pack_storage.directory import Directory
from outlast.store.sql import migrations
from outlast.store.sqlite import schema
from outlast.store.sqlite.failures import explained
from outlast.store.sqlite.mounts import refuse_shared_filesystem
from outlast.store.sqlite.pool import Pool
from outlast.store.sqlite.transaction import Transaction

FILE_NAME = "store.db"
UPKEEP_LOCK = "upkeep.lock"
BUSY_TIMEOUT_MS = 10_000
CACHED_STATEMENTS = 300
READERS = 8
"""How many reads run at once. Each needs a connection, and the pool keeps it open."""
MAX_REST_S = 0.15
"""Longer than SQLite's longest sleep between two tries for the write lock."""


class SQLite:
    """The `Database` for SQLite. Opening it makes the directory and applies migrations."""

    directory: Path | None

    def __init__(self, directory: Path) -> None:
        self.directory = self._directory = directory
        self.background = BackgroundThreads()
        reading = threading.Semaphore(READERS)
        # Writers keep their own, since a commit empties every other connection's page cache.
        self._readers, self._writers = Pool(self._connect, reading), Pool(self._connect)
        self._vector_readers = Pool(self._connect_with_vectors, reading)
        self._watcher = Pool(self._connect, threading.Lock())
        self._closed = False
        self._changes = 0
        self._last_version: tuple[apsw.Connection, int] | None = None
        with self._explained():
            refuse_shared_filesystem(directory)
            with suppress(FileExistsError):
                directory.mkdir(mode=0o700, parents=True)
                (directory / ".gitignore").write_text("*\n")
            with self._writers.connection() as connection:
                self._migrate(connection)

    @staticmethod
    def exists(directory: Path) -> bool:
        return os.path.lexists(directory / FILE_NAME)

    def now(self) -> float:
        return time.time()

    def read(self, query: str, /, **params: Any) -> list[Row]:
        with self._explained(), self._readers.connection() as connection:
            return Transaction(connection).execute(query, **params)

    def enable_vectors(self) -> None:
        with self._explained(), self._vector_readers.connection():
            pass

    def read_vectors(self, query: str, /, **params: Any) -> list[Row]:
        with self._explained(), self._vector_readers.connection() as connection:
            return Transaction(connection).execute(query, **params)

    @contextmanager
    def transaction(self, *, slow: bool = False) -> Iterator[Transaction]:
        # The pool closes a connection whose user raised, and that rolls it back.
        with self._explained(), self._writers.connection() as connection:
            connection.execute("BEGIN IMMEDIATE")
            began = time.monotonic()
            yield Transaction(connection)
            held = time.monotonic() - began
            connection.execute("COMMIT")
        if slow:  # SQLite's lock has no queue: without a rest, no commit or heartbeat would get in.
            time.sleep(min(held, MAX_REST_S))

    def change_count(self, topic: Topic = "work") -> int:
        """Changes with every commit, whatever its topic."""
        if self._closed:
            return 0
        with self._explained(), self._watcher.connection() as connection:
            # Each connection counts afresh, and the pool has another after a fork.
            version = connection, connection.execute("PRAGMA data_version").get
            self._changes += version != self._last_version
            self._last_version = version
            return self._changes

    def announce_next_entries(self, runs: list[int]) -> bool:
        return False

    @contextmanager
    def upkeep_lock(self, *, alone: bool) -> Iterator[Callable[[], None] | None]:
        with self._explained():
            descriptor = os.open(self._directory / UPKEEP_LOCK, os.O_RDONLY | os.O_CREAT, 0o600)
        try:
            locked = _try_lock(descriptor, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
            yield (lambda: None) if locked else None
        finally:
            # Closing is not enough, since a child forked meanwhile shares the descriptor.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    def pack_storage(self) -> Directory:
        return Directory(self._directory / "packs")

    def problems(self) -> list[str]:
        """What SQLite finds wrong when it reads every page, and what the schema lacks."""
        try:
            pages = [line for (line,) in self.read("integrity") if line != "ok"]
            return pages + schema.differences(self.read("schema"))
        except StoreDamaged as error:
            return [str(error)]

    def size(self) -> int:
        return sum(file.stat().st_size for file in self._directory.glob(f"{FILE_NAME}*"))

    def shrink(self) -> bool:
        with self.transaction(slow=True) as transaction:
            before = transaction.execute("free_pages")
            transaction.execute("return_pages")
            if transaction.execute("free_pages") != before:
                return True
        self.read("empty_log")
        self._readers.clear()  # That changed a connection's timeout.
        return False

    def hang_up(self) -> None:
        """Does nothing, since every wait for SQLite has a time limit already."""

    def close(self) -> None:
        self._closed = True
        self._watcher.close()
        self._readers.close()
        self._vector_readers.close()
        self._writers.close()

    def _connect(self) -> apsw.Connection:
        connection = apsw.Connection(
            str(self._directory / FILE_NAME), statementcachesize=CACHED_STATEMENTS
        )
        connection.set_busy_timeout(BUSY_TIMEOUT_MS)
        connection.execute("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        connection.execute("PRAGMA temp_store = MEMORY")  # No commit may depend on room in /tmp.
        return connection

    def _connect_with_vectors(self) -> apsw.Connection:
        try:
            import sqlite_vec
        except ImportError:
            raise StoreError(
                f"memory(embed=...) needs sqlite-vec. {how_to_install('embeddings')}"
            ) from None
        connection = self._connect()
        connection.enable_load_extension(True)
        connection.load_extension(sqlite_vec.loadable_path())
        connection.enable_load_extension(False)
        return connection

    def _migrate(self, connection: apsw.Connection) -> None:
        used, scripts = (self._directory / "workers").exists(), migrations("sqlite")

        def version() -> int:
            return known_format(self._directory, connection.pragma("user_version"), len(scripts))

        if version() == len(scripts):
            return
        if used and version() == 0:
            raise apsw.CorruptError(f"{FILE_NAME} is empty, though workers have used it")
        # SQLite does not wait for a lock when it changes the journal mode, so first openers queue.
        with _exclusive(self._directory):
            if version() == 0:
                connection.pragma("auto_vacuum", "incremental")  # So that `gc` can shrink it.
            connection.pragma("journal_mode", "wal")
            connection.execute("BEGIN IMMEDIATE")
            for script in scripts[version() :]:
                connection.execute(script)
            connection.pragma("user_version", len(scripts))
            connection.execute("COMMIT")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (apsw.Error, OSError) as error:
            raise explained(self._directory, error) from error


@contextmanager
def _exclusive(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
