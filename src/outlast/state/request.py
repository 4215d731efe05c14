"""Something asked of a run from outside. It waits in the inbox for whoever holds the lease."""

from typing import Any, NamedTuple


class Request(NamedTuple):
    verb: str
    arguments: dict[str, Any]
    value: bytes | None = None
    """Frozen data."""
    key: int = 0
    """Its place in the inbox."""
