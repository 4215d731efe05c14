"""Copies, prunes and deletes threads."""

from collections.abc import Callable, Collection, Iterator

from outlast.integrations.langgraph.saver.standalone import StandaloneThreads
from outlast.integrations.langgraph.saver.thread import Saved, Serde, Thread
from outlast.state.data import thaw
from outlast.store.thread_layers import Note
from outlast.store.thread_pieces import Pieces, nodes_in
from outlast.store.threads import Contents, View

Key = tuple[str, str]
"""A checkpoint's namespace and ID."""
Checkpoints = dict[Key, Note]


def copy(standalone: StandaloneThreads, source: str, target: str) -> None:
    found = standalone.read(source, lambda thread: _contents(thread.view, thread.view.all_notes()))
    notes, pieces = found or ((), ())

    def add(thread: Thread) -> list[Note]:
        thread.pieces.unsent |= {piece.digest: piece for piece in pieces}
        return list(notes)

    if notes:
        standalone.write(target, add)


def delete_labelled(standalone: StandaloneThreads, labels: Collection[str]) -> None:
    """Deletes the checkpoints that have one of these LangGraph run IDs."""
    for name in {name for label in labels for name in standalone.threads.labelled(label)}:
        _keep(standalone, name, lambda found: {at for at in found if found[at].label not in labels})


def keep_latest(standalone: StandaloneThreads, name: str, serde: Serde) -> None:
    """Keeps only the latest checkpoint of each namespace, and the ancestors that it needs."""

    def choose(checkpoints: Checkpoints) -> set[Key]:
        latest = dict(sorted(checkpoints))
        return {at for last in latest.items() for at in _needed(checkpoints, last, serde)}

    _keep(standalone, name, choose)


def _needed(checkpoints: Checkpoints, at: Key, serde: Serde) -> Iterator[Key]:
    """A checkpoint, and the ancestors whose writes make up its `DeltaChannel`s."""
    metadata, _ = Saved(*thaw(checkpoints[at].data)).unpacked(serde)
    channels = set(metadata.get("counters_since_delta_snapshot") or ())
    while at in checkpoints:
        yield at
        saved = Saved(*thaw(checkpoints[at].data))
        channels -= saved.values.keys()
        if not (channels and saved.parent):
            return
        at = at[0], saved.parent


def _keep(
    standalone: StandaloneThreads, name: str, choose: Callable[[Checkpoints], set[Key]]
) -> None:
    """Rewrites a thread with only the checkpoints that `choose` returns."""

    def kept(view: View) -> Contents:
        notes = view.all_notes()
        chosen = choose({(note.space, note.id): note for note in notes if note.main})
        return _contents(view, [note for note in notes if (note.space, note.id) in chosen])

    standalone.threads.rewrite(name, kept)


def _contents(view: View, notes: list[Note]) -> Contents:
    return notes, Pieces(view.pieces).needed_by([node for note in notes for node in nodes_in(note)])
