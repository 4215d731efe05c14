"""Whether a run has reached a budget or a deadline: its own, or an ancestor's."""

from outlast.runtime.execution.journal import Journal
from outlast.state.entries import Parked
from outlast.state.limits import Limits


def has_limits(journal: Journal) -> bool:
    history = journal.history
    # Clean-up after a cancel is never held up.
    return not history.cancelling and bool(
        journal.lease.run.parent or history.budget or history.deadline
    )


def limits_of(journal: Journal) -> Limits:
    if not has_limits(journal):
        return Limits(None, [])
    return journal.store.families.limits(journal.lease.run.key)


def over_limit(journal: Journal, *, budgets: bool = True) -> Parked | None:
    """The entry that parks the run, with the command that lifts the limit."""
    deadline, exhausted = limits_of(journal)
    if budgets and exhausted:
        owner = exhausted[0][0]
        doubled = (f"{unit}={2 * spent or 1:.10g}" for id, unit, spent in exhausted if id == owner)
        flags = [word for total in doubled for word in ("--budget", total)]
        return Parked(reason="budget", fix=["resume", owner, *flags])
    if deadline and journal.store.now() >= deadline[0]:
        return Parked(reason="deadline", fix=["resume", deadline[1], "--deadline", "1h"])
    return None
