"""A run's working copy. The scheduler says which call has it. Every method here blocks."""

import logging
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from outlast.runtime.journal import Journal
from outlast.runtime.scheduling.invocation import Invocation
from outlast.sandbox import Stop
from outlast.state.data import freeze, thaw
from outlast.state.entries import HalfDone
from outlast.state.errors import StoreFull, WorkspaceError
from outlast.workspace import Capture, DiskFull, WorkingCopy

SAVE_S = 5.0
"""How long a rollback waits for the store to take the half-done files."""

log = logging.getLogger("outlast")


class Files:
    def __init__(self, journal: Journal, workdir: Path) -> None:
        self._journal, self._workdir = journal, workdir
        self._copy: WorkingCopy | None = None
        self._capture: Capture | None = None
        self._commands: dict[Stop, Future[None]] = {}
        self._takes_commands = False
        self._named: set[str] = set()

    @property
    def copy(self) -> WorkingCopy:
        assert self._copy
        return self._copy

    @property
    def is_open(self) -> bool:
        return self._copy is not None

    def open_for(self, call: Invocation) -> None:
        if self._copy is None:
            history, blobs = self._journal.history, self._journal.store.blobs
            with self._full_disk_as_outage():
                self._copy = WorkingCopy.open(
                    self._workdir, history.uid, blobs, history.snapshot, self._save_half_done
                )
            self._copy.update_index()
        if not call.definition.effect:  # An effect's writes are meant to be dropped.
            self._copy.begin(freeze([call.definition.name, call.address.hex()]))
        self._takes_commands = True

    def capture(self) -> Capture:
        self._end_commands()
        with self._full_disk_as_outage():
            capture = self._capture = self.copy.capture()
        for name in sorted(set(capture.skipped) - self._named):
            log.warning("Not kept in the workspace's snapshot: %s", name)
        self._named.update(capture.skipped)
        return capture

    def end_call(self, changes: str) -> None:
        self._end_commands()
        if changes == "keep":
            assert self._capture
            self.copy.committed(self._capture)
            self.copy.update_index()
        elif changes == "roll back" and self._copy:
            with self._full_disk_as_outage():
                self._copy.rollback(self._save_half_done)
        self._capture = None

    def close(self, *, delete: bool) -> None:
        try:
            self.copy.close(delete=delete)
        except WorkspaceError as error:  # A copy that stays behind must not keep the run's lease.
            log.warning("A working copy is left in %s: %s", self._workdir, error.__cause__)

    @contextmanager
    def command(self, stop: Stop) -> Iterator[None]:
        """Tracks a sandboxed command, on the thread that waits for it."""
        ended = self._commands[stop] = Future()
        try:
            if not self._takes_commands:
                stop.set()
            yield
        finally:
            del self._commands[stop]
            ended.set_result(None)

    def stop_commands(self, *, later_ones_too: bool = False) -> None:
        """Kills the running commands, without waiting."""
        self._takes_commands &= not later_ones_too
        for stop in [*self._commands]:
            stop.set()

    @contextmanager
    def _full_disk_as_outage(self) -> Iterator[None]:
        """Has the run wait for room and repeat the work, as it does when the store is full."""
        try:
            yield
        except DiskFull as error:
            raise StoreFull(
                f"The disk that holds the working copies at {self._workdir} (--workdir) is full."
            ) from error

    def _end_commands(self) -> None:
        self.stop_commands(later_ones_too=True)
        for ended in [*self._commands.values()]:
            ended.result()

    def _save_half_done(self, label: bytes, capture: Capture) -> None:
        name, address = thaw(label)
        with self._journal.lock:
            call = self._journal.history.by_address.get(bytes.fromhex(address))
            entry = HalfDone(name=name, snapshot=capture.snapshot, of=call.number if call else None)
            saved = self._journal.append(entry, staged=capture.staged)
        saved.result(SAVE_S)
