"""Runs the `undo` hooks that a rewind asked for, before the task starts."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

from outlast.runtime.calls.decorators import undoable, wrap
from outlast.runtime.concurrency.waiting import in_thread, result_of
from outlast.runtime.declaring.definition import Definition
from outlast.runtime.declaring.function import Function
from outlast.state.data import thaw
from outlast.state.errors import UsageError
from outlast.state.ledger import LedgerEntry

if TYPE_CHECKING:
    from outlast.runtime.execution.execution import Execution


async def undo_effects(execution: Execution) -> None:
    # On a thread, since the delivery queue would hold these calls behind the task's records.
    for effect in execution.history.to_undo():
        await result_of(in_thread(partial(_undo, execution, effect)))


def _undo(execution: Execution, effect: LedgerEntry) -> None:
    """A hook changes the outside world, so it is an effect too, with its own ledger entry."""
    name, original = effect.call.name, undoable(effect.intent.undo or "", effect.call.name)
    if original is None or original.undo is None or effect.result is None:
        raise UsageError(
            f"The undo hook of {name} is not loaded. Define that effect at the top level of its "
            "module, or rewind again without --undo."
        )
    bound = original.function.bind(original.function.load_arguments(thaw(effect.intent.value)))
    hook = partial(original.undo, original.function.load_result(effect.result))

    def undo(key: str) -> None:
        if inspect.iscoroutine(work := hook(*bound.args, **bound.kwargs)):
            _on_the_loop(work, execution.loop)

    definition = Definition(
        Function(undo, f"undo {name}"),
        retry=original.retry,
        effect=True,
        idempotent=original.idempotent,
        undoes=effect.key,
    )
    wrap(undo, definition)(effect.key)


def _on_the_loop(work: Coroutine[Any, Any, Any], loop: asyncio.AbstractEventLoop) -> None:
    asyncio.run_coroutine_threadsafe(work, loop).result()
