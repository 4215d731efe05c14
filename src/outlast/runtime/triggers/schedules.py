"""Declares schedules. A declaration is plain data from which any process can make a tick's run."""

import base64
import os
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple, Self, Unpack, cast, get_args

from outlast.runtime.declaring.arguments import checked_name
from outlast.runtime.declaring.task import Job, Task
from outlast.runtime.requests import controls
from outlast.runtime.requests.creation import (
    Options,
    checked_id,
    checked_priority,
    first_entry,
    input_of,
    new_run,
    refuse_unknown,
)
from outlast.runtime.settings import Settings
from outlast.runtime.triggers.declared import declare, declared
from outlast.runtime.triggers.timing import Timing
from outlast.state.entries import Created
from outlast.state.errors import UsageError
from outlast.state.labels import checked_labels
from outlast.state.stored_entries import from_stored, packed_meta
from outlast.store.declarations import Declaration
from outlast.store.new_runs import NewRun
from outlast.store.schedules import KIND
from outlast.store.staging import Staged
from outlast.store.store import Store

Overlap = Literal["skip", "queue", "allow"]

MOST_OWED = 1000
"""The most ticks that a schedule catches up with, or keeps waiting."""

_tasks: dict[str, Task[..., Any]] = {}
"""The task that each schedule was declared with."""


class Schedule(NamedTuple):
    """A schedule, as its declaration has it."""

    id: str
    timing: Timing
    overlap: Overlap
    catch_up: int
    task: str
    meta: str
    """With `input`, the first entry of each run before the options are applied, in base 64."""
    input: str
    options: Options

    @classmethod
    def of(cls, declaration: Declaration) -> Self:
        return cls(**declaration.data)._replace(timing=Timing(*declaration.data["timing"]))

    def run_for(
        self, tick: float, store: Store, settings: Settings, id: str | None = None
    ) -> tuple[NewRun, Staged | None]:
        """Builds the tick's run, which is named after the tick unless an `id` is given."""
        stored = base64.b64decode(self.meta), base64.b64decode(self.input)
        created = cast(Created, from_stored(0, 0, Created.kind, self.task, None, None, *stored))
        options = self.options | {"labels": _labels(self.id, tick, self.options)}
        return new_run(store, settings, id or run_id(self.id, tick), created, options)


def schedule(
    job: Job[Any],
    id: str,
    cron: str | None = None,
    every: timedelta | float | None = None,
    timezone: str = "UTC",
    overlap: Overlap = "skip",
    catch_up: int = 1,
    **options: Unpack[Options],
) -> None:
    """Declares that the job runs at each tick. Any worker that loads this fires it."""
    data = input_of(job)
    checked_id(run_id(checked_name("A schedule's ID", id), 0.5))
    timing = Timing.checked(cron, every, timezone)
    if overlap not in get_args(Overlap):
        raise UsageError(f'overlap is "skip", "queue" or "allow", not {overlap!r}.')
    if type(catch_up) is not int or not 0 <= catch_up <= MOST_OWED:
        raise UsageError(f"catch_up is a number of ticks from 0 to {MOST_OWED}, not {catch_up!r}.")
    created = first_entry(Created, job._task, data)
    meta, input = (
        base64.b64encode(b or b"").decode() for b in (packed_meta(created), created.value)
    )
    whole = Schedule(
        id, timing, overlap, catch_up, created.name, meta, input, _as_json(id, options)
    )
    declaration = Declaration(KIND, id, whole._asdict())
    _refuse_rival(declaration, job._task)
    _tasks[id] = job._task
    declare(declaration)


def _refuse_rival(declaration: Declaration, task: Task[..., Any]) -> None:
    """A module that is loaded again has new tasks, and may declare its schedules again."""
    id = declaration.name
    if (earlier := declared(KIND, id)) is None or earlier.text == declaration.text:
        return
    if task is _tasks[id] or task.name != _tasks[id].name or not task._redefines(_tasks[id]):
        raise UsageError(f"Two schedules have the ID {id!r}. Give one of them another.")


def _as_json(id: str, options: Options) -> Options:
    """Checks the options that need no store, and gives all of them as JSON."""
    refuse_unknown(options)
    if options.get("start_at") is not None or isinstance(options.get("deadline"), datetime):
        raise UsageError(
            "A schedule's runs start at its ticks, so it takes no start_at, and its deadline is a "
            "length of time, such as deadline=timedelta(hours=1)."
        )
    plain: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    plain |= controls.limits(options.get("budget"), options.get("deadline"), now=0)
    plain["labels"] = checked_labels(options.get("labels"))
    _labels(id, 0, options)
    checked_priority(options.get("priority"))
    if "goal" in plain:
        plain["goal"] = str(plain["goal"])
    if not isinstance(rules := plain.get("constraints", ""), str):
        plain["constraints"] = [*map(str, rules)]
    if "source" in plain:
        plain["source"] = os.path.abspath(plain["source"])
    if "image" in plain:
        plain["image"] = os.fspath(plain["image"])
    return cast(Options, plain)


def _labels(id: str, tick: float, options: Options) -> dict[str, str]:
    own = {"schedule": id, "scheduled_at": _as_text(tick)}
    return checked_labels({**(options.get("labels") or {}), **own})


def run_id(id: str, tick: float) -> str:
    return f"{id}@{_as_text(tick)}"


def _as_text(tick: float) -> str:
    return datetime.fromtimestamp(tick, UTC).isoformat().replace("+00:00", "Z")
