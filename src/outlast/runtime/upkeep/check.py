"""Reads every byte of a store, and names the runs that any damage reaches."""

from pydantic import BaseModel

from outlast.runtime.upkeep.progress import ProgressMeter
from outlast.runtime.upkeep.snapshot_walker import SnapshotWalker
from outlast.state.data import thaw
from outlast.state.entries import MemorySaved, snapshot_of
from outlast.state.errors import StoreDamaged
from outlast.state.history import History
from outlast.store.blobs import Blobs
from outlast.store.consistency import faults_of_run, faults_of_store
from outlast.store.entry_rows import damaged
from outlast.store.rows import RunRow
from outlast.store.store import Store
from outlast.store.thread_copies import verify
from outlast.store.upkeep import Upkeep


class Problem(BaseModel):
    run: str | None
    message: str


class CheckResult(BaseModel):
    ok: bool
    runs: int
    pruned: int = 0
    """How many entries have a snapshot that `gc --keep` has pruned. That is no damage."""
    problems: list[Problem]


def check_store(store: Store, meter: ProgressMeter) -> CheckResult:
    with meter.upkeep(store, drops=False) as upkeep, store.blobs.originals() as blobs:
        return _Check(upkeep, blobs, meter).result()


class _Check:
    def __init__(self, upkeep: Upkeep, blobs: Blobs, meter: ProgressMeter) -> None:
        self._upkeep, self._store, self._meter = upkeep, upkeep.store, meter
        self._blobs, self._walker = blobs, SnapshotWalker(blobs, meter.advance, self._size_of)
        self._read: dict[bytes, int | str] = {}
        """Each blob's size, or what is wrong with it."""
        self._problems: dict[tuple[str | None, str], None] = {}
        self._pruned = 0

    def result(self) -> CheckResult:
        self._meter.begin("Reading the database")
        for text in self._store.database.problems():
            self._note(None, text)
        runs: list[RunRow] = []
        try:
            runs = self._store.runs()
            self._runs(runs)
            self._other_blobs()
            self._threads()
            self._facts()
            self._other_tables()
        except StoreDamaged as error:
            self._note(None, str(error))
        problems = [Problem(run=run, message=message) for run, message in self._problems]
        return CheckResult(ok=not problems, runs=len(runs), pruned=self._pruned, problems=problems)

    def _note(self, run: str | None, message: str) -> None:
        self._problems[run, message] = None

    def _runs(self, runs: list[RunRow]) -> None:
        self._meter.begin("Reading journals", sum(run.seq for run in runs))
        snapshots = {}
        for run in runs:
            try:
                snapshots[run.id] = self._journal(run)
            except StoreDamaged as error:
                self._note(run.id, str(error))
        self._meter.begin("Reading files", self._upkeep.count_blobs())
        for id, kept in snapshots.items():
            self._files(id, kept)

    def _journal(self, run: RunRow) -> dict[bytes, int]:
        """Checks each entry. Gives the snapshots that are kept, each with its first checkpoint."""
        history = History(self._store.history(run))
        for fault in faults_of_run(self._store.database, run, history.created):
            self._note(fault.run, fault.message)
        roots, kept, checkpoint = set(self._upkeep.roots(run.key)), dict[bytes, int](), 0
        for entry in self._upkeep.journal(run):
            thaw(entry.value)
            checkpoint = entry.checkpoint or checkpoint
            snapshot = snapshot_of(entry)
            if snapshot and snapshot.digest in roots:
                kept.setdefault(snapshot.digest, checkpoint)
            elif snapshot and not isinstance(entry, MemorySaved):
                self._pruned += 1
            self._meter.advance()
        for request in self._store.inbox.requests(run):
            thaw(request.value)
        if history.snapshot and history.snapshot.digest not in roots:
            raise damaged(run.id, "its latest snapshot is not marked as kept")
        return kept

    def _files(self, id: str, kept: dict[bytes, int]) -> None:
        for digest, checkpoint in kept.items():
            try:
                self._walker.snapshot(digest)
            except StoreDamaged as why:
                self._note(id, f"Its files are damaged, first at checkpoint {checkpoint}: {why}")
                return

    def _other_blobs(self) -> None:
        """Checks the blobs that no run uses, since the next capture would trust them."""
        for page in self._upkeep.pages_of_blobs():
            for digest in page:
                if digest not in self._walker.digests:
                    if isinstance(why := self._outcome(digest), str):
                        self._note(None, why)
                    self._meter.advance()

    def _threads(self) -> None:
        names = self._store.threads.names()
        self._meter.begin("Reading threads", len(names))
        for name in names:
            try:
                if thread := self._upkeep.threads.copy(name):
                    verify(thread)
            except StoreDamaged as why:
                self._note(None, f"The thread {name!r} is damaged: {why}")
            self._meter.advance()

    def _facts(self) -> None:
        self._meter.begin("Reading memory")
        for fact in self._store.facts.all():
            try:
                thaw(fact.checked_value())
            except StoreDamaged:
                self._note(None, f"The fact {fact.key!r} in memory({fact.namespace!r}) is damaged.")
            self._meter.advance()
        for namespace, key in self._store.facts.vectors.damaged():
            self._note(
                None, f"The vector of {key!r} in memory({namespace!r}) is damaged. Put it again."
            )

    def _other_tables(self) -> None:
        self._meter.begin("Reading limits, schedules and events")
        for fault in faults_of_store(self._store.database):
            self._note(fault.run, fault.message)

    def _size_of(self, digest: bytes) -> int:
        if isinstance(outcome := self._outcome(digest), str):
            raise StoreDamaged(outcome)
        return outcome

    def _outcome(self, digest: bytes) -> int | str:
        if digest not in self._read:
            try:
                self._read[digest] = len(self._blobs.get(digest))
            except StoreDamaged as error:
                self._read[digest] = str(error)
        return self._read[digest]
