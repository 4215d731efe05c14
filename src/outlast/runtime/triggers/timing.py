"""When a schedule ticks: by a cron line in a time zone, or at a fixed interval."""

import math
from collections import deque
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import count, takewhile
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from outlast.runtime.declaring.arguments import as_seconds
from outlast.state.errors import UsageError

SHORTEST_S = 0.1
LONGEST_S = 100 * 365 * 86_400

_GOOD_CRON = 'A good one, for 03:00 each day: cron="0 3 * * *"'


class Timing(NamedTuple):
    """A schedule's times: either `cron` or `every` is set. Times are seconds since the epoch."""

    cron: str | None
    every: float | None
    timezone: str

    @classmethod
    def checked(cls, cron: str | None, every: timedelta | float | None, timezone: str) -> Self:
        if (cron is None) == (every is None):
            raise UsageError(
                'A schedule takes one of cron and every, such as cron="0 3 * * *" or every=600.'
            )
        zone = _zone(timezone)
        if cron is not None:
            _check_cron(cron, zone)
            return cls(cron, None, timezone)
        seconds = None if every is None else as_seconds(every)
        if not (isinstance(seconds, (int, float)) and SHORTEST_S <= seconds <= LONGEST_S):
            raise UsageError(
                f"every is a length of time from {SHORTEST_S} s to 100 years, such as every=600 "
                f"or every=timedelta(hours=1), not {every!r}."
            )
        return cls(None, float(seconds), timezone)

    def next_after(self, time: float) -> float:
        return next(self._ticks_after(time), math.inf)

    def latest(self, most: int, after: float, until: float) -> list[float]:
        """The last `most` ticks that are later than `after` and no later than `until`."""
        span = 60.0  # It widens, so that a long downtime is not walked tick by tick.
        while True:
            start = max(after, until - span)
            ticks = deque(takewhile(lambda tick: tick <= until, self._ticks_after(start)), most)
            if len(ticks) == most or start == after:
                return [*ticks]
            span *= 8

    def _ticks_after(self, time: float) -> Iterator[float]:
        # Where clocks change, cronsim may give one moment twice, or one from before its start.
        for tick in self._candidates(time):
            if tick > time:
                time = tick
                yield tick

    def _candidates(self, time: float) -> Iterator[float]:
        if every := self.every:
            return (round(n * every, 6) for n in count(int(time // every)))
        assert self.cron
        start = datetime.fromtimestamp(time, ZoneInfo(self.timezone))
        return (tick.timestamp() for tick in CronSim(self.cron, start))


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, TypeError, OSError):
        raise UsageError(
            f'There is no time zone {name!r}. A good one: timezone="Europe/Oslo"'
        ) from None


def _check_cron(cron: str, zone: ZoneInfo) -> None:
    if not isinstance(cron, str):
        raise UsageError(f"A cron line is text, not {cron!r}. {_GOOD_CRON}")
    try:
        first = next(CronSim(cron, datetime.now(zone)), None)
    except (CronSimError, ValueError) as error:
        raise UsageError(f"{cron!r} is not a cron line: {error}. {_GOOD_CRON}") from None
    if first is None:
        raise UsageError(f"No day matches the cron line {cron!r}. {_GOOD_CRON}")
