"""A worker's disposable copy of a run's workspace, home and root."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from outlast.state.errors import WorkspaceError
from outlast.state.snapshot import Snapshot
from outlast.store.blobs import Blobs
from outlast.store.staging import Staged
from outlast.workspace.align import align
from outlast.workspace.capture import Capture, build
from outlast.workspace.disk import as_workspace_error
from outlast.workspace.events import ChangeWatcher
from outlast.workspace.idle_copies import evict_idle, note_idle
from outlast.workspace.index import load_index, save_index
from outlast.workspace.mapped_writes import HeldFiles, Writers, mapped_writes_change_times
from outlast.workspace.mirror import Mirror
from outlast.workspace.node import CTIME
from outlast.workspace.restore import Restore
from outlast.workspace.scan import Scan
from outlast.workspace.slots import Slot, delete_free_slots, take_slot
from outlast.workspace.tree import HOME, ROOT, WORKSPACE, TreeEntry, top_directories

SMALL_TREE = 200
"""A tree of fewer files than this is quick enough to scan without a watcher or an index."""
INDEX_LAG = 0.02
"""The share of a tree that may change before its index is written again."""

SaveHalfDone = Callable[[bytes, Capture], None]
"""A function that commits half-done files, given the label of the call that left them."""

log = logging.getLogger("outlast")


class WorkingCopy:
    """A locked directory in which a run's calls work, and which can be captured or rolled back."""

    def __init__(self, slot: Slot, blobs: Blobs, snapshot: Snapshot | None) -> None:
        self.path = slot.directory / WORKSPACE.decode()
        self.home = slot.directory / HOME.decode()
        self.root: Path | None = None
        self.scratch = slot.directory / "outlast.scratch"
        """A path on the same disk, for temporary files of the lock's holder. It is not captured."""
        self.lock_fd = slot.lock_fd
        self.workdir = slot.directory.parents[1]
        self._directory = slot.directory
        self._index, self._label = slot.directory / "outlast.index", slot.directory / "outlast.call"
        self._blobs, self._snapshot = blobs, snapshot
        self._mirror = Mirror({}, owned=True)
        self._held = HeldFiles([], [])
        self._mirror.trusts_status = mapped_writes_change_times(slot.directory)
        self._writers = Writers(slot.directory)
        self._must_walk = True
        # A capture does not store content that the mirror knows, and gc may free any content
        # outside the committed snapshot. So unless this is true, a capture must `_align` first.
        self._only_committed_content = False
        # The journal may ask for a capture again from a thread of its own.
        self._lock = threading.Lock()

    @classmethod
    def open(
        cls,
        workdir: Path,
        uid: str,
        blobs: Blobs,
        snapshot: Snapshot | None,
        save: SaveHalfDone | None = None,
    ) -> "WorkingCopy":
        """Lock a directory for the run named `uid`, and roll it back to `snapshot`."""
        if not uid.isalnum():
            raise WorkspaceError(f"{uid!r} cannot name a working copy. Type: outlast check")
        with as_workspace_error(f"make a working copy in {workdir} (--workdir)"):
            copy = cls(take_slot(workdir.resolve() / uid), blobs, snapshot)
        try:
            copy._set_top_directories()
            if copy._mirror.trusts_status:
                load_index(copy._mirror, copy._index)
            else:
                copy._mirror.events = ChangeWatcher(snapshot.files if snapshot else 0)
            copy.rollback(save)
        except BaseException:
            copy.close()
            raise
        return copy

    def begin(self, label: bytes) -> None:
        """Record which call is about to change the files, for a rollback by any worker."""
        with suppress(OSError):
            self._label.write_bytes(label)

    def capture(self, held: HeldFiles | None = None) -> Capture:
        """Stage a snapshot of the files as they are. Call `committed` once it is durable.

        `held` is what frozen processes in a sandbox have open.
        """
        self._held = held or self._held
        with self._lock, as_workspace_error("capture the workspace"):
            self._watch()
            self._scan()
            if not self._only_committed_content:
                self._align()
            return self._build()

    def committed(self, capture: Capture) -> None:
        """Make this capture the snapshot that `rollback` returns to."""
        with self._lock:
            self._snapshot = capture.snapshot
            self._only_committed_content = self._mirror.root.content == capture.snapshot.digest
            self._end_call()

    def rollback(
        self,
        save: SaveHalfDone | None = None,
        held: HeldFiles | None = None,
        stop_writers: Callable[[], None] = lambda: None,
    ) -> None:
        """Put the files back to the snapshot that was last committed or opened.

        If a call has changed them since `begin`, they are first captured and passed to `save`.
        `stop_writers` is called before any file is changed.
        """
        self._held = held or self._held
        with as_workspace_error("restore the workspace"):
            with self._lock:
                self._scan()
                for node in self._mirror.skipped:
                    node.invalidate()
                differs = not self._align()
            if differs:
                stop_writers()
            if differs and save:
                self._save_half_done(save)
            with self._lock:
                # First, so that a rollback that is cut short is not taken for half-done files.
                self._end_call()
                if differs:
                    self._restore()

    def may_have_changed(self) -> bool:
        """A quick check of whether a capture might find a change. It misses writes via `mmap`."""
        return (
            self._mirror.events is None
            or self._mirror.events.has_events()
            or bool(self._mirror.racy)
        )

    def update_index(self) -> None:
        """Write the index if that would spare the next worker more than it costs this one."""
        with self._lock:
            if self.index_is_due:
                save_index(self._mirror, self._index)

    @property
    def index_is_due(self) -> bool:
        mirror = self._mirror
        return mirror.trusts_status and mirror.unindexed > SMALL_TREE + INDEX_LAG * mirror.count

    def close(self, *, delete: bool = False, idle_limit: int = 0) -> None:
        """Release the lock. With `delete`, remove every copy of this run that is not in use.

        Otherwise keep this copy, and delete the workdir's oldest idle copies until the rest fit in
        `idle_limit` bytes. 0 is no limit.
        """
        with self._lock:
            size = sum(self._mirror.totals(top)[1] for top in self._mirror.root.children.values())
            if self._mirror.events:
                self._mirror.events.close()
            if self.lock_fd >= 0:
                note_idle(self._directory, size)
                os.close(self.lock_fd)
                self.lock_fd = -1
        with as_workspace_error("delete the working copy"):
            if delete:
                delete_free_slots(self._directory.parent)
            elif idle_limit:
                evict_idle(self.workdir, idle_limit, size)

    def _set_top_directories(self) -> None:
        paths = {top.name: self._directory / top.name.decode() for top in self._tops()}
        self._mirror.tops = {name: os.fsencode(path) for name, path in paths.items()}
        self.root = paths.get(ROOT)

    def _watch(self) -> None:
        """Start watching a large tree. Doing so in `open` would double the time to resume."""
        if self._mirror.events is None and self._mirror.count >= SMALL_TREE:
            self._mirror.events, self._must_walk = ChangeWatcher(self._mirror.count), True

    def _scan(self) -> None:
        for top in self._mirror.tops.values():
            if not os.path.lexists(top):  # A call may remove it. It then counts as empty.
                os.mkdir(top)
        # A scan that fails has used up its events.
        walk, self._must_walk = self._must_walk, True
        # A walk that can trust each file's status sees a closed map's writes by itself.
        held = self._writers.held_files(mappable=self._mirror.events is not None)
        held = HeldFiles(held.mapped + self._held.mapped, held.mappable + self._held.mappable)
        Scan(self._mirror, self._now()).run(walk=walk, held=held)
        self._must_walk = False

    def _tops(self) -> list[TreeEntry]:
        return top_directories(self._blobs, self._snapshot).entries()

    def _align(self) -> bool:
        self._only_committed_content = False
        same = align(self._blobs, self._mirror, self._tops())
        self._only_committed_content = True
        return same

    def _build(self) -> Capture:
        self._only_committed_content = False
        with self._blobs.stage() as staged:
            capture = build(staged, self._mirror)
        staged.again = partial(self._capture_again, capture.snapshot)
        return capture

    def _capture_again(self, snapshot: Snapshot) -> Staged:
        """Stage the same snapshot again, after `gc` has dropped a blob that its commit needed."""
        capture = self.capture()
        if capture.snapshot != snapshot:
            capture.staged.discard()
            raise WorkspaceError(
                "The workspace changed while its checkpoint was being saved. Every checkpoint is "
                "intact. Stop whatever writes there outside a call, then repeat the command."
            )
        return capture.staged

    def _save_half_done(self, save: SaveHalfDone) -> None:
        try:
            # The label is not synced, so a power cut can leave it blank. That is not damage.
            if self._label.exists() and any(label := self._label.read_bytes()):
                with self._lock:
                    capture = self._build()
                if capture.snapshot != self._snapshot:
                    save(label, capture)
        except Exception as error:
            reason = str(error) or type(error).__name__
            log.warning("Half-done files are rolled back without being saved: %s", reason)

    def _restore(self) -> None:
        if not self._only_committed_content:
            self._align()
        restore = Restore(self._blobs, self._mirror)
        walk, self._must_walk = self._must_walk, True  # In case it stops halfway.
        restore.tops(self._tops())
        self._must_walk = walk
        now = self._now()
        self._mirror.racy.update(n for n in restore.written if n.status[CTIME] >= now)
        if not self._mirror.trusts_status and self._mirror.events and self._mirror.events.is_open:
            self._scan()  # The new files must be watched before a call can write to them.

    def _end_call(self) -> None:
        with suppress(OSError):
            self._label.unlink()

    def _now(self) -> int:
        """Return the time on the filesystem's clock, which can be coarser than the system's."""
        os.utime(self.lock_fd)
        return os.fstat(self.lock_fd).st_ctime_ns
