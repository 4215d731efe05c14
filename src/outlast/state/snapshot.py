"""The name and size of a workspace at one moment."""

from typing import NamedTuple


class Snapshot(NamedTuple):
    digest: bytes
    """The blob at the root of the snapshot's tree."""
    files: int
    size: int
    """The bytes in those files."""
