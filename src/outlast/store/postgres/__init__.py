"""A store in the schema `outlast` of a PostgreSQL database."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from outlast.state.errors import StoreAway, StoreBusy, StoreError
from outlast.state.url import DatabaseURL
from outlast.store.database import Row, Topic, known_format
from outlast.store.postgres import pgvector, schema
from outlast.store.postgres.connections import Server
from outlast.store.postgres.listener import Listener
from outlast.store.postgres.messages import Message
from outlast.store.postgres.pack_table import PackTable
from outlast.store.sql import migrations

READERS = 4


class Postgres:
    """The `Database` for PostgreSQL. Opening it checks the server and applies migrations."""

    directory: Path | None = None

    def __init__(self, url: DatabaseURL) -> None:
        self._server = Server(url)
        self.now, self.background = self._server.now, self._server.background
        self._lock = threading.Lock()
        self._listener: Listener | None = None
        self._readers = threading.Semaphore(READERS)
        try:
            self._check_server()
            self._migrate()
        except BaseException:
            self.close()
            raise

    @staticmethod
    def exists(url: DatabaseURL) -> bool:
        with closing(Server(url)) as server, server.message("enter") as message:
            return bool(message.execute("has_tables"))

    def read(self, query: str, /, **params: Any) -> list[Row]:
        with self._readers:
            # If only this connection has been dropped, a second try works.
            with suppress(StoreAway), self._server.message("enter") as message:
                return message.execute(query, **params)
            with self._server.message("enter") as message:
                return message.execute(query, **params)

    def enable_vectors(self) -> None:
        pgvector.enable(self, self._server.url)

    def read_vectors(self, query: str, /, **params: Any) -> list[Row]:
        return self.read(query, **params)

    @contextmanager
    def transaction(self, *, slow: bool = False) -> Iterator[Message]:
        # If the user raises, the pool rolls the transaction back.
        with self._server.message("begin_slow" if slow else "begin") as message:
            yield message
            message.commit()

    def change_count(self, topic: Topic = "work") -> int:
        with self._lock:
            self._listener = self._listener or Listener(self._server)
        return self._listener.count(topic)

    def announce_next_entries(self, runs: list[int]) -> bool:
        if not (self._listener and self._listener.is_listening):
            return False
        with self.transaction() as message:
            message.write("announce_next_entries", runs=runs)
        return True

    @contextmanager
    def upkeep_lock(self, *, alone: bool) -> Iterator[Callable[[], None] | None]:
        """Holds the lock in an open transaction, which is the only way behind a pooler."""
        with self._server.message("begin_slow") as message:

            def confirm() -> None:
                message.execute("backend")

            [(locked, *_)] = message.execute("lock_upkeep", alone=alone)
            yield confirm if locked else None
            message.commit()

    def pack_storage(self) -> PackTable:
        return PackTable(self)

    def problems(self) -> list[str]:
        """What the schema lacks. PostgreSQL itself reports a damaged page, when that is read."""
        return schema.differences(self.read("schema"))

    def size(self) -> int:
        return int(self.read("size")[0][0])

    def shrink(self) -> bool:
        """Does nothing, since autovacuum makes the space ready for use again."""
        return False

    def hang_up(self) -> None:
        self._server.hang_up()

    def close(self) -> None:
        self._server.close()

    def _check_server(self) -> None:
        [(fsync, encoding)] = self.read("server")
        self._server.refuse_unless_synced(fsync)
        if encoding != "UTF8":
            raise StoreError(
                f"The database at {self._server.url} has the encoding {encoding}, which cannot "
                "hold all text. Make another: createdb --encoding UTF8 --template template0 NAME"
            )

    def _migrate(self) -> None:
        scripts = migrations("postgres")
        while self._version(self.read) < len(scripts):
            # The server may abort the migration to end a deadlock with an older process.
            with suppress(StoreBusy):
                self._apply_missing(scripts)

    def _apply_missing(self, scripts: list[str]) -> None:
        with self.transaction(slow=True) as message:
            message.write("lock_migrations")
            # Making a schema takes a right that an administrator may have kept, and used for us.
            if not message.execute("has_schema"):
                message.write("add_schema")
            for script in scripts[self._version(message.execute) :]:
                message.script(script)
            message.write("set_format", format=str(len(scripts)))

    def _version(self, read: Callable[..., list[Row]]) -> int:
        rows = read("has_tables") and read("setting", name="format")
        version = int(rows[0][0]) if rows else 0
        return known_format(self._server.url, version, len(migrations("postgres")))
