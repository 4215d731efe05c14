"""Connections to a PostgreSQL server, its outages and its clock."""

import os
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Literal
from weakref import WeakSet

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from outlast.state.errors import OutlastError, StoreAway, StoreError
from outlast.state.url import DatabaseURL
from outlast.store.background import BackgroundThreads
from outlast.store.database import Row
from outlast.store.postgres import failures
from outlast.store.postgres.messages import Message
from outlast.store.postgres.pool import Connection, Pool

RETRY_S = 0.25
REFUSED = "OL001"
"""The SQLSTATE that the function `refuse` raises, with the number of a refusal as its detail."""
TRUST_SYNC = "OUTLAST_TRUST_SYNC"

DEFAULTS = {
    "fallback_application_name": "outlast",
    "target_session_attrs": "read-write",
    "connect_timeout": 10,
    # A server that is cut off closes no connection. These detect that well within a lease.
    "tcp_user_timeout": 3000,
    "keepalives_idle": 1,
    "keepalives_interval": 1,
}
REQUIRED = {
    "autocommit": True,
    "prepare_threshold": None,  # Behind a pooler, the next message meets another connection.
    "client_encoding": "UTF8",
}


class Server:
    """Sends messages over pooled connections, and turns the server's errors into outlast's."""

    def __init__(self, url: DatabaseURL) -> None:
        self.url = url
        self.closing = threading.Event()
        self.background = BackgroundThreads()
        self._lock = threading.Lock()
        self._away: StoreAway | None = None
        self._connections = WeakSet[Connection]()
        self._offset = time.time() - time.monotonic()
        self._pool = Pool(self.connect)

    def now(self) -> float:
        """The database's time. This machine's own clock may be wrong, or may jump."""
        return time.monotonic() + self._offset

    @contextmanager
    def message(self, opening: Literal["enter", "begin", "begin_slow"]) -> Iterator[Message]:
        """While the server is unreachable this fails at once, and a thread tries to reconnect."""
        if away := self._away:
            raise type(away)(*away.args)
        with self._pool.connection() as connection:
            send = partial(self._send, connection, opening != "enter", [])
            yield Message(connection.quote, send, opening)

    def connect(self) -> Connection:
        try:
            options: dict[str, Any] = DEFAULTS | conninfo_to_dict(self.url.secret) | REQUIRED
        except (psycopg.Error, UnicodeError):
            raise self.url.malformed() from None  # libpq's own words would repeat the password.
        try:
            connection = Connection.connect(**options)
        except psycopg.Error as error:
            failure = failures.from_connecting(self.url, error)
            if isinstance(failure, StoreAway):
                self._watch_for_return(failure)
            raise failure from None
        with self._lock:
            self._connections.add(connection)
        return connection

    def hang_up(self) -> None:
        """Shuts every socket down. A frozen server's kernel still answers keepalives, so nothing
        else would end the waiting.
        """
        self.closing.set()
        with self._lock:
            self._away = StoreAway(f"The database at {self.url} did not answer in time.")
            for connection in self._connections:
                with (
                    suppress(psycopg.Error, OSError),
                    socket.socket(fileno=os.dup(connection.fileno())) as line,
                ):
                    line.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.closing.set()
        self._pool.close()

    def _send(
        self,
        connection: Connection,
        commits: bool,
        sent: list[float],
        text: bytes,
        refusals: Sequence[OutlastError],
        wanted: Sequence[int],
    ) -> list[list[Row]]:
        """Sends one message of a transaction. `sent` has the times of those before it."""
        sent.append(time.monotonic())
        try:
            cursor = connection.own_cursor.execute(text)
            if len(sent) == 1:  # It starts with the query `enter`, after BEGIN if it commits.
                [(now, fsync, *_)] = cursor.set_result(int(commits)).fetchall()
                self._set_clock(now, sent[0])
                if commits:
                    self.refuse_unless_synced(fsync)
            results = map(cursor.set_result, wanted)
            return [[] if result.rownumber is None else result.fetchall() for result in results]
        except psycopg.Error as error:
            # Without its cause, which may quote the statement and so a user's data.
            raise self._explained(error, connection, refusals) from None

    def _set_clock(self, now: float, sent_at: float) -> None:
        """Corrects the clock by a time that the server read between `sent_at` and now."""
        self._offset = min(max(self._offset, now - time.monotonic()), now - sent_at)

    def refuse_unless_synced(self, fsync: str) -> None:
        if fsync != "on" and os.environ.get(TRUST_SYNC, "").lower() not in ("1", "true"):
            raise StoreError(
                f"The database at {self.url} has fsync turned off, so a crash could lose what it "
                "has committed. Set `fsync = on` in postgresql.conf, and reload the server. If its "
                f"host makes commits durable in another way, as Neon does, set {TRUST_SYNC}=1."
            )

    def _explained(
        self, error: psycopg.Error, connection: Connection, refusals: Sequence[OutlastError]
    ) -> OutlastError:
        if error.sqlstate == REFUSED:
            return refusals[int(error.diag.message_detail or 0)]
        if connection.broken or isinstance(error, errors.ReadOnlySqlTransaction):
            self._pool.clear()  # The others most likely have the same fault.
        classify = failures.unreachable if connection.broken else failures.from_statement
        return classify(self.url, error)

    def _watch_for_return(self, why: StoreAway) -> None:
        with self._lock:
            if self._away is None:
                self.background.start("outlast-reconnect", self._reconnect)
            self._away = why

    def _reconnect(self) -> None:
        """Ends the outage once the server answers, even with a refusal: each query then meets
        that for itself.
        """
        while not self.closing.wait(RETRY_S):
            try:
                with self._pool.connection():
                    pass
            except StoreAway:
                continue
            except StoreError:
                pass
            with self._lock:
                self._away = None
            return
