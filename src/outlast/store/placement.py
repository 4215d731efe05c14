"""Where a store's packs are. The first `--blobs`, or else the first pack, decides for good."""

import secrets
from contextlib import suppress
from pathlib import Path

from outlast.state.errors import StoreError, UsageError
from outlast.store.database import Database
from outlast.store.pack_storage import PackStorage
from outlast.store.pack_storage.directory import Directory

MARK = "outlast.store"
"""A file in the store's folder, which shows that a process has reached the right one."""
IN_THE_STORE = ""
"""In place of a folder, for a store that keeps its packs itself."""


class Placement:
    """Finds the store's `PackStorage`.

    Under `--blobs` each store has a folder of its own, so `gc` meets no other store's packs.
    """

    def __init__(self, database: Database, blobs: str | None) -> None:
        self._database = database
        self._folder: str | None = None
        self._storage: PackStorage | None = None
        if blobs is not None and (place := self._choose(blobs).rpartition("/")[0]) != blobs:
            raise UsageError(
                f"This store keeps its blobs {f'at {place}' if place else 'in itself'}, not at "
                f"{blobs}. Correct --blobs (OUTLAST_BLOBS), or leave it out. To move a run to a "
                "store with other blobs: outlast export RUN FILE"
            )

    def storage(self, *, to_write: bool = False) -> PackStorage:
        if self._storage is None:
            folder = self._choose(IN_THE_STORE) if to_write else self._chosen()
            if folder is None:
                return self._database.pack_storage()
            self._storage = _storage_at(folder) if folder else self._database.pack_storage()
        return self._storage

    def verify(self) -> None:
        """Raises unless the store's mark is in its folder.

        The same name can lead elsewhere: to another endpoint, or to a mount that is missing.
        """
        if self._chosen() and self.storage().get(MARK) is None:
            raise StoreError(
                f"This store's blobs should be at {self._folder}, but from here there is no "
                f"{MARK} in that place. Check the mount, or AWS_ENDPOINT_URL."
            )

    def _chosen(self) -> str | None:
        if self._folder is None and (rows := self._database.read("setting", name="blobs")):
            self._folder = rows[0][0]
        return self._folder

    def _choose(self, place: str) -> str:
        if (folder := self._chosen()) is not None:
            return folder
        folder = place and f"{place}/{secrets.token_hex(8)}"
        if folder:
            _storage_at(folder).put(MARK, b"The packs of an outlast store. Do not change them.\n")
        with self._database.transaction(slow=True) as transaction:
            transaction.write("add_setting", name="blobs", value=folder)
        if folder and self._chosen() != folder:
            with suppress(StoreError):
                _storage_at(folder).delete(MARK)
        return self._chosen() or IN_THE_STORE


def _storage_at(folder: str) -> PackStorage:
    if not folder.startswith("s3://"):
        return Directory(Path(folder))
    from outlast.store.pack_storage.bucket import Bucket

    return Bucket(folder)
