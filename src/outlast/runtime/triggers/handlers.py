"""The `on` decorator, which makes a task that is called when something happens to a run."""

from collections.abc import Callable
from typing import Any, get_args

from outlast.runtime.declaring.arguments import checked_name
from outlast.runtime.declaring.task import Task
from outlast.runtime.encoding.inputs import encode_input
from outlast.runtime.triggers.declared import declare, declared
from outlast.state.errors import UsageError
from outlast.state.report import moment
from outlast.state.run_events import EventName, RunEvent
from outlast.store.events import handler_declaration

_EXAMPLE = '@outlast.on("needs_person", "failed")'


def on(
    *events: EventName, task: Task[..., Any] | str | None = None
) -> Callable[[Callable[[RunEvent], Any]], Task[[RunEvent], Any]]:
    """Make a task that gets one run for each of these events, of any run or of those of `task`."""
    if not events or any(event not in get_args(EventName) for event in events):
        raise UsageError(
            f"on() takes one or more of {', '.join(get_args(EventName))}, not {events!r}. "
            f"A good one: {_EXAMPLE}"
        )
    source = task.name if isinstance(task, Task) else task
    if source is not None:
        checked_name("A task's name", source)

    def decorate(fn: Callable[[RunEvent], Any]) -> Task[[RunEvent], Any]:
        # Under `@on` there may be another, or an `@outlast.task(...)` with options.
        handler: Task[[RunEvent], Any] = fn if isinstance(fn, Task) else Task(fn)
        _check_takes_an_event(handler)
        for event in events:
            wanted = handler_declaration(event, handler.name, source)
            if handler is fn and declared(wanted.kind, wanted.name) not in (None, wanted):
                raise UsageError(
                    f"The handler {handler.name} takes {event!r} from one task, or from all. "
                    "Leave out task=, and look at event.task."
                )
            declare(wanted)
        return handler

    return decorate


def _check_takes_an_event(handler: Task[[RunEvent], Any]) -> None:
    sample = RunEvent(
        name="done",
        run="",
        task="",
        status="done",
        reason=None,
        question=None,
        next=None,
        labels={},
        time=moment(0),
    )
    try:
        encode_input(handler, handler(sample)._input)
    except (TypeError, UsageError):
        raise UsageError(
            f"The handler {handler.name} must take one event, as in: "
            f"async def {handler.name}(event: outlast.RunEvent)"
        ) from None
