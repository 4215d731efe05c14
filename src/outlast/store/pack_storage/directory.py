"""Packs as files: in a SQLite store, or on a filesystem that workers share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from outlast.store.failures import from_os_error


class Directory:
    directory: Path | None

    def __init__(self, directory: Path) -> None:
        self.directory = self._path = directory

    def __str__(self) -> str:
        return str(self._path)

    def put(self, name: str, data: bytes) -> None:
        # No rename is needed: nothing reads a pack until a row names it, and that comes later.
        with explained(self._path):
            new = [path for path in self._path.parents if not path.exists()]
            self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(self._path / name, "xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            for directory in (self._path, *self._path.parents[: len(new) + 1]):
                sync_directory(directory)

    def get(self, name: str) -> bytes | None:
        with explained(self._path), suppress(FileNotFoundError):
            return (self._path / name).read_bytes()
        return None

    def sizes(self) -> dict[str, int]:
        found = {}
        with explained(self._path), suppress(FileNotFoundError):
            for name in os.listdir(self._path):
                with suppress(FileNotFoundError):
                    found[name] = (self._path / name).stat().st_size
        return found

    def delete(self, name: str) -> None:
        with explained(self._path):
            (self._path / name).unlink(missing_ok=True)


def read_range(directory: Path, name: str, start: int, length: int) -> bytes | None:
    with (
        explained(directory),
        suppress(FileNotFoundError),
        open(f"{directory}/{name}", "rb", buffering=0) as file,
    ):
        return os.pread(file.fileno(), length, start)
    return None


@contextmanager
def explained(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise from_os_error(
            error,
            f"Cannot use the packs in {directory}: {error.strerror}. Check that you can "
            "write there and that the disk is not full; nothing that was saved is lost.",
        ) from error


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
