"""What a run shares with its ancestors: budgets, deadlines, and word of how it has ended."""

from collections.abc import Iterable, Mapping

from outlast.state.data import pack
from outlast.state.entries import CallEntry, Entry, FirstEntry, LimitsSet
from outlast.state.limits import Deadline, ExhaustedBudget, Limits
from outlast.store.database import Database, Params, Transaction


class Families:
    def __init__(self, database: Database) -> None:
        self._database = database

    def children(self, id: str) -> list[str]:
        return [child for (child,) in self._database.read("children", id=id)]

    def limits(self, run: int) -> Limits:
        rows = self._database.read("limits", run=run)
        deadlines = [Deadline(at, id) for id, at, _, _ in rows if at is not None]
        exhausted = [
            ExhaustedBudget(id, unit, spent) for id, _, unit, spent in rows if unit is not None
        ]
        return Limits(min(deadlines, default=None), exhausted)

    def spent(self, run: int) -> dict[str, float]:
        """By the run and all of its descendants."""
        rows = self._database.read("spent", run=run)
        return {unit: int(spent) if spent.is_integer() else spent for unit, spent in rows}


def account(transaction: Transaction, entries: Iterable[tuple[int, Entry]]) -> None:
    """Counts the spending and limits in runs' entries. In their own commit, so exactly once."""
    charges: list[Params] = []
    for run, entry in entries:
        if isinstance(entry, CallEntry) and entry.spent:
            charges += _amounts(run, entry.spent)
        elif isinstance(entry, (FirstEntry, LimitsSet)):
            for limit in _amounts(run, entry.budget or {}):
                transaction.write("set_budget", **limit)
            if entry.deadline is not None:
                transaction.write("set_deadline", run=run, deadline=entry.deadline)
    if charges:
        transaction.write_many("charge", charges)


def _amounts(run: int, amounts: Mapping[str, float]) -> list[Params]:
    return [{"run": run, "unit": unit, "amount": float(amount)} for unit, amount in amounts.items()]


def tell_parent(transaction: Transaction, child: str, *, only_if_parked: bool = False) -> None:
    """Before the child's row changes."""
    arguments = pack({"id": child})
    transaction.write("tell_parent", id=child, arguments=arguments, only_if_parked=only_if_parked)
