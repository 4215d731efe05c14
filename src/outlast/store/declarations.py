"""The limits, schedules and handlers that workers have declared, and which of them are in force.

Each worker registers one set: its app's declarations, and the names of its app's tasks. Two sets
are versions of one app if they share a task. Of the versions that have a live worker, the one that
the store saw last for the first time governs. With no live worker, the last to govern stays.

An old version may come back at any time, and must not then be taken for a new one. So the store
keeps each set's digest for good, and `gc` drops only the content of a set that is not in use.

The table `declarations` holds what is in force, so any transaction can read it without this logic.
"""

import hashlib
import json
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, NamedTuple

from outlast.store.database import Database, Row, Transaction
from outlast.store.liveness import renew
from outlast.store.presence import Presence
from outlast.store.writer import Writer


class Declaration(NamedTuple):
    """One thing that an app declares. Its name is unique among its kind, in the whole store."""

    kind: str
    name: str
    data: dict[str, Any]
    """Plain JSON."""

    @property
    def text(self) -> str:
        """The data as the store keeps it. Equal data has equal text."""
        return json.dumps(self.data, sort_keys=True)


class DeclaredSet(NamedTuple):
    """All that one version of an app declares."""

    tasks: frozenset[str]
    declarations: tuple[Declaration, ...]

    @property
    def text(self) -> str:
        ordered = sorted(self.declarations, key=lambda one: (one.kind, one.name))
        return json.dumps([sorted(self.tasks), ordered], sort_keys=True)

    @property
    def digest(self) -> str:
        return digest_of_text(self.text)

    @classmethod
    def parse(cls, text: str) -> "DeclaredSet":
        tasks, declarations = json.loads(text)
        return cls(frozenset(tasks), tuple(Declaration(*one) for one in declarations))


def digest_of_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class Declarations:
    """Registers workers' sets, and keeps the declarations in force up to date."""

    def __init__(
        self, database: Database, writer: Writer, presence: Presence, now: Callable[[], float]
    ) -> None:
        self._database, self._writer, self._presence, self._now = database, writer, presence, now

    def of(self, kind: str) -> dict[str, dict[str, Any]]:
        """The data of each declaration of this kind that is in force, by name."""
        rows = self._database.read("declarations_of", kind=kind)
        return {name: json.loads(data) for name, data in rows}

    def register(self, worker: str, lease: float, declared: DeclaredSet) -> Future[None]:
        """Adds a worker's set, which counts as live for as long as the worker does."""

        def apply(transaction: Transaction) -> None:
            transaction.write("lock_declarations")
            renew(transaction, worker, lease, self._now())
            transaction.write("add_declared_set", digest=declared.digest, content=declared.text)
            transaction.write("add_declarer", worker=worker, digest=declared.digest)
            self._settle(transaction, worker)

        return self._writer.submit(apply, persistent=True)

    def withdraw(self, worker: str, declared: DeclaredSet) -> Future[None]:
        """Stops counting a worker for its set, which stays in force until another replaces it."""

        def apply(transaction: Transaction) -> None:
            transaction.write("lock_declarations")
            transaction.write("drop_declarer", worker=worker, digest=declared.digest)
            self._settle(transaction, worker)

        return self._writer.submit(apply)

    def governing(self, asker: str) -> set[str]:
        """The digests of the sets that govern. Starts a correction if a death has outdated them."""
        rows = self._database.read("declared_sets", now=self._now())
        current = {digest for digest, _, governs, *_ in rows if governs}
        if current != self._choose(rows, asker).keys():
            self._writer.submit(lambda transaction: self._settle(transaction, asker))
        return current

    def _choose(self, rows: list[Row], asker: str) -> dict[str, DeclaredSet]:
        """Picks the sets that should govern, strongest first. The rows are newest first."""
        live = {
            digest: content
            for digest, content, _, worker, has_lease in rows
            if worker == asker or (has_lease and self._presence.died_at(worker) is None)
        }
        left_behind = {digest: content for digest, content, governs, *_ in rows if governs}
        chosen: dict[str, DeclaredSet] = {}
        for digest, content in (live | left_behind).items():
            declared = DeclaredSet.parse(content)
            if all(declared.tasks.isdisjoint(other.tasks) for other in chosen.values()):
                chosen[digest] = declared
        return chosen

    def _settle(self, transaction: Transaction, asker: str) -> None:
        transaction.write("lock_declarations")
        now = self._now()
        chosen = self._choose(transaction.execute("declared_sets", now=now), asker)
        transaction.write("depose_sets")
        for digest in chosen:
            transaction.write("let_set_govern", digest=digest)
        weakest_first = reversed(chosen.values())
        _put_in_force(transaction, (d for one in weakest_first for d in one.declarations), now)


def _put_in_force(transaction: Transaction, wanted: Iterable[Declaration], now: float) -> None:
    """Makes the table hold just these. Of two with one name, the later wins."""
    texts = {(one.kind, one.name): one.text for one in wanted}
    current = {(kind, name): data for kind, name, data in transaction.execute("declarations")}
    for kind, name in current.keys() - texts.keys():
        transaction.write("drop_declaration", kind=kind, name=name)
    for (kind, name), data in texts.items() - current.items():
        transaction.write("put_declaration", kind=kind, name=name, data=data, now=now)
