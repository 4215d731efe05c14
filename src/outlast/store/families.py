"""What a run shares with its ancestors: budgets, deadlines, and word of how it has ended."""

from typing import NamedTuple

from outlast.state.data import pack
from outlast.state.entry import Entry
from outlast.store.sqlite import SQLite, Transaction


class Limits(NamedTuple):
    deadline: tuple[float, str] | None
    """The earliest among a run and its ancestors, and whose it is."""
    exhausted: list[tuple[str, str, float]]
    """Each budget among them that is used up: whose it is, its unit, and what has been spent."""


class Families:
    def __init__(self, database: SQLite) -> None:
        self._database = database

    def children(self, id: str) -> list[str]:
        return [child for (child,) in self._database.read("children", id=id)]

    def limits(self, run: int) -> Limits:
        rows = self._database.read("limits", run=run)
        deadlines = [(deadline, id) for id, deadline, _, _ in rows if deadline is not None]
        exhausted = [(id, unit, spent) for id, _, unit, spent in rows if unit is not None]
        return Limits(min(deadlines, default=None), exhausted)

    def spent(self, run: int) -> dict[str, float]:
        """By the run and all of its descendants."""
        rows = self._database.read("spent", run=run)
        return {unit: int(spent) if spent.is_integer() else spent for unit, spent in rows}


def account(transaction: Transaction, run: int, entry: Entry) -> None:
    """Counts an entry's spending and limits. In its own commit, so each counts exactly once."""
    meta = entry.meta
    for unit, amount in meta.get("spent", {}).items():
        transaction.execute("charge", run=run, unit=unit, amount=float(amount))
    for unit, amount in meta.get("budget", {}).items():
        transaction.execute("set_budget", run=run, unit=unit, amount=float(amount))
    if "deadline" in meta:
        transaction.execute("set_deadline", run=run, deadline=meta["deadline"])


def tell_parent(transaction: Transaction, parent: str | None, child: str) -> None:
    if parent is not None:
        transaction.execute("tell_parent", parent=parent, arguments=pack({"id": child}))
