"""A thread inside a run: as the run first read it, with what the run has added since.

Replay makes the same checkpoints again under new IDs, so they are held in memory. Once there are
more than the store has from earlier executions, they replace those in one commit.
"""

from functools import partial
from weakref import WeakKeyDictionary, WeakValueDictionary

from langchain_core.runnables import RunnableConfig

from outlast.integrations.langgraph._compat import runtime_of
from outlast.integrations.langgraph.places import note_use_of_thread
from outlast.integrations.langgraph.saver.thread import Thread
from outlast.runtime.integration import (
    Frame,
    RunStore,
    current_frame,
    enclosing_frames,
    position,
    query,
    read_history,
    required_frame,
)
from outlast.state.errors import UsageError
from outlast.store.thread_layers import ALL, Layer, Note, RunNotes, extent, new_id
from outlast.store.threads import View


class ThreadSession(Thread):
    """A thread as one execution of a run sees it.

    It refers to no frame or execution, or neither would ever be freed.
    """

    def __init__(self, name: str, view: View, layer: Layer, stored: tuple[int, int]) -> None:
        super().__init__(name, view)
        self._layer = layer
        self._stored = stored
        """How many notes earlier executions left, and the position of their last checkpoint."""
        self._published = False
        self._notes: list[Note] = []
        self._backdated: list[tuple[str, str, int]] = []
        self._left_at: dict[tuple[str, str], int] = {}
        """The position of each checkpoint's first child."""

    def add(self, frame: Frame, note: Note, parent: str | None = None) -> None:
        """Adds a note. The caller holds this thread's lock.

        This does not wait for the store: the run's next record commits after the note.
        """
        if not note.space and _sessions.get(frame, {}).get(self.name) is not self:
            raise UsageError(
                f"The thread {self.name!r} is used both inside a step or effect and around it. A "
                "replay would skip what that call wrote. Give its graph a thread of its own."
            )
        # A child may be made of its parent's writes, so no rewind may come between them.
        if parent and (note.space, parent) not in self._left_at:
            self._left_at[note.space, parent] = note.position
            self._backdated.append((note.space, parent, note.position))
        if not note.main:
            latest = self._left_at.get((note.space, note.id), ALL)
            note = note._replace(position=min(note.position, latest))
        self.hold(note)
        self._notes.append(note)
        count, reached = self._stored
        if self._published or len(self._notes) > count or (note.main and note.position > reached):
            self._publish(RunStore(frame))

    def _publish(self, run: RunStore) -> None:
        """Sends the notes and pieces that the store does not have yet."""
        pieces, first = list(self.pieces.unsent.values()), not self._published
        write = RunNotes(self.view.thread, self._layer, first, self._notes, pieces, self._backdated)
        if not run.write(write):
            return
        self._published, self._notes, self._backdated, self.pieces.unsent = True, [], [], {}


_sessions: WeakKeyDictionary[Frame, dict[str, ThreadSession]] = WeakKeyDictionary()
_runtimes: WeakKeyDictionary[Frame, dict[int, object]] = WeakKeyDictionary()
"""Keeps each `Runtime` alive, so that no other object has an `id` in `_frames`."""
_frames: WeakValueDictionary[int, Frame] = WeakValueDictionary()


def frame_for(config: RunnableConfig) -> Frame | None:
    """The frame of the graph invocation that a config belongs to, or None outside a run.

    LangGraph saves a parallel `def` node's writes from a callback that has lost the context. Such
    writes are known by their invocation's `Runtime`, which its first read has shown.
    """
    frame, runtime = current_frame(), runtime_of(config)
    if frame and runtime:
        _runtimes.setdefault(frame, {})[id(runtime)] = runtime
        _frames.setdefault(id(runtime), frame)
    return frame or _frames.get(id(runtime))


async def session_for(frame: Frame, name: str) -> ThreadSession:
    """The session that this frame, or one around it, has for a thread. The first use opens it."""
    for outer in enclosing_frames(frame):
        if found := _sessions.get(outer, {}).get(name):
            return found
    note_use_of_thread()
    pin, since, has_past = await thread(name)
    if rewinds := read_history(lambda history: history.rewinds[-1:]):
        since = max(since, rewinds[0].checkpoint or 0)
    run = RunStore(frame)
    opened = await run.retry_while_down(partial(_open, run, name, pin, since, has_past))
    return _sessions.setdefault(frame, {}).setdefault(name, opened)


@query
async def thread(name: str) -> tuple[int, int, bool]:
    """Pins a thread as it is now, as the recorded call `outlast.thread`.

    Returns the pin, the run's position, and whether the thread holds anything.
    """
    frame = required_frame("A thread")
    run, pin = RunStore(frame), new_id()

    def keep() -> bool:
        return run.store.threads.pin(name, pin, run.run_key).result()

    has_past = not run.read_only and await run.retry_while_down(keep, slow=True)
    return pin, position(frame), has_past


def _open(run: RunStore, name: str, pin: int, since: int, has_past: bool) -> ThreadSession:
    """Makes a session on a pin, and measures what earlier executions have stored there."""
    view, key = _pinned(run, name, pin, has_past), run.run_key
    earlier = [layer for layer in view.layers.values() if (layer.run, layer.visit) == (key, pin)]
    stored = extent(run.store.database.read, view.thread, earlier[-1]) if earlier else (0, 0)
    return ThreadSession(name, view, Layer(new_id(), pin, run=key, visit=pin, since=since), stored)


def _pinned(run: RunStore, name: str, pin: int, has_past: bool) -> View:
    """The thread as the pin shows it. A missing pin of an empty thread is made again."""
    threads = run.store.threads
    found = threads.find(name)
    view = threads.view(found.key if found else 0, pin)
    if view.top is None and has_past:
        raise UsageError(
            f"Run {run.run_id!r} went on from what the thread {name!r} held, and this store does "
            "not have that: the thread was deleted or pruned, or an archive lacked it. To go on "
            "from the thread as it is, start a new run, or rewind this one to checkpoint 0."
        )
    if view.top or run.read_only:
        return view
    threads.pin(name, pin, run.run_key, empty=True).result()
    return _pinned(run, name, pin, has_past)
