"""`gc --older-than`: removes the families of runs that ended long ago."""

import logging
from collections import defaultdict
from contextlib import suppress

from outlast._text import count
from outlast.runtime.upkeep.progress import ProgressMeter
from outlast.state.entries import ENDED
from outlast.state.errors import StoreDamaged
from outlast.state.sandbox import SNAPSHOT_TASK
from outlast.store.rows import RunRow
from outlast.store.upkeep import Upkeep

log = logging.getLogger("outlast")


class _StillNeeded(Exception):
    pass


class Forks:
    """Which runs were forked from which. A fork reads the children of its sources."""

    def __init__(self, upkeep: Upkeep) -> None:
        self._upkeep, self._last_key = upkeep, 0
        self._forks_of = defaultdict[str, set[int]](set)
        self._removed: set[int] = set()

    def read_until(self, last_key: int) -> None:
        try:
            for fork, source in self._upkeep.forks(after=self._last_key, last=last_key):
                self._forks_of[source].add(fork)
        except StoreDamaged as error:
            raise StoreDamaged(
                f"gc has stopped, since it cannot tell which runs a damaged one needs. {error}"
            ) from error
        self._last_key = last_key

    def forget(self, family: list[RunRow]) -> None:
        self._removed.update(run.key for run in family)

    def need(self, family: list[RunRow]) -> bool:
        """Call this while no run can be forked."""
        parents = {run.parent for run in family if run.parent}
        if parents:
            self.read_until(self._upkeep.last_run_key())
        return any(self._forks_of.get(id, set()) - self._removed for id in parents)


def remove_ended(upkeep: Upkeep, before: float, meter: ProgressMeter) -> int:
    """Removes each family that ended before that time, and returns how many runs that was."""
    forks, removed = Forks(upkeep), 0

    def refuse_if_needed(family: list[RunRow]) -> None:
        if not all(_has_expired(upkeep, run, before) for run in family) or forks.need(family):
            raise _StillNeeded

    meter.begin("Removing old runs")
    with upkeep.transaction():  # No fork with a lower key can still be on its way.
        last_key = upkeep.last_run_key()
    forks.read_until(last_key)
    # Newest first, so that a fork has gone by the time that its source is looked at.
    for id in upkeep.roots_unchanged_since(before, last_key):
        with suppress(_StillNeeded):
            # Spares workers the lock, for a family that stays.
            refuse_if_needed(upkeep.family(id))
            family = upkeep.drop_family(id, refuse_if_needed)
            forks.forget(family)
            removed += len(family)
        meter.advance()
    if removed:
        log.warning(
            "Removed %s. A removed ID can be started again, and then repeats its effects.",
            count(removed, "run"),
        )
    return removed


def _has_expired(upkeep: Upkeep, run: RunRow, before: float) -> bool:
    return (
        run.status in ENDED
        and run.updated_at < before
        and not (run.worker or run.needs_person or run.task == SNAPSHOT_TASK)
        # A request that no worker has answered yet may make the run go on.
        and all(request.verb == "child" for request in upkeep.store.inbox.requests(run))
    )
