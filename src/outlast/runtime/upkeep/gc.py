"""`gc`: prunes, marks what is still named, drops the other rows, and only then their bytes."""

from collections.abc import Container

from pydantic import BaseModel

from outlast.runtime.settings import Settings
from outlast.runtime.upkeep.meter import Meter
from outlast.runtime.upkeep.reach import Reach
from outlast.runtime.upkeep.rm import drop_unused_copies
from outlast.state.errors import StoreDamaged, UsageError
from outlast.store.store import Store
from outlast.store.upkeep import Upkeep


class Collected(BaseModel, defer_build=True):
    pruned: int
    """Entries that lost their snapshot."""
    blobs: int
    """Those that were dropped."""
    bytes_before: int
    bytes_after: int


def collect(store: Store, settings: Settings, keep: int | None, meter: Meter) -> Collected:
    if keep is not None and (type(keep) is not int or keep < 1):
        raise UsageError(f"--keep is a number of checkpoints, 1 or more, not {keep!r}.")
    with meter.upkeep(store, drops=True) as upkeep:
        before = upkeep.size()
        pruned = _prune(upkeep, keep, meter) if keep else 0
        dropped = _sweep(upkeep, meter)
        _tidy_packs(upkeep, meter)
        upkeep.forget_dead_workers()
        meter.begin("Shrinking the database")
        while store.database.shrink():
            meter.advance()
        meter.begin("Deleting working copies")
        drop_unused_copies(store, settings)
        return Collected(
            pruned=pruned, blobs=dropped, bytes_before=before, bytes_after=upkeep.size()
        )


class Marks:
    """The live blobs, which only grow in number as runs commit."""

    def __init__(self, upkeep: Upkeep, meter: Meter) -> None:
        self._upkeep = upkeep
        self._reach = Reach(upkeep.store.blobs, meter.advance)
        self._ends: dict[int, int] = {}

    def catch_up(self) -> Container[bytes]:
        for run, end in self._upkeep.journal_ends().items():
            if end > (after := self._ends.get(run, 0)):
                for digest in self._upkeep.roots(run, after):
                    self._mark(digest)
                self._ends[run] = end
        return self._reach.digests

    def _mark(self, digest: bytes) -> None:
        try:
            self._reach.snapshot(digest)
        except StoreDamaged as error:
            raise StoreDamaged(
                f"gc has stopped, since it cannot tell which files a damaged run needs. {error}"
            ) from error


def _prune(upkeep: Upkeep, keep: int, meter: Meter) -> int:
    runs, pruned = upkeep.journal_ends(), 0
    meter.begin("Pruning", len(runs))
    for run in runs:
        pruned += upkeep.prune(run, keep)
        meter.advance()
    return pruned


def _sweep(upkeep: Upkeep, meter: Meter) -> int:
    marks, dropped, total = Marks(upkeep, meter), 0, upkeep.count_blobs()
    meter.begin("Finding what is in use", total)
    live = marks.catch_up()
    meter.begin("Dropping the rest", total)
    for page in upkeep.pages_of_blobs():
        if any(digest not in live for digest in page):
            marks.catch_up()  # So that little is left to mark while workers wait.
            dropped += upkeep.drop_blobs(page, marks.catch_up)
        meter.advance(len(page))
    return dropped


def _tidy_packs(upkeep: Upkeep, meter: Meter) -> None:
    packs = upkeep.packs()
    meter.begin("Rewriting packs", sum(packs.values()))
    for pack, size in packs.items():
        upkeep.tidy_pack(pack, size)
        meter.advance(size)
