"""Where in a run the current code is, and the functions that depend only on that."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import Context, ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

from outlast.runtime.declaring.definition import Definition, digest, short_hash
from outlast.runtime.declaring.function import checked_amount, checked_name
from outlast.state.data import by_inference, freeze, ordered, pack, plain
from outlast.state.entries import Expected
from outlast.state.errors import BadValue, UsageError

if TYPE_CHECKING:
    from outlast.runtime.calls.invocation import Invocation
    from outlast.runtime.execution.execution import Execution


class Frame:
    """One pass through a task's body, a call's body or a hook."""

    __slots__ = (
        "__weakref__",
        "by_order",
        "closed",
        "counts",
        "execution",
        "hook",
        "invocation",
        "readdress",
        "threads",
    )

    def __init__(
        self, execution: Execution, invocation: Invocation | None = None, hook: bool = False
    ) -> None:
        self.execution, self.invocation, self.hook = execution, invocation, hook
        self.closed = False
        self.readdress: Callable[[bytes, bytes, bool], bytes] | None = None
        """Given a new call's line and address, may say that it is an earlier call, asked again.

        The last argument is whether the call is being made, and not just looked ahead to.
        """
        self.counts: dict[bytes, int] = {}
        self.by_order: set[bytes] = set()
        """The `match=()` steps that are open."""
        self.threads: set[Future[Any]] = set()

    def threads_to_outwait(self) -> set[Future[Any]] | None:
        """Where to note a thread that could change the files or the world after its body ends."""
        frame = self
        while frame.invocation:
            if frame.invocation.definition.effect or frame.invocation.definition.workspace:
                return frame.threads
            frame = frame.invocation.frame
        return None

    def outwards(self) -> Iterator[Invocation]:
        invocation = self.invocation
        while invocation:
            yield invocation
            invocation = invocation.frame.invocation

    def place(
        self, scope: tuple[str, ...], name: str, matched: dict[str, Any]
    ) -> tuple[bytes, bytes]:
        """The line of equal calls that such a call joins here, and the address of the next one."""
        outer = self.invocation
        line = short_hash(pack((outer and outer.address, scope, name, ordered(matched))))
        ahead = self.counts.get(line)
        return line, short_hash(b"%b%d" % (line, ahead)) if ahead else line

    def next_address(self, name: str) -> bytes:
        """The address that the next call here to the `match=()` step `name` will have."""
        with self.execution.monitor.lock:
            line, new = self.place(current_scope(), name, {})
            return self.readdress(line, new, False) if self.readdress else new

    def absorbs(self, inner: Definition) -> bool:
        """Whether a call here is just part of this one, with no record of its own."""
        if self.invocation is None:
            return False
        outer = self.invocation.definition
        if self.closed:
            raise UsageError(
                f"{inner.name} was called after {outer.name}, which it is inside, had ended. "
                f"Wait for it before {outer.name} returns."
            )
        if inner.waits and any(call.definition.effect for call in self.outwards()):
            raise UsageError(
                f"{inner.name} waits, so it cannot be inside an effect, which must finish once it "
                "has begun. Wait in the task, before or after the effect."
            )
        # A hook must look at the world afresh each time, and a workspace step can be rolled back.
        if self.hook or outer.role == "workspace":
            if inner.effect or inner.waits or inner.spawns or (inner.network and not self.hook):
                raise UsageError(
                    f"{inner.name} cannot be taken back, so it cannot be inside "
                    f"{'a hook of' if self.hook else 'the workspace step'} {outer.name}. "
                    "Call it from the task."
                )
            return True
        return inner.role == "workspace" and self.has_files()

    def has_files(self) -> bool:
        return not self.closed and any(call.definition.workspace for call in self.outwards())


_frame: ContextVar[Frame | None] = ContextVar("outlast_frame", default=None)
_scope: ContextVar[tuple[str, ...]] = ContextVar("outlast_scope", default=())

current_frame = _frame.get
current_scope = _scope.get


class inside:
    """Makes a frame the current one. A class, since a generator would cost every call more."""

    __slots__ = ("_frame", "_scope")

    def __init__(self, frame: Frame) -> None:
        self._frame, self._scope = _frame.set(frame), _scope.set(()) if current_scope() else None

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, _error: object, _traceback: object) -> None:
        _frame.reset(self._frame)
        if self._scope:
            _scope.reset(self._scope)


def frame_in(context: Context) -> Frame | None:
    return context.get(_frame)


def in_run() -> bool:
    return _frame.get() is not None


def required_frame(what: str) -> Frame:
    if frame := _frame.get():
        return frame
    raise UsageError(f"{what} works only inside a run. Start the task with outlast.run(...).")


@contextmanager
def scope(name: str) -> Iterator[None]:
    """Gives a concurrent branch its own call counters."""
    token = _scope.set((*_scope.get(), str(name)))
    try:
        yield
    finally:
        _scope.reset(token)


def workspace() -> Path:
    """The run's working copy. Only inside a `workspace=True` call."""
    frame = required_frame("workspace()")
    if not frame.has_files():
        raise UsageError("workspace() works only inside a step or effect with workspace=True.")
    return frame.execution.files.copy.path


def idempotency_key() -> str:
    """The current effect's key: the same on every attempt, in its hooks, and after a crash."""
    for invocation in required_frame("idempotency_key()").outwards():
        if invocation.definition.effect and invocation.call and invocation.call.key:
            return invocation.definition.undoes or invocation.call.key
    raise UsageError("idempotency_key() works only inside an effect or one of its hooks.")


def spend(**amounts: float) -> None:
    """Charges the run's budget, even if this attempt then fails. Only inside a call."""
    if (frame := _frame.get()) is None:
        return
    if frame.invocation is None or frame.closed:
        raise UsageError("spend() works only inside a step or an effect, which records it once.")
    charges = {unit: checked_amount(unit, amount) for unit, amount in amounts.items()}
    with frame.execution.monitor.lock:
        spent = frame.invocation.spent
        spent.update({unit: spent.get(unit, 0) + amount for unit, amount in charges.items()})


def emit(name: str, value: Any = None) -> None:
    """Adds an event to the run's log, without waiting. Silent on replay."""
    if (frame := _frame.get()) is None:
        return
    try:
        frozen = freeze(plain(value, by_inference))
    except (BadValue, RecursionError) as error:
        raise BadValue(f"The event {name!r} cannot be stored: {error}.") from None
    frame.execution.events.emit(frame.invocation, checked_name("An event's name", name), frozen)


def expect(names: list[str]) -> None:
    """Inside a model's step: shows the calls that its reply asks for as pending."""
    if (frame := _frame.get()) and (call := frame.invocation):
        outer = call.frame.invocation
        call.notes["expects"] = Expected(
            digest([outer and outer.address, list(call.scope)]), list(names)
        )


def next_is_recorded(name: str) -> bool:
    """Whether the next call here to the `match=()` step `name` will return a recorded result."""
    frame = required_frame("next_is_recorded()")
    address = frame.next_address(name)
    with frame.execution.monitor.lock:
        call = frame.execution.history.by_address.get(address)
        return bool(call and call.result and call.record is call.result)
