"""Packs: many blobs behind one sync or one upload. A pack is written once and read by range."""

import re
import secrets
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from weakref import WeakValueDictionary

from outlast.state.errors import StoreDamaged, StoreError
from outlast.store.pack_storage.cache import Cache
from outlast.store.pack_storage.directory import read_range
from outlast.store.placement import Placement

MAGIC = b"outlast pack 1\n"
NAME = re.compile(r"[0-9a-f]{32}")
HEADER = 32 + 4
"""Before each frame: its blob's digest, and its length."""
PARALLEL_FETCHES = 4


class Packs:
    """Writes packs, and reads them through a local cache if their storage is remote."""

    def __init__(self, placement: Placement, cache: Cache) -> None:
        self._placement, self._cache = placement, cache
        self._lock = threading.Lock()
        self._fetching: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()

    def write(self, frames: Mapping[bytes, bytes]) -> tuple[str, list[int]]:
        """Makes a durable pack of frames, given by digest. Returns its name and their starts."""
        parts, starts, end = [MAGIC], [], len(MAGIC)
        for digest, frame in frames.items():
            header = digest + len(frame).to_bytes(4, "big")
            parts += (header, frame)
            starts.append(end + len(header))
            end += len(header) + len(frame)
        return self._put(b"".join(parts)), starts

    def _put(self, data: bytes) -> str:
        name, storage = secrets.token_hex(16), self._placement.storage(to_write=True)
        self._placement.verify()
        try:
            storage.put(name, data)
        except BaseException:
            self.discard(name)
            raise
        if storage.directory is None:
            with suppress(StoreError):
                self._cache.add(name, data)
        return name

    def read(self, name: str, start: int, length: int) -> bytes:
        if not NAME.fullmatch(name) or start < 0:
            raise damaged(f"{name!r} at {start} is no place in a pack")
        if directory := self._placement.storage().directory:
            if (data := read_range(directory, name, start, length)) is None:
                raise self._missing(name)
            return data
        while (data := self._cache.read(name, start, length)) is None:
            self._fetch(name)
        return data

    def prefetch(self, names: Iterable[str]) -> None:
        """Fetches these packs into the cache in parallel. Damage is reported by the later read."""
        if self._placement.storage().directory is None:
            wanted = [name for name in names if NAME.fullmatch(name) and not self._cache.has(name)]
            with ThreadPoolExecutor(PARALLEL_FETCHES) as pool, suppress(StoreDamaged):
                list(pool.map(self._fetch, wanted))

    def _fetch(self, name: str) -> None:
        with self._lock:
            turn = self._fetching.setdefault(name, threading.Semaphore())
        with turn:
            if not self._cache.has(name):
                self._cache.add(name, self.original(name))

    def original(self, name: str) -> bytes:
        """The whole pack, and never a cached copy of it."""
        if (data := self._placement.storage().get(name)) is None:
            raise self._missing(name)
        return data

    def uncache(self, name: str) -> bool:
        """Drops a pack's cached copy. Returns whether the next read will fetch a new one."""
        if not NAME.fullmatch(name) or self._placement.storage().directory:
            return False
        self._cache.drop(name)
        return True

    def _missing(self, name: str) -> StoreDamaged:
        self._placement.verify()
        return damaged(f"the pack {name} is missing from {self._placement.storage()}")

    def sizes(self) -> dict[str, int]:
        """Every pack, whether or not a row names it."""
        found = self._placement.storage().sizes()
        return {name: size for name, size in found.items() if NAME.fullmatch(name)}

    def delete(self, name: str) -> None:
        """Deletes a pack that no row names."""
        self._cache.drop(name)
        self._placement.storage().delete(name)

    def discard(self, name: str) -> None:
        """As `delete`, while another error is being handled. A failure leaves the pack to `gc`."""
        with suppress(StoreError):
            self.delete(name)


def size_with(lengths: Iterable[int]) -> int:
    """The size of a pack that holds frames of these lengths, and nothing else."""
    return len(MAGIC) + sum(HEADER + length for length in lengths)


def damaged(why: str) -> StoreDamaged:
    return StoreDamaged(
        f"Stored files are damaged: {why}. See how far the damage reaches: outlast check"
    )
