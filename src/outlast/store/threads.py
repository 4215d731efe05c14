"""Threads: a framework's saved states, under a name of the user's. They outlive runs."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from outlast.state.errors import OutlastError, UsageError
from outlast.store.database import Database, Transaction
from outlast.store.thread_layers import (
    ALL,
    Layer,
    Note,
    Piece,
    add_notes,
    checked_note,
    layers_of,
    new_id,
)
from outlast.store.writer import Writer

AFTER_EVERY_ID = "\U0010ffff"
FIRST_PAGE, MAX_PAGE = 4, 1024

Contents = tuple[Sequence[Note], Sequence[Piece]]


class ThreadMoved(OutlastError):
    """The thread has another head than the one that a write was made for."""


class ThreadRow(NamedTuple):
    key: int
    epoch: int
    head: int | None


class View:
    """The notes that one layer shows: its own, and those of the layers beneath it."""

    def __init__(self, database: Database, thread: int, top: int | None) -> None:
        self._read, self.thread = database.read, thread
        self.layers = {layer.id: layer for layer in layers_of(self._read, thread)}
        self.top = layer = self.layers.get(top or 0)
        self._bounds, bound = {}, (ALL, ALL)
        while layer:
            self._bounds[layer.id], bound = bound, (layer.last, layer.cut)
            layer = self.layers.get(layer.parent or 0)

    def spaces(self) -> list[str]:
        return [space for (space,) in self._read("thread_spaces", thread=self.thread)]

    def ids(self, space: str, before: str | None = None) -> Iterator[str]:
        """Yields the IDs of the states in one space, highest first, once for each save."""
        at, limit = {"id": before or AFTER_EVERY_ID, "key": 0}, FIRST_PAGE
        while rows := self._read(
            "page_of_notes", thread=self.thread, space=space, limit=limit, **at
        ):
            yield from (row[3] for row in rows if self._shows(*row[:3]))
            at, limit = {"id": rows[-1][3], "key": rows[-1][1]}, min(limit * 4, MAX_PAGE)

    def notes(self, space: str, id: str) -> list[Note]:
        return self._notes("notes_at", space=space, id=id)

    def all_notes(self) -> list[Note]:
        return self._notes("all_notes")

    def pieces(self, digests: Iterable[bytes]) -> dict[bytes, bytes | None]:
        """Reads pieces with the whole chain of their bases. A missing piece gives None."""
        return dict(self._read("thread_pieces", thread=self.thread, digests=list(digests)))

    def _notes(self, query: str, **params: str) -> list[Note]:
        rows = self._read(query, thread=self.thread, **params)
        return [
            checked_note(*note)
            for layer, key, position, *note in rows
            if self._shows(layer, key, position)
        ]

    def _shows(self, layer: int, key: int, position: int) -> bool:
        last, cut = self._bounds.get(layer, (-1, -1))
        return key <= last and position <= cut


class Threads:
    """Finds, pins and writes threads."""

    def __init__(self, database: Database, writer: Writer) -> None:
        self._database, self._writer = database, writer

    def find(self, name: str) -> ThreadRow | None:
        rows = self._database.read("thread", name=name)
        return ThreadRow(*rows[0]) if rows else None

    def names(self) -> list[str]:
        return [name for (name,) in self._database.read("thread_names")]

    def labelled(self, label: str) -> list[str]:
        return [name for (name,) in self._database.read("threads_with_label", label=label)]

    def view(self, thread: int, layer: int | None) -> View:
        return View(self._database, thread, layer)

    def pin(self, name: str, id: int, run: int, *, empty: bool = False) -> Future[bool]:
        """Keeps the thread as it is now, or as if `empty`. Tells whether that shows anything."""

        def apply(transaction: Transaction) -> bool:
            thread = take_thread(transaction, name)
            parent = None if empty else thread.head
            _add_layer(transaction, thread, Layer(id, parent, run=run))
            return parent is not None

        return self._writer.submit(apply)

    def open(self, name: str) -> Future[None]:
        """Gives the thread a head that belongs to no run, unless it has one."""
        return self._writer.submit(lambda transaction: _open(transaction, name))

    def append(
        self, thread: ThreadRow, notes: Sequence[Note], pieces: Sequence[Piece]
    ) -> Future[None]:
        """Adds notes from outside a run, to a head from `open`. Fails with `ThreadMoved` if that
        head is stale.
        """

        def apply(transaction: Transaction) -> None:
            assert thread.head is not None
            moved = ThreadMoved("The thread has moved on.")
            transaction.require("lock_thread_at", moved, thread=thread.key, epoch=thread.epoch)
            add_notes(transaction, thread.key, thread.head, notes, pieces)

        return self._writer.submit(apply)

    def delete(self, name: str) -> None:
        self.rewrite(name, lambda _: ((), ()))

    def rewrite(self, name: str, keep: Callable[[View], Contents]) -> None:
        """Puts what `keep` gives in the place of the whole thread, while nobody can add to it."""
        with self._database.transaction(slow=True) as transaction:
            thread = take_thread(transaction, name)
            for (run,) in transaction.execute("unfinished_on_thread", thread=thread.key):
                raise UsageError(
                    f"Run {run!r} is using the thread {name!r}, so that was not changed. Let the "
                    f"run finish, or end it: outlast cancel {shlex.quote(run)}"
                )
            notes, pieces = keep(self.view(thread.key, thread.head))
            transaction.write("drop_thread", thread=thread.key)
            if notes:
                _open(transaction, name)
                thread = take_thread(transaction, name)
                assert thread.head is not None
                add_notes(transaction, thread.key, thread.head, notes, pieces)


def take_thread(transaction: Transaction, name: str) -> ThreadRow:
    """Locks a thread, and makes it first if there is none."""
    return ThreadRow(*transaction.execute("take_thread", name=name)[0])


def _open(transaction: Transaction, name: str) -> None:
    thread = take_thread(transaction, name)
    layers = layers_of(transaction.execute, thread.key)
    if not any(layer.id == thread.head and layer.run is None for layer in layers):
        layer = Layer(new_id(), thread.head)
        _add_layer(transaction, thread, layer)
        transaction.write("set_head", thread=thread.key, layer=layer.id)


def _add_layer(transaction: Transaction, thread: ThreadRow, layer: Layer) -> None:
    """Adds a layer that hides whatever is added to its parent from now on."""
    [(last,)] = transaction.execute("last_note")
    transaction.write("add_layer", thread=thread.key, **layer._replace(last=last)._asdict())
