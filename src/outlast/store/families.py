"""What a run shares with its ancestors: budgets, deadlines, and notice of how it ended."""

from collections.abc import Iterable

from outlast.state.data import pack
from outlast.state.entries import CallEntry, Entry, Failure, FirstEntry, LimitsSet, Status
from outlast.state.limits import Deadline, ExhaustedBudget, Limits
from outlast.store.database import Database, Params, Row, Transaction

NO_LIMITS = Limits(None, [])


class Families:
    """Reads a run's children, limits and spending."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def children(self, id: str) -> list[str]:
        return [child for (child,) in self._database.read("children", id=id)]

    def count_children(self, id: str) -> dict[Status, int]:
        """How many of a run's children have each status."""
        return dict(self._database.read("count_children", id=id))

    def limits(self, run: int) -> Limits:
        return limits_by_run(self._database.read("limits", runs=[run])).get(run, NO_LIMITS)

    def spent(self, run: int) -> dict[str, float]:
        """What the run and all of its descendants have spent, by unit."""
        rows = self._database.read("spent", run=run)
        return {unit: int(spent) if spent.is_integer() else spent for unit, spent in rows}


def limits_by_run(rows: Iterable[Row]) -> dict[int, Limits]:
    """Folds the rows of the query `limits`, which has none for a run that nothing binds."""
    found: dict[int, Limits] = {}
    for run, owner, at, unit, spent in rows:
        deadline, exhausted = found.get(run, NO_LIMITS)
        if at is not None and (deadline is None or (at, owner) < deadline):
            deadline = Deadline(at, owner)
        if unit is not None:
            exhausted = [*exhausted, ExhaustedBudget(owner, unit, spent)]
        found[run] = Limits(deadline, exhausted)
    return found


def account(transaction: Transaction, entries: Iterable[tuple[int, Entry]]) -> None:
    """Records the spending and the limits in runs' entries, in their commit and so exactly once."""
    charges: list[Params] = []
    for run, entry in entries:
        if isinstance(entry, CallEntry):
            if entry.spent:
                for unit, amount in entry.spent.items():
                    charges.append({"run": run, "unit": unit, "amount": float(amount)})
        elif isinstance(entry, (FirstEntry, LimitsSet)):
            for unit, amount in (entry.budget or {}).items():
                transaction.write("set_budget", run=run, unit=unit, amount=float(amount))
            if entry.deadline is not None:
                transaction.write("set_deadline", run=run, deadline=entry.deadline)
    if charges:
        transaction.write_many("charge", charges)


def note_failures_received(transaction: Transaction, parent: str, entries: Iterable[Entry]) -> None:
    """A failure that `result()` has raised is the parent's to handle, or to fail with."""
    for entry in entries:
        if isinstance(entry, Failure) and entry.child:
            transaction.write("note_parent_knows", parent=parent, child=entry.child)


def tell_parent(transaction: Transaction, child: str, *, only_if_parked: bool = False) -> None:
    """Posts a `child` request to the parent. Call it before the child's row changes."""
    arguments = pack({"id": child})
    transaction.write("tell_parent", id=child, arguments=arguments, only_if_parked=only_if_parked)
