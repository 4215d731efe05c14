"""Pack files: many blobs behind one sync. A pack is written once and read by range."""

import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from outlast.state.errors import StoreDamaged, StoreError

MAGIC = b"outlast pack 1\n"
NAME = re.compile(r"[0-9a-f]{32}")
HEADER = 32 + 4
"""Before each frame: its blob's digest, and its length."""


class Packs:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def write(self, frames: Mapping[bytes, bytes]) -> tuple[str, list[int]]:
        """Makes a durable pack of frames, given by digest. Returns its name and their starts."""
        name = secrets.token_hex(16)
        parts, starts, end = [MAGIC], [], len(MAGIC)
        for digest, frame in frames.items():
            header = digest + len(frame).to_bytes(4, "big")
            parts += (header, frame)
            starts.append(end + len(header))
            end += len(header) + len(frame)
        with self._explained():
            try:
                self._save(name, parts)
            except BaseException:
                self.delete(name)
                raise
        return name, starts

    def read(self, name: str, start: int, length: int) -> bytes:
        if not NAME.fullmatch(name) or start < 0:
            raise damaged(f"{name!r} at {start} is no place in a pack")
        with self._explained():
            try:
                with open(f"{self._directory}/{name}", "rb", buffering=0) as file:
                    return os.pread(file.fileno(), length, start)
            except FileNotFoundError:
                raise damaged(f"the pack {self._directory / name} is missing") from None

    def exists(self, name: str) -> bool:
        return os.path.exists(self._directory / name)

    def sizes(self) -> dict[str, int]:
        """Every pack, whether or not a row names it."""
        found = {}
        with self._explained(), suppress(FileNotFoundError):
            for name in filter(NAME.fullmatch, os.listdir(self._directory)):
                with suppress(FileNotFoundError):
                    found[name] = (self._directory / name).stat().st_size
        return found

    def delete(self, name: str) -> None:
        """For a pack that no row names. One that stays behind only takes up space."""
        with suppress(OSError):
            (self._directory / name).unlink()

    def _save(self, name: str, parts: list[bytes]) -> None:
        # No rename is needed: nothing reads a pack until a row names it, and that comes later.
        self._directory.mkdir(mode=0o700, exist_ok=True)
        with open(self._directory / name, "xb", buffering=1 << 20) as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        sync_directory(self._directory)
        sync_directory(self._directory.parent)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"Cannot use the packs in {self._directory}: {error.strerror}. Check that you can "
                "write there and that the disk is not full; nothing that was saved is lost."
            ) from error


def size_with(lengths: Iterable[int]) -> int:
    """The size of a pack that holds frames of these lengths, and nothing else."""
    return len(MAGIC) + sum(HEADER + length for length in lengths)


def damaged(why: str) -> StoreDamaged:
    return StoreDamaged(
        f"Stored files are damaged: {why}. See how far the damage reaches: outlast check"
    )


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
