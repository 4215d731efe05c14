"""What the integrations and the built-in agent may use of the runtime, beyond the public API.

This module is not public. It is the only part of `outlast.runtime` that those packages import, so
the rest of the runtime can change without them. A function that takes no frame is about the
current one, and raises `UsageError` outside a run unless it says otherwise.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import takewhile
from typing import Any, NewType, TypeVar, cast

from outlast.runtime.builtins.queries import query
from outlast.runtime.builtins.restarts import rewind
from outlast.runtime.builtins.waits import answer_to, message_in_answer_to
from outlast.runtime.calls import current
from outlast.runtime.calls.context import expect, next_address, next_is_recorded
from outlast.runtime.calls.current import in_run
from outlast.runtime.concurrency.threads import to_thread
from outlast.runtime.concurrency.waiting import Unwind, block, blocking
from outlast.runtime.declaring.definition import Definition, definition_of
from outlast.runtime.declaring.limit import Limited, model_limits
from outlast.runtime.declaring.retry import AtLeast
from outlast.runtime.declaring.task import Task
from outlast.runtime.declaring.wrappers import is_async
from outlast.runtime.encoding.identity import NOT_DATA, digest, short_hash
from outlast.runtime.execution import execution as driver
from outlast.runtime.scheduling import failure_origin
from outlast.runtime.settings import Place, Settings
from outlast.state.call import Call
from outlast.state.data import thaw
from outlast.state.entries import Began
from outlast.state.errors import Interrupted
from outlast.state.history import History
from outlast.state.report import Report
from outlast.state.scopes import CallsByScope
from outlast.store.rows import AttachedWrite
from outlast.store.store import Store

__all__ = [
    "NOT_DATA",
    "AtLeast",
    "Definition",
    "Frame",
    "Limited",
    "Place",
    "RunStore",
    "addressing",
    "answer_to",
    "approval_is_over",
    "block",
    "calls_in_scope",
    "catch_up",
    "current_frame",
    "current_scope",
    "definition_of",
    "digest",
    "diverge",
    "enclosing_frames",
    "expect",
    "failed_call_name",
    "has_missed_approval",
    "in_effect",
    "in_run",
    "in_scope",
    "in_workspace_call",
    "is_async",
    "is_blocking",
    "is_replaying",
    "is_replaying_first_release",
    "let_workers_remake",
    "message_in_answer_to",
    "model_limits",
    "next_address",
    "next_is_recorded",
    "owes_approved_call",
    "park_if_approval_missed",
    "pass_over",
    "position",
    "query",
    "read_history",
    "recorded_question",
    "required_frame",
    "resume_command",
    "rewind",
    "sandbox_backend",
    "short_hash",
    "store_opener",
    "to_thread",
    "unused_approval",
    "withdrawal_of",
]

T = TypeVar("T")

Frame = NewType("Frame", object)
"""A handle for one pass through the body of a task or a call. It is hashable and can be weakly
referenced. It has no attributes for mypy, so only this module can look inside."""


def _inside(frame: Frame) -> driver.Frame:
    return cast(driver.Frame, frame)


def _current() -> driver.Frame:
    return current.required_frame("An agent's call")


# Where the code is.


def current_frame() -> Frame | None:
    """The frame that the calling code is in, or None outside a run."""
    return cast(Frame | None, current.current_frame())


def required_frame(what: str) -> Frame:
    """The frame that the calling code is in. The error outside a run names `what`."""
    return Frame(current.required_frame(what))


def enclosing_frames(frame: Frame) -> list[Frame]:
    """The frame itself, and then the frames around it, out to the task's."""
    return [frame, *(Frame(call.frame) for call in _inside(frame).outwards())]


def in_workspace_call(frame: Frame) -> bool:
    """Whether the frame is inside a step or an effect with `workspace=True`."""
    return _inside(frame).has_files()


def in_effect(frame: Frame) -> bool:
    """Whether the frame is inside an effect."""
    return any(call.definition.effect for call in _inside(frame).outwards())


def position(frame: Frame) -> int:
    """The first checkpoint that holds every result which the frame's code has been given."""
    execution = _inside(frame).execution
    if _inside(frame).owner:
        return execution.history.checkpoint + 1
    return execution.frame.position


def current_scope() -> tuple[str, ...]:
    return driver.current_scope.get()


@contextmanager
def in_scope(scope: tuple[str, ...]) -> Iterator[None]:
    """Makes this the whole of the current scope."""
    token = driver.current_scope.set(scope)
    try:
        yield
    finally:
        driver.current_scope.reset(token)


def is_replaying() -> bool:
    """Whether the run has recorded results that the task has not been given yet."""
    return _current().execution.scheduler.replaying


def is_blocking() -> bool:
    """Whether the calling coroutine is run by `block`, and so must not wait on an event loop."""
    return blocking.get()


# Calls.


Addressing = Callable[[bytes, bytes, bool], bytes]

_addressing: ContextVar[tuple[Frame, Addressing] | None] = ContextVar("addressing", default=None)


@contextmanager
def addressing(frame: Frame, choose: Addressing) -> Iterator[None]:
    """Lets a framework that runs code twice give a repeated call the address of the first.

    `choose` gets a digest that equal calls share, the address that a new call would have, and
    whether the call is being made or only looked ahead to. It returns the address to use.
    """
    _inside(frame).readdress = _readdress
    token = _addressing.set((frame, choose))
    try:
        yield
    finally:
        _addressing.reset(token)


def _readdress(line: bytes, new: bytes, takes: bool) -> bytes:
    given = _addressing.get()
    return given[1](line, new, takes) if given and given[0] is current_frame() else new


def calls_in_scope(scope: tuple[str, ...]) -> list[Call]:
    """The recorded calls of the current frame in a scope, or in any inside it, oldest first."""
    frame = _current()
    with frame.execution.lock:
        parent = frame.owner.stored if frame.owner else None
        calls = frame.execution.history.calls
        if frame.owner and not parent:
            return []
        frame.by_scope = frame.by_scope or CallsByScope()
        return frame.by_scope.inside(scope, parent, parent.children if parent else calls.values())


def pass_over(calls: list[Call]) -> None:
    """Says that replay will not ask for these calls, since another record has their outcome."""
    frame = _current()
    frame.execution.report(frame.execution.scheduler.pass_over, frame, calls)


def diverge(recorded: Call, message: str) -> None:
    """Parks the run, since its code cannot use this record. Returns if a person accepted that."""
    if not recorded.accepted:
        execution = _current().execution
        execution.report(execution.scheduler.diverge, [recorded], message)
        raise Unwind


def recorded_question(place: str) -> str | None:
    """What a person has been asked by the next `answer_to` for this place, if anything."""
    address = next_address("question", place=place)
    call = read_history(lambda history: history.by_address.get(address))
    return call.question if call else None


def approval_is_over(question: str) -> bool:
    """Whether the next `approval` of this question was denied, or its tool has been called.

    Replay must ask for that one again, even if the tool could not be called now.
    """
    address, execution = next_address("approval", question=question), _current().execution
    with execution.lock:
        call = execution.history.by_address.get(address)
        return bool(call and not call.accepted and call not in execution.scheduler.approvals)


def owes_approved_call() -> bool:
    """Whether replay has yet to come to a tool's approval that is open, or granted and unused."""
    return bool(_current().execution.scheduler.approvals)


def unused_approval() -> Call | None:
    """The latest call in the current scope, if that is an approval which the body was granted."""
    frame, scope = _current(), current_scope()
    with frame.execution.lock:
        calls = reversed(frame.execution.history.calls.values())
        latest = next(
            (call for call in calls if call.scope == scope and call.role != "query"), None
        )
    answer = latest.result if latest and latest.name == "approval" else None
    granted = answer and (answer.checkpoint or 0) <= frame.position and thaw(answer.value)
    return latest if granted else None


def has_missed_approval() -> bool:
    """Whether replay has had a model's reply, and has yet to ask for an approval that it led to."""
    execution = _current().execution
    with execution.lock:
        return bool(execution.scheduler.approvals.missed())


def park_if_approval_missed(scope: tuple[str, ...]) -> None:
    """At the end of the code in a scope: parks the run if that has missed a tool's approval."""
    execution = _current().execution
    if not has_missed_approval():
        return
    calls = calls_in_scope(scope)
    with execution.lock:
        inside = {inner for call in calls for inner in call.family()}
        missed = [call for call in execution.scheduler.approvals.missed() if call in inside]
    if missed:
        execution.report(execution.scheduler.miss, missed)
        raise Unwind


def is_replaying_first_release() -> bool:
    """Whether release 0.1.0 made a call in the current scope that the body has yet to be given."""
    frame, scope = _current(), current_scope()
    with frame.execution.lock:
        history, parent = frame.execution.history, frame.owner and frame.owner.stored
        upgrade = next(e.seq for e in history.entries if isinstance(e, Began) and e.format > 1)
        return any(
            not (call.accepted or (call.record and (call.record.checkpoint or 0) <= frame.position))
            for call in takewhile(lambda call: call.number < upgrade, history.calls.values())
            if call.parent is parent and call.scope[: len(scope)] == scope
            if parent or not frame.owner
        )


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


def sandbox_backend() -> str:
    """The back end that this worker runs the run's commands in. Another worker's may differ."""
    execution = _current().execution
    return "gvisor" if execution.history.created.sandbox.gvisor else execution.settings.sandbox


def resume_command() -> str:
    """The `outlast resume` command line for this run, with the flags that reach its store."""
    execution = _current().execution
    run, flags = execution.journal.lease.run, execution.settings.flags
    return Report(run.id, execution.history, flags=flags).command("resume")


def let_workers_remake(
    task: Task[..., Any], settings: dict[str, Any], command: str, check: Callable[[History], None]
) -> None:
    """Makes the task's runs record the settings that it was made from, and their command.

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
