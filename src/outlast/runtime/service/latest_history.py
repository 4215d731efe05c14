"""Keeps the histories of the runs that are being watched, so that a poll reads only what is new."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from outlast.runtime.client.view import RunView
from outlast.state.entries import Continued, Rewound
from outlast.state.history import History
from outlast.store.rows import RunRow
from outlast.store.store import Store

MOST_KEPT = 4
SHORTEST_KEPT = 1000
"""In entries. A shorter history is quick to read again, and must not push a long one out."""


@dataclass
class _Kept:
    lock: threading.Lock = field(default_factory=threading.Lock)
    key: int = 0
    history: History | None = None


_kept: WeakKeyDictionary[Store, dict[str, _Kept]] = WeakKeyDictionary()
"""For each store, by run ID, least recently used first."""
_lock = threading.Lock()


@contextmanager
def latest_history(view: RunView) -> Iterator[tuple[RunRow, History]]:
    """Gives the run's row and its history up to that row, for use only inside the block."""
    kept = _kept_for(view) if view.row_now().seq >= SHORTEST_KEPT else _Kept()
    with kept.lock:
        run = view.row_now()  # Under the lock, so that the history is never ahead of it.
        # Taken out meanwhile, so that an error leaves no half-applied history behind.
        known, kept.history = kept.history if kept.key == run.key else None, None
        kept.key, kept.history = run.key, _brought_up_to_date(view.store, run, known)
        yield run, kept.history


def _kept_for(view: RunView) -> _Kept:
    with _lock:
        runs = _kept.setdefault(view.store, {})
        kept = runs[view.id] = runs.pop(view.id, _Kept())
        if len(runs) > MOST_KEPT:
            del runs[next(iter(runs))]
        return kept


def _brought_up_to_date(store: Store, run: RunRow, known: History | None) -> History:
    if known and known.latest.seq <= run.seq:
        new = store.history(run, base=known.latest.seq + 1)
        # These two change where a history has to be read from.
        if not any(isinstance(entry, (Continued, Rewound)) for entry in new):
            for entry in new:
                known.apply(entry)
            return known
    return History(store.history(run))
