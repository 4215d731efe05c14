"""Limits in the store in memory: who has a place, who waits, and the starts that a rate counts.

A change to a limit calls all who wait for it, which the real store may do too. The order of a
line is not here.
"""

import math
import zlib
from random import Random

from outlast.runtime.declaring.limit import Limit
from outlast.state.allowances import Admission, free_now, openings
from outlast.state.entries import Cancelled, Done, Failed, Parked, Paused

NARROW, WIDE, SLOW = LIMITS = (
    Limit("simulated narrow", concurrency=1),
    Limit("simulated wide", concurrency=2),
    Limit("simulated slow", rate=2, per=1.5),
)
_CHOICES = ((), (), (NARROW,), (NARROW,), (WIDE,), (SLOW,), (NARROW, SLOW), (NARROW, WIDE))
UNDATED_S = 60.0
"""Longer than any freeze, since a rate does not promise to hold through a longer one."""


class Places:
    def __init__(self, clock, seed, call_run):
        """`call_run` is given each run that has a waiter which has just been called."""
        self._clock, self._seed, self._call_run = clock, seed, call_run
        self._has_limits = Random(f"limits {seed}").random() < 0.3
        self._held, self._starts = {}, {}
        self._lines = {}
        """By ticket, the name of the limit that last held it."""
        self.waiters = {}
        """By ticket, a lease and the time at which its call is to ask again."""

    def limits_at(self, site):
        choice = zlib.crc32(f"{self._seed} {site}".encode()) % len(_CHOICES)
        return _CHOICES[choice] if self._has_limits else ()

    def ask(self, lease, ticket, needs):
        now = self._clock.now
        self.waiters.pop(ticket, None)
        for need in needs:
            holders = sum(need.name in names for _, names in self._held.values())
            times = (until for (_, name), until in self._starts.items() if name == need.name)
            expiries = sorted(until for until in times if until > now)
            if not free_now(need, holders, len(expiries)):
                due_at = [*openings(need, holders, len(expiries), expiries, now), math.inf][0]
                self.waiters[ticket], self._lines[ticket] = (lease, due_at), need.name
                return Admission(need.name, due_at)
        self._held[ticket] = lease, {need.name for need in needs if not need.shares}
        self._starts |= {(ticket, n.name): now + UNDATED_S + n.per for n in needs if n.rate}
        return Admission(has_place=True)

    def date_start(self, ticket):
        if (ticket, SLOW.name) in self._starts:
            self._starts[ticket, SLOW.name] = self._clock.now + SLOW.per
            self._call_lines({SLOW.name})

    def commit(self, commit):
        left, run = {ticket for _, ticket in commit.left_places}, commit.lease.run.id
        own = {ticket for ticket, (lease, _) in self.waiters.items() if lease.run.id == run}
        if any(isinstance(e, Done | Failed | Cancelled | Paused | Parked) for e in commit.entries):
            left |= own
        elif commit.still_in_line is not None:
            left |= own - {*commit.still_in_line}
        for ticket in left:
            self.waiters.pop(ticket, None)
        self._free(left)

    def end_lease(self, lease):
        self._free([ticket for ticket, (holder, _) in self._held.items() if holder is lease])

    def called_at(self, run):
        own = (due_at for lease, due_at in self.waiters.values() if lease.run.id == run.id)
        return min(own, default=math.inf)

    def _free(self, tickets):
        freed = [self._held.pop(ticket) for ticket in tickets if ticket in self._held]
        self._call_lines({name for _, names in freed for name in names})

    def _call_lines(self, names):
        for ticket, (lease, _) in [*self.waiters.items()]:
            if self._lines[ticket] in names:
                self.waiters[ticket] = lease, self._clock.now
                self._call_run(lease.run.id)
