"""Finds the limits whose every holder waits for a descendant that the limit holds back."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from outlast.state.entries import call_id
from outlast.state.errors import StoreDamaged
from outlast.state.history import History
from outlast.state.request import Request
from outlast.store.rows import RunRow
from outlast.store.store import Store


class _Wait(NamedTuple):
    call: int
    child: str


class Deadlocks:
    """Breaks each deadlock, by making the `result()` of the limit's newest holder raise."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waits: dict[tuple[int, int], list[_Wait]] = {}
        """By a run's key and `seq`, so that a journal which stands still is read once."""
        self._earlier = self._waits

    def break_all(self) -> None:
        self._earlier, self._waits = self._waits, {}
        for (name, key), holders in self._store.places.holders_with_held_descendants().items():
            self._break(name, key, holders)

    def _break(self, name: str, key: str, holders: list[str]) -> None:
        stuck: list[tuple[RunRow, _Wait, str]] = []
        for run in map(self._store.run, holders):
            if not (run and (found := next(self._held_below(run, name, key), None))):
                return
            stuck.append((run, *found))
        run, wait, held = stuck[0]
        message = (
            f"Run {run.id!r} would wait for ever: the limit {name!r} holds back its descendant "
            f"{held!r}, and every run that has a place under that limit waits like this one. "
            "Give the child another limit or another key, or do not wait for it."
        )
        if not self._store.inbox.requests(run):  # An answer that is on its way may change things.
            arguments = {"call": call_id(wait.call), "message": message}
            self._store.inbox.post(run, Request("deadlock", arguments))

    def _held_below(self, run: RunRow, name: str, key: str) -> Iterator[tuple[_Wait, str]]:
        """The run's waits that lead to a run in this line, each with that run's ID."""
        for wait in self._waits_of(run):
            if child := self._store.run(wait.child):
                if self._store.places.is_in_line(child, name, key):
                    yield wait, child.id
                else:
                    yield from ((wait, id) for _, id in self._held_below(child, name, key))

    def _waits_of(self, run: RunRow) -> list[_Wait]:
        if run.status not in ("running", "waiting"):
            return []
        if (waits := self._earlier.get((run.key, run.seq))) is None:
            waits = []
            with suppress(StoreDamaged):  # Whoever executes that run reports it.
                calls = History(self._store.history(run)).open.waits()
                waits = [_Wait(c.number, c.wait.child) for c in calls if c.wait and c.wait.child]
        self._waits[run.key, run.seq] = waits
        return waits
