"""`step` and `effect`: the way in for every call. `wrap` hands each to its run's `Execution`."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast, overload

from outlast.runtime.calls.current import current_frame
from outlast.runtime.concurrency.waiting import block, blocking, running_loop
from outlast.runtime.declaring.definition import (
    MARK,
    Definition,
    refuse_to_block_loop,
    register_undoable,
)
from outlast.runtime.declaring.function import Function
from outlast.runtime.declaring.limit import Limited, limits_for
from outlast.runtime.declaring.retry import ONCE, Retry
from outlast.state.errors import UsageError

if TYPE_CHECKING:
    from outlast.runtime.execution.execution import Caller, Frame
    from outlast.runtime.scheduling.invocation import Wait

F = TypeVar("F", bound=Callable[..., Any])


@overload
def step(
    fn: F,
    *,
    name: str | None = None,
    match: Sequence[str] | None = None,
    retry: Retry | None = None,
    timeout: float | None = None,
    workspace: bool = False,
    limit: Limited = None,
) -> F: ...


@overload
def step(
    *,
    name: str | None = None,
    match: Sequence[str] | None = None,
    retry: Retry | None = None,
    timeout: float | None = None,
    workspace: bool = False,
    limit: Limited = None,
) -> Callable[[F], F]: ...


def step(
    fn: Any = None,
    *,
    name: str | None = None,
    match: Sequence[str] | None = None,
    retry: Retry | None = None,
    timeout: float | None = None,
    workspace: bool = False,
    limit: Limited = None,
) -> Any:
    """Marks a function whose result is recorded. Cut short, it runs again.

    `match` names the parameters that identify a call; by default all do. With `workspace=True`
    it may change the run's files, which commit together with its result, or not at all.
    Each attempt waits until its `limit` has room.
    """

    def decorate(fn: F) -> F:
        function = Function(fn, name)
        options = match, retry or ONCE, timeout, workspace
        return wrap(fn, Definition(function, *options, limits=limits_for(function, limit)))

    return decorate if fn is None else decorate(fn)


@overload
def effect(
    fn: F,
    *,
    name: str | None = None,
    match: Sequence[str] | None = None,
    retry: Retry | None = None,
    timeout: float | None = None,
    workspace: bool = False,
    idempotent: bool = False,
    reconcile: Callable[..., Any] | None = None,
    undo: Callable[..., Any] | None = None,
    in_doubt: Literal["park", "raise"] = "park",
    limit: Limited = None,
) -> F: ...


@overload
def effect(
    *,
    name: str | None = None,
    match: Sequence[str] | None = None,
    retry: Retry | None = None,
    timeout: float | None = None,
    workspace: bool = False,
    idempotent: bool = False,
    reconcile: Callable[..., Any] | None = None,
    undo: Callable[..., Any] | None = None,
    in_doubt: Literal["park", "raise"] = "park",
    limit: Limited = None,
) -> Callable[[F], F]: ...


def effect(
    fn: Any = None,
    *,
    name: str | None = None,
    match: Sequence[str] | None = None,
    retry: Retry | None = None,
    timeout: float | None = None,
    workspace: bool = False,
    idempotent: bool = False,
    reconcile: Callable[..., Any] | None = None,
    undo: Callable[..., Any] | None = None,
    in_doubt: Literal["park", "raise"] = "park",
    limit: Limited = None,
) -> Any:
    """Marks a function that changes the outside world, and is never repeated blindly.

    When it is not known whether it happened, an `idempotent` effect runs again with the same key,
    and one with `reconcile` asks that function. Any other parks the run, or raises `InDoubt`.
    """

    def decorate(fn: F) -> F:
        function = Function(fn, name)
        definition = Definition(
            *(function, match, retry or ONCE, timeout, workspace),
            effect=True,
            idempotent=idempotent,
            reconcile=reconcile,
            undo=undo,
            in_doubt=in_doubt,
            limits=limits_for(function, limit),
        )
        if undo:
            register_undoable(definition)
        return wrap(fn, definition)

    return decorate if fn is None else decorate(fn)


def wrap(fn: F, definition: Definition) -> F:
    """A function of the same kind as `fn` whose calls go through the current run."""

    async def async_call(*args: Any, **kwargs: Any) -> Any:
        if (frame := _recording_frame(definition)) is None:
            if definition.limits:
                return await _within_limits(definition, args, kwargs, awaits=True)
            return await fn(*args, **kwargs)
        call = frame.new_call(definition, args, kwargs, blocks=blocking.get())
        return await frame.execution.call(call)

    def sync_call(*args: Any, **kwargs: Any) -> Any:
        if (frame := _recording_frame(definition)) is None:
            if not definition.limits:
                return fn(*args, **kwargs)
            return block(_within_limits(definition, args, kwargs, awaits=False))
        return frame.execution.call_blocking(frame.new_call(definition, args, kwargs, blocks=True))

    wrapper = functools.wraps(fn)(async_call if definition.function.is_async else sync_call)
    setattr(wrapper, MARK, definition)
    return cast(F, wrapper)


async def _within_limits(
    definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any], *, awaits: bool
) -> Any:
    """Runs a function that is only part of the call around it, once its limits have room."""
    function, frame = definition.function, current_frame()
    async with AsyncExitStack() as places:
        if frame and frame.execution.deciding_thread != threading.get_ident():
            if not awaits and running_loop():
                refuse_to_block_loop(definition)
            execution, named = frame.execution, function.named(args, kwargs)
            await places.enter_async_context(
                execution.admissions.unrecorded(definition, named, frame, execution.unwinding)
            )
        value = function.fn(*args, **kwargs)
        return await value if awaits else value


async def wait_for(wait: Wait, definition: Definition, *args: Any) -> Any:
    """Makes a durable wait. `args` identify it, as they would a step."""
    frame = _recording_frame(definition)
    assert frame
    call = frame.new_call(definition, args, {}, blocks=blocking.get())
    call.wait = wait
    return await frame.execution.call(call)


def _recording_frame(definition: Definition) -> Frame | None:
    """The frame that records a call made here. None where the function is just a function."""
    frame = current_frame()
    if frame and frame.execution.deciding_thread == threading.get_ident():
        frame = None  # A retry rule or a validator is no part of the task, and is not replayed.
    if frame is None and definition.effect:
        raise UsageError(
            f"The effect {definition.name} was called outside a run, where no ledger would hold "
            "it. Call it from a task; in a thread pool, use asyncio.to_thread or "
            "contextvars.copy_context().run, which carry the run along."
        )
    if frame and frame.owner and _is_part_of(frame.owner, frame, definition):
        return None
    return frame


def _is_part_of(outer: Caller, frame: Frame, inner: Definition) -> bool:
    """Whether a call made inside another is just part of that one, with no record of its own."""
    name = outer.definition.name
    if frame.closed:
        raise UsageError(
            f"{inner.name} was called after {name}, which it is inside, had ended. "
            f"Wait for it before {name} returns."
        )
    if inner.waits and (outer.definition.effect or outer.inside_effect):
        raise UsageError(
            f"{inner.name} waits, so it cannot be inside an effect, which must finish once it "
            "has begun. Wait in the task, before or after the effect."
        )
    # A hook must look at the world afresh each time, and a workspace step can be rolled back.
    in_hook = outer.reconciling
    if not in_hook and outer.definition.role != "workspace":
        return inner.role == "workspace" and frame.has_files()
    if inner.effect or inner.waits or inner.spawns or (inner.network and not in_hook):
        raise UsageError(
            f"{inner.name} cannot be taken back, so it cannot be inside "
            f"{'a hook of' if in_hook else 'the workspace step'} {name}. Call it from the task."
        )
    return True
