"""Compares two lists of lines, in a bounded time."""

from collections.abc import Hashable, Sequence
from difflib import Match, SequenceMatcher
from itertools import accumulate
from typing import TypeVar

Line = TypeVar("Line", bound=Hashable)

MAX_STEPS = 10_000_000
"""How many pairs of lines one comparison may look at: about two seconds' work."""


class LineDiff(SequenceMatcher[Line]):
    """difflib's comparison with a bound. Unbounded, it can take hours on a long, much changed file.

    After `MAX_STEPS`, only common prefixes and suffixes are matched. The result is still a correct
    difference, though not the shortest.
    """

    def __init__(self, old: Sequence[Line], new: Sequence[Line]) -> None:
        super().__init__(None, old, new)
        self._old, self._new = old, new
        places = self.b2j  # type: ignore[attr-defined]  # Documented, but missing from the stubs.
        self._steps_before = [0, *accumulate(1 + len(places.get(line, ())) for line in old)]
        self._steps_left = MAX_STEPS

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        old, new = self._old, self._new
        ahi, bhi = len(old) if ahi is None else ahi, len(new) if bhi is None else bhi
        # Try a common prefix or suffix first: it is cheap, and often covers most of the file.
        lengths = range(min(ahi - alo, bhi - blo))
        if size := next((n for n in lengths if old[alo + n] != new[blo + n]), len(lengths)):
            return Match(alo, blo, size)
        if size := next((n for n in lengths if old[ahi - 1 - n] != new[bhi - 1 - n]), len(lengths)):
            return Match(ahi - size, bhi - size, size)
        steps = self._steps_before[ahi] - self._steps_before[alo]
        if steps > self._steps_left:
            return Match(alo, blo, 0)
        self._steps_left -= steps
        return super().find_longest_match(alo, ahi, blo, bhi)
