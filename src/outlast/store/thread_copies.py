"""A whole thread in memory, as `check`, `export` and `import` handle it."""

from bisect import bisect
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import NamedTuple

from outlast.state.errors import StoreDamaged
from outlast.store.database import Database, Transaction
from outlast.store.thread_layers import (
    ALL,
    Layer,
    Note,
    Piece,
    Read,
    add_notes,
    beneath,
    checked_note,
    layers_of,
    new_id,
)
from outlast.store.thread_pieces import Pieces, nodes_in
from outlast.store.threads import View, take_thread

PAGE = 200
NO_RUN = 0
"""The `run` of a layer whose run is not in the archive, or not in the store. No run has it."""


class LayerCopy(NamedTuple):
    layer: Layer
    """Its `last` counts the parent's notes, since a note's key means nothing in another store."""
    notes: list[Note]
    pieces: list[Piece]


class ThreadCopy(NamedTuple):
    name: str
    head: int | None
    layers: dict[int, LayerCopy]
    """By ID, oldest first."""

    def shapes(self) -> list[Layer]:
        return [copy.layer for copy in self.layers.values()]

    def shown(self) -> Iterator[Note]:
        """The notes that a reader sees."""
        id, last, cut = self.head, ALL, ALL
        while id is not None:
            layer, notes, _ = self.layers[id]
            yield from (note for note in notes[:last] if note.position <= cut)
            id, last, cut = layer.parent, layer.last, layer.cut

    def part_for(
        self, runs: Mapping[int, int], pins: Container[int], ends: Mapping[int, int]
    ) -> "ThreadCopy":
        """What readers, the `runs` and the `pins` need. `runs` maps each key to a new number.

        A run in `ends` keeps no note after that checkpoint, so no thread is ahead of its journal.
        """
        layers, part = self.shapes(), {}
        tops = (layer.id for layer in layers if layer.run in runs or layer.id in pins)
        needed = beneath(layers, [self.head, *tops])
        for layer, notes, pieces in self.layers.values():
            if layer.id in needed:
                end = ends.get(layer.run or NO_RUN, ALL)
                run = None if layer.run is None else runs.get(layer.run, NO_RUN)
                kept = [note for note in notes if note.position <= end]
                part[layer.id] = LayerCopy(layer._replace(run=run), kept, pieces)
        return self._replace(layers=part)


def read_thread(read: Read, name: str) -> ThreadCopy | None:
    """Reads a thread. Gives None if it has gone, or if a layer was replaced meanwhile."""
    if not (row := read("thread", name=name)):
        return None
    [(thread, _, head)] = row
    layers = layers_of(read, thread)
    # A piece commits no later than the notes that name it, so it is read after them.
    notes, pieces = read("all_notes", thread=thread), read("all_pieces", thread=thread)
    if read("thread", name=name) != row or not {*layers} <= {*layers_of(read, thread)}:
        return None
    copies = {layer.id: LayerCopy(layer, [], []) for layer in layers}
    keys: dict[int | None, list[int]] = {}
    for id, key, position, *note in notes:
        if id in copies:
            copies[id].notes.append(checked_note(*note)._replace(position=position))
            keys.setdefault(id, []).append(key)
    for id, *piece in pieces:
        if id in copies:
            copies[id].pieces.append(Piece(*piece))
    for layer in layers:
        if layer.last != ALL:
            count = bisect(keys.get(layer.parent, []), layer.last)
            copies[layer.id] = copies[layer.id]._replace(layer=layer._replace(last=count))
    return ThreadCopy(name, head, copies)


def verify(thread: ThreadCopy) -> None:
    """Raises `StoreDamaged` unless each layer is there, with each piece that its notes need."""
    older: set[int | None] = {None}
    for layer in thread.shapes():
        if layer.parent not in older:
            raise StoreDamaged("One of its layers is missing.")
        older.add(layer.id)
    if thread.head not in older:
        raise StoreDamaged("Its latest layer is missing.")
    copies = thread.layers.values()
    stored = {piece.digest: piece.data for copy in copies for piece in copy.pieces}
    pieces = Pieces(lambda digests: {digest: stored.get(digest) for digest in digests})
    try:
        for copy in copies:
            for piece in copy.pieces:  # Several layers may each have their own copy of one.
                pieces.verify(piece)
        pieces.load([node for copy in copies for note in copy.notes for node in nodes_in(note)])
    except (TypeError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise StoreDamaged("One of its saved states is malformed.") from error


def add_thread(
    database: Database, transaction: Transaction, thread: ThreadCopy, runs: Mapping[int, int]
) -> bool:
    """Adds what the new `runs` need of a thread. They map each layer's `run` to a key.

    Readers get the copy's head, unless that would hide what the store's own thread shows. Returns
    False if the two have gone separate ways.
    """
    row = take_thread(transaction, thread.name)
    view = View(database, row.key, row.head)
    ours, theirs = _identities(view.all_notes()), _identities(thread.shown())
    head = thread.head if ours < theirs else None
    layers = thread.shapes()
    pins = {layer.id for layer in layers if layer.is_pin}
    known = pins & view.layers.keys()
    tops = [head, *pins, *(layer.id for layer in layers if layer.run)]
    needed = beneath((layer for layer in layers if layer.id not in known), tops)
    # Journals name pins, and what a pin shows never changes. Other layers may have grown apart.
    ids: dict[int | None, int] = {id: id if id in pins else new_id() for id in thread.layers}
    for layer in layers:
        run = runs[layer.run] if layer.run else layer.run
        if layer.id in known and run:
            transaction.write("adopt_pin", thread=row.key, layer=layer.id, run=run)
        elif layer.id in needed:
            placed = layer._replace(id=ids[layer.id], parent=ids.get(layer.parent), run=run)
            _add_layer(transaction, row.key, thread.layers[layer.id]._replace(layer=placed))
    if head is not None:
        transaction.write("set_head", thread=row.key, layer=ids[head])
    return ours <= theirs or theirs <= ours


def _identities(notes: Iterable[Note]) -> set[tuple[str, str, bytes]]:
    return {(note.space, note.id, note.data) for note in notes}


def _add_layer(transaction: Transaction, thread: int, copy: LayerCopy) -> None:
    layer = copy.layer
    if layer.last != ALL:
        at = {"thread": thread, "layer": layer.parent, "count": layer.last}
        [(last,)] = transaction.execute("last_of_first_notes", **at)
        layer = layer._replace(last=last)
    transaction.write("add_layer", thread=thread, **layer._asdict())
    for start in range(0, max(len(copy.notes), len(copy.pieces)), PAGE):
        page = slice(start, start + PAGE)
        add_notes(transaction, thread, layer.id, copy.notes[page], copy.pieces[page])
        transaction.execute("last_note")  # Sends them, since a message has a limit.
