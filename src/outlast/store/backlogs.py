"""Reads the unread signals that a `continued` entry refers to."""

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from operator import attrgetter

from outlast.state.entries import Continued, Signal, SignalRange
from outlast.store.database import Database
from outlast.store.entry_rows import damaged, from_row
from outlast.store.rows import RunRow

MOST_RUNS = 8
"""How many runs' backlogs are kept in memory."""

_SEQ = attrgetter("seq")


class Backlogs:
    """Caches a few runs' unread signals, since a run's next generation needs most of them again."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._kept: dict[tuple[int, str], dict[str, list[Signal]]] = {}

    def load(self, run: RunRow, continued: Continued) -> None:
        """Fills in `carried.signals`, so that a history can begin at this entry."""
        identity = run.key, continued.uid  # A removed run's key may be used again.
        with self._lock:
            known = self._kept.pop(identity, {})
        signals: dict[str, list[Signal]] = {}
        for span in continued.carried.unread:
            found = self._signals_in(run, span, known.get(span.name, ()))
            signals.setdefault(span.name, []).extend(found)
        if signals:
            continued.carried = continued.carried._replace(signals=signals)
            with self._lock:
                self._kept[identity] = signals
                if len(self._kept) > MOST_RUNS:
                    del self._kept[next(iter(self._kept))]

    def _signals_in(self, run: RunRow, span: SignalRange, known: Sequence[Signal]) -> list[Signal]:
        start = bisect_left(known, span.first, key=_SEQ)
        found = list(known[start : bisect_right(known, span.last, key=_SEQ)])
        if len(found) < span.size:
            found += self._read(run, span, found[-1].seq + 1 if found else span.first)
        if len(found) == span.size:
            return found
        if known:  # A rewind may have brought back signals that were not kept.
            return self._signals_in(run, span, ())
        raise damaged(run.id, f"it has {len(found)} of {span.size} unread signals {span.name!r}")

    def _read(self, run: RunRow, span: SignalRange, first: int) -> list[Signal]:
        bounds = {"name": span.name, "first": first, "last": span.last}
        rows = self._database.read("signals_between", run=run.key, **bounds)
        entries = (from_row(run.id, row) for row in rows)
        return [entry for entry in entries if isinstance(entry, Signal)]
