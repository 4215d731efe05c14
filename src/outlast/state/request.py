"""A request to a run from outside, which waits in the inbox for the holder of the run's lease."""

from typing import Any, NamedTuple


class Request(NamedTuple):
    verb: str
    arguments: dict[str, Any]
    value: bytes | None = None
    """Frozen data."""
    key: int = 0
    """The request's place in the inbox."""
