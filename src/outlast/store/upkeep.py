"""What maintenance does to a store. Each write is one transaction, so a kill breaks nothing."""

import fcntl
import os
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

from outlast.state.entry import Entry
from outlast.state.history import History
from outlast.store.families import account, tell_parent
from outlast.store.packs import Packs, damaged, size_with
from outlast.store.rows import RunRow, Standing, to_row
from outlast.store.rows import damaged as damaged_journal
from outlast.store.sqlite import FILE_NAME, SQLite, Transaction
from outlast.store.staging import MAX_BLOB, Staged
from outlast.store.store import Store

LOCK = "upkeep.lock"
PAGE = 200
POLL_S = 0.05
MAX_REST_S = 0.15
"""Longer than SQLite's longest sleep between two tries for the write lock."""
ARRIVAL_S = 60
"""A worker makes its file a moment before it locks it, and looks dead in between."""


class Arrival(NamedTuple):
    """A whole run, from another store."""

    id: str
    entries: list[Entry]
    pruned: set[int]
    """The `seq` of each entry whose snapshot did not come with it."""
    history: History


class Upkeep:
    """For one thread.

    It writes on a connection of its own. On the shared writer's, it would share a transaction with
    commits that its reads cannot see yet.
    """

    def __init__(self, store: Store, database: SQLite) -> None:
        self.store, self._database = store, database
        self._packs = Packs(database.directory / "packs")

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with self._database.transaction() as transaction:
            began = time.monotonic()
            yield transaction
        # SQLite's lock has no queue, so without a rest no commit or heartbeat would get in.
        time.sleep(min(time.monotonic() - began, MAX_REST_S))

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
        files = self._database.directory.glob(f"{FILE_NAME}*")
        return sum(file.stat().st_size for file in files) + sum(self.packs().values())

    def packs(self) -> dict[str, int]:
        return self._packs.sizes()

    def prune(self, run: int, keep: int) -> int:
        with self.transaction() as transaction:
            return len(transaction.execute("prune", run=run, keep=min(keep, 1 << 62)))

    def drop_blobs(self, digests: Sequence[bytes], live: Callable[[], Container[bytes]]) -> int:
        """Drops those that are not `live`, which is asked while nothing else can commit."""
        with self.transaction() as transaction:
            kept = live()
            dead = [{"digest": digest} for digest in digests if digest not in kept]
            transaction.execute_many("drop_blob", dead)
        return len(dead)

    def tidy_pack(self, pack: str, size: int) -> None:
        """Moves its live blobs to a new pack if it has dead ones, and then deletes it."""
        rows = self._database.read("blobs_in_pack", pack=pack)
        if rows and size <= size_with(length for _, _, length in rows):
            return
        if rows:
            self._move({digest: self._frame(pack, start, length) for digest, start, length in rows})
        # That no row names it is durable by now. A commit that is about to name it looks for it
        # inside its own transaction, so it comes wholly before this one or finds the pack gone.
        with self.transaction() as transaction:
            if not transaction.execute("pack_is_named", pack=pack):
                self._packs.delete(pack)

    def _frame(self, pack: str, start: int, length: int) -> bytes:
        frame = self._packs.read(pack, start, max(0, min(length, MAX_BLOB)))
        if len(frame) != length:
            raise damaged(f"the pack {pack} is cut short")
        return frame

    def _move(self, frames: dict[bytes, bytes]) -> None:
        pack, starts = self._packs.write(frames)
        places = zip(frames, starts, strict=True)
        with self.transaction() as transaction:
            transaction.execute_many(
                "move_blob", ({"digest": key, "pack": pack, "start": at} for key, at in places)
            )

    def shrink(self) -> bool:
        """Gives some free pages back to the filesystem. False when there are no more."""
        with self.transaction() as transaction:
            before = transaction.execute("free_pages")
            transaction.execute("return_pages")
            if transaction.execute("free_pages") != before:
                return True
        self._database.read("empty_log")
        return False

    def forget_dead_workers(self) -> None:
        """One that still holds a run is kept: its file tells when it died."""
        store = self.store
        holds_a_run: dict[str, int] = dict(self._database.read("known_workers"))
        for file in (self._database.directory / "workers").glob("*"):
            died_at = store.presence.died_at(file.name)
            if died_at is None or holds_a_run.get(file.name):
                continue
            if file.name in holds_a_run or died_at < time.time() - ARRIVAL_S:
                store.retire(file.name).result()

    def drop_family(self, id: str, allow: Callable[[list[RunRow]], None]) -> list[RunRow]:
        """`allow` may refuse. No run can be claimed between that and the end."""
        with self.transaction() as transaction:
            family = self.family(id)
            allow(family)
            for run in family:
                transaction.execute("drop_run", run=run.key)
                tell_parent(transaction, run.parent, run.id)
        return family

    def add_blobs(self, staged: Staged) -> None:
        with self.transaction() as transaction:
            staged.commit(transaction)

    def add_family(self, family: Sequence[Arrival], allow: Callable[[str], None]) -> None:
        """All of the runs or none. `allow` may refuse an ID."""
        with self.transaction() as transaction:
            for run in family:
                allow(run.id)
                _add_run(transaction, run)


def _add_run(transaction: Transaction, run: Arrival) -> None:
    created, last, history = run.entries[0], run.entries[-1], run.history
    # A fork was made when it got a `uid` of its own.
    made_at = max(entry.time for entry in history.entries if "uid" in entry.meta)
    [(key,)] = transaction.execute(
        "add_run", id=run.id, task=created.name, parent=created.meta.get("parent"), now=made_at
    )
    cleared = {"snapshot": None}
    transaction.execute_many(
        "append", (to_row(key, e) | (cleared if e.seq in run.pruned else {}) for e in run.entries)
    )
    transaction.execute(
        "advance", run=key, seq=last.seq, checkpoint=history.checkpoint, now=last.time
    )
    transaction.execute("set_status", run=key, **Standing.of(history)._asdict())
    for entry in run.entries:
        account(transaction, key, entry)


@contextmanager
def upkeep_of(store: Store, *, drops: bool, waiting: Callable[[], None]) -> Iterator[Upkeep]:
    """Maintenance that `drops` things takes turns with all other maintenance, not with workers."""
    directory = store.database.directory
    try:
        descriptor = os.open(directory / LOCK, os.O_RDONLY | os.O_CREAT, 0o600)
    except OSError as error:
        raise store.database.unusable(error) from error
    try:
        while not _try_lock(descriptor, fcntl.LOCK_EX if drops else fcntl.LOCK_SH):
            waiting()
            time.sleep(POLL_S)
        with closing(SQLite(directory)) as database:
            yield Upkeep(store, database)
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # A child forked meanwhile shares the descriptor.
        os.close(descriptor)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
