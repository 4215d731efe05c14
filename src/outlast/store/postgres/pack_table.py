"""Packs in the database itself."""

import threading
from pathlib import Path

from outlast.store.database import Database

PARALLEL_TRANSFERS = 2
"""A pack's transfer holds a connection for long, and quick queries need the others."""


class PackTable:
    directory: Path | None = None

    def __init__(self, database: Database) -> None:
        self._database = database
        self._turns = threading.Semaphore(PARALLEL_TRANSFERS)

    def __str__(self) -> str:
        return "the database"

    def put(self, name: str, data: bytes) -> None:
        with self._turns, self._database.transaction() as transaction:
            transaction.write("put_pack", name=name, data=data)

    def get(self, name: str) -> bytes | None:
        with self._turns:
            rows = self._database.read("get_pack", name=name)
        return rows[0][0] if rows else None

    def sizes(self) -> dict[str, int]:
        return dict(self._database.read("pack_sizes"))

    def delete(self, name: str) -> None:
        with self._turns, self._database.transaction() as transaction:
            transaction.write("delete_pack", name=name)
