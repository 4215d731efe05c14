"""The tree of layers in a thread, and how a run adds to it.

A run's first read of a thread leaves a *pin*: an empty layer that shows the thread as it was then.
Each execution writes a layer of its own on that pin, in place of the previous execution's. A rewind
adds an empty layer that shows only the start of one of those.
"""

import secrets
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from outlast.state.entries import Rewound
from outlast.state.errors import StoreDamaged
from outlast.store.database import Row, Transaction

ALL = 2**62

Read = Callable[..., list[Row]]


class Note(NamedTuple):
    """A saved state if it is `main`, or else something that was added to the state `id`."""

    space: str
    id: str
    main: bool
    data: bytes
    label: str | None = None
    position: int = 0
    """The first checkpoint of its run that it belongs to."""

    def checksum(self) -> int:
        place = f"{self.space} {self.id} {self.main} {self.label}"
        return zlib.crc32(self.data, zlib.crc32(place.encode(errors="replace")))


def checked_note(
    space: str, id: str, main: int, data: bytes, label: str | None, checksum: int | None
) -> Note:
    """Makes a note of its row. A row of format 1 has no checksum."""
    note = Note(space, id, bool(main), data, label)
    if checksum not in (None, note.checksum()):
        raise StoreDamaged(
            f"The saved state {id!r} is not what was written. Restore the store from a backup."
        )
    return note


class Piece(NamedTuple):
    """Bytes that many notes may name. Whoever reads it will need `base` too."""

    digest: bytes
    base: bytes | None
    data: bytes


class Layer(NamedTuple):
    id: int
    parent: int | None
    last: int = ALL
    """Of its parent's notes, the layer shows only those up to this key."""
    cut: int = ALL
    """And only those up to this position."""
    run: int | None = None
    visit: int | None = None
    """The pin that it stands on, if it shows a run's writes."""
    since: int = 0
    """The run's checkpoint from which it is the one to show."""

    @property
    def is_pin(self) -> bool:
        return self.run is not None and self.visit is None

    @property
    def shows(self) -> tuple[int | None, int]:
        """The layer that has the run's notes, and the position up to which they count."""
        return (self.id, ALL) if self.cut == ALL else (self.parent, self.cut)


def new_id() -> int:
    return secrets.randbits(62)


def layers_of(read: Read, thread: int) -> list[Layer]:
    """Reads a thread's layers, oldest first."""
    return [Layer(*row) for row in read("thread_layers", thread=thread)]


def beneath(layers: Iterable[Layer], tops: Iterable[int | None]) -> set[int]:
    """The IDs of those of the `layers` that are among the `tops`, or that a top stands on."""
    parents, found = {layer.id: layer.parent for layer in layers}, set[int]()
    for id in tops:
        while id is not None and id in parents and id not in found:
            found.add(id)
            id = parents[id]
    return found


def extent(read: Read, thread: int, layer: Layer) -> tuple[int, int]:
    """How many of its run's notes a layer shows, and the position of the last state among them."""
    holder, cut = layer.shows
    [(count, position)] = read("layer_extent", thread=thread, layer=holder, cut=cut)
    return count, position


def add_notes(
    transaction: Transaction,
    thread: int,
    layer: int,
    notes: Iterable[Note],
    pieces: Iterable[Piece],
) -> None:
    place = {"thread": thread, "layer": layer}
    transaction.write_many("add_piece", [place | piece._asdict() for piece in pieces])
    rows = [place | note._asdict() | {"checksum": note.checksum()} for note in notes]
    transaction.write_many("add_note", rows)


class RunNotes(NamedTuple):
    """Notes attached to a run's commit. If that is sent twice, readers drop the repeats."""

    thread: int
    layer: Layer
    first: bool
    """These are the execution's first notes, so its layer has yet to be added."""
    notes: Sequence[Note]
    pieces: Sequence[Piece]
    backdated: Sequence[tuple[str, str, int]]
    """The space and ID of a state, and a position that none of its notes is to be after."""

    def commit(self, transaction: Transaction, now: float) -> None:
        place = {"thread": self.thread, "layer": self.layer.id}
        transaction.write("lock_thread", thread=self.thread)
        if self.first:
            self._replace_earlier(transaction)
        add_notes(transaction, self.thread, self.layer.id, self.notes, self.pieces)
        for space, id, position in self.backdated:
            transaction.write("backdate_notes", **place, space=space, id=id, position=position)
        transaction.write("set_head", **place)

    def _replace_earlier(self, transaction: Transaction) -> None:
        """Drops the layers of earlier executions, except those that another layer stands on or that
        a later rewind may return to.
        """
        own, layers = self.layer, layers_of(transaction.execute, self.thread)
        needed = {own.id, *(layer.parent for layer in layers)}
        for layer in layers:
            same = (layer.run, layer.visit, layer.since) == (own.run, own.visit, own.since)
            if same and layer.id not in needed:
                transaction.write("drop_layer", thread=self.thread, layer=layer.id)
        transaction.write("add_layer", thread=self.thread, **own._asdict())


def rewind_threads(transaction: Transaction, run: int, rewound: Rewound) -> None:
    """Takes a run's threads back, in the rewind's own commit, so that a reader sees threads and
    files move together.
    """
    read, to = transaction.execute, rewound.to
    for (thread,) in read("threads_of_run", run=run):
        locked = read("lock_thread", thread=thread)
        own = [layer for layer in layers_of(read, thread) if layer.run == run and layer.visit]
        if not (locked and own):
            continue
        then = next((layer for layer in reversed(own) if layer.since <= to), own[0])
        (holder, cut), now = then.shows, own[-1]
        back = Layer(new_id(), holder, ALL, min(cut, to), run, then.visit, rewound.checkpoint or 0)
        transaction.write("add_layer", thread=thread, **back._asdict())
        # If it takes nothing back from this thread, what others have added since may stay.
        if holder != now.shows[0] or extent(read, thread, back) != extent(read, thread, now):
            transaction.write("set_head", thread=thread, layer=back.id)
