"""Which parts of a journal its rewinds have left behind, and which generation each is in."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from outlast.state.entries import Continued, Entry, FirstEntry, Rewound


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


class Generations:
    """Follows which generation a journal's entries were written in, on any branch."""

    def __init__(self) -> None:
        self.epoch, self.task = 0, ""
        self._seqs, self._generations = [0], [(self.epoch, self.task)]

    def turn(self, entry: FirstEntry | Rewound) -> None:
        if isinstance(entry, Rewound):
            self.epoch, self.task = self._generations[bisect_right(self._seqs, entry.to_seq) - 1]
        else:
            self.epoch = entry.carried.epoch if isinstance(entry, Continued) else 0
            self.task = entry.name
        self._seqs.append(entry.seq)
        self._generations.append((self.epoch, self.task))
