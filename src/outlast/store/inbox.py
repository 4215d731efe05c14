"""Requests that are waiting for a run's worker."""

from collections.abc import Collection
from concurrent.futures import Future

from outlast.state.data import pack, unpack
from outlast.state.entries import Signal
from outlast.state.request import Request
from outlast.store.database import Database, Transaction
from outlast.store.entry_rows import damaged, to_row
from outlast.store.rows import RunRow
from outlast.store.writer import Writer


class Inbox:
    """Posts and reads requests. The commit that answers a request removes it."""

    def __init__(self, database: Database, writer: Writer) -> None:
        self._database, self._writer = database, writer
        self._deferred: dict[int, Collection[int]] = {}

    def post(self, run: RunRow, request: Request, signal_key: str | None = None) -> Future[int]:
        """Gives the request's key, or 0 if the run has gone or has had this signal before."""

        def apply(transaction: Transaction) -> int:
            if _is_repeat(transaction, run, signal_key):
                return 0
            return _insert(transaction, run, request, signal_key)

        return self._writer.submit(apply)

    def post_signal(self, run: RunRow, request: Request, now: float) -> Future[int]:
        """As `post`, but a signal that needs no answer goes straight into the journal, and gives 0.

        That is one to a run which nobody holds and which is not waiting for it. It changes nothing
        else about the run, so nobody has to read the run's history for it.
        """
        name, key = request.arguments["name"], request.arguments["key"]

        def apply(transaction: Transaction) -> int:
            signal = Signal(name=name, value=request.value, signal_key=key, time=now)
            if _is_repeat(transaction, run, key) or _append_unawaited(transaction, run, signal):
                return 0
            return _insert(transaction, run, request, key)

        return self._writer.submit(apply)

    def requests(self, run: RunRow) -> list[Request]:
        rows = self._database.read("requests", run=run.key)
        try:
            return [Request(verb, unpack(packed), value, key) for verb, packed, value, key in rows]
        except ValueError:
            raise damaged(run.id, "a request to it cannot be read") from None

    def has_signal(self, run: RunRow, signal_key: str | None) -> bool:
        return bool(self._database.read("has_signal", run=run.key, signal_key=signal_key))

    def signal_seq(self, run: RunRow, signal_key: str) -> int | None:
        """Where the signal with this key is in the run's journal, if it has got there."""
        rows = self._database.read("signal_seq", run=run.key, signal_key=signal_key)
        return int(rows[0][0]) if rows else None

    def is_posted(self, key: int) -> bool:
        return bool(self._database.read("is_posted", key=key))

    def requested(self, worker: str) -> set[int]:
        """The keys of this worker's runs that have requests, not counting deferred ones."""
        rows = self._database.read("requested", worker=worker, deferred=self.deferred())
        return {key for (key,) in rows}

    def defer(self, run: RunRow, keys: Collection[int]) -> None:
        """Notes which of a run's requests this process must leave to a newer release.

        They stay in the inbox, but no longer make the run due for this process.
        """
        if keys:
            self._deferred[run.key] = keys
        else:
            self._deferred.pop(run.key, None)

    def deferred(self) -> list[int]:
        return [key for keys in self._deferred.copy().values() for key in keys]


def _is_repeat(transaction: Transaction, run: RunRow, signal_key: str | None) -> bool:
    """Whether the run has had a signal with this key. Other senders wait until the commit."""
    if signal_key is None:
        return False
    transaction.write("lock_inbox", run=run.key)
    return bool(transaction.execute("has_signal", run=run.key, signal_key=signal_key))


def _insert(transaction: Transaction, run: RunRow, request: Request, signal_key: str | None) -> int:
    rows = transaction.execute(
        "post",
        run=run.key,
        verb=request.verb,
        arguments=pack(request.arguments),
        signal_key=signal_key,
        value=request.value,
    )
    return int(rows[0][0]) if rows else 0


def _append_unawaited(transaction: Transaction, run: RunRow, signal: Signal) -> bool:
    """The lock on the run's row stands in for its lease."""
    if run.worker or not transaction.execute("lock_run", id=run.id):
        return False
    for seq, awaited in transaction.execute("unheld_run", run=run.key):
        if signal.name not in awaited.split("\n"):
            signal.seq = seq + 1
            transaction.write_many("append", [to_row(run.key, signal)])
            transaction.write("advance_unheld", run=run.key, seq=signal.seq, now=signal.time)
            return True
    return False
