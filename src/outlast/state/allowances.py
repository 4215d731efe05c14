"""What a call or a run needs from a `Limit`, and the arithmetic of who may start when.

An *allowance* is a limit's room for one value of its key. A *place* is one unit of its concurrency.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

MOST_OPENINGS = 64
"""How many waiters are called at once. Each that is admitted calls more."""


class Need(NamedTuple):
    """An allowance, with the numbers that the asker's own code declares for it."""

    name: str
    key: str
    """The values of the limit's key, as JSON. Empty for a limit that has no key."""
    concurrency: int | None
    rate: int | None
    per: float
    shares: bool = False
    """The asker is inside a holder of this allowance, and so needs no place of its own."""


class Admission(NamedTuple):
    """The store's answer to a call or a run that has asked to start."""

    held_by: str | None = None
    """The name of the limit that has no room. None if the asker may start."""
    due_at: float = math.inf
    """When to ask again. Infinity until a place comes free, which the asker is then told."""
    has_place: bool = False
    """The asker must give up a place when it ends."""
    counts_start: bool = False
    """A rate counts this start, and is to be told once it has happened."""


def sharing(needs: Sequence[Need], around: Sequence[Need]) -> list[Need]:
    """What is left of these needs for a call whose callers have been given `around`."""
    had = {(need.name, need.key) for need in around}
    marked = (need._replace(shares=(need.name, need.key) in had) for need in needs)
    return [need for need in marked if need.rate or not need.shares]


def free_now(need: Need, holders: int, starts: int) -> float:
    """How many may start at once, with so many holders, and so many starts in the rate's window."""
    return max(0, min(_free_places(need, holders), (need.rate or math.inf) - starts))


def openings(
    need: Need, holders: int, starts: int, expiries: Sequence[float], now: float
) -> list[float]:
    """When each of the first waiters may start, if no holder leaves meanwhile.

    `expiries` are the times, in order, at which starts leave the window and so make room.
    """
    most = int(max(0, min(_free_places(need, holders), MOST_OPENINGS)))
    at_once = int(min(free_now(need, holders, starts), most))
    return [*[now] * at_once, *expiries][:most]


def _free_places(need: Need, holders: int) -> float:
    return math.inf if need.concurrency is None or need.shares else need.concurrency - holders
