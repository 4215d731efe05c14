"""Counts of the runs in a whole store, for its metrics."""

from typing import NamedTuple

from outlast.store.store import Store


class Census(NamedTuple):
    due: dict[str, int]
    """By task."""
    parked: dict[str, int]
    """By reason."""


def take_census(store: Store) -> Census:
    due = store.database.read("count_due", now=store.now())
    return Census(dict(due), dict(store.database.read("count_parked")))
