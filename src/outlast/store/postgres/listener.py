"""Counts the database's wake-up calls."""

import threading
import time
from contextlib import suppress

import psycopg

from outlast.state.errors import StoreError
from outlast.store.postgres.connections import RETRY_S, Connection, Server
from outlast.store.sql import queries

POLL_S = 0.05


class Listener:
    """A call can be missed, so whoever counts on these also looks for itself now and then."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._heard = 0
        self._listening = False
        threading.Thread(target=self._work, name="outlast-listener", daemon=True).start()

    def count(self) -> int:
        return self._heard if self._listening else -int(time.monotonic() / POLL_S)

    def _work(self) -> None:
        while not self._server.closing.is_set():
            with suppress(StoreError, psycopg.Error), self._server.connect() as connection:
                if _is_pooled(connection):
                    return
                self._listen(connection)
            self._server.closing.wait(RETRY_S)

    def _listen(self, connection: Connection) -> None:
        connection.execute("LISTEN outlast")
        self._heard += 1
        self._listening = True
        try:
            while not self._server.closing.is_set():
                for _ in connection.notifies(timeout=1):
                    self._heard += 1
        finally:
            self._listening = False


def _is_pooled(connection: Connection) -> bool:
    """A pooler takes a LISTEN without complaint, and gives its calls to other clients."""
    [(backend,)] = connection.execute(queries("postgres")["backend"].encode()).fetchall()
    return bool(backend != connection.info.backend_pid)
