"""Which runs need a worker, and which workers would take them."""

import math
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Any, NamedTuple

from outlast.state.sandbox import GVISOR
from outlast.store.database import Database, Row, Transaction
from outlast.store.inbox import Inbox
from outlast.store.liveness import Beat, renew
from outlast.store.presence import Presence
from outlast.store.rows import RunRow
from outlast.store.writer import Writer


class Offer(NamedTuple):
    """What a worker is ready to execute."""

    id: str
    tasks: Collection[str]
    family: str | None = None
    """Only this run and its descendants."""
    isolation: int = GVISOR
    """Only runs that need no more than this."""
    address: str | None = None

    def conditions(self) -> dict[str, Any]:
        return {"tasks": [*self.tasks], "family": self.family, "isolation": self.isolation}

    def covers(self, run: str) -> bool:
        return self.family is None or run.startswith(f"{self.family}/")


class Due(NamedTuple):
    """A run that needs a worker, and how many times in a row it has crashed."""

    id: str
    crashes: int
    isolation: int = 0


class RunCounts(NamedTuple):
    """Counts of the runs in a whole store, for its metrics."""

    due: dict[str, int]
    """By task."""
    parked: dict[str, int]
    """By reason."""


class Queue:
    """Finds the runs that are due, and records what each worker offers to execute."""

    def __init__(
        self,
        database: Database,
        writer: Writer,
        inbox: Inbox,
        presence: Presence,
        now: Callable[[], float],
    ) -> None:
        self._database, self._writer, self._inbox = database, writer, inbox
        self._presence, self._now = presence, now

    def due(self, offer: Offer, limit: int, now: float) -> list[Due]:
        """Runs with a request that nobody has answered, then those whose time or turn has come."""
        unanswered = self._database.read("unanswered", limit=limit, deferred=self._inbox.deferred())
        asked = [Due(*row) for row in unanswered]
        query = "due" if offer.family is None else "due_descendants"
        rows = self._database.read(query, now=now, limit=limit, **offer.conditions())
        rows += self._database.read("called_runs", now=now, limit=limit, **offer.conditions())
        in_order = dict.fromkeys(Due(*row[:3]) for row in sorted(rows, key=_by_priority))
        return [run for run in asked if offer.covers(run.id)] + [*in_order][:limit]

    def is_due(self, run: RunRow) -> bool:
        """Whether a worker that took the run now would find something to do."""
        deferred = self._inbox.deferred()
        return bool(self._database.read("is_due", run=run.key, now=self._now(), deferred=deferred))

    def next_wake(self) -> float | None:
        wake_at: float | None = self._database.read("next_wake")[0][0]
        return wake_at

    def next_due(self, offer: Offer, after: float) -> float:
        """The first time after `after` at which a run of these tasks is due, or infinity."""
        [(wake_at,)] = self._database.read("next_due", tasks=[*offer.tasks], after=after)
        return math.inf if wake_at is None else float(wake_at)

    def abandoned(self, offer: Offer, gone: Collection[Beat]) -> list[Due]:
        """The runs, of any status, that these dead or silent workers still hold."""
        if not gone:
            return []
        rows = self._database.read("held_by", workers=[id for id, _ in gone], **offer.conditions())
        return [
            Due(id, crashes, isolation)
            for id, crashes, isolation, worker, beat in rows
            if (worker, beat) in gone and offer.covers(id)
        ]

    def count(self) -> RunCounts:
        due = self._database.read("count_due", now=self._now())
        return RunCounts(dict(due), dict(self._database.read("count_parked")))

    def has_busy_descendant(self, offer: Offer) -> bool:
        return bool(self._database.read("busy_descendant", **offer.conditions()))

    def offer(self, worker: str, lease: float, offer: Offer) -> Future[None]:
        """Replaces the offer that has this ID. An offer with no tasks withdraws it."""

        def apply(transaction: Transaction) -> None:
            names = {
                "worker": worker,
                "offer": offer.id,
                "address": offer.address,
                **offer.conditions(),
            }
            transaction.write("withdraw_offer", **names)
            if offer.tasks:
                renew(transaction, worker, lease, self._now())
                tasks = offer.tasks if offer.family is None else [None]
                transaction.write_many("make_offer", [{**names, "task": t} for t in tasks])

        return self._writer.submit(apply, persistent=True)

    def address_of(self, worker: str) -> str | None:
        rows = self._database.read("address_of", worker=worker)
        return rows[0][0] if rows else None

    def is_served(self, run: RunRow) -> bool:
        """Whether a live worker would execute this run if it were queued."""
        needs = {"id": run.id, "task": run.task, "isolation": run.isolation}
        rows = self._database.read("offering", now=self._now(), **needs)
        return any(self._presence.died_at(worker) is None for (worker,) in rows)


def _by_priority(row: Row) -> tuple[int, float]:
    *_, priority, queued_at = row
    return -priority, queued_at
