"""What a run shares with its ancestors: budgets, deadlines, and word of how it has ended."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from outlast.state.data import pack
from outlast.state.entry import Entry
from outlast.store.database import Database, Params, Transaction


class Limits(NamedTuple):
    deadline: tuple[float, str] | None
    """The earliest among a run and its ancestors, and whose it is."""
    exhausted: list[tuple[str, str, float]]
    """Each budget among them that is used up: whose it is, its unit, and what has been spent."""


class Families:
    def __init__(self, database: Database) -> None:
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


def account(transaction: Transaction, entries: Iterable[tuple[int, Entry]]) -> None:
    """Counts the spending and limits in runs' entries. In their own commit, so exactly once."""
    charges: list[Params] = []
    for run, entry in entries:
        meta = entry.meta
        if "spent" in meta:
            charges += _amounts(run, meta["spent"])
        if "budget" in meta:
            for limit in _amounts(run, meta["budget"]):
                transaction.write("set_budget", **limit)
        if "deadline" in meta:
            transaction.write("set_deadline", run=run, deadline=meta["deadline"])
    if charges:
        transaction.write_many("charge", charges)


def _amounts(run: int, amounts: Mapping[str, float]) -> list[Params]:
    return [{"run": run, "unit": unit, "amount": float(amount)} for unit, amount in amounts.items()]


def tell_parent(transaction: Transaction, child: str, *, only_if_parked: bool = False) -> None:
    """Before the child's row changes."""
    arguments = pack({"id": child})
    transaction.write("tell_parent", id=child, arguments=arguments, only_if_parked=only_if_parked)
