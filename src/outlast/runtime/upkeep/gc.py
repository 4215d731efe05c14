"""`gc`: prunes, marks what is still named, drops the other rows, and only then their bytes."""

from collections.abc import Container
from datetime import timedelta
from typing import ClassVar

from outlast.runtime.declaring.arguments import checked_duration
from outlast.runtime.settings import Settings
from outlast.runtime.upkeep.expiry import remove_ended
from outlast.runtime.upkeep.progress import ProgressMeter
from outlast.runtime.upkeep.rm import drop_unused_copies
from outlast.runtime.upkeep.snapshot_walker import SnapshotWalker
from outlast.state.added_fields import WithAddedFields
from outlast.state.errors import StoreDamaged, UsageError
from outlast.store.store import Store
from outlast.store.upkeep import Upkeep


class Collected(WithAddedFields):
    _added: ClassVar = {"runs"}

    pruned: int
    """How many entries lost their snapshot."""
    blobs: int
    """How many blobs were dropped."""
    bytes_before: int
    bytes_after: int
    runs: int = 0
    """How many runs were removed for their age."""


def collect(
    store: Store,
    settings: Settings,
    keep: int | None,
    older_than: timedelta | float | None,
    meter: ProgressMeter,
) -> Collected:
    if keep is not None and (type(keep) is not int or keep < 1):
        raise UsageError(f"--keep is a number of checkpoints, 1 or more, not {keep!r}.")
    age = None if older_than is None else checked_duration("older_than", older_than)
    with meter.upkeep(store, drops=True) as upkeep:
        before = upkeep.size()
        runs = 0 if age is None else remove_ended(upkeep, store.now() - age, meter)
        pruned = _prune(upkeep, keep, meter) if keep else 0
        upkeep.prune_images()
        dropped = _sweep(upkeep, meter)
        _sweep_threads(upkeep, meter)
        _tidy_packs(upkeep, meter)
        upkeep.forget_dead_workers()
        upkeep.forget_undeclared()
        upkeep.forget_rows_of_no_run()
        meter.begin("Shrinking the database")
        while store.database.shrink():
            meter.advance()
        meter.begin("Deleting working copies")
        drop_unused_copies(store, settings)
        return Collected(
            pruned=pruned, blobs=dropped, bytes_before=before, bytes_after=upkeep.size(), runs=runs
        )


class LiveBlobs:
    """The blobs that some run still names. The set only grows as runs commit."""

    def __init__(self, upkeep: Upkeep, meter: ProgressMeter) -> None:
        self._upkeep = upkeep
        self._walker = SnapshotWalker(upkeep.store.blobs, meter.advance)
        self._ends: dict[int, int] = {}

    def catch_up(self) -> Container[bytes]:
        """Marks the blobs of the entries that are new since the last call, and gives all so far."""
        for run, end in self._upkeep.journal_ends().items():
            if end > (after := self._ends.get(run, 0)):
                for digest in self._upkeep.roots(run, after):
                    self._mark(digest)
                self._ends[run] = end
        return self._walker.digests

    def _mark(self, digest: bytes) -> None:
        try:
            self._walker.snapshot(digest)
        except StoreDamaged as error:
            raise StoreDamaged(
                f"gc has stopped, since it cannot tell which files a damaged run needs. {error}"
            ) from error


def _prune(upkeep: Upkeep, keep: int, meter: ProgressMeter) -> int:
    runs, pruned = upkeep.journal_ends(), 0
    meter.begin("Pruning", len(runs))
    for run in runs:
        pruned += upkeep.prune(run, keep)
        meter.advance()
    return pruned


def _sweep(upkeep: Upkeep, meter: ProgressMeter) -> int:
    live_blobs, dropped, total = LiveBlobs(upkeep, meter), 0, upkeep.count_blobs()
    meter.begin("Finding what is in use", total)
    live = live_blobs.catch_up()
    meter.begin("Dropping the rest", total)
    for page in upkeep.pages_of_blobs():
        if any(digest not in live for digest in page):
            live_blobs.catch_up()  # So that little is left to mark while workers wait.
            dropped += upkeep.drop_blobs(page, live_blobs.catch_up)
        meter.advance(len(page))
    return dropped


def _sweep_threads(upkeep: Upkeep, meter: ProgressMeter) -> None:
    if not (names := upkeep.store.threads.names()):
        return
    runs, pins = upkeep.journal_ends(), set[int]()
    meter.begin("Tidying threads", len(runs) + len(names))
    # A run that is added meanwhile makes its own pins, or is a fork of one of these.
    for run in runs:
        pins |= upkeep.threads.pins(run)
        meter.advance()
    for name in names:
        upkeep.threads.drop_unreachable_layers(name, pins)
        meter.advance()


def _tidy_packs(upkeep: Upkeep, meter: ProgressMeter) -> None:
    packs = upkeep.packs()
    meter.begin("Rewriting packs", sum(packs.values()))
    for pack, size in packs.items():
        upkeep.tidy_pack(pack, size)
        meter.advance(size)
