"""Which parts of a journal its rewinds have left behind."""

from bisect import bisect_left
from collections.abc import Sequence

from outlast.state.entries import Entry, Rewound


class Branch:
    """The present branch: all since the last rewind, and all that led to that rewind's target."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        gaps: list[int] = []
        for entry in reversed(entries):
            if isinstance(entry, Rewound) and (not gaps or entry.seq <= gaps[-1]):
                gaps += [entry.seq - 1, entry.to_seq]
        self._edges = gaps[::-1]

    def has(self, entry: Entry) -> bool:
        return bisect_left(self._edges, entry.seq) % 2 == 0
