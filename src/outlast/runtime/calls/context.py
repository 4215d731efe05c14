"""The functions that act on the call, or the task, that the current code is in."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from outlast.runtime.calls.current import current_frame, required_frame
from outlast.runtime.declaring.arguments import checked_amount, checked_name
from outlast.runtime.encoding.identity import digest
from outlast.runtime.execution.execution import current_scope
from outlast.runtime.scheduling.addresses import addresses_of, line_of
from outlast.state.data import by_inference, freeze, plain
from outlast.state.entries import Expected
from outlast.state.errors import BadValue, UsageError


@contextmanager
def scope(name: str) -> Iterator[None]:
    """Gives a concurrent branch its own call counters."""
    token = current_scope.set((*current_scope.get(), str(name)))
    try:
        yield
    finally:
        current_scope.reset(token)


def workspace() -> Path:
    """The run's working copy. Only inside a `workspace=True` call."""
    frame = required_frame("workspace()")
    if not frame.has_files():
        raise UsageError("workspace() works only inside a step or effect with workspace=True.")
    return frame.execution.files.copy.path


def idempotency_key() -> str:
    """The current effect's key: the same on every attempt, in its hooks, and after a crash."""
    for call in required_frame("idempotency_key()").outwards():
        if call.definition.effect and call.stored and call.stored.key:
            return call.definition.undoes or call.stored.key
    raise UsageError("idempotency_key() works only inside an effect or one of its hooks.")


def spend(**amounts: float) -> None:
    """Charges the run's budget, even if this attempt then fails. Only inside a call."""
    if (frame := current_frame()) is None:
        return
    if frame.owner is None or frame.closed:
        raise UsageError("spend() works only inside a step or an effect, which records it once.")
    charges = {unit: checked_amount(unit, amount) for unit, amount in amounts.items()}
    with frame.execution.lock:
        frame.execution.scheduler.spend(frame.owner, charges)


def emit(name: str, value: Any = None) -> None:
    """Adds an event to the run's log, without waiting. Silent on replay."""
    if (frame := current_frame()) is None:
        return
    try:
        frozen = freeze(plain(value, by_inference))
    except (BadValue, RecursionError) as error:
        raise BadValue(f"The event {name!r} cannot be stored: {error}.") from None
    execution = frame.execution
    execution.report(execution.scheduler.emit, frame, checked_name("An event's name", name), frozen)


def patched(name: str) -> bool:
    """False where older code had already gone past this point in the run, and otherwise True.

    Put new code under it. In a loop, past turns get False and new turns get True.
    """
    name = checked_name("A patch's name", name)
    if (frame := current_frame()) is None:
        return True
    execution = frame.execution
    return execution.report(execution.scheduler.patched, frame, current_scope.get(), name)


def expect(names: list[str]) -> None:
    """Inside a model's step: shows the calls that its reply asks for as pending."""
    if (frame := current_frame()) and (call := frame.owner):
        outer = call.frame.owner
        frame.expects = Expected(digest([outer and outer.address, list(call.scope)]), list(names))


def next_address(name: str, **matched: Any) -> bytes:
    """The address that the next call here to `name`, identified by these arguments, will have."""
    frame = required_frame("next_address()")
    line = line_of(frame, current_scope.get(), name, matched)
    with frame.execution.lock:
        return addresses_of(frame, frame.execution.history).peek(frame, line, frame.branch)


def next_is_recorded(name: str, **matched: Any) -> bool:
    """Whether the next call here to `name`, with these arguments, returns a recorded result."""
    execution = required_frame("next_is_recorded()").execution
    with execution.lock:
        call = execution.history.by_address.get(next_address(name, **matched))
        return bool(call and call.result and call.record is call.result)
