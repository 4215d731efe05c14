"""The `schedules` verb."""

from typing import TYPE_CHECKING, Annotated

from outlast._text import local_time, table
from outlast.cli import output
from outlast.cli.connection import has_store, no_store_message, require_store, with_service
from outlast.cli.formatting import status_text
from outlast.cli.options import Json, text_flag
from outlast.runtime.settings import Settings

if TYPE_CHECKING:
    from outlast.runtime.service import ScheduleSummary, Service

_NONE = "No schedules. A worker registers those of its app when it starts: outlast worker app.py"


def schedules(
    settings: Settings,
    pause: Annotated[str | None, text_flag("--pause", "ID", "Skip its ticks from now on.")] = None,
    resume: Annotated[str | None, text_flag("--resume", "ID", "End its pause.")] = None,
    trigger: Annotated[str | None, text_flag("--trigger", "ID", "Queue a run of it now.")] = None,
    json: Json = False,
) -> None:
    """List schedules, with their last run and next time."""

    async def steer_and_list(service: "Service") -> list["ScheduleSummary"]:
        if pause is not None:
            await service.pause_schedule(pause)
        if resume is not None:
            await service.resume_schedule(resume)
        if trigger is not None:
            await service.trigger_schedule(trigger)
        return await service.schedules()

    if (pause, resume, trigger) != (None, None, None):
        require_store(settings)
    exists = has_store(settings)
    found = with_service(settings, steer_and_list) if exists else []
    if json:
        output.show_json(found)
    elif found:
        heading = "SCHEDULE", "TASK", "WHEN", "LAST RUN", "STATUS", "NEXT"
        output.show(table([heading, *map(_row, found)]))
    else:
        output.tell(_NONE if exists else no_store_message(settings))


def _row(schedule: "ScheduleSummary") -> tuple[object, ...]:
    when = (
        f"{schedule.cron} {schedule.timezone}"
        if schedule.cron
        else f"every {schedule.every:.10g} s"
    )
    run = schedule.last_run
    last = (run.id, status_text(run.status, run.reason, run.abandoned)) if run else ("-", "-")
    next = (
        local_time(schedule.next_at) if schedule.next_at else "paused" if schedule.paused else "-"
    )
    waiting = f" ({schedule.queued} queued)" if schedule.queued else ""
    return schedule.id, schedule.task, when, *last, next + waiting
