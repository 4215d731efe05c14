"""A run's working copy. The scheduler says which call has it. Every method here blocks.

A workspace call goes through `open_for`, then its body, `capture` if that returned, and `end_call`
once the result is durable or the call has failed. Services write at any time, so they are frozen
from the start of a capture until it is durable.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from outlast._text import brief
from outlast.runtime.execution.sandboxes import Sandboxes, StagedMemory, Supplies
from outlast.runtime.journal import Journal
from outlast.runtime.scheduling.actions import Changes
from outlast.runtime.scheduling.invocation import CapturedFiles, Invocation
from outlast.runtime.settings import Settings
from outlast.sandbox import Stop
from outlast.sandbox.mounts import adopt_directory
from outlast.sandbox.sandbox import Sandbox
from outlast.state.data import freeze, thaw
from outlast.state.entries import Entry, FilesSaved, HalfDone
from outlast.state.errors import LeaseLost, OutlastError, StoreFull, WorkspaceError
from outlast.store.blobs import Staged
from outlast.workspace import Capture, DiskFull, WorkingCopy
from outlast.workspace.disk import as_workspace_error
from outlast.workspace.mapped_writes import HeldFiles

T = TypeVar("T")

SAVE_S = 5.0
"""How long a rollback waits for the store to take the half-done files."""

log = logging.getLogger("outlast")


class _PendingCapture(NamedTuple):
    """A capture on its way to the store."""

    capture: Capture
    memory: StagedMemory | None


class Files:
    """An execution's working copy and its sandboxes, which are opened on first use."""

    def __init__(self, journal: Journal, settings: Settings) -> None:
        self._journal, self._settings = journal, settings
        self.supplies = Supplies()
        self._copy: WorkingCopy | None = None
        self._sandboxes: Sandboxes | None = None
        self._pending: _PendingCapture | None = None
        self._is_in_call = False
        """The files may have changes of a call's that have not been committed."""
        self._commands: dict[Stop, Future[None]] = {}
        """The running commands: what kills each, and a future that is set once it has ended."""
        self._takes_commands = False
        """If not, a command is killed as it starts, since its call has ended."""
        self._skipped_files_logged: set[str] = set()
        self.lock = threading.RLock()
        """Guards work that is no call's, since the scheduler keeps only calls apart."""
        self.is_wanted = False
        """Work that is no call's may be about to open the files."""
        self._has_left = False

    @property
    def copy(self) -> WorkingCopy:
        assert self._copy
        return self._copy

    @property
    def sandboxes(self) -> Sandboxes:
        assert self._sandboxes
        return self._sandboxes

    @property
    def is_open(self) -> bool:
        """Whether there may be anything for `leave` to close."""
        return self._copy is not None or self.is_wanted

    def open_for(self, call: Invocation) -> None:
        """Gets the files ready for a workspace call."""
        self._takes_commands = True
        self.open()
        self.save_between_calls()
        if not call.definition.effect:  # An effect's writes are meant to be dropped.
            self.copy.begin(freeze([call.definition.name, call.address.hex()]))
        self._is_in_call = True

    def open(self, **places: str) -> None:
        """Makes the files and the services those of the checkpoint, unless they are already."""
        journal = self._journal
        if self._copy is None:
            place = self._settings.workdir, journal.history.uid, journal.store.blobs
            with self._full_disk_as_outage():
                self._copy = WorkingCopy.open(
                    *place, journal.history.snapshot, self._save_half_done
                )
            self._copy.update_index()
        if self._sandboxes is None:
            self._sandboxes = Sandboxes(
                journal, self._settings, self._copy, self.supplies, **places
            )
        if not self._sandboxes.are_running:
            with self.command(stop := Stop()):
                self._sandboxes.start_services(stop)

    def hold_open(self, home: str, with_memory: bool) -> Sandbox:
        """Opens the services' sandbox for use from outside, with the workspace at `home`."""
        with self.lock:
            if self._has_left:
                raise LeaseLost
            self._takes_commands = True
            self.open(workspace=home, home=home)
            if not self._journal.history.checkpoint and self.copy.root:
                adopt_directory(self.copy.root, home, self.copy.path)
            return self.sandboxes.hold_open(with_memory)

    def change_whole(self, change: Callable[[], T]) -> T:
        """Makes a change from outside the run. No capture has half of it, not even a pause's."""
        with self.lock:
            # After a failed commit the sandbox stays frozen, and only a capture can end that.
            if self._has_left or self.sandboxes.services.is_frozen:
                raise LeaseLost
            return change()

    def save_between_calls(
        self, reason: str = "", more: Iterable[Entry] = (), *, is_pausing: bool = False
    ) -> bool:
        """Commits what the services have written, so that no rollback takes it back.

        Returns False if there is nothing that may be saved. `more` goes in the same commit.
        """
        with self.lock:
            sandboxes, history = self._sandboxes, self._journal.history
            if self._is_in_call or not (sandboxes and sandboxes.are_running):
                return False
            if not (history.services or sandboxes.is_held_open):
                return False
            capture, services = self._capture(), sandboxes.changed_services()
            has_changed = capture.snapshot != history.snapshot or services is not None
            when = "pause" if is_pausing else "call"
            memory = sandboxes.stage_memory(when) if has_changed or is_pausing else None
            files = FilesSaved(
                name=brief(reason, 200), snapshot=capture.snapshot, services=services
            )
            self._commit([(files, capture.staged)] if has_changed else [], memory, more)
            self._committed(_PendingCapture(capture, memory), thaw=not is_pausing)
        return True

    def _commit(
        self,
        files: list[tuple[FilesSaved, Staged]],
        memory: StagedMemory | None,
        more: Iterable[Entry],
    ) -> None:
        journal = self._journal
        with journal.together():  # `more` is read in here, where nothing else is appended.
            parts = [*files, *filter(None, [memory]), *((one, None) for one in more)]
            saved = [journal.append(entry, staged=staged) for entry, staged in parts]
        for receipt in saved:
            receipt.result()

    def capture(self) -> tuple[CapturedFiles, list[Staged]]:
        """Stages the files as a call has left them, to commit with its result."""
        self._end_commands()
        capture, memory = self._pending = _PendingCapture(
            self._capture(), self.sandboxes.stage_memory("call")
        )
        files = CapturedFiles(capture.snapshot, self.sandboxes.changed_services())
        if memory:
            return files._replace(memory=memory.entry), [capture.staged, memory.staged]
        return files, [capture.staged]

    def end_call(self, changes: Changes) -> None:
        """Ends the call's commands. `leave` puts the rollback off until the next execution."""
        self._end_commands()
        if changes == "keep":
            assert self._pending
            self._committed(self._pending)
        elif changes == "roll back" and self._sandboxes:
            self._roll_back()
        self._pending, self._is_in_call = None, changes == "leave"

    def leave(self, *, is_in_use: bool, is_pausing: bool, is_over: bool) -> None:
        """Saves what the services have written, ends them, and gives up the working copy.

        A body that could not be stopped leaves it `in_use`. The copy then stays locked, so that no
        worker reuses it.
        """
        if is_in_use:
            return self._kill_sandboxes()
        with self.lock:
            self._has_left = True
            try:
                self.save_between_calls(is_pausing=is_pausing)
            except LeaseLost:
                pass
            except OutlastError as error:
                log.warning(
                    "What the services wrote after the last checkpoint is not saved: %s", error
                )
            finally:
                self._kill_sandboxes()
            return self._close(delete=is_over)

    def _kill_sandboxes(self) -> None:
        if self._sandboxes:
            self._sandboxes.kill()
            self._sandboxes.host.close()

    def _close(self, *, delete: bool) -> None:
        try:
            if self._copy:
                self._copy.close(delete=delete, idle_limit=self._settings.workdir_limit)
        except WorkspaceError as error:  # A copy that stays behind must not keep the run's lease.
            log.warning("A working copy is left in %s: %s", self._settings.workdir, error.__cause__)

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

    def _capture(self) -> Capture:
        with self._full_disk_as_outage():
            capture = self.copy.capture(self._freeze())
        for name in sorted(set(capture.skipped) - self._skipped_files_logged):
            log.warning("Not kept in the workspace's snapshot: %s", name)
        self._skipped_files_logged.update(capture.skipped)
        return capture

    def _freeze(self) -> HeldFiles:
        with as_workspace_error("freeze the run's services"):
            return self.sandboxes.services.freeze()

    def _committed(self, pending: _PendingCapture, *, thaw: bool = True) -> None:
        if thaw:
            self.sandboxes.services.thaw()
        self.copy.committed(pending.capture)
        self.copy.update_index()
        if pending.memory:
            self.sandboxes.memory_committed(pending.memory)

    def _roll_back(self) -> None:
        """The services go on only if there is nothing to take back."""
        sandboxes = self.sandboxes
        if sandboxes.changed_services() is not None:
            sandboxes.kill()
        with self._full_disk_as_outage():
            self.copy.rollback(self._save_half_done, self._freeze(), sandboxes.kill)
        sandboxes.services.thaw()

    @contextmanager
    def _full_disk_as_outage(self) -> Iterator[None]:
        """Makes the run wait for room and repeat the work, as it does when the store is full."""
        try:
            yield
        except DiskFull as error:
            workdir = self._settings.workdir
            raise StoreFull(
                f"The disk that holds the working copies at {workdir} (--workdir) is full."
            ) from error

    def _end_commands(self) -> None:
        self.stop_commands(later_ones_too=True)
        for ended in [*self._commands.values()]:
            ended.result()

    def _save_half_done(self, label: bytes, capture: Capture) -> None:
        """Journals the files that a rollback is about to take back, for `files --half-done`."""
        name, address = thaw(label)
        with self._journal.lock:
            call = self._journal.history.by_address.get(bytes.fromhex(address))
            entry = HalfDone(name=name, snapshot=capture.snapshot, of=call.number if call else None)
            saved = self._journal.append(entry, staged=capture.staged)
        saved.result(SAVE_S)
