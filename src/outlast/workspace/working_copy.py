"""A worker's disposable copy of a run's workspace and home."""

import errno
import os
import stat
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

from outlast.state.errors import WorkspaceError
from outlast.state.snapshot import Snapshot
from outlast.store.blobs import Blobs, Staged
from outlast.workspace.capture import Capture, build
from outlast.workspace.content import put_content
from outlast.workspace.disk import Found, Known, explained, settled, unlock, version, walk
from outlast.workspace.restore import Restore
from outlast.workspace.slots import Slot, delete_free_slots, take_slot
from outlast.workspace.tree import HOME, WORKSPACE, read_root


class WorkingCopy:
    """For one thread at a time."""

    def __init__(self, slot: Slot, blobs: Blobs, snapshot: Snapshot | None) -> None:
        self.path = slot.directory / WORKSPACE.decode()
        self.home = slot.directory / HOME.decode()
        self.lock_fd = slot.lock_fd
        self.workdir = slot.directory.parents[1]
        self._directory = slot.directory
        self._tops = {HOME: os.fsencode(self.home), WORKSPACE: os.fsencode(self.path)}
        self._blobs = blobs
        self._snapshot = snapshot
        # What is known spares a file from being stored, so it may name only committed blobs.
        self._known: Known = {}
        self._uncommitted: WeakKeyDictionary[Staged, Known] = WeakKeyDictionary()

    @classmethod
    def open(
        cls, workdir: Path, uid: str, blobs: Blobs, snapshot: Snapshot | None
    ) -> "WorkingCopy":
        """Locks a directory for the run named `uid`, and puts `snapshot` in it."""
        if not uid.isalnum():
            raise WorkspaceError(f"{uid!r} cannot name a working copy. Type: outlast check")
        with explained(f"make a working copy in {workdir} (--workdir)"):
            copy = cls(take_slot(workdir.resolve() / uid), blobs, snapshot)
        try:
            copy.rollback()
        except BaseException:
            copy.close()
            raise
        return copy

    def capture(self) -> Capture:
        """Stages a snapshot of the files as they are. It counts only once it is `committed`."""
        known: Known = {}
        with explained("capture the workspace"), self._blobs.stage() as staged, ExitStack() as undo:
            began = self._now()
            tops = {name: _walk_top(path, undo) for name, path in self._tops.items()}
            capture = build(staged, tops, partial(self._read, staged, known))
        self._uncommitted[staged] = settled(known, began)
        return capture

    def committed(self, capture: Capture) -> None:
        self._snapshot = capture.snapshot
        self._known = self._uncommitted.pop(capture.staged, self._known)

    def rollback(self) -> None:
        """Puts the files back to the snapshot that was last committed or opened."""
        restore = Restore(self._blobs, self._known)
        with explained("restore the workspace"):
            for entry in read_root(self._blobs, self._snapshot.digest if self._snapshot else None):
                restore.tree(self._tops[entry.name], entry)
            restore.finish()
            self._known = settled(restore.known, self._now())

    def close(self, *, delete: bool = False) -> None:
        """Gives up the lock. `delete` removes every copy of this run that is not in use."""
        if self.lock_fd >= 0:
            os.close(self.lock_fd)
            self.lock_fd = -1
        if delete:
            with explained("delete the working copy"):
                delete_free_slots(self._directory.parent)

    def _read(self, staged: Staged, known: Known, found: Found) -> bytes:
        key = version(found.status)
        content = self._known.get(key)
        if content is None:
            with ExitStack() as undo:
                _borrow(found.path, found.status, stat.S_IRUSR, undo)
                content = put_content(staged.put, found.path, found.status.st_size)
        known[key] = content
        return content

    def _now(self) -> int:
        """The time on the filesystem's clock, which can be coarser than ours."""
        os.utime(self.lock_fd)
        return os.fstat(self.lock_fd).st_ctime_ns


def _walk_top(top: bytes, undo: ExitStack) -> Found:
    def names(path: bytes, status: os.stat_result) -> list[bytes]:
        _borrow(path, status, stat.S_IRUSR | stat.S_IXUSR, undo)
        return os.listdir(path)

    found = walk(top, names)
    if not stat.S_ISDIR(found.status.st_mode):
        raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), top)
    return found


def _borrow(path: bytes, status: os.stat_result, needed: int, undo: ExitStack) -> None:
    if unlock(path, status, needed):
        undo.callback(os.chmod, path, stat.S_IMODE(status.st_mode))
