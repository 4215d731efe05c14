"""Local copies of packs that are kept elsewhere. They are not synced: a reader checks each blob."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from outlast.store.pack_storage.directory import explained, read_range

MAX_BYTES = 2 << 30


class Cache:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def has(self, name: str) -> bool:
        return os.path.exists(self._directory / name)

    def read(self, name: str, start: int, length: int) -> bytes | None:
        return read_range(self._directory, name, start, length)

    def add(self, name: str, data: bytes) -> None:
        partial = self._directory / f"{secrets.token_hex(8)}.partial"
        with explained(self._directory):
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._trim(MAX_BYTES - len(data))
            try:
                partial.write_bytes(data)
                partial.replace(self._directory / name)
            finally:
                partial.unlink(missing_ok=True)

    def drop(self, name: str) -> None:
        with suppress(OSError):
            (self._directory / name).unlink()

    def _trim(self, room: int) -> None:
        """Deletes the oldest packs until the rest fit in `room` bytes."""
        found = []
        for entry in os.scandir(self._directory):
            with suppress(FileNotFoundError):
                found.append((entry.stat().st_mtime, entry.stat().st_size, entry.name))
        for _, size, name in sorted(found, reverse=True):
            room -= size
            if room < 0:
                self.drop(name)
