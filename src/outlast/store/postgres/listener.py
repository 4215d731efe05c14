"""Counts the database's notifications."""

import time
from contextlib import suppress

import psycopg
from psycopg.sql import SQL, Identifier

from outlast.state.errors import StoreError
from outlast.store.database import Topic
from outlast.store.postgres.connections import RETRY_S, Server
from outlast.store.postgres.pool import Connection
from outlast.store.sql import queries

POLL_S = 0.05
CHANNELS: dict[str, Topic] = {"outlast": "work", "outlast_entries": "entries"}


class Listener:
    """Listens on a connection of its own.

    While LISTEN does not work, the counts change with the time, which makes their users poll.
    """

    def __init__(self, server: Server) -> None:
        self._server = server
        self._heard = dict.fromkeys(CHANNELS.values(), 0)
        self.is_listening = False
        server.background.start("outlast-listener", self._work)

    def count(self, topic: Topic) -> int:
        return self._heard[topic] if self.is_listening else -int(time.monotonic() / POLL_S)

    def _work(self) -> None:
        while not self._server.closing.is_set():
            with suppress(StoreError, psycopg.Error), self._server.connect() as connection:
                if _is_pooled(connection):
                    return
                self._listen(connection)
            self._server.closing.wait(RETRY_S)

    def _listen(self, connection: Connection) -> None:
        for channel, topic in CHANNELS.items():
            connection.execute(SQL("LISTEN {}").format(Identifier(channel)))
            self._heard[topic] += 1  # Anything may have happened while nobody listened.
        self.is_listening = True
        try:
            while not self._server.closing.is_set():
                for notification in connection.notifies(timeout=1):
                    self._heard[CHANNELS[notification.channel]] += 1
        finally:
            self.is_listening = False


def _is_pooled(connection: Connection) -> bool:
    """Whether the connection goes through a pooler, which accepts LISTEN but gives the
    notifications to other clients.
    """
    [(backend,)] = connection.execute(queries("postgres")["backend"].text.encode()).fetchall()
    return bool(backend != connection.info.backend_pid)
