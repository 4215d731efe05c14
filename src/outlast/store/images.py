"""Remembers which snapshot has each image that was unpacked, so that no later run unpacks it."""

from collections.abc import Mapping
from typing import NamedTuple

from outlast.state.data import pack, unpack
from outlast.store.blobs import Blobs
from outlast.store.database import Database, Transaction


class StoredImage(NamedTuple):
    key: bytes
    snapshot: bytes
    """The digest of the first snapshot of a run that has it."""
    env: Mapping[str, str]

    def commit(self, transaction: Transaction) -> None:
        transaction.write("keep_image", key=self.key, snapshot=self.snapshot, env=pack(self.env))


class Images:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database, self.blobs = database, blobs

    def find(self, key: bytes) -> StoredImage | None:
        """None also once no run keeps that snapshot."""
        rows = self._database.read("image", key=key)
        return StoredImage(key, rows[0][0], unpack(rows[0][1])) if rows else None
