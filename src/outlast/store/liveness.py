"""Decides whether other workers are alive, without trusting any wall clock.

Every heartbeat writes a new random `beat` into its worker's row. A worker is *silent* once this
process has itself seen the same beat for a whole lease, by its own monotonic clock. A wall clock
that steps, here or on the database's server, therefore changes nothing.

A worker is *dead* once its lock file says so, which only workers on the same machine can see.
"""

import math
import secrets
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass

from outlast.store.database import Database, Row, Transaction
from outlast.store.presence import Presence

MIN_OUTAGE_S = 1.0
LOCK_CHECK_S = 0.2
"""How long `gone` trusts its last look at the lock files."""

Beat = tuple[str, int | None]
"""A worker's ID and its latest beat, which is None if the worker has no row."""


@dataclass(slots=True)
class _Observation:
    beat: int | None
    lease: float
    since: float
    confirmed_at: float
    """The beat did not change from `since` until at least this time."""

    def is_silent(self) -> bool:
        return self.confirmed_at - self.since > self.lease


class Liveness:
    def __init__(self, database: Database, presence: Presence) -> None:
        self._database, self._presence = database, presence
        self._lock = threading.Lock()
        self._observed: dict[str, _Observation] = {}
        self._dead: set[str] = set()
        self._locks_checked_at = -math.inf

    def discover(self) -> None:
        """Learns of new workers and new beats.

        This adds to no worker's silence: a store can answer reads while it blocks heartbeats.
        """
        self.observe(self._database.read("beats"), confirmed_at=None)

    def observe(self, beats: Iterable[Row], confirmed_at: float | None) -> None:
        """Takes the rows of the query `beats`, from a write that began at `confirmed_at`."""
        with self._lock:
            self._observed = {
                worker: _updated(self._observed.get(worker), beat, lease, confirmed_at)
                for worker, beat, lease in beats
            }

    def is_silent(self, worker: str, beat: int | None) -> bool:
        """Whether the worker has gone a whole lease without replacing this beat."""
        seen = self._observed.get(worker)
        return beat is None or (seen is not None and seen.beat == beat and seen.is_silent())

    def gone(self) -> frozenset[Beat]:
        """The workers that are dead or silent. This makes no query."""
        observed = self._observed
        if time.monotonic() - self._locks_checked_at > LOCK_CHECK_S:
            self._locks_checked_at, dead = time.monotonic(), self._dead
            self._dead = {w for w in observed if w in dead or self._presence.died_at(w) is not None}
        return frozenset(
            (worker, seen.beat)
            for worker, seen in observed.items()
            if worker in self._dead or seen.is_silent()
        )

    def next_check_at(self, checks_per_lease: int) -> float:
        """The monotonic time by which `observe` should next confirm the beats."""
        return min(
            (
                min(seen.confirmed_at + seen.lease / checks_per_lease, seen.since + seen.lease)
                for seen in self._observed.values()
                if not seen.is_silent()
            ),
            default=math.inf,
        )


def renew(transaction: Transaction, worker: str, lease: float, now: float) -> None:
    """Renews all of a worker's leases, and adds its row if it has none."""
    transaction.write("renew", worker=worker, lease=lease, now=now, beat=secrets.randbits(62))


def extend(transaction: Transaction, worker: str, now: float) -> None:
    """Renews the leases of a worker that has a row."""
    transaction.write("extend", worker=worker, now=now, beat=secrets.randbits(62))


def _updated(
    seen: _Observation | None, beat: int | None, lease: float, confirmed_at: float | None
) -> _Observation:
    now = time.monotonic()
    if seen is None or seen.beat != beat:
        return _Observation(beat, lease, now, now)
    if confirmed_at is None or seen.is_silent():
        return seen
    if now - seen.confirmed_at > max(lease / 2, MIN_OUTAGE_S):
        # Whatever kept this process from the store may have kept that worker from it too.
        return _Observation(beat, lease, now, now)
    return _Observation(beat, lease, seen.since, max(seen.confirmed_at, confirmed_at))
