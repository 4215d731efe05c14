"""The places where packs can be kept."""

from pathlib import Path
from typing import Protocol


class PackStorage(Protocol):
    """Named bytes, each written once. A failure is a `StoreError`."""

    directory: Path | None
    """Where they can be read as files, with no need of a cache."""

    def put(self, name: str, data: bytes) -> None:
        """Stores the bytes, and returns once they are durable."""

    def get(self, name: str) -> bytes | None: ...

    def sizes(self) -> dict[str, int]: ...

    def delete(self, name: str) -> None: ...
