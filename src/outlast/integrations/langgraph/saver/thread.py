"""LangGraph's checkpoints and writes as a thread's notes, and back."""

import heapq
import threading
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice, repeat
from typing import Any, NamedTuple, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    PendingWrite,
    writes_sort_key,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from outlast.integrations.langgraph.saver.lists import Lists
from outlast.integrations.langgraph.saver.values import Codec
from outlast.state.data import freeze, thaw
from outlast.store.thread_layers import Note
from outlast.store.thread_pieces import Node, Pieces
from outlast.store.threads import View

Serde = SerializerProtocol


class Address(NamedTuple):
    """Where a checkpoint is: its thread, its namespace and its ID."""

    thread: str
    space: str
    id: str | None

    @classmethod
    def of(cls, config: RunnableConfig) -> "Address":
        given = config["configurable"]
        space = given.get("checkpoint_ns") or ""
        return cls(str(given["thread_id"]), space, given.get("checkpoint_id") or None)

    def config(self, id: str) -> RunnableConfig:
        given = {"thread_id": self.thread, "checkpoint_ns": self.space, "checkpoint_id": id}
        return {"configurable": given}


class Search(NamedTuple):
    """The arguments of a saver's `list`."""

    space: str | None
    id: str | None
    before: str | None
    filter: Mapping[str, Any]
    limit: int | None


class Saved(NamedTuple):
    """What a checkpoint's note holds."""

    parent: str | None
    kind: str
    rest: bytes
    """The checkpoint's metadata, and all of the checkpoint but its ID and values."""
    values: dict[str, Node]

    def unpacked(self, serde: Serde) -> tuple[dict[str, Any], dict[str, Any]]:
        metadata, checkpoint = serde.loads_typed((self.kind, self.rest))
        return metadata, checkpoint


class Thread:
    """A LangGraph thread: the notes that a view of the store shows, and those held in memory."""

    def __init__(self, name: str, view: View) -> None:
        self.name, self.view = name, view
        self.lock = threading.RLock()
        self.pieces = Pieces(view.pieces)
        self._lists = Lists(self.pieces)
        self._held: dict[str, dict[str, list[Note]]] = {}

    def hold(self, note: Note) -> None:
        """Makes a note visible to this object's reads, without storing it."""
        self._held.setdefault(note.space, {}).setdefault(note.id, []).append(note)

    def checkpoint_note(
        self, serde: Serde, parent: Address, checkpoint: Checkpoint, metadata: CheckpointMetadata
    ) -> Note:
        codec = Codec(serde, self.pieces, self._lists)
        rest = {k: v for k, v in checkpoint.items() if k not in ("id", "channel_values")}
        values = {k: codec.encode(v, k) for k, v in checkpoint["channel_values"].items()}
        saved = Saved(parent.id, *serde.dumps_typed([metadata, rest]), values)
        label = str(run_id) if (run_id := metadata.get("run_id")) else None
        return Note(parent.space, checkpoint["id"], True, freeze(saved), label)

    def writes_note(
        self, serde: Serde, at: Address, writes: Sequence[tuple[str, Any]], task: str, path: str
    ) -> Note:
        assert at.id, "writes belong to a checkpoint"
        codec = Codec(serde, self.pieces, self._lists)
        encoded = [
            (WRITES_IDX_MAP.get(channel, index), channel, codec.encode(value, channel))
            for index, (channel, value) in enumerate(writes)
        ]
        return Note(at.space, at.id, False, freeze([task, path, encoded]))

    def get(self, serde: Serde, at: Address) -> CheckpointTuple | None:
        """The checkpoint at an address, or the latest one if the address has no ID."""
        with self.lock:
            id = at.id or next(self._ids(at.space, None), None)
            return self._tuple(serde, at.space, id, {}, remember=True) if id else None

    def search(self, serde: Serde, search: Search) -> list[CheckpointTuple]:
        """The checkpoints that fit, newest first."""
        with self.lock:
            places = self._places(search)
            found = (self._tuple(serde, space, id, search.filter) for id, space in places)
            return list(islice(filter(None, found), search.limit))

    def _places(self, search: Search) -> Iterator[tuple[str, str]]:
        spaces = {*self.view.spaces(), *self._held} if search.space is None else {search.space}
        if search.id:
            early = not search.before or search.id < search.before
            return zip(repeat(search.id), spaces if early else ())
        each = [zip(self._ids(space, search.before), repeat(space)) for space in spaces]
        return heapq.merge(*each, reverse=True)

    def _ids(self, space: str, before: str | None) -> Iterator[str]:
        held = [
            id
            for id, notes in self._held.get(space, {}).items()
            if (not before or id < before) and any(note.main for note in notes)
        ]
        ids = heapq.merge(sorted(held, reverse=True), self.view.ids(space, before), reverse=True)
        return (id for id, _ in groupby(ids))

    def _tuple(
        self, serde: Serde, space: str, id: str, wanted: Mapping[str, Any], remember: bool = False
    ) -> CheckpointTuple | None:
        """Decodes a checkpoint, if it exists and has the `wanted` metadata.

        With `remember`, its lists are remembered as bases for the next checkpoint.
        """
        notes = self.view.notes(space, id) + self._held.get(space, {}).get(id, [])
        if not (main := [note for note in notes if note.main]):
            return None
        saved = Saved(*thaw(main[-1].data))
        metadata, rest = saved.unpacked(serde)
        if any(metadata.get(key) != value for key, value in wanted.items()):
            return None
        codec, writes = Codec(serde, self.pieces, self._lists), _pending(notes)
        self.pieces.load([*saved.values.values(), *(node for *_, node in writes)])
        values = {k: codec.decode(v, k if remember else None) for k, v in saved.values.items()}
        at = Address(self.name, space, id)
        return CheckpointTuple(
            at.config(id),
            cast(Checkpoint, {**rest, "id": id, "channel_values": values}),
            cast(CheckpointMetadata, metadata),
            at.config(saved.parent) if saved.parent else None,
            [(task, channel, codec.decode(node)) for task, channel, node in writes],
        )


def _pending(notes: list[Note]) -> list[PendingWrite]:
    """The pending writes in a checkpoint's notes.

    A task's first write at an index stands. Errors, interrupts and resumes are replaced.
    """
    found: dict[tuple[str, int], tuple[tuple[str, str, int], PendingWrite]] = {}
    for task, path, writes in (thaw(note.data) for note in notes if not note.main):
        for index, channel, node in writes:
            if index < 0 or (task, index) not in found:
                found[task, index] = writes_sort_key(path, task, index), (task, channel, node)
    return [write for _, write in sorted(found.values(), key=lambda pair: pair[0])]
