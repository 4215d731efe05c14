"""What the integrations and the built-in agent may use of the runtime, beyond the public API.

This module is not public. It is the only part of `outlast.runtime` that those packages import, so
the rest of the runtime can change without them. A function that takes no frame is about the
current one, and raises `UsageError` outside a run unless it says otherwise.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NewType, TypeVar, cast

from outlast.runtime.builtins.queries import query
from outlast.runtime.builtins.restarts import rewind
from outlast.runtime.builtins.waits import answer_to
from outlast.runtime.calls import context
from outlast.runtime.calls.context import expect, in_run, next_address, next_is_recorded
from outlast.runtime.concurrency.threads import to_thread
from outlast.runtime.concurrency.waiting import block, blocking
from outlast.runtime.declaring.definition import Definition, definition_of, short_hash
from outlast.runtime.declaring.function import is_async
from outlast.runtime.declaring.task import Task
from outlast.runtime.execution import execution as driver
from outlast.runtime.scheduling import failure_origin
from outlast.runtime.settings import Place, Settings
from outlast.state.errors import Interrupted
from outlast.state.history import History
from outlast.state.report import Report
from outlast.store.rows import AttachedWrite
from outlast.store.store import Store

__all__ = [
    "Definition",
    "Frame",
    "Place",
    "RunStore",
    "answer_to",
    "block",
    "catch_up",
    "current_frame",
    "current_scope",
    "definition_of",
    "enclosing_frames",
    "expect",
    "failed_call_name",
    "in_run",
    "in_workspace_call",
    "is_async",
    "is_blocking",
    "is_replaying",
    "let_workers_remake",
    "next_address",
    "next_is_recorded",
    "position",
    "query",
    "read_history",
    "required_frame",
    "resume_command",
    "rewind",
    "set_addressing",
    "short_hash",
    "store_opener",
    "to_thread",
    "withdrawal_of",
]

T = TypeVar("T")

Frame = NewType("Frame", object)
"""A handle for one pass through the body of a task or a call. It is hashable and can be weakly
referenced. It has no attributes for mypy, so only this module can look inside."""


def _inside(frame: Frame) -> driver.Frame:
    return cast(driver.Frame, frame)


def _current() -> driver.Frame:
    return context.required_frame("An agent's call")


# Where the code is.


def current_frame() -> Frame | None:
    """The frame that the calling code is in, or None outside a run."""
    return cast(Frame | None, driver.current_frame())


def required_frame(what: str) -> Frame:
    """The frame that the calling code is in. The error outside a run names `what`."""
    return Frame(context.required_frame(what))


def enclosing_frames(frame: Frame) -> list[Frame]:
    """The frame itself, and then the frames around it, out to the task's."""
    return [frame, *(Frame(call.frame) for call in _inside(frame).outwards())]


def in_workspace_call(frame: Frame) -> bool:
    """Whether the frame is inside a step or an effect with `workspace=True`."""
    return _inside(frame).has_files()


def position(frame: Frame) -> int:
    """The first checkpoint that holds every result which the frame's code has been given."""
    execution = _inside(frame).execution
    if _inside(frame).owner:
        return execution.history.checkpoint + 1
    return execution.frame.position


def current_scope() -> tuple[str, ...]:
    return driver.current_scope.get()


def is_replaying() -> bool:
    """Whether the run has recorded results that the task has not been given yet."""
    return _current().execution.scheduler.replaying


def is_blocking() -> bool:
    """Whether the calling coroutine is run by `block`, and so must not wait on an event loop."""
    return blocking.get()


# Calls.


def set_addressing(frame: Frame, choose: Callable[[bytes, bytes, bool], bytes]) -> None:
    """Lets a framework that runs code twice give a repeated call the address of the first.

    `choose` gets a digest that equal calls share, the address that a new call would have, and
    whether the call is being made or only looked ahead to. It returns the address to use.
    """
    _inside(frame).readdress = choose


def failed_call_name(error: BaseException) -> str | None:
    """The name of the call whose recorded failure is this very exception, if there is one."""
    call = failure_origin.call_of(error)
    return call.name if call else None


def withdrawal_of(name: str) -> Interrupted | None:
    """The error for a call that was announced by `expect` before a cancel, and must not begin."""
    frame = _current()
    with frame.execution.lock:
        return frame.execution.scheduler.withdrawal(frame, current_scope(), name)


# The run.


def read_history(read: Callable[[History], T]) -> T:
    """Calls `read` on the run's history, which does not change meanwhile. `read` must not wait.

    A replay sees a later history than the first execution saw. So call this inside a `query`,
    unless the answer is the same either way.
    """
    execution = _current().execution
    with execution.lock:
        return read(execution.history)


async def catch_up() -> None:
    """Brings every signal and request that was sent before now into the run's history."""
    await _current().execution.catch_up()


def resume_command() -> str:
    """The `outlast resume` command line for this run, with the flags that reach its store."""
    execution = _current().execution
    run, flags = execution.journal.lease.run, execution.settings.flags
    return Report(run.id, execution.history, flags=flags).command("resume")


def let_workers_remake(
    task: Task[..., Any], settings: dict[str, Any], command: str, check: Callable[[History], None]
) -> None:
    """Has the task's runs record the settings that it was made from, and the command to resume.

    `check` may refuse them for a run that exists, before they replace that run's own.
    """
    task._settings, task._command, task._check_settings = settings, command, check


# The store.


class RunStore:
    """The store of a frame's run, for an integration that keeps data of its own there.

    An instance keeps the run's execution alive, so do not hold on to it.
    """

    def __init__(self, frame: Frame) -> None:
        self._execution = execution = _inside(frame).execution
        self.store: Store = execution.store
        self.run_id: str = execution.journal.lease.run.id
        self.run_key: int = execution.journal.lease.run.key
        self.read_only: bool = execution.journal.dry
        """The run is being replayed as a check, and nothing may be written."""

    async def retry_while_down(self, work: Callable[[], T], *, slow: bool = False) -> T:
        """Runs `work` off the event loop, and again for as long as the store is unreachable.

        Work finishes in the order in which it was asked for, unless it is `slow`.
        """
        return await self._execution.use_store(work, slow=slow)

    def write(self, write: AttachedWrite) -> bool:
        """Commits `write` under the run's lease, before the run's next record. It does not wait.

        Returns False, and writes nothing, if the run is leaving this worker.
        """
        with self._execution.lock:
            if self._execution.scheduler.unwinding:
                return False
            self._execution.journal.append(attached=[write])
        return True


def store_opener(place: Place | None) -> Callable[[], Store]:
    """Checks the settings for a store outside any run, and returns a function that opens it."""
    settings = Settings.load(place)
    return partial(Store, settings.store, workdir=settings.workdir)
