"""What maintenance does to a store. Each write is one transaction, so a kill breaks nothing."""

import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from shlex import quote
from typing import NamedTuple

from outlast.state.entries import Created, Entry, FirstEntry, Rewound
from outlast.state.errors import StoreDamaged, UsageError
from outlast.state.history import History
from outlast.store.database import Row, Transaction
from outlast.store.entry_rows import damaged as damaged_journal
from outlast.store.entry_rows import from_row, to_row
from outlast.store.facts import FactChange
from outlast.store.families import account, note_failures_received, tell_parent
from outlast.store.new_runs import index_new_run
from outlast.store.packs import damaged, size_with
from outlast.store.rows import RunRow, RunStatusRow
from outlast.store.staging import Staged
from outlast.store.store import Store
from outlast.store.thread_copies import ThreadCopy, add_thread
from outlast.store.thread_upkeep import ThreadUpkeep

PAGE = 200
POLL_S = 0.05
ARRIVAL_S = 60
"""A worker makes its file a moment before it locks it, and looks dead in between."""


class ImportedRun(NamedTuple):
    """A whole run, from another store."""

    id: str
    entries: list[Entry]
    pruned: set[int]
    """The `seq` of each entry whose snapshot did not come with it."""
    history: History


class Upkeep:
    """The reads and writes of `gc`, `rm`, `check`, `export` and `import`, for one thread.

    It has transactions of its own. The shared writer's would hold commits that its reads cannot see
    yet.
    """

    def __init__(self, store: Store, confirm_lock: Callable[[], None]) -> None:
        self.store, self._database, self._packs = store, store.database, store.blobs.packs
        self._confirm_lock = confirm_lock
        self.threads = ThreadUpkeep(store.database)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Opens a transaction that no commit which names a snapshot can overlap."""
        with self._database.transaction(slow=True) as transaction:
            transaction.execute("lock_blobs")
            self._confirm_lock()
            yield transaction

    def family(self, id: str) -> list[RunRow]:
        """A run and its descendants at one moment, parents first."""
        return [RunRow(*row) for row in self._database.read("family", id=id, now=self.store.now())]

    def journal(self, run: RunRow) -> Iterator[Entry]:
        """Every entry that the run had when its row was read."""
        for after in range(0, run.seq, PAGE):
            wanted = range(after + 1, min(after + PAGE, run.seq) + 1)
            entries = self.store.entries(run, after, len(wanted))
            if [entry.seq for entry in entries] != [*wanted]:
                raise damaged_journal(run.id, f"an entry after {after} is missing")
            yield from entries

    def journal_ends(self) -> dict[int, int]:
        """The last `seq` of each run, by key."""
        return dict(self._database.read("journal_ends"))

    def last_run_key(self) -> int:
        return int(self._database.read("last_run_key")[0][0])

    def roots_unchanged_since(self, before: float, last: int) -> Iterator[str]:
        """The IDs of the runs with no parent and no change since, newest first, from a key."""
        bounds = {"before": before, "limit": PAGE}
        while rows := self._database.read("roots_unchanged_since", last=last, **bounds):
            last = rows[-1][0] - 1
            yield from (id for _, id in rows)

    def forks(self, after: int, last: int) -> Iterator[tuple[int, str]]:
        """The key of each fork in that range, with the ID of each run that it descends from."""
        for key, id, *row in self._database.read("rewinds_of_runs", after=after, last=last):
            entry = from_row(id, tuple(row))
            if isinstance(entry, Rewound) and entry.fork_of:
                yield key, entry.fork_of

    def possible_forks(self, sources: Container[str]) -> set[int]:
        """The keys of the forks of these runs, and of the runs with a rewind too damaged to say."""
        keys = set()
        for key, id, *row in self._database.read(
            "rewinds_of_runs", after=0, last=self.last_run_key()
        ):
            try:
                entry = from_row(id, tuple(row))
            except StoreDamaged:
                keys.add(key)
            else:
                if isinstance(entry, Rewound) and entry.fork_of and entry.fork_of in sources:
                    keys.add(key)
        return keys

    def roots(self, run: int, after: int = 0) -> list[bytes]:
        """The snapshots that a run keeps."""
        return [digest for (digest,) in self._database.read("roots", run=run, after=after)]

    def count_blobs(self) -> int:
        return int(self._database.read("count_blobs")[0][0])

    def pages_of_blobs(self) -> Iterator[list[bytes]]:
        """The digests of the blobs that there are now."""
        after, [(_, last)] = 0, self._database.read("count_blobs")
        while rows := self._database.read("page_of_blobs", after=after, last=last):
            after = rows[-1][0]
            yield [digest for _, digest in rows]

    def size(self) -> int:
        """The bytes in the database and the packs."""
        return self._database.size() + sum(self.packs().values())

    def packs(self) -> dict[str, int]:
        return self._packs.sizes()

    def prune(self, run: int, keep: int) -> int:
        with self.transaction() as transaction:
            return len(transaction.execute("prune", run=run, keep=min(keep, 1 << 62)))

    def prune_images(self) -> None:
        """Lets go of the saved memory, and the records of unpacked images, that no run can use."""
        for (run,) in self._database.read("runs_with_memory"):
            with self.transaction() as transaction:
                transaction.write("prune_memory", run=run)
        with self.transaction() as transaction:
            transaction.write("forget_images")

    def forget_undeclared(self) -> None:
        """Drops what only an app's earlier versions had: the progress of schedules, the events of
        handlers, and the declarations themselves.
        """
        with self.transaction() as transaction:
            transaction.write("forget_removed_schedules")
            transaction.write("forget_unwanted_events")
        with self._database.transaction(slow=True) as transaction:
            transaction.write("lock_declarations")
            transaction.write("empty_unused_sets")

    def forget_rows_of_no_run(self) -> None:
        """Drops labels and places whose run has gone. A client of 0.1.0 leaves a run's labels."""
        with self.transaction() as transaction:
            transaction.write("lock_places")
            transaction.write("forget_rows_of_no_run")

    def drop_blobs(self, digests: Sequence[bytes], live: Callable[[], Container[bytes]]) -> int:
        """Drops the blobs that are not `live`, which is called while nothing else can commit."""
        with self.transaction() as transaction:
            kept = live()
            dead = [{"digest": digest} for digest in digests if digest not in kept]
            transaction.write_many("drop_blob", dead)
        return len(dead)

    def tidy_pack(self, pack: str, size: int) -> None:
        """Rewrites a pack that has dead blobs, and deletes the old pack."""
        rows = self._database.read("blobs_in_pack", pack=pack)
        if rows and size <= size_with(length for _, _, length in rows):
            return
        if rows:
            self._move(self._frames(pack, rows))
        # A commit that is about to name it comes wholly before this, or finds it dropped.
        with self.transaction() as transaction:
            if transaction.execute("pack_is_named", pack=pack):
                return
            transaction.write("drop_pack", pack=pack)
        self._packs.delete(pack)

    def _frames(self, pack: str, rows: list[Row]) -> dict[bytes, bytes]:
        data = self._packs.original(pack)
        if any(not 0 <= start <= start + length <= len(data) for _, start, length in rows):
            raise damaged(f"the pack {pack} is cut short")
        return {digest: data[start : start + length] for digest, start, length in rows}

    def _move(self, frames: dict[bytes, bytes]) -> None:
        pack, starts = self._packs.write(frames)
        places = zip(frames, starts, strict=True)
        with self.transaction() as transaction:
            transaction.write_many(
                "move_blob", [{"digest": key, "pack": pack, "start": at} for key, at in places]
            )

    def forget_dead_workers(self) -> None:
        """Forgets dead workers, but for those that hold a run: their files say when they died."""
        store = self.store
        holds_a_run: dict[str, int] = dict(self._database.read("known_workers"))
        for worker in store.presence.known():
            died_at = store.presence.died_at(worker)
            if died_at is None or holds_a_run.get(worker):
                continue
            if worker in holds_a_run or died_at < time.time() - ARRIVAL_S:
                store.retire(worker).result()

    def drop_family(self, id: str, allow: Callable[[list[RunRow]], None]) -> list[RunRow]:
        """Deletes a run and its descendants, unless `allow` raises. No run can be claimed
        meanwhile.
        """
        for run in self.family(id):
            self._wait_until_worker_is_judged(run)
        with self.transaction() as transaction:
            locked: list[int] = []
            family = self.family(id)
            while [run.key for run in family] != locked:  # One may spawn until it is locked.
                locked = [run.key for run in family]
                transaction.execute("lock_runs", runs=locked)
                family = self.family(id)
            allow(family)
            transaction.write("lock_places")
            tell_parent(transaction, id)
            for run in family:
                transaction.write("drop_run", run=run.key)
        return family

    def _wait_until_worker_is_judged(self, run: RunRow) -> None:
        """If the run's worker only seems to have gone, waits for its next beat, or for a lease."""
        store = self.store
        latest: RunRow | None = run
        while latest and latest.worker_beat == run.worker_beat:
            if store.is_claimable(latest) or not latest.lease_expired:
                return
            store.check_workers().result()
            time.sleep(POLL_S)
            latest = store.run(run.id)

    def add_blobs(self, staged: Staged) -> None:
        with self.transaction() as transaction:
            staged.commit(transaction)

    def add_all(
        self,
        runs: Sequence[ImportedRun],
        threads: Iterable[ThreadCopy],
        facts: Iterable[FactChange],
        allow: Callable[[str], None],
    ) -> list[str]:
        """Adds all of these or none. `allow` may refuse a run's ID.

        Returns the names of the threads that have gone another way in this store.
        """
        with self.transaction() as transaction:
            keys = {}
            for place, run in enumerate(runs, 1):
                allow(run.id)
                keys[place] = _add_run(transaction, run)
            for run in runs:
                note_failures_received(transaction, run.id, run.entries)
            for fact in facts:
                _add_fact(transaction, fact)
            return [
                thread.name
                for thread in threads
                if not add_thread(self._database, transaction, thread, keys)
            ]


def _add_fact(transaction: Transaction, fact: FactChange) -> None:
    for value, _ in transaction.execute("fact", namespace=fact.namespace, key=fact.key):
        if value != fact.value:
            raise UsageError(
                f"The store has another value for the fact {fact.key!r} in "
                f"memory({fact.namespace!r}), so nothing was imported. Name another store with "
                f"--store, or remove that namespace: outlast rm --memory {quote(fact.namespace)}"
            )
    fact.commit(transaction, 0)


def _add_run(transaction: Transaction, run: ImportedRun) -> int:
    """Returns the run's key."""
    created, last, history = run.entries[0], run.entries[-1], run.history
    # A fork was made when it got a `uid` of its own.
    made_at = max(e.time for e in history.entries if isinstance(e, (FirstEntry, Rewound)) and e.uid)
    parent = created.parent if isinstance(created, Created) else None
    about = {"task": created.name, "parent": parent, "isolation": history.created.sandbox.isolation}
    priority = history.created.priority
    added = transaction.execute("add_run", id=run.id, now=made_at, priority=priority, **about)
    if not added:
        raise UsageError(f"A run {run.id!r} has just been started here, so nothing was imported.")
    [(key,)], cleared = added, {"snapshot": None}
    for start in range(0, len(run.entries), PAGE):
        page = run.entries[start : start + PAGE]
        rows = [to_row(key, e) | (cleared if e.seq in run.pruned else {}) for e in page]
        transaction.write_many("append", rows)
        transaction.execute("has_run", run=key)  # Sends them, since a message has a limit.
    transaction.write(
        "set_end", run=key, seq=last.seq, checkpoint=history.checkpoint, now=last.time
    )
    index_new_run(transaction, key, history.created)
    status = RunStatusRow.of(history)
    # Neither its worker nor its turn in a limit's line came with it.
    if status.status == "running" or (status.status == "waiting" and history.has_held_call()):
        status = status._replace(wake_at=last.time)
    transaction.write("set_status", run=key, **status._asdict())
    account(transaction, ((key, entry) for entry in run.entries))
    return int(key)


@contextmanager
def upkeep_of(store: Store, *, drops: bool, waiting: Callable[[], None]) -> Iterator[Upkeep]:
    """Waits for the maintenance lock. Maintenance that `drops` things takes turns with all other
    maintenance, but not with workers.
    """
    while True:
        with store.database.upkeep_lock(alone=drops) as confirm_lock:
            if confirm_lock:
                yield Upkeep(store, confirm_lock)
                return
        waiting()
        time.sleep(POLL_S)
